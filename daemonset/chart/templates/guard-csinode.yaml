{{- /* What an agent may change on its CSINode. */}}
{{- if include "vl.guarded" . }}
{{ include "vl.guardPolicy" (list $ "guard-csinode" "agent") }}
  matchConstraints:
    resourceRules:
    - {apiGroups: [storage.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [csinodes]}
  variables:
  {{- include "vl.ownNode" . | nindent 2 }}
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
  validations:
  {{- include "vl.onOwnNode" . | nindent 2 }}
  {{- include "vl.demand" (list "an agent may change only its own annotations" (include "vl.unchanged" (list "metadata.?annotations" "key.matches('^(pin|answer|swap)[.]volumelimits[.]io/')"))) | nindent 2 }}
  {{- include "vl.demand" (list "an agent may change an entry's count, and may not invent an entry" "(variables.entries + variables.saved).all(entry, entry in variables.oldEntries + variables.oldSaved ||\n  (request.dryRun && entry.startsWith('probe.volumelimits.io;')))") | nindent 2 }}
  {{- include "vl.demand" (list "an agent may remove an entry only by saving it for a swap" "variables.oldEntries.all(entry, entry in variables.entries + variables.saved)") | nindent 2 }}
{{- end }}
