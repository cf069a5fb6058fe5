# What each kind of problem means, and what to do. The HTML page shows this, and docs/reference/problems.md is made of it.
# `summary` follows the subjects in a warning's one line. `page` is under docs/.

PodStuck:
  summary: the node is full
  means: A pod cannot start, because its node is full and its volume does not attach.
  do: Move the pod, or switch on rescue. If network interfaces took the slots, set `reserveInterfaces` in a rule.
  page: stuck-pods.md#the-node-is-full
AttachFailing:
  summary: the attach fails
  means: The cloud refuses to attach a pod's volume, or does not answer. No known sign says that the node is full.
  do: Follow the message. A hang, or an unknown error, can still mean a full node.
  page: stuck-pods.md#the-attach-fails
PodsFailedAtLimit:
  summary: pods have failed on a full node
  means: The kubelet has failed pods with `VolumeAttachmentLimitExceeded`, because their node was full.
  do: >-
    Lower the node's limit with an agent or a rule, or cordon the node. Then delete the failed pods, which ends the
    report. Create a pod with no owner again, and check whether a Job has failed.
  page: stuck-pods.md#when-the-kubelet-fails-the-pod
PodFitsNowhere:
  summary: no node has enough free slots
  means: No node that would take a pod has enough free slots for its volumes.
  do: >-
    Add a node in the zone that the message names, or free slots there. If no node holds enough, use a larger machine
    type or fewer volumes. If the message names a rule, first check that the rule is meant for those nodes.
  page: stuck-pods.md#no-node-has-the-slots

VolumeHeldByPod:
  summary: another pod has the volume
  means: A pod waits for a volume that a live pod has on another node.
  do: Apply the patch or the command in the message. If the other pod is shutting down, wait.
  page: stuck-pods.md#another-pod-has-the-volume
VolumeHeldByDeadNode:
  summary: the volume is on a node that is not ready
  means: A pod's volume is attached to a node that is not ready.
  do: Make sure that the machine is off. Only then force the volume off it, since a running machine may still write.
  page: stuck-pods.md#the-node-is-dead
UnmountStuck:
  summary: the old node does not unmount the volume
  means: No pod has the volume any more, but a ready node still lists it as in use.
  do: Read the logs of that node's kubelet and of the CSI driver's node plugin. Never force the volume off.
  page: stuck-pods.md#the-old-node-does-not-let-go
DetachFailing:
  summary: the detach fails
  means: The cloud fails to detach a volume from its old node, or has not answered for two minutes.
  do: Fix what the cloud's error names.
  page: stuck-pods.md#the-old-node-does-not-let-go
AttachmentOrphaned:
  summary: the volume is attached to a deleted node
  means: A volume is attached to a node that was deleted.
  do: Follow the message, which says whether this ends by itself. A forced detach loses data if the machine still runs.
  page: stuck-pods.md#the-old-node-does-not-let-go
AttacherDown:
  summary: nothing attaches the volume
  means: Nothing attaches a pod's volume, because the CSI driver or the controller manager is not at work.
  do: Read the log of the component that the message names.
  page: stuck-pods.md#a-component-is-missing
DriverMissing:
  summary: the node lacks the CSI driver
  means: The CSI driver of a pod's volume does not run on the pod's node, or on any node that the pod could use.
  do: Check the selectors, the tolerations and the log of the CSI driver's node plugin.
  page: stuck-pods.md#a-component-is-missing
MountFailing:
  summary: a volume does not mount
  means: All of a pod's volumes are attached, and the kubelet fails to mount one, or takes minutes to.
  do: Follow the message. Each cause has its own remedy.
  page: stuck-pods.md#the-mount-fails
ClaimUnbound:
  summary: a claim has no volume
  means: A pod's claim gets no volume, does not exist, or is being deleted.
  do: Follow the message. Each cause has its own remedy.
  page: stuck-pods.md#the-claim-gets-no-volume
VolumeHasNoNode:
  summary: no node is where the volume is
  means: A pod's volume is tied to a zone or a node, and no node there can take the pod.
  do: Add, repair or uncordon a node there. Deleting the claim gives up its data.
  page: stuck-pods.md#no-node-is-where-the-volume-is
