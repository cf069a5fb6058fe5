{{- /* Helm renders files in reverse alphabetical order, so this fails before a template meets a missing value. */}}
{{- $needed := dict "agent.learn" .Values.agent.learn "agent.startupTaint" .Values.agent.startupTaint "controller.networkPolicy" .Values.controller.networkPolicy "karpenter" .Values.karpenter "prune" .Values.prune "rescue" .Values.rescue }}
{{- range $name, $value := $needed }}
{{- if kindIs "invalid" $value }}
{{- fail (printf "The value %s is missing. Do not set it to null, and upgrade with --reset-then-reuse-values: --reuse-values ignores new defaults." $name) }}
{{- end }}
{{- end }}
