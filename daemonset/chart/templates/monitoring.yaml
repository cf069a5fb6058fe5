{{- define "vl.monitoringMetadata" -}}
name: {{ include "vl.name" (first .) }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- merge (dict) (first .).Values.monitoring.labels (last .) (include "vl.selector" (list (first .) "monitoring") | fromYaml) | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "vl.monitoringMetadata" (list $ dict) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "vl.selector" (list $ "agent") | nindent 6 }}
  podMetricsEndpoints:
  - port: metrics
    interval: 60s
    relabelings:
    - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
    - {action: replace, targetLabel: job, replacement: volume-limits}
{{- if include "vl.hasController" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "vl.monitoringMetadata" (list $ dict) | fromYaml | merge (dict "name" (print (include "vl.name" .) "-controller")) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "vl.selector" (list $ "controller") | nindent 6 }}
  podMetricsEndpoints:
  - port: metrics
    interval: 60s
    honorLabels: true  # A quota's namespace, and not the pod's.
    relabelings:
    - {action: replace, targetLabel: job, replacement: volume-limits-controller}
{{- end }}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "vl.monitoringMetadata" (list $ dict) | nindent 2 }}
{{- $docs := .Values.monitoring.docsUrl | default "docs" | trimSuffix "/" }}
{{- $alerts := .Files.Get "files/alerts.yaml" | replace "-n volume-limits" (print "-n " .Release.Namespace) }}
spec: {{- $alerts | replace "runbook_url: docs" (print "runbook_url: " $docs) | nindent 2 }}
    {{- /* Without the PodMonitor, nothing may scrape it. */}}
    {{- if or .Values.monitoring.podMonitor (not (include "vl.hasController" .)) }}
    - {record: "volume_limits:controller_expected", expr: "vector({{ include "vl.hasController" . | empty | ternary 0 1 }})"}
    {{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "vl.monitoringMetadata" (list $ (dict "grafana_dashboard" "1")) | nindent 2 }}
data: {{- (.Files.Glob "files/dashboard.json").AsConfig | replace "dashboard.json:" "volume-limits.json:" | nindent 2 }}
{{- end }}
