image:
  repository: volume-limits  # Build the Dockerfile, and push it where your nodes can pull it.
  tag: ""                    # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
  pullSecrets: []

logFormat: text  # or json

# Override rules, as in docs/overrides.md.
overrides:
  rules: []

# More attach errors that mean a full node, by CSI driver, as in docs/stuck-pods.md.
refusals: {}

agent:
  # Write nothing to the cluster; only log and export metrics.
  observeOnly: false
  # k0s: /var/lib/k0s/kubelet. MicroK8s: /var/snap/microk8s/common/var/lib/kubelet.
  kubeletDir: /var/lib/kubelet
  # With false, none of the kubelet's folders is mounted, the agent is not root, and CSI drivers' answers come from the CSINode.
  csiSockets: true
  # To reach the sockets on an SELinux host: {type: spc_t}.
  seLinuxOptions: {}
  # Host folders of CSI sockets that lie outside <kubeletDir>/plugins.
  extraSocketDirs: []
  # Signatures of your own platforms, each under a name, as in docs/platforms.md.
  signatures: {}
  # Ask the cloud about a machine type that the tables lack.
  cloudApi: false
  # Change an immutable count by swapping its entry. Read docs/enforcement.md first.
  allowSwap: false
  # Lower a node's limit when the cloud refuses volumes because it is full.
  learn: true
  # The key of the taint that new nodes start with, as in docs/enforcement.md.
  startupTaint: volumelimits.io/not-ready
  # The start-up taint stays until these CSI drivers are registered and enforced.
  # If empty: until the same holds for each installed driver that the host or a rule knows.
  waitForDrivers: []
  extraArgs: []
  extraEnv: []
  metricsPort: 9736
  resources:
    requests: {cpu: 5m, memory: 64Mi}
    limits: {memory: 320Mi}  # Leaves room for the short-lived process behind cloudApi.
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}  # The chart adds terms that keep the agent off Fargate and virtual nodes.
  maxUnavailable: 10%
  podAnnotations: {}
  serviceAccountAnnotations: {}

# The MutatingAdmissionPolicy that holds pinned counts. Installed only where it is served.
holderPolicy:
  enabled: true

# The ValidatingAdmissionPolicy that confines each agent to its own node. Installed only where it is served.
guardPolicy:
  enabled: true

# Runs `volume-limits prune` on `helm uninstall`.
pruneOnUninstall: true
# Renders that hook under `helm template` too. Only for a tool that runs it at deletion, as Argo CD does from 3.4.
# With it, Argo CD 3.3 never finishes deleting the Application: there, prune by hand.
alwaysRenderHooks: false

# The ResourceQuota without which GKE refuses the system priority classes.
priorityClassQuota: true

# Holds pinned counts with a webhook where holderPolicy is not installed.
controller:
  enabled: false
  replicas: 2
  resources:
    requests: {cpu: 20m, memory: 320Mi}  # docs/performance.md says how many pods these are enough for.
  priorityClassName: system-cluster-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  # NetworkPolicy peers. An empty list admits everyone to that port.
  networkPolicy:
    enabled: false
    webhookFrom: []  # The API server, as in [{ipBlock: {cidr: 10.0.0.0/28}}].
    metricsFrom: []
  tls:
    # Has cert-manager make the certificate. Every rendering is then the same, as GitOps tools need.
    certManager: false
    # A kubernetes.io/tls Secret of your own, for <release>-controller.<namespace>.svc. If empty, the chart makes one.
    existingSecret: ""
    # With existingSecret: its CA in PEM, or annotations that have it injected, as cert-manager's do.
    caBundle: ""
    webhookAnnotations: {}

# Slot quotas and project budgets, as in docs/quota.md. This also runs the controller.
quota:
  enabled: false

# Evicts the pods that a full node has left stuck, as in docs/stuck-pods.md. This also runs the controller.
rescue:
  enabled: false
  dryRun: false  # Only Events and metrics, and no right to evict or to taint.
  nodeCap: 5     # Evictions a minute from one node,
  fleetCap: 50   # and in all.
  # More kinds of owner that make an evicted pod again with no loss, as in [Database.example.com].
  owners: []

# Tells Karpenter how many volumes a new node holds. This also runs the controller.
# It gives pods a request that cannot be taken back, so read docs/autoscalers.md first.
karpenter:
  enabled: false
  namespaceSelector: {}  # The namespaces whose new pods get the request, as in {matchLabels: {team: db}}. Empty is all.

# The node label that names pools in the metrics. By default: the well-known ones, else the machine type.
poolLabel: ""

monitoring:
  # Runs the controller for the metrics that need every pod. Quota and rescue export them too.
  fleetMetrics: false
  # Runs the controller too, which tells each pod that waits for a volume why, in an Event.
  podEvents: false
  podMonitor: false
  prometheusRule: false
  dashboard: false  # A ConfigMap for Grafana's sidecar.
  docsUrl: ""       # Where you serve this project's docs folder, for the alerts' runbook links.
  labels: {}        # Those that your Prometheus selects on.
