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

{{- /* Takes who is writing, in words. */}}
{{- define "vl.sameMetadata" -}}
{{ include "vl.demand" (list (print . " may not change labels, owners or finalizers") (include "vl.unchanged" (list "metadata" "key in ['annotations', 'managedFields', 'generation']"))) }}
{{- end }}

{{- define "vl.guarded" -}}
{{- if and .Values.guardPolicy.enabled (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") }}true{{ end }}
{{- end }}

{{- /* A policy on one component's account, up to its spec's own fields. Takes (list $ NAME COMPONENT). */}}
{{- define "vl.guardPolicy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "vl.identity" (list (first .) (index . 1)) | nindent 2 }}
spec:
  policyName: {{ include "vl.name" (first .) }}-{{ index . 1 }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "vl.identity" (list (first .) (index . 1)) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConditions:
  - name: is-the-{{ last . }}
    expression: request.userInfo.username == 'system:serviceaccount:{{ (first .).Release.Namespace }}:{{ include "vl.name" (first .) }}-{{ last . }}'
{{- end }}

{{- /* RBAC cannot say "own node only". The node's name in the agent's token can. */}}
{{- define "vl.ownNode" -}}
- name: ownNode
  expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
{{- end }}

{{- define "vl.onOwnNode" -}}
{{ include "vl.demand" (list "an agent may write only to the node that its token names" "object.metadata.name == variables.ownNode") }}
{{ include "vl.sameMetadata" "an agent" }}
{{- end }}
