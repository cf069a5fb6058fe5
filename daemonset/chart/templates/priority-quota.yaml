{{- /* GKE admits the system priority classes outside kube-system only where a quota names them. Elsewhere it does no harm. */}}
{{- if ne (toString .Values.priorityClassQuota) "false" }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "vl.identity" (list $ "critical-pods") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
