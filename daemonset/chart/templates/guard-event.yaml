{{- /* Which Events an agent may post. */}}
{{- if include "vl.guarded" . }}
{{ include "vl.guardPolicy" (list $ "guard-event" "agent") }}
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
  variables:
  {{- include "vl.ownNode" . | nindent 2 }}
  validations:
  {{- include "vl.demand" (list "an agent may post Events only about its own node" "object.involvedObject.kind == 'Node' && object.involvedObject.name == variables.ownNode") | nindent 2 }}
{{- end }}
