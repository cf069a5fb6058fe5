{{- define "vl.pruneMetadata" -}}
{{ include "vl.identity" (list (first .) "prune") }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
{{- end }}
{{- /* Applied as plain objects, these would prune at once. `lookup` finds something only where Helm itself installs. */}}
{{- if and .Values.pruneOnUninstall (or .Values.alwaysRenderHooks (lookup "v1" "Namespace" "" "kube-system")) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "vl.pruneMetadata" (list $ 0) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "vl.pruneMetadata" (list $ 0) | nindent 2 }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list, patch]}
{{- if include "vl.karpenter" . }}
- {apiGroups: [karpenter.sh], resources: [nodeoverlays], verbs: [list, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
{{- end }}
{{- if .Values.quota.enabled }}
- {apiGroups: [""], resources: [namespaces], verbs: [list, patch]}
- {apiGroups: [""], resources: [resourcequotas], verbs: [list, delete]}
- {apiGroups: [""], resources: [resourcequotas/status], verbs: [patch]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "vl.pruneMetadata" (list $ 0) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
rules:
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ include "vl.name" . }}-agent], verbs: [get, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
{{- if include "vl.controllerWatches" . }}
- {apiGroups: [apps], resources: [deployments], resourceNames: [{{ include "vl.name" . }}-controller], verbs: [get, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [delete]}
{{- end }}
{{- if .Values.quota.enabled }}
- {apiGroups: [""], resources: [configmaps], verbs: [list, delete]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "vl.pruneMetadata" (list $ 1) | nindent 2 }}
{{ include "vl.binding" (list $ "prune" "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "vl.pruneMetadata" (list $ 1) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
{{ include "vl.binding" (list $ "prune" "Role") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "vl.pruneMetadata" (list $ 2) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  backoffLimit: 2
  template:
    metadata: {{- include "vl.prunePodMetadata" . | nindent 6 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ include "vl.name" . }}-prune
      {{- /* Not the agents' tolerations: those would let it land on a node that is down. */}}
      {{- include "vl.controllerPlacement" . | nindent 6 }}
      {{- /* Not the terms about pods: the replicas still run, and could leave the job no node. */}}
      {{- with (.Values.controller.affinity).nodeAffinity }}
      affinity: {nodeAffinity: {{ toJson . }}}
      {{- end }}
      containers:
      - name: prune
        {{- include "vl.image" . | nindent 8 }}
        args:
        - prune
        - --namespace={{ .Release.Namespace }}
        - --startup-taint={{ .Values.agent.startupTaint }}
        - --stop-daemonset={{ include "vl.name" . }}-agent
        {{- if include "vl.controllerWatches" . }}
        - --stop-deployment={{ include "vl.name" . }}-controller
        {{- end }}
        {{- if .Values.quota.enabled }}
        - --quota
        {{- end }}
        {{- with include "vl.pruneEnv" . | fromJsonArray }}
        env: {{ toJson . }}
        {{- end }}
        resources: {{ include "vl.controllerResources" (list $ "320Mi") }}
        {{- include "vl.securityContext" 65532 | nindent 8 }}
{{- end }}
