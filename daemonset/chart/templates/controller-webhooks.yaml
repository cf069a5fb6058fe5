{{- /* The certificate and its webhooks share a file, because each rendering of genCA gives another CA. */}}
{{- if include "vl.hasController" . }}
{{- $tls := .Values.controller.tls }}
{{- $name := print (include "vl.name" .) "-controller" }}
{{- $caBundle := b64enc $tls.caBundle }}
{{- $annotations := deepCopy ($tls.webhookAnnotations | default dict) }}
{{- /* AKS would otherwise add to each namespaceSelector, and so own a field that every upgrade applies. */}}
{{- $_ := set $annotations "admissions.enforcer/disabled" "true" }}
{{- if $tls.certManager }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (print .Release.Namespace "/" $name) }}
{{- else if not $tls.existingSecret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $ca := genCA (print $name "-ca") 3650 }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $cert := genSignedCert $name nil (list $host) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
{{- end }}
{{- $caBundle = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "vl.identity" (list $ "controller") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- if not (include "vl.holderPolicyVersion" .) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "vl.identity" (list $ "holder") | nindent 2 }}
  annotations: {{ toJson $annotations }}
webhooks:
- name: holder.volumelimits.io
  failurePolicy: Ignore  # It must never keep a node from registering.
  timeoutSeconds: 3
  sideEffects: None
  rules: {{- include "vl.csinodeWrites" . | nindent 2 }}
  matchConditions: {{- include "vl.hasPins" . | nindent 2 }}
  {{- include "vl.webhookClient" (list $ "/hold" $caBundle) | nindent 2 }}
{{- end }}
{{- if include "vl.karpenter" . }}
{{- $namespaces := deepCopy (.Values.karpenter.namespaceSelector | default dict) }}
{{- /* The cluster's own pods must not come to depend on our agents. */}}
{{- $notSystem := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system") }}
{{- $notOfAKS := dict "key" "kubernetes.azure.com/managedby" "operator" "NotIn" "values" (list "aks") }}
{{- $_ := set $namespaces "matchExpressions" (concat ($namespaces.matchExpressions | default list) (list $notSystem $notOfAKS)) }}
---
# Our NodeOverlays belong to this object, so that Kubernetes deletes them with it.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  # The API server calls configurations in the order of their names, and this one must come last.
  name: zzzzzzzzzz-{{ include "vl.name" . }}-slot-requests
  labels: {{- include "vl.selector" (list $ "slot-requests") | nindent 4 }}
  annotations: {{ toJson $annotations }}
webhooks:
{{- /* The second marks the pod, so that the first is reinvoked. Only then does the first add the request. */}}
{{- range $marks := list false true }}
- name: {{ ternary "mark" "slot-requests" $marks }}.volumelimits.io
  failurePolicy: Ignore  # A pod without the request only costs Karpenter more rounds.
  timeoutSeconds: 2
  sideEffects: None
  reinvocationPolicy: {{ ternary "Never" "IfNeeded" $marks }}
  namespaceSelector: {{ toJson $namespaces }}
  objectSelector:
    matchExpressions:
    - {key: volumelimits.io/slot-requests, operator: NotIn, values: ["false"]}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  {{- if not $marks }}
  # Only for the controller's own dry run, which proves that this webhook is called.
  - {apiGroups: [karpenter.sh], apiVersions: ["*"], operations: [UPDATE], resources: [nodeoverlays]}
  {{- end }}
  matchConditions: {{- include "vl.takesSlots" $ | nindent 2 }}
  {{- include "vl.webhookClient" (list $ (ternary "/mark-pod" "/request-slots" $marks) $caBundle) | nindent 2 }}
{{- end }}
{{- end }}
{{- if .Values.quota.enabled }}
{{- /* The controller writes the paths, which hold a secret. Release 0.2's stay until its last replica has gone. */}}
{{- $live := lookup "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "" (print (include "vl.name" .) "-quota") }}
{{- $hasBarePaths := toJson $live.webhooks | contains `"path":"/slots"` }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "vl.identity" (list $ "quota") | nindent 2 }}
  annotations: {{ toJson $annotations }}
webhooks:
{{- /* The second is for namespaces whose slot quotas only warn. They must not depend on the controller. */}}
{{- range $onlyWarns := list false true }}
- name: {{ ternary "warn" "slots" $onlyWarns }}.volumelimits.io
  failurePolicy: {{ ternary "Ignore" "Fail" $onlyWarns }}
  timeoutSeconds: {{ ternary 3 10 $onlyWarns }}
  sideEffects: NoneOnDryRun
  namespaceSelector:
    matchExpressions:
    - {key: volumelimits.io/slot-quota, operator: Exists}
    - {key: volumelimits.io/slot-quota, operator: {{ ternary "In" "NotIn" $onlyWarns }}, values: [warn]}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  # Only for the controller's own dry run, which proves that this webhook is called.
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [resourcequotas/status]}
  matchConditions: {{- include "vl.takesSlots" $ | nindent 2 }}
  {{- include "vl.webhookClient" (list $ (ternary "/slots" "" $hasBarePaths) $caBundle) | nindent 2 }}
{{- end }}
- name: checks.volumelimits.io
  failurePolicy: Ignore
  timeoutSeconds: 5
  sideEffects: None
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [resourcequotas, namespaces]}
  - {apiGroups: [volumelimits.io], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [projectquotas]}
  - {apiGroups: [scheduling.k8s.io], apiVersions: [v1], operations: [DELETE], resources: [priorityclasses]}
  matchConditions:
  - name: concerns-us
    expression: >-
      request.resource.resource == 'resourcequotas'
      ? object.?spec.?hard.orValue({}).exists(key, key.startsWith('volumelimits.io/') || key.contains('attachable-volumes-'))
      : request.resource.resource != 'namespaces' || [[object, oldObject].map(ns, ns == null ? ['', ''] : [
          ns.metadata.?annotations[?'volumelimits.io/quota'].orValue(''),
          ns.metadata.?labels[?'volumelimits.io/project'].orValue('')])].all(both, both[0] != both[1])
  {{- include "vl.webhookClient" (list $ (ternary "/check" "" $hasBarePaths) $caBundle) | nindent 2 }}
{{- end }}
{{- end }}

{{- /* Matches a pod that may take a slot, and of other kinds only the controller's own dry runs. */}}
{{- define "vl.takesSlots" -}}
- name: takes-slots
  expression: >-
    request.resource.resource == 'pods'
    ? {{ include "vl.hasVolumes" . | indent 4 | trim }}
    : request.dryRun && request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "vl.name" . }}-controller'
{{- end }}

{{- /* Takes (list $ PATH CA_BUNDLE). */}}
{{- define "vl.webhookClient" -}}
admissionReviewVersions: [v1]
clientConfig:
  service:
    name: {{ include "vl.name" (first .) }}-controller
    namespace: {{ (first .).Release.Namespace | quote }}
    {{- with index . 1 }}
    path: {{ . }}
    {{- end }}
  {{- with last . }}
  caBundle: {{ . }}
  {{- end }}
{{- end }}
