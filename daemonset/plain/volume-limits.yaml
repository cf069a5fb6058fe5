# Rendered from the chart by `make manifest`. Do not edit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: volume-limits-critical-pods
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: critical-pods
  namespace: volume-limits
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
    - scopeName: PriorityClass
      operator: In
      values:
      - system-node-critical
      - system-cluster-critical
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: volume-limits-agent
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: agent
  namespace: volume-limits
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volume-limits-agent
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: agent
rules:
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - csinodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - csidrivers
  verbs:
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - volumeattachments
  verbs:
  - get
  - list
- apiGroups:
  - ''
  resources:
  - nodes
  - nodes/status
  verbs:
  - patch
- apiGroups:
  - storage.k8s.io
  resources:
  - csinodes
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: volume-limits-viewer
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: viewer
rules:
- apiGroups:
  - ''
  resources:
  - nodes
  - pods
  - persistentvolumes
  - persistentvolumeclaims
  verbs:
  - get
  - list
- apiGroups:
  - storage.k8s.io
  resources:
  - csinodes
  - csidrivers
  - storageclasses
  - volumeattachments
  verbs:
  - get
  - list
- apiGroups:
  - apps
  resources:
  - deployments
  - daemonsets
  verbs:
  - get
  - list
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingadmissionpolicies
  - mutatingadmissionpolicybindings
  - mutatingwebhookconfigurations
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - resourcequotas
  - events
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
  - list
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - statefulsets
  - replicasets
  verbs:
  - list
- apiGroups:
  - batch
  resources:
  - jobs
  - cronjobs
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - limitranges
  verbs:
  - list
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - list
- apiGroups:
  - node.k8s.io
  resources:
  - runtimeclasses
  verbs:
  - list
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  verbs:
  - list
- apiGroups:
  - karpenter.sh
  resources:
  - nodepools
  - nodeoverlays
  verbs:
  - list
