{{- $agent := .Values.agent }}
{{- $kubeletDir := clean $agent.kubeletDir }}
{{- $socketDirs := concat (list (print $kubeletDir "/plugins_registry") (print $kubeletDir "/plugins")) $agent.extraSocketDirs -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "vl.identity" (list $ "agent") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels: {{- include "vl.selector" (list $ "agent") | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: {{ $agent.maxUnavailable }}}
  template:
    metadata:
      labels: {{- include "vl.selector" (list $ "agent") | nindent 8 }}
      {{- include "vl.podAnnotations" (list $agent.podAnnotations .Values.refusals) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "vl.name" . }}-agent
      {{- include "vl.placement" (list $ $agent) | nindent 6 }}
      {{- with $agent.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
      - name: agent
        {{- include "vl.image" . | nindent 8 }}
        args:
        - run
        - --host-root=/host
        - {{ print "--kubelet-dir=" $kubeletDir | quote }}
        - --metrics-addr=:{{ $agent.metricsPort }}
        - --log-format={{ .Values.logFormat }}
        {{- range $flag, $wanted := dict "dry-run" $agent.observeOnly "cloud-api" $agent.cloudApi "allow-swap" $agent.allowSwap "no-learn" (eq (toString $agent.learn) "false") "refusals=/refusals/refusals.yaml" .Values.refusals "signatures=/signatures" $agent.signatures }}
        {{- if $wanted }}
        - --{{ $flag }}
        {{- end }}
        {{- end }}
        {{- range $agent.waitForDrivers }}
        - {{ print "--wait-for-driver=" . | quote }}
        {{- end }}
        {{- range $agent.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        {{- range $agent.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: {{ $agent.metricsPort }}}
        startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 60}
        livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 60, timeoutSeconds: 10}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 30, timeoutSeconds: 10}
        resources: {{ toJson $agent.resources }}
        {{- /* CSI sockets admit uid 0 only. */}}
        {{- include "vl.securityContext" 0 | nindent 8 }}
        volumeMounts:
        - {name: sys, mountPath: /host/sys, readOnly: true}
        - {name: udev, mountPath: /host/run/udev, readOnly: true}
        {{- if .Values.refusals }}
        - {name: refusals, mountPath: /refusals, readOnly: true}
        {{- end }}
        {{- if $agent.signatures }}
        - {name: signatures, mountPath: /signatures, readOnly: true}
        {{- end }}
        {{- /* Without propagation the pod would keep staged volumes mounted after the host unmounts them. */}}
        {{- range $index, $dir := $socketDirs }}
        - {name: sockets-{{ $index }}, mountPath: {{ print "/host" $dir | quote }}, readOnly: true, mountPropagation: HostToContainer}
        {{- end }}
      volumes:
      - {name: sys, hostPath: {path: /sys, type: Directory}}
      - {name: udev, hostPath: {path: /run/udev}}
      {{- if .Values.refusals }}
      - {name: refusals, configMap: {name: {{ include "vl.name" . }}-refusals}}
      {{- end }}
      {{- if $agent.signatures }}
      - {name: signatures, configMap: {name: {{ include "vl.name" . }}-signatures}}
      {{- end }}
      {{- range $index, $dir := $socketDirs }}
      {{- /* The kubelet makes its own two, so a wrong kubeletDir fails loudly. */}}
      - {name: sockets-{{ $index }}, hostPath: {path: {{ quote $dir }}, type: {{ lt $index 2 | ternary "Directory" "DirectoryOrCreate" }}}}
      {{- end }}
