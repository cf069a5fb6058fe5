# Rendered from the chart by `make manifest`. Do not edit.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: volume-limits-holder
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: holder
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
    - apiGroups:
      - storage.k8s.io
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - csinodes
  matchConditions:
  - name: has-pins
    expression: has(object.spec.drivers) && has(object.metadata.annotations) && object.metadata.annotations.exists(key, key.startsWith('pin.volumelimits.io/'))
  variables:
  - name: pinned
    expression: "object.metadata.annotations\n  .filter(key, key.startsWith('pin.volumelimits.io/') && object.metadata.annotations[key].matches('^[0-9]{1,9}$'))\n\
      \  .map(key, key.split('/')[1])\n  .filter(name, object.spec.drivers.exists(driver, driver.name == name))"
  mutations:
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: "Object{spec: Object.spec{drivers: variables.pinned.map(name, Object.spec.drivers{\n  name: name,\n  allocatable:\
        \ Object.spec.drivers.allocatable{count: int(object.metadata.annotations['pin.volumelimits.io/' + name])}\n})}}"
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: volume-limits-holder
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: holder
spec:
  policyName: volume-limits-holder
