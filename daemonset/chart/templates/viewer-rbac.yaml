# Bound to no one. Bind it to those who run the commands that only read.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "vl.identity" (list $ "viewer") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [nodes, pods, persistentvolumes, persistentvolumeclaims], verbs: [get, list]}
- {apiGroups: [storage.k8s.io], resources: [csinodes, csidrivers, storageclasses, volumeattachments], verbs: [get, list]}
- {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [get, list]}
# Not validatingwebhookconfigurations: the paths of quota's webhooks hold a secret.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings, mutatingwebhookconfigurations]
  verbs: [list]
- {apiGroups: [""], resources: [resourcequotas, events], verbs: [list]}
- {apiGroups: [""], resources: [namespaces], verbs: [get, list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
# For `fit -f`.
- {apiGroups: [apps], resources: [statefulsets, replicasets], verbs: [list]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
- {apiGroups: [""], resources: [limitranges], verbs: [list]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list]}
- {apiGroups: [karpenter.sh], resources: [nodepools, nodeoverlays], verbs: [list]}
- {apiGroups: [volumelimits.io], resources: [projectquotas], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "vl.identity" (list $ "viewer") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [get, list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