WaitUnexplained:
  summary: the pod does not start, for no known cause
  means: A pod with storage has not started for two minutes. No known cause fits, and nothing rules its volumes out.
  do: Read what Kubernetes says in the message, and describe the pod.
  page: stuck-pods.md#no-known-cause-fits
VolumeDelayed:
  summary: the volume is on its way
  means: A pod has waited over two minutes for a volume, but the present step has only just begun.
  do: Wait. If that step fails or takes too long, another kind of problem says so.
  page: stuck-pods.md#the-causes
RolloutWillHang:
  summary: the next rolling update will hang on a volume
  means: The next update of a Deployment will hang, because its old pod keeps the volume that its new pod needs.
  do: Apply the patch in the message before the next update.
  page: stuck-pods.md#another-pod-has-the-volume

NoAgent:
  summary: no volume-limits agent runs
  means: No agent of volume-limits runs on the node, so nothing keeps its limit up to date.
  do: Describe the agent's pod, or the DaemonSet if there is no pod. If volume-limits is not installed, use `audit`.
  page: troubleshooting.md#an-agent-does-not-start
NoReport:
  summary: the agent has not reported
  means: No agent has left a readable report of the node's limit.
  do: Read the log of the node's agent. If volume-limits is not installed, use `audit`.
  page: troubleshooting.md#an-agent-does-not-start
SourceFailing:
  summary: the agent cannot read a source
  means: The agent cannot read one of its sources, and goes on with what it last read there.
  do: Mend the cause that the message names.
  page: troubleshooting.md#what-a-fault-does
UnknownType:
  summary: the machine type is unknown
  means: The node's machine type is in none of the tables, so the agent cannot check the CSI driver's number.
  do: Upgrade, set `agent.cloudApi`, or give the type a `limit` in a rule.
  page: the-number.md#asking-the-cloud

NotEnforced:
  summary: the scheduler does not obey the limit
  means: The scheduler believes another number than the node's limit.
  do: Follow the remedy in the message.
  page: enforcement.md#when-a-limit-is-not-enforced
HolderMissing:
  summary: the kubelet can overwrite the limit
  means: The policy or the webhook that keeps the kubelet from overwriting a node's limit is gone.
  do: Bring back the chart's policy or the controller.
  page: enforcement.md#when-the-holder-is-gone
PinLeftover:
  summary: no agent keeps the CSINode count up to date
  means: An agent has set a node's CSINode count, and no agent runs there now. The count no longer follows the machine.
  do: Fix the node's agent. If the node should have no agent, run `volume-limits prune NODE`.
  page: enforcement.md#when-the-agent-is-gone
LimitLearned:
  summary: refused attaches have lowered the limit
  means: The cloud has refused volumes on a node, and the agent has lowered the node's limit to match.
  do: If the message offers a rule, paste it into `overrides.rules`, so that no other node has to learn the same.
  page: learning.md
LimitDependsOnDiskType:
  summary: a disk type in use has a lower limit
  means: A pool uses a disk type, such as Hyperdisk Balanced, of which the machine holds fewer than its limit.
  do: Paste the rule, which selects that pool, into `overrides.rules`. If it has a warning, move volumes first.
  page: the-number.md#gce
LimitBelowUse:
  summary: more volumes are in use than the limit allows
  means: A node's pods use more slots than its limit. They keep running, but may not be able to restart there.
  do: Raise the limit, or move pods.
  page: overrides.md
SlotsStranded:
  summary: nearly full, though the machine has more slots
  means: The machine has more slots than the scheduler is told of, so some can never be used.
  do: Paste the rule into `overrides.rules`. It takes the machine's number over the CSI driver's.
  page: troubleshooting.md#a-limit-is-lower-than-expected
NodeFull:
  summary: full, with slots that no pod uses
  means: A node is full, and some of its slots go to leftover attachments, foreign disks or too low a number.
  do: Run `volume-limits explain NODE`, which lists what takes each slot.
  page: troubleshooting.md#a-limit-is-lower-than-expected
AttachmentLeftover:
  summary: a slot is taken for no pod
  means: A volume takes a slot on a node for no pod, and either nothing is detaching it or the node is nearly full.
  do: If it stays, read the log of the CSI driver's controller plugin.
  page: stuck-pods.md#the-old-node-does-not-let-go

