{{- /* What an agent may change on its Node. */}}
{{- if include "vl.guarded" . }}
{{ include "vl.guardPolicy" (list $ "guard-node" "agent") }}
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  variables:
  {{- include "vl.ownNode" . | nindent 2 }}
  - {name: taints, expression: "object.?spec.?taints.orValue([])"}
  - {name: oldTaints, expression: "oldObject.?spec.?taints.orValue([])"}
  validations:
  {{- include "vl.onOwnNode" . | nindent 2 }}
  {{- include "vl.demand" (list "an agent may change no annotation but its report" (include "vl.unchanged" (list "metadata.?annotations" "key == 'volumelimits.io/report'"))) | nindent 2 }}
  {{- include "vl.demand" (list "an agent may change nothing in the spec but its taints" (include "vl.unchanged" (list "spec" "key == 'taints'"))) | nindent 2 }}
  {{- include "vl.demand" (list "an agent may add only the swap's NoSchedule taint" "variables.taints.all(taint, taint in variables.oldTaints || (taint.key == 'volumelimits.io/swapping' && taint.effect == 'NoSchedule'))") | nindent 2 }}
  {{- include "vl.demand" (list "an agent may lift only its own taints" (printf "variables.oldTaints.all(taint, taint in variables.taints || taint.key in ['volumelimits.io/swapping', 'volumelimits.io/rescuing', '%s'])" .Values.agent.startupTaint)) | nindent 2 }}
  {{- include "vl.demand" (list "an agent may change only its keys and its condition in the status" (include "vl.unchanged" (list "status" "key in ['capacity', 'allocatable', 'conditions']"))) | nindent 2 }}
  {{- range list "capacity" "allocatable" }}
  {{- include "vl.demand" (list (print "an agent may change only attachable-* keys in " . ", and its slot resources") (include "vl.unchanged" (list (print "status.?" .) "key.matches('^(attachable-(volumes|capacity)|volumelimits[.]io/slots)-')"))) | nindent 2 }}
  {{- end }}
  {{- include "vl.demand" (list "an agent may change no condition but VolumeLimitsEnforced" "[object, oldObject].map(node, node.?status.?conditions.orValue([])).all(some, some.all(condition, condition.type == 'VolumeLimitsEnforced' ||\n  (condition in object.?status.?conditions.orValue([]) && condition in oldObject.?status.?conditions.orValue([]))))") | nindent 2 }}
{{- end }}
