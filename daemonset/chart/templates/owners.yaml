{{- with .Values.rescue.owners }}
# The command line reads this, so that its advice agrees with rescue.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "vl.name" $ }}-owners
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "vl.selector" (list $ "owners") | nindent 4 }}
    volumelimits.io/owners: "true"
data:
  owners: | {{- join "\n" . | nindent 4 }}
{{- end }}
