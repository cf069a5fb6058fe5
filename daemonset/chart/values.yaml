# The image of the agent, the controller and the prune job.
image:
  # The image's name, without a tag. Build the Dockerfile, and push it where your nodes can pull it.
  repository: volume-limits
  # The image's tag. If empty, the chart's appVersion.
  tag: ""
  # When nodes pull the image: Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
  # The names of the Secrets, in the release's namespace, with which nodes pull the image.
  pullSecrets: []

# The format of the agent's and the controller's logs: text or json.
logFormat: text

# Your own limits, which the chart puts into a ConfigMap.
overrides:
  # Override rules, as in docs/tasks/set-a-limit.md.
  rules: []

# More attach errors that mean a full node, by CSI driver, as in docs/tasks/add-a-platform.md.
refusals: {}

# The DaemonSet that works out each node's limits.
agent:
  # Enforce nothing, and restore every CSINode count. The agents only report, and the controller evicts nothing.
  observeOnly: false
  # The kubelet's folder on the host. k0s: /var/lib/k0s/kubelet. MicroK8s: /var/snap/microk8s/common/var/lib/kubelet.
  kubeletDir: /var/lib/kubelet
  # Ask CSI drivers over their sockets. With false, none of the kubelet's folders is mounted, the agent is not root,
  # and the CSINode count stands for the limit that the CSI driver reports.
  csiSockets: true
  # The SELinux options of the agent's container. To reach the sockets on an SELinux host: {type: spc_t}.
  seLinuxOptions: {}
  # Host folders of CSI sockets that lie outside <kubeletDir>/plugins.
  extraSocketDirs: []
  # Signatures of your own platforms, each under a name, as in docs/tasks/add-a-platform.md.
  signatures: {}
  # Ask the cloud about a machine type that the tables lack.
  cloudApi: false
  # Change an immutable CSINode count by swapping its entry. First read docs/get-started/install.md.
  allowSwap: false
  # Lower a node's limit when the cloud refuses volumes because it is full.
  learn: true
  # The key of the taint that new nodes start with, as in docs/tasks/tell-an-autoscaler.md.
  startupTaint: volumelimits.io/not-ready
  # The start-up taint stays until these CSI drivers are registered and enforced.
  # If empty: until the same holds for each installed driver that the host or a rule knows.
  waitForDrivers: []
  # More arguments for `volume-limits run`. They come after the chart's own.
  extraArgs: []
  # More environment variables, each with a name and a value or valueFrom.
  extraEnv: []
  # The port of the agent's metrics and health checks.
  metricsPort: 9736
  # The resources of the agent's container.
  resources:
    # What each agent reserves on its node.
    requests: {cpu: 5m, memory: 64Mi}
    # The most that an agent may use. This leaves room for the short-lived process behind cloudApi.
    limits: {memory: 320Mi}
  # The priority class of the agent's pods.
  priorityClassName: system-node-critical
  # The labels that a node must have to get an agent.
  nodeSelector: {kubernetes.io/os: linux}
  # The taints that the agent tolerates: by default, all. It must tolerate the start-up taint to lift it.
  tolerations: [{operator: Exists}]
  # The affinity of the agent's pods. The chart adds terms that keep the agent off Fargate and virtual nodes.
  affinity: {}
  # How many agents an upgrade replaces at a time, as a number or a percentage.
  maxUnavailable: 10%
  # More labels for the agent's pods and the prune job's. The labels that select the pods cannot be set.
  podLabels: {}
  # Annotations for the agent's pods and the prune job's.
  podAnnotations: {}
  # Annotations for the agent's ServiceAccount, such as the cloud role that cloudApi uses.
  serviceAccountAnnotations: {}

# The MutatingAdmissionPolicy that keeps the kubelet from overwriting pinned CSINode counts.
holderPolicy:
  # Install this admission policy where the cluster serves its kind.
  enabled: true

# The ValidatingAdmissionPolicies that confine each agent to its own node, and limit what the controller writes.
guardPolicy:
  # Install the guard policies where the cluster serves their kind.
  enabled: true

# Runs `volume-limits prune` in a job on `helm uninstall`.
pruneOnUninstall: true
# Renders the prune job under `helm template` too. Only for a tool that runs it at deletion, as Argo CD does from 3.4.
# With it, Argo CD 3.3 never finishes deleting the Application: there, prune by hand.
alwaysRenderHooks: false

# The prune job's pod. It takes the agent's labels and annotations and then the controller's, with sidecars switched off.
prune:
  # More labels for the prune job's pod. They win over the labels that it takes.
  podLabels: {}
  # More annotations for the prune job's pod. They win over the annotations that it takes.
  podAnnotations: {}
  # The prune job's environment variables. If empty, controller.extraEnv; if that is empty too, agent.extraEnv.
  extraEnv: []

