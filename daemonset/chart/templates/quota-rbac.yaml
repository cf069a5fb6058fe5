{{- if .Values.quota.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "vl.identity" (list $ "controller") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [nodes, pods, persistentvolumes, persistentvolumeclaims], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get]}
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [resourcequotas], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [""], resources: [resourcequotas/status], verbs: [patch]}
- {apiGroups: [volumelimits.io], resources: [projectquotas], verbs: [get, list, watch]}
- {apiGroups: [volumelimits.io], resources: [projectquotas/status], verbs: [update]}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "vl.identity" (list $ "controller") | nindent 2 }}
{{ include "vl.binding" (list $ "controller" "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "vl.identity" (list $ "controller") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [get, create, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "vl.identity" (list $ "controller") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
{{ include "vl.binding" (list $ "controller" "Role") }}
{{- end }}
