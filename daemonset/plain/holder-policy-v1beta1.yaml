# Rendered from the chart by `make manifest`. Do not edit.
apiVersion: admissionregistration.k8s.io/v1beta1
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
  - name: counts
    expression: "(object != null && has(object.spec.drivers) && dyn(object.spec.drivers) != null ? object.spec.drivers : [])\n\
      \  .filter(driver, driver.name in variables.pinned)\n  .map(driver, driver.name + '=' + (has(driver.allocatable) &&\
      \ has(driver.allocatable.count) ? string(driver.allocatable.count) : ''))"
  - name: oldCounts
    expression: "(oldObject != null && has(oldObject.spec.drivers) && dyn(oldObject.spec.drivers) != null ? oldObject.spec.drivers\
      \ : [])\n  .filter(driver, driver.name in variables.pinned)\n  .map(driver, driver.name + '=' + (has(driver.allocatable)\
      \ && has(driver.allocatable.count) ? string(driver.allocatable.count) : ''))"
  - name: changed
    expression: variables.counts.filter(entry, !(entry in variables.oldCounts)).map(entry, entry.split('='))
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: "variables.changed\n  .filter(entry, entry[1] != string(int(object.metadata.annotations['pin.volumelimits.io/'\
        \ + entry[0]])) ||\n    (oldObject != null && !variables.oldCounts.exists(old, old.startsWith(entry[0] + '=')) &&\n\
        \      !(('swap.volumelimits.io/' + entry[0]) in oldObject.metadata.?annotations.orValue({}))))\n  .map(entry, JSONPatch{\n\
        \    op: 'add',\n    path: '/metadata/annotations/answer.volumelimits.io~1' + entry[0],\n    value: entry[1] == ''\
        \ ? '0' : entry[1] == '0' ? '00' : entry[1]\n  }) +\nvariables.changed\n  .filter(entry, entry[1] != '' && int(entry[1])\
        \ < int(object.metadata.annotations['pin.volumelimits.io/' + entry[0]]))\n  .filter(entry, [object.metadata.annotations[?('answer.volumelimits.io/'\
        \ + entry[0])].orValue('')].all(saved,\n    saved.matches('^[0-9]{1,10}$') && (saved == '0' || int(entry[1]) < int(saved))))\n\
        \  .map(entry, JSONPatch{op: 'add', path: '/metadata/annotations/pin.volumelimits.io~1' + entry[0], value: entry[1]})"
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: "Object{spec: Object.spec{drivers: variables.changed.map(entry, Object.spec.drivers{\n  name: entry[0],\n\
        \  allocatable: Object.spec.drivers.allocatable{count: int(object.metadata.annotations['pin.volumelimits.io/' + entry[0]])}\n\
        })}}"
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: volume-limits-holder
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: holder
spec:
  policyName: volume-limits-holder