SlotsRunOutFirst:
  summary: out of slots while CPU and memory are idle
  means: A pool's nodes are out of slots while much of their CPU and memory is idle.
  do: Free the slots that the message names, or use nodes with more slots for their size.
  page: capacity.md#pools

AutoscalerMisled:
  summary: the autoscaler overlooks volume limits
  means: >-
    An autoscaler launches nodes for a pod that none of them holds. As a warning, it means that the autoscaler's
    settings could let pods onto a node with too few slots, or keep a group from growing.
  do: Give the pod fewer volumes, or have it select a larger machine type. For a warning, follow the message.
  page: autoscalers.md
SlotRequestsPaused:
  summary: Karpenter is not told of new pods' volumes
  means: New pods get no slot request for now, so Karpenter plans as if a new node had no limit.
  do: Mend what the message names. Pods are admitted meanwhile.
  page: karpenter.md#when-requests-pause
SlotRequestLeftover:
  summary: a slot request that no node serves
  means: A pod has a slot request that no node serves any more. For a pod that has a node, this is only a warning.
  do: Delete the pod so that its owner makes it anew, or switch `karpenter.enabled` on again.
  page: karpenter.md#switching-it-off

CountTooHigh:
  summary: the CSINode count is above what the machine holds
  means: The scheduler believes that a node holds more volumes than its machine can, so the last pods hang.
  do: Run the agent on the node. Where no agent can run, set the CSI driver's own limit.
  page: install.md
CountAtRisk:
  summary: one more network interface could hang a pod
  means: The scheduler's number is right only until the node gains a network interface, as it does under the VPC CNI.
  do: Run the agent, which follows the interfaces. Or paste the rule, which keeps room for them all.
  page: the-number.md#ec2
CountMissing:
  summary: the scheduler knows no volume limit
  means: A CSI driver gives no number, or only Cinder's old default of 256, so the scheduler sees no real limit.
  do: If the platform has a limit, set it with a rule's `limit`.
  page: overrides.md

RulesBroken:
  summary: an override rule has an error
  means: A key of a ConfigMap with rules has an error, so its last good rules stay in force.
  do: Correct the ConfigMap, and check it with `volume-limits validate`.
  page: overrides.md#mistakes
RulesUnlabelled:
  summary: override rules lack their label
  means: A ConfigMap seems to hold rules, but lacks the label that makes the agents read it.
  do: Give it the label `volumelimits.io/overrides`.
  page: overrides.md#rules-in-a-configmap
RuleMatchesNoNode:
  summary: an override rule matches no node
  means: >-
    A rule's selectors match no node. With `karpenter.enabled`, a rule for machine types that have no node yet is only
    a warning.
  do: Correct the rule, or remove it.
  page: overrides.md#the-fields-of-a-rule
RuleDriverMisspelt:
  summary: an override rule misspells a CSI driver
  means: A rule names a CSI driver that looks like a misspelling of a known one.
  do: Correct the name.
  page: overrides.md#the-fields-of-a-rule
RuleLeavesNoSlots:
  summary: an override rule leaves no slots
  means: "A rule leaves a node no slot. For `limit: 0`, which asks for just that, this is only a warning."
  do: Correct the rule.
  page: overrides.md#the-fields-of-a-rule
RuleAboveDiscovered:
  summary: an override rule raises the limit
  means: A rule sets a higher limit than the agent has found.
  do: Make sure that the machine really holds that many volumes, or the last pods hang.
  page: overrides.md#the-fields-of-a-rule

ControllerDown:
  summary: a slot quota is not enforced
  means: >-
    A slot quota is not enforced, because the controller is not at work. For a quota in the mode warn, this is only a
    warning, unless `quota` finds a project, whose grants wait for the controller.
  do: Look at the Deployment `volume-limits-controller` and its log.
  page: troubleshooting.md#the-controller-is-down
QuotaKeyMisspelt:
  summary: a quota key limits nothing
  means: "`quota` has found a key that was meant for slots, and that limits nothing."
  do: Write the key that the message gives.
  page: quota.md
NotChecked:
  summary: could not be checked
  means: >-
    The report could not look at something, so it may have missed problems. A right is missing, saved files lack a
    kind of object, or an object has a field of an unexpected type.
  do: Grant the right, or add the file, that the message names.
  page: troubleshooting.md#a-report-says-notchecked
