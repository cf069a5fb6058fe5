{{- $agent := .Values.agent }}
{{- $kubeletDir := clean $agent.kubeletDir }}
{{- $hasSockets := ne (toString $agent.csiSockets) "false" }}
{{- $socketDirs := concat (list (print $kubeletDir "/plugins_registry") (print $kubeletDir "/plugins")) $agent.extraSocketDirs }}
{{- /* Not all of /sys: the mounts below it, such as the cgroups, would stay writable. */}}
{{- $sysDirs := list "block" "bus" "class" "devices" -}}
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
      labels: {{- include "vl.podLabels" (list $ "agent") | nindent 8 }}
      {{- include "vl.podAnnotations" (list $agent.podAnnotations .Values.refusals) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "vl.name" . }}-agent
      {{- include "vl.placement" (list $ $agent) | nindent 6 }}
      affinity: {{ include "vl.agentAffinity" . }}
      containers:
      - name: agent
        {{- include "vl.image" . | nindent 8 }}
        args:
        - run
        - --host-root=/host
        - {{ print "--kubelet-dir=" $kubeletDir | quote }}
        - --metrics-addr=:{{ $agent.metricsPort }}
        - --log-format={{ .Values.logFormat }}
        {{- range $flag, $wanted := dict "observe-only" $agent.observeOnly "cloud-api" $agent.cloudApi "allow-swap" $agent.allowSwap "slot-resource" (include "vl.karpenter" .) "no-learn" (not $agent.learn) "refusals=/refusals/refusals.yaml" .Values.refusals "signatures=/signatures" $agent.signatures "no-csi-sockets" (not $hasSockets) }}
        {{- if $wanted }}
        - --{{ $flag }}
        {{- end }}
        {{- end }}
        {{- if ne $agent.startupTaint "volumelimits.io/not-ready" }}
        - --startup-taint={{ $agent.startupTaint }}
        {{- end }}
        {{- range $agent.waitForDrivers }}
        - {{ print "--wait-for-driver=" . | quote }}
        {{- end }}
        {{- range $agent.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env: {{ include "vl.agentEnv" . }}
        ports:
        - {name: metrics, containerPort: {{ $agent.metricsPort }}}
        startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 60}
        livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 60, timeoutSeconds: 10}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 30, timeoutSeconds: 10}
        resources: {{ toJson $agent.resources }}
        {{- /* CSI sockets admit uid 0 only. */}}
        {{- include "vl.securityContext" (ternary 0 65532 $hasSockets) | nindent 8 }}
          {{- with $agent.seLinuxOptions }}
          seLinuxOptions: {{ toJson . }}
          {{- end }}
        volumeMounts:
        {{- range $sysDirs }}
        - {name: sys-{{ . }}, mountPath: /host/sys/{{ . }}, readOnly: true}
        {{- end }}
        - {name: udev, mountPath: /host/run/udev/data, readOnly: true}
        {{- if .Values.refusals }}
        - {name: refusals, mountPath: /refusals, readOnly: true}
        {{- end }}
        {{- if $agent.signatures }}
        - {name: signatures, mountPath: /signatures, readOnly: true}
        {{- end }}
        {{- if $hasSockets }}
        {{- /* Without propagation the pod would keep staged volumes mounted after the host unmounts them. */}}
        {{- range $index, $dir := $socketDirs }}
        - {name: sockets-{{ $index }}, mountPath: {{ print "/host" $dir | quote }}, readOnly: true, mountPropagation: HostToContainer}
        {{- end }}
        {{- /* Hides the staged volumes, which a read-only mount above them leaves writable. */}}
        - {name: empty, mountPath: {{ print "/host" $kubeletDir "/plugins/kubernetes.io" | quote }}, readOnly: true}
        {{- end }}
      volumes:
      {{- range $sysDirs }}
      - {name: sys-{{ . }}, hostPath: {path: /sys/{{ . }}, type: Directory}}
      {{- end }}
      - {name: udev, hostPath: {path: /run/udev/data}}
      {{- if .Values.refusals }}
      - {name: refusals, configMap: {name: {{ include "vl.name" . }}-refusals}}
      {{- end }}
      {{- if $agent.signatures }}
      - {name: signatures, configMap: {name: {{ include "vl.name" . }}-signatures}}
      {{- end }}
      {{- if $hasSockets }}
      {{- range $index, $dir := $socketDirs }}
      {{- /* The kubelet makes its own two, so a wrong kubeletDir fails loudly. */}}
      - {name: sockets-{{ $index }}, hostPath: {path: {{ quote $dir }}, type: {{ lt $index 2 | ternary "Directory" "DirectoryOrCreate" }}}}
      {{- end }}
      {{- /* Not an emptyDir: making this one also makes the folder that it covers, which a new node lacks. */}}
      - {name: empty, hostPath: {path: {{ print $kubeletDir "/plugins/kubernetes.io/volume-limits-empty" | quote }}, type: DirectoryOrCreate}}
      {{- end }}
