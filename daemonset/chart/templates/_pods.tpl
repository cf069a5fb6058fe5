{{/* What users add to the pods. None of these values is ever read as a template. */}}

{{/* A map as JSON, with its values as strings and without its nulls. toString would write a million as 1e+06. */}}
{{- define "vl.strings" -}}
{{- $strings := dict }}
{{- range $key, $value := . }}
{{- if kindIs "string" $value }}{{ $_ := set $strings $key $value }}
{{- else if not (kindIs "invalid" $value) }}{{ $_ := set $strings $key (toJson $value) }}
{{- end }}
{{- end }}
{{- toJson $strings }}
{{- end }}

{{/* A component's podLabels as JSON. Takes (list $ COMPONENT). */}}
{{- define "vl.userLabels" -}}
{{- $component := last . }}
{{- $labels := include "vl.strings" (index (first .).Values $component).podLabels | fromJson }}
{{- $selector := include "vl.selector" . | fromYaml }}
{{- /* The Job's too, because the prune job inherits labels. */}}
{{- $setByKubernetes := list "pod-template-hash" "pod-template-generation" "controller-revision-hash" "job-name" "controller-uid" "batch.kubernetes.io/job-name" "batch.kubernetes.io/controller-uid" }}
{{- range $key, $_ := $labels }}
{{- if hasKey $selector $key }}
{{- fail (printf "%s.podLabels may not set %s: the chart selects its pods by that label. Use another key." $component $key) }}
{{- else if has $key $setByKubernetes }}
{{- fail (printf "%s.podLabels may not set %s: Kubernetes sets that label to track pods. Use another key." $component $key) }}
{{- end }}
{{- end }}
{{- toJson $labels }}
{{- end }}

{{/* All the labels of a workload's pods. Takes (list $ COMPONENT). */}}
{{- define "vl.podLabels" -}}
{{ include "vl.selector" . }}
{{- range $key, $value := include "vl.userLabels" . | fromJson }}
{{ toJson $key }}: {{ toJson $value }}
{{- end }}
{{- end }}

{{/* Takes (list ANNOTATIONS FILE...). A pod reads its data files at start, so a change to one must restart it. */}}
{{- define "vl.podAnnotations" -}}
{{- $annotations := include "vl.strings" (first .) | fromJson }}
{{- with compact (rest .) }}{{ $_ := set $annotations "volumelimits.io/files" (toJson . | sha256sum) }}{{ end }}
{{- with $annotations }}annotations: {{ toJson . }}{{ end }}
{{- end }}

{{/* A list of EnvVars as JSON, with each `value` as a string. */}}
{{- define "vl.env" -}}
{{- $env := list }}
{{- range . }}
{{- $env = append $env (merge (include "vl.strings" (pick . "name" "value") | fromJson) (omit . "name" "value")) }}
{{- end }}
{{- toJson $env }}
{{- end }}

{{/* The agent's EnvVars as JSON. The chart's come first, so that a user's can refer to them as $(NODE_NAME). */}}
{{- define "vl.agentEnv" -}}
{{- $fields := dict "NODE_NAME" "spec.nodeName" "POD_NAMESPACE" "metadata.namespace" }}
{{- $extra := .Values.agent.extraEnv | default list }}
{{- /* A user's entry replaces the chart's: server-side apply refuses a name that stands twice. */}}
{{- range $extra }}{{ $_ := unset $fields .name }}{{ end }}
{{- $env := list }}
{{- range $name, $field := $fields }}
{{- $env = append $env (dict "name" $name "valueFrom" (dict "fieldRef" (dict "fieldPath" $field))) }}
{{- end }}
{{- include "vl.env" (concat $env $extra) }}
{{- end }}

