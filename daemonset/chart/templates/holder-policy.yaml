{{- with include "vl.holderPolicyVersion" . }}
# The kubelet writes the CSI driver's own answer into the CSINode. This puts the agent's pin in its place,
# and saves the count that it replaces, so that the agent learns of it.
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicy
metadata: {{- include "vl.identity" (list $ "holder") | nindent 2 }}
spec:
  failurePolicy: Ignore  # It must never keep a driver from registering.
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: {{- include "vl.csinodeWrites" $ | nindent 4 }}
  matchConditions: {{- include "vl.hasPins" $ | nindent 2 }}
  variables:
  - name: pinned
    expression: >-
      object.metadata.annotations
        .filter(key, key.startsWith('pin.volumelimits.io/') && object.metadata.annotations[key].matches('^[0-9]{1,9}$'))
        .map(key, key.split('/')[1])
        .filter(name, object.spec.drivers.exists(driver, driver.name == name))
  {{- /* Each pinned entry as "name=count", where an unset count is empty. */}}
  {{- range $name, $object := dict "counts" "object" "oldCounts" "oldObject" }}
  - name: {{ $name }}
    expression: >-
      ({{ $object }} != null && has({{ $object }}.spec.drivers) && dyn({{ $object }}.spec.drivers) != null ? {{ $object }}.spec.drivers : [])
        .filter(driver, driver.name in variables.pinned)
        .map(driver, driver.name + '=' + (has(driver.allocatable) && has(driver.allocatable.count) ? string(driver.allocatable.count) : ''))
  {{- end }}
  mutations:
  # Any write to the CSINode repeats our own count, which is nobody's answer.
  # An unset count is saved as 0, a count of none as 00, and the largest count as nine nines.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        variables.counts.filter(entry, !(entry in variables.oldCounts)).map(entry, entry.split('='))
          .filter(entry, entry[1] != string(int(object.metadata.annotations['pin.volumelimits.io/' + entry[0]])))
          .map(entry, JSONPatch{
            op: 'add',
            path: '/metadata/annotations/answer.volumelimits.io~1' + entry[0],
            value: entry[1] == '' ? '0' : entry[1] == '0' ? '00' : entry[1] == '2147483647' ? '999999999' : entry[1]
          })
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: >-
        Object{spec: Object.spec{drivers: variables.pinned.map(name, Object.spec.drivers{
          name: name,
          allocatable: Object.spec.drivers.allocatable{count: int(object.metadata.annotations['pin.volumelimits.io/' + name])}
        })}}
---
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicyBinding
metadata: {{- include "vl.identity" (list $ "holder") | nindent 2 }}
spec:
  policyName: {{ include "vl.name" $ }}-holder
{{- end }}
