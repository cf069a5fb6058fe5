{{- if eq (include "vl.rescue" .) "evict" }}
# The controller fills this. It is made here so that rescue needs no right to create ConfigMaps, which could hold rules.
apiVersion: v1
kind: ConfigMap
metadata:
  name: volume-limits-rescues
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vl.selector" (list $ "rescue") | nindent 4 }}
{{- end }}
