{{- with .Values.agent.signatures }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "vl.name" $ }}-signatures
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "vl.selector" (list $ "signatures") | nindent 4 }}
    volumelimits.io/signatures: "true"
data:
  {{- range $name, $signature := . }}
  {{ trimSuffix ".yaml" $name | printf "%s.yaml" | quote }}: {{ kindIs "string" $signature | ternary $signature (toYaml $signature) | quote }}
  {{- end }}
{{- end }}
