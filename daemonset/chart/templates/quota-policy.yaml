{{- if .Values.quota.enabled }}
# A new ResourceQuota does not bite until its status is filled in. This holds a project's pods and claims until then.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "vl.identity" (list $ "wait-for-project-quota") | nindent 2 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - {key: volumelimits.io/project, operator: Exists}
      - {key: volumelimits.io/project, operator: NotIn, values: [""]}
      # The controller could not otherwise start, to write the quota that it waits for.
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ .Release.Namespace | quote }}]}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods, persistentvolumeclaims]}
  variables:
  - {name: wanted, expression: "params.?spec.?hard.orValue({})"}
  - {name: onlyWarns, expression: "params.metadata.?annotations[?'volumelimits.io/mode'].orValue('') == 'warn'"}
  - {name: enforced, expression: "params.?status.?hard.orValue({})"}
  validations:
  - message: the ResourceQuota "project" does not belong to this namespace's project yet; see the namespace's Events
    reason: Forbidden
    expression: >-
      params.metadata.?labels[?'volumelimits.io/project'].orValue('') ==
      namespaceObject.metadata.labels['volumelimits.io/project']
  - message: the project's quota for this namespace is not in force yet; try again
    reason: Forbidden
    # A grant that has just been raised holds nothing up. The controller writes `used` once it enforces a key.
    expression: >-
      variables.wanted.all(key,
        key in variables.enforced && !quantity(variables.enforced[key]).isGreaterThan(quantity(variables.wanted[key])) &&
        (!key.startsWith('volumelimits.io/attachable-volumes-') || variables.onlyWarns ||
          (key in params.?status.?used.orValue({}) && namespaceObject.metadata.labels[?'volumelimits.io/slot-quota'].orValue('warn') != 'warn')) &&
        (!key.matches('[.]volumeattributesclass[.]storage[.]k8s[.]io/(persistentvolumeclaims|requests[.]storage)$') ||
          request.resource.resource == 'pods' || key in params.?status.?used.orValue({})))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "vl.identity" (list $ "wait-for-project-quota") | nindent 2 }}
spec:
  policyName: {{ include "vl.name" . }}-wait-for-project-quota
  validationActions: [Deny]
  paramRef: {name: project, parameterNotFoundAction: Deny}
{{- end }}