{{/* The controller's topologySpreadConstraints as JSON. */}}
{{- define "vl.controllerSpread" -}}
{{- $constraints := deepCopy (.Values.controller.topologySpreadConstraints | default list) }}
{{- if not $constraints }}
{{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
{{- /* By revision, or the pods that a rollout is about to remove would count. */}}
{{- $constraints = append $constraints (dict "maxSkew" 1 "topologyKey" . "whenUnsatisfiable" "ScheduleAnyway" "matchLabelKeys" (list "pod-template-hash")) }}
{{- end }}
{{- end }}
{{- range $constraints }}
{{- /* Without a selector a constraint counts no pod, and so does nothing. */}}
{{- if kindIs "invalid" .labelSelector }}
{{- $_ := set . "labelSelector" (dict "matchLabels" (include "vl.selector" (list $ "controller") | fromYaml)) }}
{{- end }}
{{- end }}
{{- toJson $constraints }}
{{- end }}

{{/*
The controller's affinity as JSON. The scheduler scores no spread at all on a node that lacks the key of any one
constraint, so the default spread comes with a preference that keeps replicas apart where nodes have no zone.
*/}}
{{- define "vl.controllerAffinity" -}}
{{- $affinity := deepCopy (.Values.controller.affinity | default dict) }}
{{- if not .Values.controller.topologySpreadConstraints }}
{{- $selector := dict "matchLabels" (include "vl.selector" (list $ "controller") | fromYaml) }}
{{- $apart := dict "weight" 100 "podAffinityTerm" (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $selector) }}
{{- $antiAffinity := $affinity.podAntiAffinity | default dict }}
{{- $preferred := append ($antiAffinity.preferredDuringSchedulingIgnoredDuringExecution | default list) $apart }}
{{- $_ := set $affinity "podAntiAffinity" (set $antiAffinity "preferredDuringSchedulingIgnoredDuringExecution" $preferred) }}
{{- end }}
{{- toJson $affinity }}
{{- end }}

{{/* The metadata of the prune job's pod. A policy that demands a label of the workloads demands it of this pod too. */}}
{{- define "vl.prunePodMetadata" -}}
{{- $labels := dict }}
{{- $annotations := dict }}
{{- range $component := list "agent" "controller" }}
{{- $labels = mergeOverwrite $labels (include "vl.userLabels" (list $ $component) | fromJson) }}
{{- range $key, $value := include "vl.strings" (index $.Values $component).podAnnotations | fromJson }}
{{- /* These name a container, and the API server refuses an AppArmor profile for one that the pod lacks. */}}
{{- if not (regexMatch "^container[.](apparmor|seccomp)[.]" $key) }}{{ $_ := set $annotations $key $value }}{{ end }}
{{- end }}
{{- end }}
{{- /* A sidecar that never ends would hang the uninstall. The first two injectors are often on for a whole namespace. */}}
{{- $_ := set $labels "sidecar.istio.io/inject" "false" }}
{{- $_ := set $annotations "linkerd.io/inject" "disabled" }}
{{- range $key, $off := dict "sidecar.istio.io/inject" "false" "kuma.io/sidecar-injection" "disabled" "consul.hashicorp.com/connect-inject" "false" "vault.hashicorp.com/agent-inject" "false" "dapr.io/enabled" "false" }}
{{- range list $labels $annotations }}
{{- if hasKey . $key }}{{ $_ := set . $key $off }}{{ end }}
{{- end }}
{{- end }}
{{- $labels = mergeOverwrite $labels (include "vl.userLabels" (list $ "prune") | fromJson) (include "vl.selector" (list $ "prune") | fromYaml) }}
{{- $annotations = mergeOverwrite $annotations (include "vl.strings" .Values.prune.podAnnotations | fromJson) -}}
labels: {{ toJson $labels }}
annotations: {{ toJson $annotations }}
{{- end }}

{{/* The prune job's EnvVars as JSON. They are one whole list: a proxy and its exceptions belong together. */}}
{{- define "vl.pruneEnv" -}}
{{- $env := include "vl.env" (.Values.prune.extraEnv | default .Values.controller.extraEnv) | fromJsonArray }}
{{- if and (not $env) .Values.agent.extraEnv }}
{{- $env = include "vl.agentEnv" . | fromJsonArray }}
{{- end }}
{{- range $env }}
{{- /* The job's container has another name. Without a name, the reference means the container that has it. */}}
{{- with (.valueFrom).resourceFieldRef }}{{ $_ := unset . "containerName" }}{{ end }}
{{- end }}
{{- toJson $env }}
{{- end }}
