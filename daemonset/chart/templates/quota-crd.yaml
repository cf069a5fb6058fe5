{{- define "vl.amounts" -}}
type: object
additionalProperties:
  # With no type, so that 3, 0.5 and "500m" all pass. The pattern checks strings, and the minimum numbers.
  x-kubernetes-preserve-unknown-fields: true
  pattern: '^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE{{ . }}]|[eE][-+]?[0-9]+)?$'
  minimum: 0
{{- end }}
{{- if .Values.quota.enabled }}
{{- $texts := "{type: object, additionalProperties: {type: string}}" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: projectquotas.volumelimits.io
  annotations: {helm.sh/resource-policy: keep}  # Deleting it would delete every ProjectQuota.
spec:
  group: volumelimits.io
  scope: Cluster
  names: {kind: ProjectQuota, plural: projectquotas, singular: projectquota}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Budget, type: string, jsonPath: .status.summary.budget}
    - {name: Granted, type: string, jsonPath: .status.summary.granted}
    - {name: Used, type: string, jsonPath: .status.summary.used}
    - {name: State, type: string, jsonPath: ".status.conditions[0].reason"}
    schema:
      openAPIV3Schema:
        description: A budget shared by the namespaces whose label volumelimits.io/project is this object's name.
        type: object
        properties:
          metadata:
            type: object
            properties:
              name: {type: string, maxLength: 63}  # It must fit in a label.
          spec:
            type: object
            properties:
              hard:
                description: The budget, for any ResourceQuota key. An attach key may be a percentage of the nodes' slots.
                {{- include "vl.amounts" "%" | nindent 16 }}
              namespaceDefault:
                description: What a namespace gets unless its annotation volumelimits.io/quota asks otherwise.
                {{- include "vl.amounts" "" | nindent 16 }}
              minimum:
                description: The least that a percentage comes to, so that an empty pool can scale up.
                {{- include "vl.amounts" "" | nindent 16 }}
              whenShort:
                description: Whether a request that does not fit gets nothing or what is left.
                type: string
                enum: [Zero, Remainder]
                default: Zero
          status:
            type: object
            properties:
              budget: {{ $texts }}
              granted: {{ $texts }}
              used: {{ $texts }}
              summary: {{ $texts }}
              namespaces:
                description: The members, in the order in which they joined.
                type: array
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    asked: {{ $texts }}
                    granted: {{ $texts }}
                    used: {{ $texts }}
              conditions:
                type: array
                items: {type: object, x-kubernetes-preserve-unknown-fields: true}
{{- end }}
