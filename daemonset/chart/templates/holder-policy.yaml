{{- with include "vl.holderPolicyVersion" . }}
# The kubelet writes the CSI driver's own answer into the CSINode. This puts the agent's pin in its place.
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
  mutations:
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
