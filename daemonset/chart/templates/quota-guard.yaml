{{- /* Whatever guardPolicy.enabled says: the permission to edit a webhook could otherwise send it every Secret. */}}
{{- if .Values.quota.enabled }}
{{ include "vl.guardPolicy" (list $ "guard-quota-webhook" "controller") }}
  matchConstraints:
    resourceRules:
    - {apiGroups: [admissionregistration.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [validatingwebhookconfigurations]}
  validations:
  - message: the controller may not change the metadata of a webhook configuration
    reason: Forbidden
    expression: >- {{- include "vl.unchanged" (list "metadata" "key in ['managedFields', 'generation']") | nindent 6 }}
  - message: the controller may change only the paths of webhooks
    reason: Forbidden
    expression: >-
      dyn(object).?webhooks.orValue([]).size() == dyn(oldObject).webhooks.size() &&
      dyn(object).webhooks.all(new, dyn(oldObject).webhooks.exists(old,
        [new, old].all(one, one.all(key, key == 'clientConfig' || (key in new && key in old && new[key] == old[key]))) &&
        new.clientConfig.?caBundle == old.clientConfig.?caBundle && has(new.clientConfig.service) &&
        ['name', 'namespace', 'port'].all(key, new.clientConfig.service[key] == old.clientConfig.service[key])))
{{- end }}
