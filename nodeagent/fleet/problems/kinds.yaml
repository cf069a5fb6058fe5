# What each kind of problem means, and what to do. The HTML page shows this, and docs/reference/problems.md is made of it.
# `summary` follows the subjects in a warning's one line. `notes` is Markdown, which only that reference page shows.

PodStuck:
  summary: the node is full
  means: A pod cannot start, because its node is full and its volume does not attach.
  do: Move the pod, or switch on rescue. If network interfaces took the slots, set `reserveInterfaces` in a rule.
  notes: >-
    The cloud has said that the node is full, or the attach has hung for two minutes on a node above its limit. A pod
    that can run only there, or whose owner would lose work, needs a free slot on that node instead. See also
    [rescue](../tasks/rescue-stuck-pods.md).
AttachFailing:
  summary: the attach fails
  means: The cloud refuses to attach a pod's volume, or does not answer. No known sign says that the node is full.
  do: Follow the message. A hang, or an unknown error, can still mean a full node.
  notes: >-
    Its `cause` is `throttled`, `accountQuota`, `wrongZone`, `wrongDiskType`, `attachedElsewhere`, `hung` or `other`. If
    the node is in fact full, [set its limit](../tasks/set-a-limit.md) to the number of attached volumes, move the pod,
    and [add the error](../tasks/add-a-platform.md#errors-that-mean-a-full-node).
PodsFailedAtLimit:
  summary: pods have failed on a full node
  means: The kubelet has failed pods with `VolumeAttachmentLimitExceeded`, because their node was full.
  do: >-
    Lower the node's limit with an agent or a rule, or cordon the node. Then delete the failed pods, which ends the
    report. Create a pod with no owner again, and check whether a Job has failed.
  notes: >-
    From Kubernetes 1.35, this happens two minutes after a refusal, for a CSI driver with an update period. A Job counts
    the failure, even if its `podFailurePolicy` ignores DisruptionTarget.
PodFitsNowhere:
  summary: no node has enough free slots
  means: No node that would take a pod has enough free slots for its volumes.
  do: >-
    Add a node in the zone that the message names, or free slots there. If no node holds enough, use a larger machine
    type or fewer volumes. If the message names a rule, first check that the rule is meant for those nodes.

VolumeHeldByPod:
  summary: another pod has the volume
  means: A pod waits for a volume that a live pod has on another node.
  do: Apply the patch or the command in the message. If the other pod is shutting down, wait.
  notes: >-
    The usual cause is a rolling update with a ReadWriteOnce claim. The strategy Recreate ends that, at the cost of
    downtime.
VolumeHeldByDeadNode:
  summary: the volume is on a node that is not ready
  means: A pod's volume is attached to a node that is not ready.
  do: Make sure that the machine is off. Only then force the volume off it, since a running machine may still write.
  notes: >-
    The printed command adds the taint `node.kubernetes.io/out-of-service`. Remove it once the node has recovered. Until
    a pod waits or its eviction is due, this is only a warning. If the old pod was force-deleted, Kubernetes detaches
    the volume after about six minutes.
UnmountStuck:
  summary: the old node does not unmount the volume
  means: No pod has the volume any more, but a ready node still lists it as in use.
  do: Read the logs of that node's kubelet and of the CSI driver's node plugin. Never force the volume off.
DetachFailing:
  summary: the detach fails
  means: The cloud fails to detach a volume from its old node, or has not answered for two minutes.
  do: Fix what the cloud's error names.
  notes: >-
    Removing the finalizer detaches nothing. While no pod waits, this is only a warning.
AttachmentOrphaned:
  summary: the volume is attached to a deleted node
  means: A volume is attached to a node that was deleted.
  do: Follow the message, which says whether this ends by itself. A forced detach loses data if the machine still runs.
  notes: >-
    Kubernetes mostly detaches the volume after six minutes.
AttacherDown:
  summary: nothing attaches the volume
  means: Nothing attaches a pod's volume, because the CSI driver or the controller manager is not running.
  do: Read the log of the component that the message names.
  notes: >-
    An attacher that is far behind looks the same.
DriverMissing:
  summary: the node lacks the CSI driver
  means: The CSI driver of a pod's volume does not run on the pod's node, or on any node that the pod could use.
  do: Check the selectors, the tolerations and the log of the CSI driver's node plugin.
MountFailing:
  summary: a volume does not mount
  means: All of a pod's volumes are attached, and the kubelet fails to mount one, or takes minutes to.
  do: Follow the message. Each cause has its own remedy.
  notes: >-
    Its `cause` is `ownershipChange`, `stillInUse`, `fileSystem`, `sourceMissing`, `subPath`, `unreachable` or `other`.
ClaimUnbound:
  summary: a claim has no volume
  means: A pod's claim gets no volume, does not exist, or is being deleted.
  do: Follow the message. Each cause has its own remedy.
  notes: >-
    Its `cause` is `noDefaultClass`, `classMissing`, `noCapacity`, `noVolumeLeft`, `snapshotNotReady`, `accountQuota`,
    `nodeGone`, `deleting` or `other`.
VolumeHasNoNode:
  summary: no node is where the volume is
  means: A pod's volume is tied to a zone or a node, and no node there can take the pod.
  do: Add, repair or uncordon a node there. Deleting the claim gives up its data.
WaitUnexplained:
  summary: the pod does not start, for no known cause
  means: A pod with storage has not started for two minutes. No known cause fits, and nothing rules its volumes out.
  do: Read what Kubernetes says in the message, and describe the pod.
  notes: >-
    A mount that hangs leaves no Event, and shows as this kind. So does an image pull that has outlasted its Events.
VolumeDelayed:
  summary: the volume is on its way
  means: A pod has waited over two minutes for a volume, but the present step has only just begun.
  do: Wait. If that step fails or takes too long, another kind of problem says so.
RolloutWillHang:
  summary: the next rolling update will hang on a volume
  means: The next update of a Deployment will hang, because its old pod keeps the volume that its new pod needs.
  do: Apply the patch in the message before the next update.

NoAgent:
  summary: no volume-limits agent runs
  means: >-
    No volume-limits agent runs on the node, so nothing keeps the node's limit up to date. A node that is joining or
    leaving is not reported.
  do: Describe the agent's pod, or the DaemonSet if there is no pod. If volume-limits is not installed, use `audit`.
  notes: >-
    A pod that cannot mount its folders needs another `agent.kubeletDir`. Some
    [clusters](../get-started/install.md#versions-and-managed-clusters) refuse the pod. If the agents run and the alert
    `AgentAbsent` fires, check that Prometheus can scrape them.
NoReport:
  summary: the agent has not reported
  means: No agent has left a readable report of the node's limit.
  do: Read the log of the node's agent. If volume-limits is not installed, use `audit`.
SourceFailing:
  summary: the agent cannot read a source
  means: The agent cannot read a source, such as a CSI driver's socket, and uses what it last read there.
  do: Read the log of the node's agent, and fix the error.
UnknownType:
  summary: the machine type is unknown
  means: The node's machine type is in no table, so the agent cannot check the limit that the CSI driver reports.
  do: Upgrade volume-limits, set `agent.cloudApi`, or give the machine type a `limit` in an override rule.
  notes: >-
    See [the permissions for `agent.cloudApi`](platforms.md#an-unknown-machine-type).

NotEnforced:
  summary: the scheduler does not obey the limit
  means: The CSINode count, which the scheduler obeys, is not the limit that the agent has found.
  do: Follow the fix in the message, which depends on the reason.
  notes: >-
    The reason is `ObserveOnly`, `KubeletOverwrites` (set `controller.enabled`), `CountImmutable` (set
    `agent.allowSwap`, or wait for the swap), `DriverNotRegistered` (check the node plugin), `ApiFailing` or
    `CountChanged` (check the agent). See also the Node's condition `VolumeLimitsEnforced`.
HolderMissing:
  summary: the kubelet can overwrite the limit
  means: The admission policy or webhook that keeps the kubelet from overwriting a pinned count is gone.
  do: Restore the chart's admission policy, or get the controller running.
  notes: >-
    Do so at once if counts were [swapped](../get-started/install.md#the-risk-of-swaps). To do without both for good,
    run `volume-limits prune` once.
PinLeftover:
  summary: no agent keeps the CSINode count up to date
  means: An agent has set a node's CSINode count, and no agent runs there now. The count no longer follows the machine.
  do: Fix the node's agent. If the node should have no agent, run `volume-limits prune NODE`.
LimitLearned:
  summary: refused attaches have lowered the limit
  means: The cloud has refused volumes on a node, and the agent has lowered the node's limit to match.
  do: If the message offers a rule, paste the rule into `overrides.rules`, so that no other node has to learn the limit.
  notes: >-
    If the [learned limit](../concepts/how-it-works.md#learned-limits) is too low, `volume-limits forget NODE` drops it.
    If the node really is full and pods wait, add nodes.
LimitDependsOnDiskType:
  summary: a disk type in use has a lower limit
  means: A pool uses a disk type, such as Hyperdisk Balanced, of which the machine holds fewer than the scheduler allows.
  do: Paste the rule, which selects that pool, into `overrides.rules`. If the rule has a warning, move volumes first.
LimitBelowUse:
  summary: more volumes are in use than the limit allows
  means: A node's pods use more slots than the node's limit. The pods keep running, but a recreated pod may not fit.
  do: Move pods off the node, or raise the limit.
SlotsStranded:
  summary: nearly full, though the machine has more slots
  means: >-
    A node is at least 90% full, and the machine has more slots than the scheduler is told of. The low limit may be
    deliberate.
  do: To use those slots, paste the rule into `overrides.rules`.
NodeFull:
  summary: full, with slots that no pod uses
  means: >-
    A node is full, and loses slots to disks that Kubernetes did not attach, or to a CSI driver that reports too low a
    limit.
  do: Run `volume-limits explain NODE`, which lists what takes each slot.
AttachmentLeftover:
  summary: a slot is taken for no pod
  means: A VolumeAttachment takes a slot for no pod. The Node does not list its volume, so Kubernetes will not detach it.
  do: Make sure that the node has not mounted the volume. Only then delete the VolumeAttachment.

SlotsRunOutFirst:
  summary: out of slots while CPU and memory are idle
  means: Most of a pool's nodes are out of slots while much of their CPU and memory is idle.
  do: Free the slots that the message names, or use nodes with more slots for their size.
  notes: >-
    A *pool* is named by a node's first well-known label, such as Karpenter's or EKS's, or else by its machine type.

AutoscalerMisled:
  summary: the autoscaler overlooks volume limits
  means: >-
    An autoscaler launches nodes that cannot hold a pod's volumes. As a warning, it means that the autoscaler's
    settings could let pods onto a node with too few slots, or keep a group from growing.
  do: Give the pod fewer volumes, or have the pod select a larger machine type. For a warning, follow the message.
  notes: >-
    See [tell an autoscaler](../tasks/tell-an-autoscaler.md).
SlotRequestsPaused:
  summary: Karpenter is not told of new pods' volumes
  means: New pods get no slot request for now, so Karpenter plans as if a new node had no volume limit.
  do: Follow the fix in the message, which depends on the cause. Pods are admitted meanwhile.
  notes: >-
    Requests pause while Karpenter does not report our NodeOverlays as ready, a node lacks the resource, or the webhook
    is not called.
SlotRequestLeftover:
  summary: no node serves the pod's slot request
  means: A pod has a slot request that no node serves any more. For a pod that has a node, this is only a warning.
  do: Recreate the pod, or switch `karpenter.enabled` on again.

CountTooHigh:
  summary: the CSINode count is above what the machine holds
  means: The scheduler allows a node more volumes than the machine holds, so the last pods hang.
  do: Run the agent on the node. Where no agent can run, set the CSI driver's own limit.
CountAtRisk:
  summary: new network interfaces could take slots that pods need
  means: >-
    Each network interface that the node gains, as under the VPC CNI, takes a slot that the scheduler still counts. The
    node's use is within two slots of what all its interfaces would leave, or above that.
  do: Run the agent, which follows the interfaces. To keep room for them all, also paste the rule into `overrides.rules`.
CountMissing:
  summary: the scheduler knows no volume limit
  means: >-
    The platform limits the volumes of a node, but its CSI driver reports no limit, or only Cinder's old default of 256.
  do: Set the platform's limit in the CSI driver's settings, or with an override rule's `limit`.

RulesBroken:
  summary: an override rule has an error
  means: A key of a ConfigMap with override rules has an error, so the key's last good rules stay in force.
  do: Correct the ConfigMap, and check it with `volume-limits validate`.
RulesUnlabelled:
  summary: override rules lack their label
  means: A ConfigMap seems to have override rules, but lacks the label that makes the agents read the rules.
  do: Give the ConfigMap the label `volumelimits.io/overrides`.
RuleMatchesNoNode:
  summary: an override rule matches no node
  means: >-
    An override rule's selectors match no node. With `karpenter.enabled`, a rule for machine types that have no node
    yet is only a warning.
  do: Correct the selectors, or remove the rule.
RuleDriverMisspelt:
  summary: an override rule misspells a CSI driver
  means: An override rule names a CSI driver that looks like a misspelling of a registered CSI driver.
  do: Correct the name.
RuleLeavesNoSlots:
  summary: an override rule leaves no slots
  means: "An override rule leaves a node no slot. For `limit: 0`, which asks for no slots, this is only a warning."
  do: Correct the rule.
RuleAboveDiscovered:
  summary: an override rule raises the limit
  means: An override rule sets a higher limit than the agent has found.
  do: Make sure that the machine really holds that many volumes, or the last pods hang.

ControllerDown:
  summary: a slot quota is not enforced
  means: >-
    A slot quota is not enforced, because the controller or its webhook is missing. For a quota in the mode warn, this
    is only a warning, unless `quota` finds a project, whose grants wait for the controller.
  do: Check that `quota.enabled` is set, and read the log of the Deployment `volume-limits-controller`.
QuotaExceeded:
  summary: a quota would refuse pods or claims
  means: >-
    Only `fit -f` reports it. A manifest asks for more slots, claims, storage or other resources than a ResourceQuota
    has left. For a slot quota in the mode warn, this is only a warning.
  do: Ask for less, or raise the quota to the amount in the message.
QuotaKeyMisspelt:
  summary: a quota key limits nothing
  means: "`quota` has found a ResourceQuota's key that was meant for slots, and that limits nothing."
  do: Write the key that the message gives.
NotChecked:
  summary: not everything could be read
  means: >-
    The report could not look at something, so it may have missed problems. A permission is missing, saved files lack
    objects that could show a problem, or an object has a field of an unexpected type.
  do: Grant the permission, or ask for the file, that the message names.
  notes: >-
    The ClusterRole and the Role `volume-limits-viewer` have every permission that the reports need.
