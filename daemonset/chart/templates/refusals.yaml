{{- with .Values.refusals }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "vl.name" $ }}-refusals
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "vl.selector" (list $ "refusals") | nindent 4 }}
    volumelimits.io/refusals: "true"
data:
  refusals.yaml: | {{- toYaml (dict "version" 1 "refusals" .) | nindent 4 }}
{{- end }}
