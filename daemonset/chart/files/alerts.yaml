# These expect the labels job="volume-limits" and node, which the chart's PodMonitor sets.
# One Prometheus may hold several clusters, so every `by` and `on` has the label cluster. Series may also lack it.
groups:
- name: volume-limits
  rules:
  # An agent counts attached volumes. The controller counts those of a driver that needs no attach.
  - record: node_driver:volume_limits_used:max
    expr: >-
      max by (cluster, node, driver) (volume_limits_unattached_slots_used)
      or max by (cluster, node, driver) (volume_limits_slots_used)

  - alert: VolumeLimitsNearlyFull
    # By pool and zone. Only the controller knows those, so without it all the nodes of a driver count as one pool.
    expr: >-
      max by (cluster, pool, zone, driver) (volume_limits_pool_free_slots <= 0.1 * (volume_limits_pool_slots > 0))
      or (
      sum by (cluster, driver) (
      node_driver:volume_limits_used:max <= on (cluster, node, driver) max by (cluster, node, driver) (volume_limits_slots))
      >= 0.9 * (sum by (cluster, driver) (
      max by (cluster, node, driver) (volume_limits_slots) >= on (cluster, node, driver) node_driver:volume_limits_used:max) > 0)
      unless on (cluster, driver) volume_limits_pool_slots
      )
    for: 30m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/capacity.md
      summary: >-
        {{ with $labels.pool }}The pool {{ . }}{{ else }}The cluster{{ end }} has a tenth or less of its slots for
        {{ $labels.driver }} free{{ with $labels.zone }} in {{ . }}{{ end }}.
      description: >-
        New pods with volumes may soon find no node. `volume-limits status --by pool` shows the pools, and names
        slots that are lost to a forgotten disk or stranded by the CSI driver's low answer. Free those, or add nodes.

  - alert: VolumeLimitsPoolCannotLoseNode
    expr: >-
      max by (cluster, pool, zone, driver) (volume_limits_pool_spare_slots < 0
      and volume_limits_pool_free_slots > 0.1 * volume_limits_pool_slots)
    for: 30m
    labels: {severity: info}
    annotations:
      runbook_url: docs/capacity.md#what-could-we-lose
      summary: >-
        The pool {{ $labels.pool }}{{ with $labels.zone }} in {{ . }}{{ end }} could not take the volumes of
        {{ $labels.driver }} that its fullest node has.
      description: >-
        If that node fails or is drained, pods wait until a new node comes. `volume-limits fit --each node` names them.

  - alert: VolumeLimitsOverfull
    # Where an agent only observes, pods may harmlessly use what a rule reserves. Those that hang have the next alert.
    expr: >-
      volume_limits_slots < on (cluster, node, driver) group_left node_driver:volume_limits_used:max
      unless on (cluster, node) volume_limits_observe_only == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/stuck-pods.md#moving-a-stuck-pod-by-hand
      summary: "{{ $labels.node }} has more volumes of {{ $labels.driver }} than its limit."
      description: >-
        Pods there may hang in ContainerCreating. `volume-limits status` names them, and says how to move each.
        If the limit fell because network interfaces were added, keep room for those with a
        reserveInterfaces rule.

  - alert: VolumeLimitsAttachFailing
    expr: volume_limits_attaches_failing > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/stuck-pods.md
      summary: "Volumes of {{ $labels.driver }} do not attach to {{ $labels.node }} (cause: {{ $labels.cause }})."
      description: >-
        Their pods hang in ContainerCreating. `volume-limits status` names them, with the cloud's own words and what
        to do. Where the node is full, rescue.enabled moves such pods by itself.

  - alert: VolumeLimitsPodsBlocked
    # By namespace alone, since one wait can pass through several kinds.
    expr: sum by (cluster, namespace) (max by (cluster, kind, namespace) (volume_limits_fleet_pods_blocked)) > 0
    for: 6m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/stuck-pods.md#the-causes
      summary: "{{ $value }} pods in {{ $labels.namespace }} wait for a volume."
      description: >-
        `volume-limits status` names each with its cause, what holds its volume, whether the wait ends by itself, and
        the remedy. Never force a volume off a machine that may still run.

  - alert: VolumeLimitsRescueCannotHelp
    expr: sum by (cluster) (volume_limits_rescue_pods_left_alone{reason!="DryRun"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/stuck-pods.md#rescue
      summary: "{{ $value }} pods are stuck on full nodes, and rescue leaves them alone."
      description: >-
        Each has a NotRescued Event that says why. `volume-limits status` names them, and says how to move each by hand.

  - alert: VolumeLimitsReplacementMissing
    expr: sum by (cluster) (volume_limits_rescue_replacements_missing) > 0
    for: 6m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/stuck-pods.md#when-a-replacement-does-not-come
      summary: "{{ $value }} workloads have not replaced a pod that rescue evicted."
      description: >-
        Rescue evicts no more of their pods. `kubectl get events -A --field-selector reason=ReplacementMissing` names
        the workloads, and their own Events say why they make no pod.

  - alert: VolumeLimitsCeilingHoldsPods
    # Only the controller knows which waiting pods would fit on the node.
    expr: volume_limits_learned_slots and on (cluster, node, driver) volume_limits_fleet_pods_held_back > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/stuck-pods.md#a-wrong-ceiling
      summary: >-
        Pending pods would fit on {{ $labels.node }}, but for its learned limit of {{ $value }} volumes of
        {{ $labels.driver }}.
      description: >-
        If the node is truly full, add nodes. If the cloud's refusals had another cause that has passed,
        `volume-limits forget NODE` drops the learned limit without waiting for its next trial.

  - alert: VolumeLimitsNotEnforced
    expr: volume_limits_enforced == 0 unless on (cluster, node) volume_limits_observe_only == 1
    for: 20m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/enforcement.md#when-a-limit-is-not-enforced
      summary: "The scheduler does not obey the limit of {{ $labels.driver }} on {{ $labels.node }}."
      description: >-
        The node can be overfilled. The Node condition VolumeLimitsEnforced and `volume-limits explain NODE`
        give the reason and the remedy, which is most often to install a holder.

  - alert: VolumeLimitsHolderMissing
    # An agent looks every five minutes, so it has then missed the holder twice.
    expr: volume_limits_holder_missing == 1
    for: 6m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/enforcement.md#when-the-holder-is-gone
      summary: "Nothing holds the pinned count of {{ $labels.driver }} on {{ $labels.node }}."
      description: >-
        The kubelet can overwrite the count. Where that is immutable, a kubelet restart drops the driver from the
        node instead, until the agent has swapped its own answer back. Restore the chart's holder policy or the controller.

  - alert: VolumeLimitsSourceFailing
    # Only the part that fails, and not also the driver that it belongs to. A broken file has the next alert.
    expr: >-
      volume_limits_source_up{source!~"override:.+|signature:.+[.](ya?ml|json)"} == 0 unless on (cluster, instance, source)
      label_replace(label_replace(volume_limits_source_up{source=~".+:.+"} == 0, "part", "$0", "source", ".*"),
      "source", "$1", "source", "([^:]+):.*")
    for: 15m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/troubleshooting.md#what-a-fault-does
      summary: "The source {{ $labels.source }} is failing on {{ $labels.node }}."
      description: >-
        Its last good input stays in force, so the limit may be out of date. `volume-limits explain NODE` and the
        Node's Events give the cause. For api, read the agent's log.

  - alert: VolumeLimitsFileBroken
    expr: >-
      count by (cluster, file) (count by (cluster, file, instance) (label_replace(
      volume_limits_source_up{source=~"override:.+|signature:.+[.](ya?ml|json)"} == 0, "file", "$1", "source", "[^:]+:([^/]+).*")))
    for: 15m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/overrides.md#mistakes
      summary: "The ConfigMap or signature {{ $labels.file }} is broken, for {{ $value }} agents."
      description: >-
        Its last good content stays in force, but a new node has none, and keeps its start-up taint until that times out.
        `volume-limits status` names the line.

  - alert: VolumeLimitsUnknownMachineType
    expr: volume_limits_unknown_machine_type == 1 unless volume_limits_set_by_rule == 1
    for: 15m
    labels: {severity: info}
    annotations:
      runbook_url: docs/the-number.md#asking-the-cloud
      summary: "The machine type of {{ $labels.node }} is in no table for {{ $labels.driver }}."
      description: >-
        The limit is then the CSI driver's own answer, which may be too high. Upgrade volume-limits, set
        agent.cloudApi, or give the type a limit with an override rule.

  # This lets the next rule look back a day without reading every agent's samples.
  - record: cluster:volume_limits_targets:count
    expr: count by (cluster) (up{job=~"volume-limits|volume-limits-controller"})

  # The clusters that have run volume-limits in the last day, or say that they do. If none has, it is one with no name.
  - record: cluster:volume_limits_installed:group
    expr: >-
      group by (cluster) (count_over_time(cluster:volume_limits_targets:count[1d]))
      or group by (cluster) (volume_limits:controller_expected{cluster!=""})
      or on () group(absent(up{job="volume-limits"}))

  - alert: VolumeLimitsAgentAbsent
    # The last term needs kube-state-metrics. It finds a pod that never started, and so is no target.
    expr: >-
      up{job="volume-limits"} == 0
      or (group by (cluster) (cluster:volume_limits_installed:group) unless on (cluster) up{job="volume-limits"})
      or kube_daemonset_status_number_unavailable{daemonset=~".*volume-limits.*-agent"} > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/troubleshooting.md#an-agent-does-not-start
      summary: "A volume-limits agent is not running{{ with $labels.node }} on {{ . }}{{ end }}."
      description: >-
        The node keeps its last limit, and no longer follows devices or rules. `volume-limits status` names the
        nodes. Look at the agent's pod there; one that cannot mount its folders needs another agent.kubeletDir.

  # The chart records whether it has installed a controller. Its record has no cluster until it is sent to another
  # Prometheus. Here it is of the cluster with no name, or else of the only cluster, and never of one among several.
  - record: cluster:volume_limits_controller_expected:max
    expr: >-
      max by (cluster) (volume_limits:controller_expected{cluster!=""})
      or group by (cluster) (
      cluster:volume_limits_installed:group{cluster=""}
      or cluster:volume_limits_installed:group and on () count(cluster:volume_limits_installed:group) == 1)
      * on () group_left max(volume_limits:controller_expected{cluster=""})

  - alert: VolumeLimitsControllerDown
    # Where the chart's record does not say, a controller that was seen in the last day is expected.
    expr: >-
      (max by (cluster) (cluster:volume_limits_controller_expected:max)
      or count by (cluster) (count_over_time(up{job="volume-limits-controller"}[1d]))) > 0
      unless on (cluster) up{job="volume-limits-controller"} == 1
    for: 6m
    labels: {severity: critical}
    annotations:
      runbook_url: docs/troubleshooting.md#the-controller-is-down
      summary: "No replica of the volume-limits controller is running."
      description: >-
        Pods with volumes cannot be created under a slot quota, stuck pods are not rescued, and where the controller is
        the holder, pinned counts are not held. Look at its Deployment.

  - alert: VolumeLimitsControllerStale
    expr: volume_limits_controller_watch_up == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/troubleshooting.md#the-controller-is-down
      summary: "A replica of the controller cannot watch {{ $labels.resource }}."
      description: It does no work on such a copy of the cluster. Its log says why; most often a right is missing.

  - alert: VolumeLimitsQuotaNearlyUsed
    expr: >-
      max by (cluster, namespace, quota, resource) (
      volume_limits_quota_used > 0 and volume_limits_quota_used >= 0.9 * volume_limits_quota_hard)
    for: 30m
    labels: {severity: info}
    annotations:
      runbook_url: docs/quota.md#when-a-quota-runs-out
      summary: "{{ $labels.namespace }} uses 90% or more of its slot quota {{ $labels.quota }}."
      description: >-
        A pod with a new volume may be refused. `volume-limits quota --in NAMESPACE` lists the pods that hold the slots.

  - alert: VolumeLimitsProjectOverBudget
    expr: max by (cluster, project) (volume_limits_project_over_budget) == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/quota.md#when-a-quota-runs-out
      summary: "The project {{ $labels.project }} is over its budget."
      description: >-
        A namespace that uses more than its grant cannot restart its pods. `volume-limits quota PROJECT` shows which.
