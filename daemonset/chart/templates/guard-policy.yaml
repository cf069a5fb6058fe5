{{- /* CEL: the map at PATH is unchanged, but for the keys for which EXCEPT holds. Takes (list PATH EXCEPT). */}}
{{- define "vl.unchanged" -}}
[[dyn(object).?{{ first . }}.orValue({}), dyn(oldObject).?{{ first . }}.orValue({})]].all(both, both.all(one, one.all(key,
  {{ last . }} || (key in both[0] && key in both[1] && both[0][key] == both[1][key]))))
{{- end }}

{{- /* One validation. Takes (list MESSAGE CEL). */}}
{{- define "vl.demand" -}}
- message: {{ first . | quote }}
  reason: Forbidden
  expression: >- {{- last . | nindent 4 }}
{{- end }}

{{- define "vl.sameMetadata" -}}
{{ include "vl.demand" (list "an agent may not change labels, owners or finalizers" (include "vl.unchanged" (list "metadata" "key in ['annotations', 'managedFields', 'generation']"))) }}
{{- end }}

{{- if and .Values.guardPolicy.enabled (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") }}
{{- range $kind := list "node" "csinode" "event" }}
---
# RBAC cannot say "own node only". The node's name in the agent's token can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "vl.identity" (list $ (print "guard-" $kind)) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConditions:
  - name: is-an-agent
    expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:{{ include "vl.name" $ }}-agent'
  matchConstraints:
    resourceRules:
    {{- if eq $kind "node" }}
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
    {{- else if eq $kind "csinode" }}
    - {apiGroups: [storage.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [csinodes]}
    {{- else }}
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
    {{- end }}
  variables:
  - name: ownNode
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  {{- if eq $kind "node" }}
  - {name: taints, expression: "object.?spec.?taints.orValue([])"}
  - {name: oldTaints, expression: "oldObject.?spec.?taints.orValue([])"}
  {{- else if eq $kind "csinode" }}
  - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
  - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
  {{- /* An entry without its count, and a swap's saved entry in the same form: name;topologyKeys;nodeID. */}}
  {{- range $name, $object := dict "entries" "object" "oldEntries" "oldObject" }}
  - name: {{ $name }}
    expression: >-
      (has({{ $object }}.spec.drivers) && dyn({{ $object }}.spec.drivers) != null ? {{ $object }}.spec.drivers : []).map(driver,
        driver.name + ';' + (has(driver.topologyKeys) && dyn(driver.topologyKeys) != null ? driver.topologyKeys.join(',') : '') + ';' + driver.nodeID)
  {{- end }}
  {{- range $name, $annotations := dict "saved" "variables.annotations" "oldSaved" "variables.oldAnnotations" }}
  - name: {{ $name }}
    expression: >-
      {{ $annotations }}.filter(key, key.startsWith('swap.volumelimits.io/')).map(key,
        key.split('/')[1] + ';' + {{ $annotations }}[key].split(';', 2)[?1].orValue(''))
  {{- end }}
  {{- end }}
  validations:
  {{- if eq $kind "event" }}
  {{- include "vl.demand" (list "an agent may post Events only about its own node" "object.involvedObject.kind == 'Node' && object.involvedObject.name == variables.ownNode") | nindent 2 }}
  {{- else }}
  {{- include "vl.demand" (list "an agent may write only to the node that its token names" "object.metadata.name == variables.ownNode") | nindent 2 }}
  {{- include "vl.sameMetadata" $ | nindent 2 }}
  {{- end }}
  {{- if eq $kind "node" }}
  {{- include "vl.demand" (list "an agent may change no annotation but its report" (include "vl.unchanged" (list "metadata.?annotations" "key == 'volumelimits.io/report'"))) | nindent 2 }}
  {{- include "vl.demand" (list "an agent may change nothing in the spec but its taints" (include "vl.unchanged" (list "spec" "key == 'taints'"))) | nindent 2 }}
  {{- include "vl.demand" (list "an agent may add only the swap's NoSchedule taint" "variables.taints.all(taint, taint in variables.oldTaints || (taint.key == 'volumelimits.io/swapping' && taint.effect == 'NoSchedule'))") | nindent 2 }}
  {{- include "vl.demand" (list "an agent may lift only its own taints" "variables.oldTaints.all(taint, taint in variables.taints || taint.key in ['volumelimits.io/swapping', 'volumelimits.io/not-ready'])") | nindent 2 }}
  {{- include "vl.demand" (list "an agent may change only its keys and its condition in the status" (include "vl.unchanged" (list "status" "key in ['capacity', 'allocatable', 'conditions']"))) | nindent 2 }}
  {{- range list "capacity" "allocatable" }}
  {{- include "vl.demand" (list (print "an agent may change only attachable-* keys in " .) (include "vl.unchanged" (list (print "status.?" .) "key.matches('^attachable-(volumes|capacity)-')"))) | nindent 2 }}
  {{- end }}
  {{- include "vl.demand" (list "an agent may change no condition but VolumeLimitsEnforced" "[object, oldObject].map(node, node.?status.?conditions.orValue([])).all(some, some.all(condition, condition.type == 'VolumeLimitsEnforced' ||\n  (condition in object.?status.?conditions.orValue([]) && condition in oldObject.?status.?conditions.orValue([]))))") | nindent 2 }}
  {{- else if eq $kind "csinode" }}
  {{- include "vl.demand" (list "an agent may change only its own annotations" (include "vl.unchanged" (list "metadata.?annotations" "key.matches('^(pin|answer|swap)[.]volumelimits[.]io/')"))) | nindent 2 }}
  {{- include "vl.demand" (list "an agent may change an entry's count, and may not invent an entry" "(variables.entries + variables.saved).all(entry, entry in variables.oldEntries + variables.oldSaved ||\n  (request.dryRun && entry.startsWith('probe.volumelimits.io;')))") | nindent 2 }}
  {{- include "vl.demand" (list "an agent may remove an entry only by saving it for a swap" "variables.oldEntries.all(entry, entry in variables.entries + variables.saved)") | nindent 2 }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "vl.identity" (list $ (print "guard-" $kind)) | nindent 2 }}
spec:
  policyName: {{ include "vl.name" $ }}-guard-{{ $kind }}
  validationActions: [Deny]
{{- end }}
{{- end }}