- apiGroups:
  - volumelimits.io
  resources:
  - projectquotas
  verbs:
  - get
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: volume-limits-agent
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: volume-limits-agent
subjects:
- kind: ServiceAccount
  name: volume-limits-agent
  namespace: volume-limits
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: volume-limits-agent
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: agent
  namespace: volume-limits
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: volume-limits-viewer
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: viewer
  namespace: volume-limits
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - list
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: volume-limits-agent
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: agent
  namespace: volume-limits
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: volume-limits-agent
subjects:
- kind: ServiceAccount
  name: volume-limits-agent
  namespace: volume-limits
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: volume-limits-agent
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: agent
  namespace: volume-limits
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: volume-limits
      app.kubernetes.io/instance: volume-limits
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: volume-limits
        app.kubernetes.io/instance: volume-limits
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: volume-limits-agent
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      containers:
      - name: agent
        image: volume-limits:0.3.0
        imagePullPolicy: IfNotPresent
        args:
        - run
        - --host-root=/host
        - --kubelet-dir=/var/lib/kubelet
        - --metrics-addr=:9736
        - --log-format=text
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        ports:
        - name: metrics
          containerPort: 9736
        startupProbe:
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 60
          timeoutSeconds: 10
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
          periodSeconds: 30
          timeoutSeconds: 10
        resources:
          limits:
            memory: 320Mi
          requests:
            cpu: 5m
            memory: 64Mi
        securityContext:
          runAsUser: 0
          runAsGroup: 0
          runAsNonRoot: false
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: sys-block
          mountPath: /host/sys/block
          readOnly: true
        - name: sys-bus
          mountPath: /host/sys/bus
          readOnly: true
        - name: sys-class
          mountPath: /host/sys/class
          readOnly: true
        - name: sys-devices
          mountPath: /host/sys/devices
          readOnly: true
        - name: udev
          mountPath: /host/run/udev/data
          readOnly: true
        - name: sockets-0
          mountPath: /host/var/lib/kubelet/plugins_registry
          readOnly: true
          mountPropagation: HostToContainer
        - name: sockets-1
          mountPath: /host/var/lib/kubelet/plugins
          readOnly: true
          mountPropagation: HostToContainer
        - name: empty
          mountPath: /host/var/lib/kubelet/plugins/kubernetes.io
          readOnly: true
      volumes:
      - name: sys-block
        hostPath:
          path: /sys/block
          type: Directory
      - name: sys-bus
        hostPath:
          path: /sys/bus
          type: Directory
      - name: sys-class
        hostPath:
          path: /sys/class
          type: Directory
      - name: sys-devices
        hostPath:
          path: /sys/devices
          type: Directory
      - name: udev
        hostPath:
          path: /run/udev/data
      - name: sockets-0
        hostPath:
          path: /var/lib/kubelet/plugins_registry
          type: Directory
      - name: sockets-1
        hostPath:
          path: /var/lib/kubelet/plugins
          type: Directory
      - name: empty
        hostPath:
          path: /var/lib/kubelet/plugins/kubernetes.io/volume-limits-empty
          type: DirectoryOrCreate
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: volume-limits-guard-csinode
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: guard-csinode
spec:
  failurePolicy: Fail
  matchConditions:
  - name: is-the-agent
    expression: request.userInfo.username == 'system:serviceaccount:volume-limits:volume-limits-agent'
  matchConstraints:
    resourceRules:
    - apiGroups:
      - storage.k8s.io
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - csinodes
  variables:
  - name: ownNode
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  - name: annotations
    expression: object.metadata.?annotations.orValue({})
  - name: oldAnnotations
    expression: oldObject.metadata.?annotations.orValue({})
  - name: entries
    expression: "(has(object.spec.drivers) && dyn(object.spec.drivers) != null ? object.spec.drivers : []).map(driver,\n \
      \ driver.name + ';' + (has(driver.topologyKeys) && dyn(driver.topologyKeys) != null ? driver.topologyKeys.join(',')\
      \ : '') + ';' + driver.nodeID)"
  - name: oldEntries
    expression: "(has(oldObject.spec.drivers) && dyn(oldObject.spec.drivers) != null ? oldObject.spec.drivers : []).map(driver,\n\
      \  driver.name + ';' + (has(driver.topologyKeys) && dyn(driver.topologyKeys) != null ? driver.topologyKeys.join(',')\
      \ : '') + ';' + driver.nodeID)"
  - name: oldSaved
    expression: "variables.oldAnnotations.filter(key, key.startsWith('swap.volumelimits.io/')).map(key,\n  key.split('/')[1]\
      \ + ';' + variables.oldAnnotations[key].split(';', 2)[?1].orValue(''))"
  - name: saved
    expression: "variables.annotations.filter(key, key.startsWith('swap.volumelimits.io/')).map(key,\n  key.split('/')[1]\
      \ + ';' + variables.annotations[key].split(';', 2)[?1].orValue(''))"
  validations:
  - message: an agent may write only to the node that its token names
    reason: Forbidden
    expression: object.metadata.name == variables.ownNode
  - message: an agent may not change labels, owners or finalizers
    reason: Forbidden
    expression: "[[dyn(object).?metadata.orValue({}), dyn(oldObject).?metadata.orValue({})]].all(both, both.all(one, one.all(key,\n\
      \  key in ['annotations', 'managedFields', 'generation'] || (key in both[0] && key in both[1] && both[0][key] == both[1][key]))))"
  - message: an agent may change only its own annotations
    reason: Forbidden
    expression: "[[dyn(object).?metadata.?annotations.orValue({}), dyn(oldObject).?metadata.?annotations.orValue({})]].all(both,\
      \ both.all(one, one.all(key,\n  key.matches('^(pin|answer|swap)[.]volumelimits[.]io/') || (key in both[0] && key in\
      \ both[1] && both[0][key] == both[1][key]))))"
  - message: an agent may change an entry's count, and may not invent an entry
    reason: Forbidden
    expression: "(variables.entries + variables.saved).all(entry, entry in variables.oldEntries + variables.oldSaved ||\n\
      \  (request.dryRun && entry.startsWith('probe.volumelimits.io;')))"
  - message: an agent may remove an entry only by saving it for a swap
    reason: Forbidden
    expression: variables.oldEntries.all(entry, entry in variables.entries + variables.saved)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: volume-limits-guard-event
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: guard-event
spec:
  failurePolicy: Fail
  matchConditions:
  - name: is-the-agent
    expression: request.userInfo.username == 'system:serviceaccount:volume-limits:volume-limits-agent'
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - events
  variables:
  - name: ownNode
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
  - message: an agent may post Events only about its own node
    reason: Forbidden
    expression: object.involvedObject.kind == 'Node' && object.involvedObject.name == variables.ownNode
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: volume-limits-guard-node
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: guard-node
spec:
  failurePolicy: Fail
  matchConditions:
  - name: is-the-agent
    expression: request.userInfo.username == 'system:serviceaccount:volume-limits:volume-limits-agent'
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - nodes
      - nodes/status
  variables:
  - name: ownNode
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  - name: taints
    expression: object.?spec.?taints.orValue([])
  - name: oldTaints
    expression: oldObject.?spec.?taints.orValue([])
  validations:
  - message: an agent may write only to the node that its token names
    reason: Forbidden
    expression: object.metadata.name == variables.ownNode
  - message: an agent may not change labels, owners or finalizers
    reason: Forbidden
    expression: "[[dyn(object).?metadata.orValue({}), dyn(oldObject).?metadata.orValue({})]].all(both, both.all(one, one.all(key,\n\
      \  key in ['annotations', 'managedFields', 'generation'] || (key in both[0] && key in both[1] && both[0][key] == both[1][key]))))"
  - message: an agent may change no annotation but its report
    reason: Forbidden
    expression: "[[dyn(object).?metadata.?annotations.orValue({}), dyn(oldObject).?metadata.?annotations.orValue({})]].all(both,\
      \ both.all(one, one.all(key,\n  key == 'volumelimits.io/report' || (key in both[0] && key in both[1] && both[0][key]\
      \ == both[1][key]))))"
  - message: an agent may change nothing in the spec but its taints
    reason: Forbidden
    expression: "[[dyn(object).?spec.orValue({}), dyn(oldObject).?spec.orValue({})]].all(both, both.all(one, one.all(key,\n\
      \  key == 'taints' || (key in both[0] && key in both[1] && both[0][key] == both[1][key]))))"
  - message: an agent may add only the swap's NoSchedule taint
    reason: Forbidden
    expression: variables.taints.all(taint, taint in variables.oldTaints || (taint.key == 'volumelimits.io/swapping' && taint.effect
      == 'NoSchedule'))
  - message: an agent may lift only its own taints
    reason: Forbidden
    expression: variables.oldTaints.all(taint, taint in variables.taints || taint.key in ['volumelimits.io/swapping', 'volumelimits.io/rescuing',
      'volumelimits.io/not-ready'])
  - message: an agent may change only its keys and its condition in the status
    reason: Forbidden
    expression: "[[dyn(object).?status.orValue({}), dyn(oldObject).?status.orValue({})]].all(both, both.all(one, one.all(key,\n\
      \  key in ['capacity', 'allocatable', 'conditions'] || (key in both[0] && key in both[1] && both[0][key] == both[1][key]))))"
  - message: an agent may change only attachable-* keys in capacity, and its slot resources
    reason: Forbidden
    expression: "[[dyn(object).?status.?capacity.orValue({}), dyn(oldObject).?status.?capacity.orValue({})]].all(both, both.all(one,\
      \ one.all(key,\n  key.matches('^(attachable-(volumes|capacity)|volumelimits[.]io/slots)-') || (key in both[0] && key\
      \ in both[1] && both[0][key] == both[1][key]))))"
  - message: an agent may change only attachable-* keys in allocatable, and its slot resources
    reason: Forbidden
    expression: "[[dyn(object).?status.?allocatable.orValue({}), dyn(oldObject).?status.?allocatable.orValue({})]].all(both,\
      \ both.all(one, one.all(key,\n  key.matches('^(attachable-(volumes|capacity)|volumelimits[.]io/slots)-') || (key in\
      \ both[0] && key in both[1] && both[0][key] == both[1][key]))))"
  - message: an agent may change no condition but VolumeLimitsEnforced
    reason: Forbidden
    expression: "[object, oldObject].map(node, node.?status.?conditions.orValue([])).all(some, some.all(condition, condition.type\
      \ == 'VolumeLimitsEnforced' ||\n  (condition in object.?status.?conditions.orValue([]) && condition in oldObject.?status.?conditions.orValue([]))))"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: volume-limits-guard-csinode
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: guard-csinode
spec:
  policyName: volume-limits-guard-csinode
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: volume-limits-guard-event
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: guard-event
spec:
  policyName: volume-limits-guard-event
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: volume-limits-guard-node
  labels:
    app.kubernetes.io/name: volume-limits
    app.kubernetes.io/instance: volume-limits
    app.kubernetes.io/component: guard-node
spec:
  policyName: volume-limits-guard-node
  validationActions:
  - Deny
