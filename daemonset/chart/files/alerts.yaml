# These expect the labels job="volume-limits" and node, which the chart's PodMonitor sets.
# One Prometheus may hold several clusters, so every `by` and `on` has the label cluster. Series may also lack it.
# An alert is above `info` only if a pod is waiting or being refused now, or a safety net is down so that one soon will.
# In the commands, the chart puts its own namespace in the place of `-n volume-limits`.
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
    labels: {severity: info}
    annotations:
      runbook_url: docs/tasks/plan-a-drain.md#a-pool-runs-low
      summary: >-
        {{ with $labels.pool }}The pool {{ . }}{{ else }}The cluster{{ end }} has a tenth or less of its slots for
        {{ $labels.driver }} free{{ with $labels.zone }} in {{ . }}{{ end }}.
      description: >-
        New pods with volumes may soon find no node. Run
        `volume-limits status -n volume-limits --by pool --driver {{ $labels.driver }}` to see the free slots of each
        pool. Then add nodes, or free the slots that the report names.

  - alert: VolumeLimitsPoolCannotLoseNode
    expr: >-
      max by (cluster, pool, zone, driver) (volume_limits_pool_spare_slots < 0
      and volume_limits_pool_free_slots > 0.1 * volume_limits_pool_slots)
    for: 30m
    labels: {severity: info}
    annotations:
      runbook_url: docs/tasks/plan-a-drain.md#a-pool-runs-low
      summary: >-
        If the pool {{ $labels.pool }}{{ with $labels.zone }} in {{ . }}{{ end }} lost its fullest node, its other nodes
        would have too few slots for {{ $labels.driver }}.
      description: >-
        If the pool's fullest node fails or is drained, its pods will wait for a new node. Run
        `volume-limits fit --each node` to see which nodes the cluster cannot lose.

  - alert: VolumeLimitsOverfull
    # Where an agent only observes, pods may harmlessly use what a rule reserves. Those that hang have the next alert.
    expr: >-
      volume_limits_slots < on (cluster, node, driver) group_left node_driver:volume_limits_used:max
      unless on (cluster, node) volume_limits_observe_only == 1
    for: 10m
    labels: {severity: info}
    annotations:
      runbook_url: docs/reference/problems.md#limitbelowuse
      summary: "{{ $labels.node }} has more volumes of {{ $labels.driver }} than its limit."
      description: >-
        Pods on the node may hang in ContainerCreating. Run `volume-limits explain {{ $labels.node }}` to see what takes
        its slots. If new network interfaces lowered the limit, reserve slots for them with a reserveInterfaces rule.

  - alert: VolumeLimitsAttachFailing
    # Where the controller reports the pods, the next alert pages for them.
    expr: >-
      volume_limits_attaches_failing > 0
      unless on (cluster) volume_limits_fleet_pods_blocked{kind=~"PodStuck|AttachFailing|AttacherDown"} > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/tasks/find-why-a-pod-waits.md
      summary: >-
        Volumes of {{ $labels.driver }} do not attach to
        {{ $labels.node }}{{ if eq $labels.cause "full" }}, because the node is full{{ end }}.
      description: >-
        The pods that need these volumes hang in ContainerCreating. Run
        `volume-limits status -n volume-limits --driver {{ $labels.driver }}` to see each pod, the error message and
        what to do.

  # One wait can pass through several kinds, and a new label would restart `for` and page again. So these three records
  # time the wait by namespace, and choose one kind for it. The second and the third read their own last value.
  - record: namespace:volume_limits_pods_blocked:sum
    expr: sum by (cluster, namespace) (max by (cluster, kind, namespace) (volume_limits_fleet_pods_blocked)) > 0

  # When the wait began. It survives a gap of three minutes, as when the controller's leader changes.
  - record: namespace:volume_limits_pods_blocked_since:min
    expr: >-
      min by (cluster, namespace) (
      namespace:volume_limits_pods_blocked_since:min or time() * sgn(namespace:volume_limits_pods_blocked:sum))
      and on (cluster, namespace) last_over_time(namespace:volume_limits_pods_blocked:sum[3m])

  # The kind that most pods have once the wait is six minutes old. VolumeDelayed names no cause, so it comes last.
  - record: namespace_kind:volume_limits_pods_blocked:chosen
    expr: >-
      group by (cluster, kind, namespace) (topk by (cluster, namespace) (1,
      namespace_kind:volume_limits_pods_blocked:chosen
      or on (cluster, namespace) (volume_limits_fleet_pods_blocked{kind!="VolumeDelayed"} > 0)
      or on (cluster, namespace) (volume_limits_fleet_pods_blocked > 0)))
      and on (cluster, namespace) (time() - namespace:volume_limits_pods_blocked_since:min >= 6 * 60)

  - alert: VolumeLimitsPodsBlocked
    expr: >-
      namespace_kind:volume_limits_pods_blocked:chosen * on (cluster, namespace) group_left
      max by (cluster, namespace) (last_over_time(namespace:volume_limits_pods_blocked:sum[3m]))
    labels: {severity: warning}
    annotations:
      runbook_url: docs/tasks/find-why-a-pod-waits.md
      summary: >-
        {{ $value }} {{ if eq $value 1.0 }}pod is{{ else }}pods are{{ end }} waiting for a volume in the namespace
        {{ $labels.namespace }} ({{ $labels.kind }}).
      description: >-
        Run `volume-limits status -n {{ $labels.namespace }}` to see each pod's present cause and the command that fixes
        it. Never force a volume off a machine that may still be running.

  - alert: VolumeLimitsRescueCannotHelp
    expr: sum by (cluster) (volume_limits_rescue_pods_left_alone{reason!="DryRun"}) > 0
    for: 10m
    labels: {severity: info}
    annotations:
      runbook_url: docs/tasks/rescue-stuck-pods.md#why-a-pod-stays
      summary: "volume-limits does not evict {{ $value }} of the pods that are stuck on full nodes."
      description: >-
        Run `kubectl get events -A --field-selector reason=NotRescued` to see why each pod was not evicted, and
        `volume-limits status -n volume-limits` to see how to move it by hand.

  - alert: VolumeLimitsReplacementMissing
    expr: sum by (cluster) (volume_limits_rescue_replacements_missing) > 0
    for: 6m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/tasks/rescue-stuck-pods.md#why-a-pod-stays
      summary: "A pod that volume-limits evicted from a full node has not been replaced (workloads: {{ $value }})."
      description: >-
        Run `kubectl get events -A --field-selector reason=ReplacementMissing` to list the workloads. Each workload's own
        Events say why it creates no pod. Meanwhile volume-limits evicts no more of their pods.

  - alert: VolumeLimitsCeilingHoldsPods
    # Only the controller knows which waiting pods would fit on the node.
    expr: volume_limits_learned_slots and on (cluster, node, driver) volume_limits_fleet_pods_held_back > 0
    for: 15m
    labels: {severity: info}
    annotations:
      runbook_url: docs/reference/problems.md#limitlearned
      summary: >-
        The learned limit of {{ $value }} volumes of {{ $labels.driver }} keeps Pending pods off {{ $labels.node }}.
      description: >-
        The limit was lowered because the cloud refused to attach more volumes. If the node really is full, add nodes. If
        the errors had another cause that has passed, run `volume-limits forget {{ $labels.node }}` to drop the learned
        limit.

  - alert: VolumeLimitsNotEnforced
    expr: volume_limits_enforced == 0 unless on (cluster, node) volume_limits_observe_only == 1
    for: 20m
    labels: {severity: info}
    annotations:
      runbook_url: docs/reference/problems.md#notenforced
      summary: "The scheduler does not obey the limit of {{ $labels.driver }} on {{ $labels.node }}."
      description: >-
        The scheduler may send the node more volumes than it can attach. Run `volume-limits explain {{ $labels.node }}` to
        see the reason and what to do.

  - alert: VolumeLimitsHolderMissing
    # An agent checks every five minutes, so two checks have then failed. If the missing webhook is the controller,
    # VolumeLimitsControllerDown has fired by then.
    expr: >-
      count by (cluster) (group by (cluster, node) (volume_limits_holder_missing == 1))
      unless on (cluster) ALERTS{alertname="VolumeLimitsControllerDown", alertstate="firing"}
    for: 8m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/reference/problems.md#holdermissing
      summary: "No admission policy or webhook protects the corrected CSINode counts (nodes: {{ $value }})."
      description: >-
        The kubelet can overwrite these counts. Where a CSINode count is immutable, a kubelet restart can instead leave
        the node without its CSI driver for a while. Run `volume-limits status -n volume-limits` to list the nodes, and
        restore the chart's MutatingAdmissionPolicy or its controller.

  - alert: VolumeLimitsSourceFailing
    # Only the part that fails, and not also the driver that it belongs to. A broken file has the next alert.
    expr: >-
      volume_limits_source_up{source!~"override:.+|signature:.+[.](ya?ml|json)"} == 0 unless on (cluster, instance, source)
      label_replace(label_replace(volume_limits_source_up{source=~".+:.+"} == 0, "part", "$0", "source", ".*"),
      "source", "$1", "source", "([^:]+):.*")
    for: 15m
    labels: {severity: info}
    annotations:
      runbook_url: docs/reference/problems.md#sourcefailing
      summary: "The volume-limits agent on {{ $labels.node }} cannot read its source {{ $labels.source }}."
      description: >-
        The agent keeps using what it last read, so the node's limit may be out of date. Run
        {{ if eq $labels.source "api" -}}
        `kubectl get pods -n volume-limits --field-selector spec.nodeName={{ $labels.node }}` to find the agent's pod, whose
        log has the error message.
        {{- else -}}
        `volume-limits explain {{ $labels.node }}` to see the error message.
        {{- end }}

  - alert: VolumeLimitsFileBroken
    expr: >-
      count by (cluster, file) (count by (cluster, file, instance) (label_replace(
      volume_limits_source_up{source=~"override:.+|signature:.+[.](ya?ml|json)"} == 0, "file", "$1", "source", "[^:]+:([^/]+).*")))
    for: 15m
    labels: {severity: info}
    annotations:
      runbook_url: docs/reference/problems.md#rulesbroken
      summary: "The ConfigMap or signature {{ $labels.file }} has an error (agents affected: {{ $value }})."
      description: >-
        Running agents keep using the last valid content. A new node has none, and keeps its start-up taint until the
        taint times out. Run `volume-limits status -n volume-limits` to see the line with the error.

  - alert: VolumeLimitsUnknownMachineType
    expr: volume_limits_unknown_machine_type == 1 unless volume_limits_set_by_rule == 1
    for: 15m
    labels: {severity: info}
    annotations:
      runbook_url: docs/reference/problems.md#unknowntype
      summary: >-
        volume-limits does not know how many volumes of {{ $labels.driver }} fit the machine type of {{ $labels.node }}.
      description: >-
        The node uses the limit that the CSI driver reports, which may be too high. Run
        `volume-limits explain {{ $labels.node }}` to see the machine type. Then upgrade volume-limits, set agent.cloudApi
        in the chart's values, or write an override rule for the machine type.

  # This lets the next rule look back a day without reading every agent's samples.
  - record: cluster:volume_limits_targets:count
    expr: count by (cluster) (up{job=~"volume-limits|volume-limits-controller"})

  # The clusters that have run volume-limits in the last day, or say that they do. If none has, it is one with no name.
  - record: cluster:volume_limits_installed:group
    expr: >-
      group by (cluster) (count_over_time(cluster:volume_limits_targets:count[1d]))
      or group by (cluster) (volume_limits:controller_expected{cluster!=""})
      or on () group(absent(up{job="volume-limits"}))

  - record: cluster:volume_limits_no_agent:group
    expr: group by (cluster) (cluster:volume_limits_installed:group) unless on (cluster) up{job="volume-limits"} == 1

  - alert: VolumeLimitsAgentAbsent
    expr: cluster:volume_limits_no_agent:group
    for: 15m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/reference/problems.md#noagent
      summary: "No volume-limits agent is running, or Prometheus can reach none."
      description: >-
        Without an agent, a new node gets no corrected limit, and a node with the start-up taint takes no pods. Run
        `kubectl describe daemonset -n volume-limits -l app.kubernetes.io/name=volume-limits` to see the state of
        the agents.

  - alert: VolumeLimitsAgentAbsent
    # The second term needs kube-state-metrics. It finds a pod that never started, and so is no target.
    expr: >-
      (up{job="volume-limits"} == 0
      or kube_daemonset_status_number_unavailable{daemonset=~".*volume-limits.*-agent"} > 0)
      unless on (cluster) cluster:volume_limits_no_agent:group
    for: 15m
    labels: {severity: info}
    annotations:
      runbook_url: docs/reference/problems.md#noagent
      summary: "A volume-limits agent is not running{{ with $labels.node }} on {{ . }}{{ end }}."
      description: >-
        The node keeps its last limit, even if its devices or the rules change. Run `kubectl get pods -n volume-limits
        -o wide{{ with $labels.node }} --field-selector spec.nodeName={{ . }}{{ end }}` to see the agent's pod. If
        the pod cannot mount its folders, correct agent.kubeletDir in the chart's values.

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
      runbook_url: docs/tasks/troubleshoot.md#the-controller-is-down
      summary: "No replica of the volume-limits controller is running."
      description: >-
        Pods with volumes cannot be created under a slot quota, waiting pods are neither reported nor rescued, and the
        kubelet may overwrite corrected CSINode counts. Run
        `kubectl describe pods -n volume-limits
        -l app.kubernetes.io/name=volume-limits,app.kubernetes.io/component=controller`
        to see why the replicas are down. If there are no pods, check the controller's Deployment.

  # A replica that cannot watch what it needs gives up the Lease. With no leader, no replica is working.
  - record: cluster:volume_limits_controller_all_stale:group
    expr: >-
      group by (cluster) (volume_limits_controller_watch_up == 0)
      unless on (cluster) volume_limits_controller_leader == 1

  - alert: VolumeLimitsControllerStale
    expr: cluster:volume_limits_controller_all_stale:group
    for: 10m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/tasks/troubleshoot.md#the-controller-is-down
      summary: "No replica of the volume-limits controller can watch the cluster."
      description: >-
        Pods with volumes cannot be created under a slot quota, and waiting pods are neither reported nor rescued. Run
        `kubectl logs -n volume-limits --tail=50
        -l app.kubernetes.io/name=volume-limits,app.kubernetes.io/component=controller`
        to see the error message. Most often a permission is missing.

  - alert: VolumeLimitsControllerStale
    expr: volume_limits_controller_watch_up == 0 unless on (cluster) cluster:volume_limits_controller_all_stale:group
    for: 10m
    labels: {severity: info}
    annotations:
      runbook_url: docs/tasks/troubleshoot.md#the-controller-is-down
      summary: "A replica of the volume-limits controller cannot watch {{ $labels.resource }}."
      description: >-
        The controller still has a working leader. Run
        `kubectl logs -n volume-limits --tail=50
        -l app.kubernetes.io/name=volume-limits,app.kubernetes.io/component=controller`
        to see the error message. Most often a permission is missing.

  - alert: VolumeLimitsQuotaNearlyUsed
    expr: >-
      max by (cluster, namespace, quota, resource) (
      volume_limits_quota_used > 0 and volume_limits_quota_used >= 0.9 * volume_limits_quota_hard)
    for: 30m
    labels: {severity: info}
    annotations:
      runbook_url: docs/tasks/set-a-quota.md
      summary: "The namespace {{ $labels.namespace }} uses 90% or more of its slot quota {{ $labels.quota }}."
      description: >-
        A pod with a new volume may be refused. Run `volume-limits quota --in {{ $labels.namespace }}` to list the pods
        that use the slots.

  - alert: VolumeLimitsProjectOverBudget
    expr: max by (cluster, project) (volume_limits_project_over_budget) == 1
    for: 15m
    labels: {severity: info}
    annotations:
      runbook_url: docs/tasks/set-a-quota.md#share-a-budget-among-namespaces
      summary: "The project {{ $labels.project }} is over its budget."
      description: >-
        A namespace that uses more than it was granted cannot recreate its pods. Run
        `volume-limits quota {{ $labels.project }}` to see what each namespace was granted and uses.
