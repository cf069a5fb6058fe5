{{- define "vl.name" -}}
{{- if contains "volume-limits" .Release.Name }}{{ .Release.Name | trunc 45 | trimSuffix "-" }}
{{- else }}{{ .Release.Name | trunc 31 | trimSuffix "-" }}-volume-limits{{ end }}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "vl.selector" -}}
app.kubernetes.io/name: volume-limits
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "vl.identity" -}}
name: {{ include "vl.name" (first .) }}-{{ last . }}
labels: {{- include "vl.selector" . | nindent 2 }}
{{- end }}

{{- define "vl.image" -}}
{{- $image := include "vl.strings" (pick .Values.image "repository" "tag") | fromJson -}}
image: "{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes (list $ VALUES), where VALUES is .Values.agent or .Values.controller. */}}
{{- define "vl.placement" -}}
priorityClassName: {{ (last .).priorityClassName | quote }}
nodeSelector: {{ toJson (last .).nodeSelector }}
tolerations: {{ toJson (last .).tolerations }}
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
- name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the user id. */}}
{{- define "vl.securityContext" -}}
securityContext:
  runAsUser: {{ . }}
  runAsGroup: {{ . }}
  runAsNonRoot: {{ ne . 0 }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Binds a component's ServiceAccount to its role. Takes (list $ COMPONENT KIND), where KIND is Role or ClusterRole. */}}
{{- define "vl.binding" -}}
{{- $name := printf "%s-%s" (include "vl.name" (first .)) (index . 1) -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ last . }}, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{/* The agent's affinity, with each of its terms kept off the nodes that run no DaemonSet pods. */}}
{{- define "vl.agentAffinity" -}}
{{- $affinity := deepCopy (.Values.agent.affinity | default dict) }}
{{- $realNodes := list (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate")) (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet")) }}
{{- $terms := (($affinity.nodeAffinity).requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms | default (list dict) }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $realNodes) }}
{{- end }}
{{- $required := dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
{{- toJson (set $affinity "nodeAffinity" (merge $required ($affinity.nodeAffinity | default dict))) }}
{{- end }}

{{/* The Secret that holds the controller's certificate. */}}
{{- define "vl.tlsSecret" -}}
{{- $tls := .Values.controller.tls }}
{{- if and $tls.existingSecret $tls.certManager }}{{ fail "set controller.tls.existingSecret or controller.tls.certManager, not both" }}{{ end }}
{{- $tls.existingSecret | default (print (include "vl.name" .) "-controller" (ternary "-tls" "" (eq (toString $tls.certManager) "true"))) }}
{{- end }}

{{/* "evict", "dry-run", or nothing. While the agents only observe, nothing is evicted. */}}
{{- define "vl.rescue" -}}
{{- if or .Values.rescue.dryRun (and .Values.rescue.enabled .Values.agent.observeOnly) }}dry-run{{ else if .Values.rescue.enabled }}evict{{ end }}
{{- end }}

{{/* Agents that only observe advertise no resource, so with them it is off. */}}
{{- define "vl.karpenter" -}}
{{- if and .Values.karpenter.enabled (not .Values.agent.observeOnly) }}true{{ end }}
{{- end }}

{{/* CEL: whether the pod in `object` has a volume that may take a slot. */}}
{{- define "vl.hasVolumes" -}}
object.spec.?volumes.orValue([]).exists(v, has(v.persistentVolumeClaim) || has(v.ephemeral) ||
  has(v.awsElasticBlockStore) || has(v.gcePersistentDisk) || has(v.azureDisk) || has(v.cinder) || has(v.portworxVolume))
{{- end }}

{{/* Whether the controller watches the cluster and elects a leader. */}}
{{- define "vl.controllerWatches" -}}
{{- if or .Values.quota.enabled (include "vl.rescue" .) (include "vl.karpenter" .) .Values.monitoring.fleetMetrics .Values.monitoring.podEvents }}true{{ end }}
{{- end }}

{{- define "vl.hasController" -}}
{{- if or .Values.controller.enabled (include "vl.controllerWatches" .) (include "vl.needsWebhookHolder" .) }}true{{ end }}
{{- end }}

{{/* Whether the controller must run as the holder, since no policy does that. Pins keep it, even against `false`. */}}
{{- define "vl.needsWebhookHolder" -}}
{{- if not (include "vl.holderPolicyVersion" .) }}
{{- $seen := include "vl.seenInCluster" . | fromJson }}
{{- $mayChoose := kindIs "invalid" .Values.controller.enabled }}
{{- if or $seen.pin (and $mayChoose (or $seen.updatePeriod .Values.agent.allowSwap)) }}true{{ end }}
{{- end }}
{{- end }}

{{/* What `lookup` finds, as JSON. It is kept, so that the lists are read once and every template sees the same. */}}
{{- define "vl.seenInCluster" -}}
{{- if not (hasKey $ "seenInCluster") }}
{{- $seen := dict "pin" false "updatePeriod" false }}
{{- range (lookup "storage.k8s.io/v1" "CSIDriver" "" "").items }}
{{- if .spec.nodeAllocatableUpdatePeriodSeconds }}{{ $_ := set $seen "updatePeriod" true }}{{ end }}
{{- end }}
{{- range (lookup "storage.k8s.io/v1" "CSINode" "" "").items }}
{{- range $key, $_ := .metadata.annotations }}
{{- if hasPrefix "pin.volumelimits.io/" $key }}{{ $_ := set $seen "pin" true }}{{ end }}
{{- end }}
{{- end }}
{{- $_ := set $ "seenInCluster" $seen }}
{{- end }}
{{- toJson $.seenInCluster }}
{{- end }}

{{/* controller.resources as JSON, with a request of memory where they give none. Takes (list $ MEMORY). */}}
{{- define "vl.controllerResources" -}}
{{- $resources := deepCopy ((first .).Values.controller.resources | default dict) }}
{{- toJson (merge $resources (dict "requests" (dict "memory" (last .)))) }}
{{- end }}

{{/* Where the controller runs. It has no volumes, and agents may wait for it, so it tolerates our own taints. */}}
{{- define "vl.controllerPlacement" -}}
{{- $tolerations := .Values.controller.tolerations | default list }}
{{- range list .Values.agent.startupTaint "volumelimits.io/swapping" "volumelimits.io/rescuing" }}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
{{- end }}
{{- include "vl.placement" (list $ (merge (dict "tolerations" $tolerations) .Values.controller)) }}
{{- end }}

{{/* The API version of the holder policy, or nothing where it is not installed. */}}
{{- define "vl.holderPolicyVersion" -}}
{{- if .Values.holderPolicy.enabled }}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" }}v1beta1
{{- end }}
{{- end }}
{{- end }}

{{/* What both holders match. */}}
{{- define "vl.csinodeWrites" -}}
- {apiGroups: [storage.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [csinodes]}
{{- end }}

{{- define "vl.hasPins" -}}
- name: has-pins
  expression: >-
    has(object.spec.drivers) && has(object.metadata.annotations) &&
    object.metadata.annotations.exists(key, key.startsWith('pin.volumelimits.io/'))
{{- end }}
