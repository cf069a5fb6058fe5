{{- /* What the controller may change on a Node. */}}
{{- if and (include "vl.guarded" .) (eq (include "vl.rescue" .) "evict") }}
{{ include "vl.guardPolicy" (list $ "guard-rescue" "controller") }}
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  variables:
  - {name: taints, expression: "object.?spec.?taints.orValue([])"}
  - {name: oldTaints, expression: "oldObject.?spec.?taints.orValue([])"}
  validations:
  {{- include "vl.sameMetadata" "the controller" | nindent 2 }}
  {{- include "vl.demand" (list "the controller may change no annotation" (include "vl.unchanged" (list "metadata.?annotations" "false"))) | nindent 2 }}
  {{- include "vl.demand" (list "the controller may change nothing in the spec but its taint" (include "vl.unchanged" (list "spec" "key == 'taints'"))) | nindent 2 }}
  {{- include "vl.demand" (list "the controller may add only the rescue's NoSchedule taint" "variables.taints.all(taint, taint in variables.oldTaints || (taint.key == 'volumelimits.io/rescuing' && taint.effect == 'NoSchedule'))") | nindent 2 }}
  {{- include "vl.demand" (list "the controller may lift only its own taint" "variables.oldTaints.all(taint, taint in variables.taints || taint.key == 'volumelimits.io/rescuing')") | nindent 2 }}
{{- end }}