# Installs the ResourceQuota without which GKE refuses the system priority classes.
priorityClassQuota: true

# The Deployment that serves the webhooks, and does the work that concerns the whole cluster.
controller:
  # Whether to run the controller where no feature needs it. Without holderPolicy, it protects pinned CSINode counts.
  # If unset, `helm install` runs it where that is needed. While a CSINode count is pinned, `false` does not stop it.
  # enabled: true
  # The number of the controller's pods.
  replicas: 2
  # The resources of the controller's container and the prune job's.
  resources:
    # What each pod reserves on its node. If you set no memory: 320Mi, or 96Mi if it only protects CSINode counts.
    # docs/concepts/performance.md says how many pods in the cluster that is enough for.
    requests: {cpu: 20m}
  # The priority class of the controller's pods and the prune job's.
  priorityClassName: system-cluster-critical
  # The labels that a node must have to run the controller or the prune job.
  nodeSelector: {kubernetes.io/os: linux}
  # The taints that the controller and the prune job tolerate, beside the taints of volume-limits itself.
  tolerations: []
  # The affinity of the controller's pods. The prune job takes only its nodeAffinity.
  affinity: {}
  # How the replicas spread. A constraint without a labelSelector gets the controller's.
  # If empty, they prefer different nodes and zones, and still run where there is only one.
  topologySpreadConstraints: []
  # More labels for the controller's pods and the prune job's. The labels that select the pods cannot be set.
  podLabels: {}
  # Annotations for the controller's pods and the prune job's.
  podAnnotations: {}
  # More arguments for `volume-limits controller`. They come after the chart's own.
  extraArgs: []
  # Environment variables for the controller, each with a name and a value or valueFrom.
  extraEnv: []
  # The NetworkPolicy that says who may connect to the controller.
  networkPolicy:
    # Install the NetworkPolicy with the controller.
    enabled: false
    # The peers that may call the webhooks: the API server, as in [{ipBlock: {cidr: 10.0.0.0/28}}]. If empty, everyone.
    webhookFrom: []
    # The peers that may read the metrics. If empty, everyone.
    metricsFrom: []
  # The certificate of the controller's webhooks.
  tls:
    # Has cert-manager make the certificate. Every rendering is then the same, as GitOps tools need.
    certManager: false
    # A kubernetes.io/tls Secret of your own, for <release>-controller.<namespace>.svc. If empty, the chart makes one.
    existingSecret: ""
    # With existingSecret: its certificate authority, in PEM.
    caBundle: ""
    # Annotations for the webhook configurations, such as cert-manager's, which inject the certificate authority.
    webhookAnnotations: {}

# Slot quotas and project budgets, as in docs/tasks/set-a-quota.md.
quota:
  # Enforce slot quotas and project budgets. This also runs the controller.
  enabled: false

# The eviction of pods that a full node has left stuck, as in docs/tasks/rescue-stuck-pods.md.
rescue:
  # Evict stuck pods. This also runs the controller.
  enabled: false
  # Run rescue with only Events and metrics, and no permission to evict or to taint, whatever rescue.enabled says.
  dryRun: false
  # The most evictions a minute from one node.
  nodeCap: 5
  # The most evictions a minute in the whole cluster.
  fleetCap: 50
  # More kinds of owner that recreate an evicted pod with no loss, as in [Database.example.com].
  owners: []

# Tells Karpenter how many volumes a new node holds.
karpenter:
  # Give new pods with volumes a slot request, unless the agents only observe. This also runs the controller.
  # The request cannot be taken back, so read docs/tasks/tell-an-autoscaler.md first.
  enabled: false
  # The namespaces whose new pods get the request, as in {matchLabels: {team: db}}. If empty, all.
  namespaceSelector: {}

# The node label that names pools in the metrics. By default: the well-known ones, else the machine type.
poolLabel: ""

# Metrics, Events, alerts and the dashboard, as in docs/tasks/monitor.md.
monitoring:
  # Runs the controller for the metrics that need every pod. Quota and rescue export them too.
  fleetMetrics: false
  # Runs the controller, which tells each pod that waits for a volume why, in an Event.
  podEvents: false
  # Install the Prometheus Operator's PodMonitors, for the agents and for the controller where it runs.
  podMonitor: false
  # Install the alerts, as a PrometheusRule of the Prometheus Operator.
  prometheusRule: false
  # Install the dashboard, as a ConfigMap for Grafana's sidecar.
  dashboard: false
  # Where you serve this project's docs folder, for the alerts' runbook links.
  docsUrl: ""
  # Labels for the PodMonitors, the PrometheusRule and the dashboard, such as those that your Prometheus selects on.
  labels: {}
