{{- with include "vl.holderPolicyVersion" . }}
# The kubelet writes the CSI driver's own answer into the CSINode. This puts the agent's pin in its place,
# and saves the count that it replaces, so that the agent learns of it. An answer that has fallen below the pin
# becomes the pin, so that a fall needs no agent.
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
  {{- /* Those whose count this write changes, each as [name, count]. */}}
  - name: changed
    expression: variables.counts.filter(entry, !(entry in variables.oldCounts)).map(entry, entry.split('='))
  mutations:
  # A count that equals the pin is the agent's own, unless the write adds the entry and ends no swap.
  # As an answer, an unset count is saved as 0, and a count of none as 00.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        variables.changed
          .filter(entry, entry[1] != string(int(object.metadata.annotations['pin.volumelimits.io/' + entry[0]])) ||
            (oldObject != null && !variables.oldCounts.exists(old, old.startsWith(entry[0] + '=')) &&
              !(('swap.volumelimits.io/' + entry[0]) in oldObject.metadata.?annotations.orValue({}))))
          .map(entry, JSONPatch{
            op: 'add',
            path: '/metadata/annotations/answer.volumelimits.io~1' + entry[0],
            value: entry[1] == '' ? '0' : entry[1] == '0' ? '00' : entry[1]
          }) +
        variables.changed
          .filter(entry, entry[1] != '' && int(entry[1]) < int(object.metadata.annotations['pin.volumelimits.io/' + entry[0]]))
          .filter(entry, [object.metadata.annotations[?('answer.volumelimits.io/' + entry[0])].orValue('')].all(saved,
            saved.matches('^[0-9]{1,10}$') && (saved == '0' || int(entry[1]) < int(saved))))
          .map(entry, JSONPatch{op: 'add', path: '/metadata/annotations/pin.volumelimits.io~1' + entry[0], value: entry[1]})
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: >-
        Object{spec: Object.spec{drivers: variables.changed.map(entry, Object.spec.drivers{
          name: entry[0],
          allocatable: Object.spec.drivers.allocatable{count: int(object.metadata.annotations['pin.volumelimits.io/' + entry[0]])}
        })}}
---
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicyBinding
metadata: {{- include "vl.identity" (list $ "holder") | nindent 2 }}
spec:
  policyName: {{ include "vl.name" $ }}-holder
{{- end }}
