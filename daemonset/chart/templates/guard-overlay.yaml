{{- /* What the controller may do to a NodeOverlay. The right to write one could otherwise change prices. */}}
{{- if and (include "vl.guarded" .) (include "vl.karpenter" .) }}
{{ include "vl.guardPolicy" (list $ "guard-overlay" "controller") }}
  matchConstraints:
    resourceRules:
    - {apiGroups: [karpenter.sh], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [nodeoverlays]}
  validations:
  {{- include "vl.demand" (list "the controller may write only its own NodeOverlays" "[object, oldObject].all(overlay, overlay == null ||\n  overlay.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'volume-limits')") | nindent 2 }}
  {{- include "vl.demand" (list "the controller may set only slot resources" "object == null || (dyn(object.spec).all(field, field in ['requirements', 'capacity']) &&\n  object.spec.?capacity.orValue({}).all(key, key.startsWith('volumelimits.io/slots-')))") | nindent 2 }}
{{- end }}
