apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "vl.identity" (list $ "agent") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.agent.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "vl.identity" (list $ "agent") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list]}
- {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "vl.identity" (list $ "agent") | nindent 2 }}
{{ include "vl.binding" (list $ "agent" "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "vl.identity" (list $ "agent") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "vl.identity" (list $ "agent") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
{{ include "vl.binding" (list $ "agent" "Role") }}
