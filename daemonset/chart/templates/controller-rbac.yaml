{{- if include "vl.controllerWatches" . }}
{{- $rescue := include "vl.rescue" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "vl.identity" (list $ "controller") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [nodes, pods, persistentvolumes, persistentvolumeclaims], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, volumeattachments], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [list]}
{{- if or .Values.quota.enabled $rescue .Values.monitoring.podEvents }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- if .Values.quota.enabled }}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get]}
- {apiGroups: [""], resources: [namespaces], verbs: [get, patch]}
- {apiGroups: [""], resources: [resourcequotas], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [""], resources: [resourcequotas/status], verbs: [patch]}
- {apiGroups: [volumelimits.io], resources: [projectquotas], verbs: [get, list, watch]}
- {apiGroups: [volumelimits.io], resources: [projectquotas/status], verbs: [update]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [{{ include "vl.name" . }}-quota]
  verbs: [get, list, watch, patch]
{{- end }}
{{- if or .Values.quota.enabled $rescue }}
- {apiGroups: [apps], resources: [statefulsets, replicasets], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [get]}
{{- end }}
{{- if include "vl.karpenter" . }}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list, watch]}
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, watch]}
- {apiGroups: [karpenter.sh], resources: [nodeoverlays], verbs: [list, watch, create, update, patch, delete]}
{{- end }}
{{- if eq $rescue "evict" }}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- end }}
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
{{- if .Values.quota.enabled }}
- {apiGroups: [""], resources: [configmaps], verbs: [get, create, update]}
{{- end }}
{{- if eq $rescue "evict" }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [volume-limits-rescues], verbs: [get, update]}
{{- end }}
{{- if include "vl.karpenter" . }}
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
{{- end }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "vl.identity" (list $ "controller") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
{{ include "vl.binding" (list $ "controller" "Role") }}
{{- end }}
