{{- if and (include "vl.hasController" .) .Values.controller.networkPolicy.enabled }}
{{- $policy := .Values.controller.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "vl.identity" (list $ "controller") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  podSelector:
    matchLabels: {{- include "vl.selector" (list $ "controller") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - {ports: [{port: 10250}], from: {{ $policy.webhookFrom | default list | toJson }}}
  - {ports: [{port: 9737}], from: {{ $policy.metricsFrom | default list | toJson }}}
{{- end }}
