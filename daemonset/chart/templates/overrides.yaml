{{- if .Values.overrides.rules }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "vl.name" . }}-overrides
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "vl.selector" (list $ "overrides") | nindent 4 }}
    volumelimits.io/overrides: "true"
data:
  rules.yaml: | {{- toYaml .Values.overrides | nindent 4 }}
{{- end }}
