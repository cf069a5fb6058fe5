{{- if include "vl.hasController" . }}
{{- $controller := .Values.controller }}
{{- $name := print (include "vl.name" .) "-controller" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "vl.identity" (list $ "controller") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "vl.identity" (list $ "controller") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector: {{- include "vl.selector" (list $ "controller") | nindent 4 }}
  ports:
  - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "vl.identity" (list $ "controller") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "vl.selector" (list $ "controller") | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "vl.identity" (list $ "controller") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ $controller.replicas }}
  selector:
    matchLabels: {{- include "vl.selector" (list $ "controller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "vl.podLabels" (list $ "controller") | nindent 8 }}
      {{- include "vl.podAnnotations" (list $controller.podAnnotations .Values.refusals) | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "vl.controllerPlacement" . | nindent 6 }}
      {{- with include "vl.controllerAffinity" . | fromJson }}
      affinity: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints: {{ include "vl.controllerSpread" . }}
      containers:
      - name: controller
        {{- include "vl.image" . | nindent 8 }}
        args:
        - controller
        - --namespace={{ .Release.Namespace }}
        {{- /* The port that GKE's firewall already opens from the control plane to the nodes. */}}
        - --listen=:10250
        - --tls-cert-file=/tls/tls.crt
        - --tls-private-key-file=/tls/tls.key
        - --log-format={{ .Values.logFormat }}
        {{- if .Values.quota.enabled }}
        - --quota
        - --quota-webhook-configuration={{ include "vl.name" . }}-quota
        {{- end }}
        {{- with include "vl.rescue" . }}
        - {{ eq . "evict" | ternary "--rescue" "--rescue-dry-run" }}
        {{- with $.Values.rescue.nodeCap }}
        - --rescue-node-cap={{ int . }}
        {{- end }}
        {{- with $.Values.rescue.fleetCap }}
        - --rescue-fleet-cap={{ int . }}
        {{- end }}
        {{- range $.Values.rescue.owners }}
        - --rescue-owner={{ . }}
        {{- end }}
        {{- end }}
        {{- if include "vl.karpenter" . }}
        - --karpenter
        {{- end }}
        {{- if .Values.refusals }}
        - --refusals=/refusals/refusals.yaml
        {{- end }}
        {{- if .Values.monitoring.fleetMetrics }}
        - --fleet-metrics
        {{- end }}
        {{- with .Values.poolLabel }}
        - {{ printf "--pool-label=%s" . | quote }}
        {{- end }}
        {{- if .Values.monitoring.podEvents }}
        - --pod-events
        {{- end }}
        - --metrics-addr=:9737
        {{- range $controller.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- with $controller.extraEnv }}
        env: {{ include "vl.env" . }}
        {{- end }}
        ports:
        - {name: https, containerPort: 10250}
        - {name: metrics, containerPort: 9737}
        livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, initialDelaySeconds: 30, timeoutSeconds: 5}
        readinessProbe: {httpGet: {path: /readyz, port: https, scheme: HTTPS}, periodSeconds: 5, timeoutSeconds: 5}
        lifecycle:
          {{- /* Goes on answering until the Service has dropped this pod. */}}
          preStop: {exec: {command: [sleep, "5"]}}
        resources: {{ include "vl.controllerResources" (list $ (include "vl.controllerWatches" . | empty | ternary "96Mi" "320Mi")) }}
        {{- include "vl.securityContext" 65532 | nindent 8 }}
        volumeMounts:
        - {name: tls, mountPath: /tls, readOnly: true}
        {{- if .Values.refusals }}
        - {name: refusals, mountPath: /refusals, readOnly: true}
        {{- end }}
      volumes:
      {{- if .Values.refusals }}
      - {name: refusals, configMap: {name: {{ include "vl.name" . }}-refusals}}
      {{- end }}
      - {name: tls, secret: {secretName: {{ include "vl.tlsSecret" . | quote }}}}
{{- end }}
