"""The fleet: a snapshot with each node's used slots counted, as the scheduler counts them."""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from nodeagent.base.gaps import Gap, Missing
from nodeagent.findings import MachineLimit
from nodeagent.fleet.model.node_limit import NodeLimit, limit_of
from nodeagent.fleet.model.nodes import OPENSHIFT_LABEL, CsiNode, Node, pool_of
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import NodeIndex
from nodeagent.fleet.model.snapshot import ReportedEvent, Snapshot
from nodeagent.fleet.model.volumes import Access, Volume
from nodeagent.fleet.model.workloads import AgentDaemonSet
from nodeagent.limits.enforcement import EnforcementStatus
from nodeagent.limits.volume_attachment import Attachment, attachment_name
from nodeagent.rules.attach_errors import Refusal, well_known_drivers
from nodeagent.rules.owners import OwnerKind

PIN_LEFTOVER = "PinLeftover"
AGENT_IS_REPLACED_WITHIN = 180  # The image may have to be pulled.
NODE_JOINS_WITHIN = 300  # By then its agent and its CSI drivers run.


class AttachmentIndex:
    """From a volume to its VolumeAttachments, on whatever node."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        # Nearly every volume has one, and a list for each would take megabytes in a large fleet.
        self._first: dict[Volume, Attachment] = {}
        self._further: dict[Volume, list[Attachment]] = {}
        self._nodes_of_unnamed: dict[str, set[str]] = {}  # By driver. Their volume is inline, or has lost its object.
        for attachment in snapshot.attachments.values():
            volume = self.volume_of(attachment)
            if volume is None:
                self._nodes_of_unnamed.setdefault(attachment.driver, set()).add(attachment.node)
            elif self._first.setdefault(volume, attachment) is not attachment:
                self._further.setdefault(volume, []).append(attachment)

    def volume_of(self, attachment: Attachment) -> Volume | None:
        source = self._snapshot.volumes.get(attachment.persistent_volume or "")
        return source.volume if source else None

    def of(self, volume: Volume) -> Sequence[Attachment]:
        """The volume's VolumeAttachments, in the order of their nodes' names."""
        found = [self._first[volume], *self._further.get(volume, ())] if volume in self._first else []
        for node in self._nodes_of_unnamed.get(volume.driver, ()):
            unnamed = self._snapshot.attachments.get(attachment_name(volume.handle, volume.driver, node))
            if unnamed and unnamed not in found:
                found.append(unnamed)
        return sorted(found, key=lambda each: each.node) if len(found) > 1 else found

    def on_gone_node(self, name: str) -> Sequence[Attachment]:
        """Returns the gone node's VolumeAttachments that are not being deleted."""
        return self._by_gone_node.get(name, ())

    @functools.cached_property
    def _by_gone_node(self) -> dict[str, list[Attachment]]:
        by_node: dict[str, list[Attachment]] = {}
        for attachment in self._snapshot.attachments.values():
            if attachment.node not in self._snapshot.nodes and not attachment.is_deleted:
                by_node.setdefault(attachment.node, []).append(attachment)
        return by_node

    def holding(self, volume: Volume, but_on: str | None) -> Attachment | None:
        """The VolumeAttachment by which another node has the volume."""
        for attachment in self.of(volume):
            if attachment.is_attached and attachment.node != but_on:
                return attachment
        return None


class NodeUsage(msgspec.Struct, dict=True):
    node: Node
    csinode: CsiNode
    machine: MachineLimit | None
    scheduler_reads_keys: bool
    # By driver and handle, the pods that use each volume. A VolumeAttachment alone has none.
    users: defaultdict[str, dict[str, list[Pod]]] = msgspec.field(default_factory=lambda: defaultdict(dict))
    attachments: dict[Volume, Attachment] = {}
    # By driver, how many of the volumes the scheduler overlooks.
    uncounted: Counter[str] = msgspec.field(default_factory=Counter)
    promised: set[Volume] = set()  # Volumes whose only pods are not bound yet.
    unseen: set[Volume] = set()  # Volumes whose pods would be in a namespace that was not saved.
    has_agent: bool | None = None  # None where the pods could not be read.
    agent_pods: list[Pod] = []

    @property
    def drivers(self) -> set[str]:
        decided = {driver for driver, decision in self.node.decisions.items() if not decision.is_idle}
        if not self.csinode.is_known:
            return decided | self.users.keys() | ({self.machine.driver} if self.machine else set())
        return decided | self.csinode.counts.keys()

    @property
    def volumes(self) -> Iterator[Volume]:
        return (Volume(driver, handle) for driver, by_handle in self.users.items() for handle in by_handle)

    def limit(self, driver: str) -> NodeLimit:
        machine, uncounted = self.machine_for(driver), self.uncounted[driver]
        return limit_of(self.node, self.csinode, driver, machine, uncounted, self.scheduler_reads_keys)

    def free(self, driver: str) -> int | None:
        """The slots that the machine has left. None where there is no limit."""
        limit = self.limit(driver).volumes
        return None if limit is None else max(0, limit - self.used(driver))

    def usable(self, driver: str) -> float:
        """The free slots that the scheduler would fill too. Infinite where there is no limit."""
        return max(0, self.limit(driver).usable - self.used(driver))

    def machine_for(self, driver: str) -> MachineLimit | None:
        """What a table says of the node's machine type, where that holds for this node and CSI driver."""
        machine = self.machine
        if machine is None or driver not in (machine.driver, *machine.other_drivers):
            return None
        return None if machine.override_label in self.node.labels else machine

    @property
    def has_dry_run_agent(self) -> bool:
        return any(pod.is_dry_run_agent for pod in self.agent_pods)

    def handles(self, driver: str) -> Collection[str]:
        return self.users.get(driver, {}).keys()

    def used(self, driver: str) -> int:
        return len(self.handles(driver)) - self.uncounted[driver]

    def bound(self, driver: str) -> int:
        """The used slots, without those that are only promised."""
        return self.used(driver) - sum(volume.driver == driver for volume in self.promised)

    def foreign_disks(self, driver: str) -> int:
        """The slots that foreign disks take. The root disk counts too, where it takes a slot."""
        decision = self.node.decisions.get(driver)
        return (decision.foreign_slots or {}).get("disk", 0) if decision else 0

    def is_shared(self, volume: Volume) -> bool:
        """Whether a pod here has it. A VolumeAttachment alone does not spare the next pod a free slot."""
        return bool(self.pods_with(volume)) or volume in self.unseen

    def pods_with(self, volume: Volume) -> Sequence[Pod]:
        return self.users.get(volume.driver, {}).get(volume.handle, ())

    def leftovers(self, driver: str) -> list[Attachment]:
        own = ((volume, attachment) for volume, attachment in self.attachments.items() if volume.driver == driver)
        return [attachment for volume, attachment in own if not self.is_shared(volume)]

    def is_detaching(self, driver: str) -> bool:
        """Whether a slot is about to come free."""
        for volume, attachment in self.attachments.items():
            if volume.driver == driver and attachment.is_attached:
                pods = self.pods_with(volume)
                if attachment.is_deleted or (pods and all(pod.is_terminating for pod in pods)):
                    return True
        return False

    def is_unanswered(self, attachment: Attachment) -> bool:
        """Whether no attacher has taken it up. One that puts no finalizers on at all gives no sign of that."""
        if attachment.has_finalizer or attachment.error or attachment.is_attached:
            return False
        return attachment.driver not in self._attached_without_finalizers

    @functools.cached_property
    def _attached_without_finalizers(self) -> tuple[str, ...]:
        return tuple(
            {
                attachment.driver
                for attachment in self.attachments.values()
                if attachment.is_attached and not attachment.has_finalizer
            }
        )

    def lacks_driver(self, driver: str) -> bool:
        """Whether the CSI driver's node plugin is not registered here. A virtual node registers none."""
        return driver not in self.csinode.counts and self.csinode.is_known and not self.node.is_virtual

    def add(self, volume: Volume, *pods: Pod) -> None:
        by_handle = self.users[volume.driver]
        if volume.handle in by_handle:
            by_handle[volume.handle] += pods
            return
        by_handle[volume.handle] = list(pods)
        if not volume.is_counted:
            self.uncounted[volume.driver] += 1


class Fleet:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.nodes: dict[str, NodeUsage] = {}
        absent = CsiNode(is_known=not snapshot.lacks(Missing.CSI_NODES))
        for name, node in snapshot.nodes.items():
            csinode, machine = snapshot.csinodes.get(name, absent), snapshot.machines.get(node.machine_type)
            self.nodes[name] = NodeUsage(node, csinode, machine, snapshot.scheduler_reads_keys)
        self.provisioning: dict[str, str] = {}  # By pod, the node that keeps slots for it while its volumes are made.
        if snapshot.pods is not None:
            self._find_agents(snapshot.pods.values())
        if snapshot.pods is None or snapshot.lacks(Missing.STORAGE):
            self._count_listed_volumes()
            return
        self._count_pods(snapshot.pods.values())
        self._count_attachments()
        self._count_provisioning()

    def add_events(self, events: Mapping[str, Sequence[ReportedEvent]], gaps: Iterable[Gap] = ()) -> None:
        """Adds Events to the snapshot. They come last, since the rest shows whose are needed."""
        self.snapshot = replace(self.snapshot, events=events).with_gaps(gaps)

    def add_lingering_pods(self, pods: Mapping[str, Pod]) -> None:
        """Adds the finished pods that are Terminating, which watches do not see. They take no slots."""
        self.snapshot = replace(self.snapshot, lingering_pods=pods)

    @property
    def drivers(self) -> set[str]:
        """The CSI drivers of the nodes and of the StorageClasses.

        A StorageClass names its driver also while no node runs it.
        """
        provisioners = {storage_class.driver for storage_class in self.snapshot.classes.values()}
        return provisioners.union(*(usage.drivers for usage in self.nodes.values()))

    @functools.cached_property
    def startup_taints(self) -> frozenset[str]:
        """The keys that the agents lift from a new node. Empty where no agent was seen."""
        return frozenset(pod.startup_taint for pod in (self.snapshot.pods or {}).values() if pod.startup_taint)

    @functools.cached_property
    def is_installed(self) -> bool:
        """Whether agents run. A report that an agent has left behind counts only where the pods could not be read."""
        if self.startup_taints:  # Each agent's pod has one, whether it is ready or not.
            return True
        return any(usage.node.has_report and usage.has_agent is None for usage in self.nodes.values())

    @functools.cached_property
    def pending_pods(self) -> list[Pod]:
        return [pod for pod in (self.snapshot.pods or {}).values() if pod.is_pending and pod.volumes]

    @functools.cached_property
    def starting_pods(self) -> list[Pod]:
        """The pods with claims or inline storage whose containers are not running yet."""
        pods = (self.snapshot.pods or {}).values()
        return [pod for pod in pods if pod.is_starting and pod.has_storage]

    @functools.cached_property
    def _unbound_pods(self) -> list[Pod]:
        """The pods with volumes that the scheduler is trying to bind. It skips gated and terminating pods."""
        return [pod for pod in self.pending_pods if not (pod.node or pod.is_gated or pod.is_terminating)]

    @property
    def waiting_pods(self) -> list[Pod]:
        """The pods with volumes for which the scheduler is looking for a node."""
        return [pod for pod in self._unbound_pods if pod.key not in self.provisioning]

    @functools.cached_property
    def pods_by_node(self) -> dict[str, list[Pod]]:
        """Every pod that takes room on each node, with volumes or not."""
        by_node: dict[str, list[Pod]] = {name: [] for name in self.nodes}
        for pod in self.snapshot.every_pod():
            name = pod.node or self.node_of(pod)
            if name in by_node:
                by_node[name].append(pod)
        return by_node

    def node_of(self, pod: Pod) -> str | None:
        """The node on which the scheduler counts the pod's requests."""
        return pod.node or self.provisioning.get(pod.key) or pod.nominated_node

    def unrequested(self, name: str) -> dict[str, int]:
        """What the node's pods leave of each of its resources. That is below 0 where the node has shrunk."""
        left = dict(self.nodes[name].node.allocatable)
        for pod in self.pods_by_node[name]:
            for resource, amount in pod.constraints.requests:
                left[resource] = left.get(resource, 0) - amount
        return left

    def pool_of(self, node: Node) -> str:
        return pool_of(node, self.snapshot.pool_label)

    @functools.cached_property
    def index(self) -> NodeIndex:
        return NodeIndex(node.identity for node in self.snapshot.nodes.values())

    @functools.cached_property
    def attachments(self) -> AttachmentIndex:
        return AttachmentIndex(self.snapshot)

    def volumes_of(self, pod: Pod) -> set[Volume]:
        return self.snapshot.storage.volumes_of(pod.volumes)

    def needs_attach(self, driver: str) -> bool:
        """Whether the CSI driver's volumes need an attach. Kubernetes assumes so where there is no CSIDriver."""
        if spec := self.snapshot.csidrivers.get(driver):
            return spec.needs_attach
        return not self.snapshot.was_not_saved(Missing.CSI_DRIVERS) or driver in self._drivers_seen_attaching

    def exclusive_access(self, claim_key: str) -> Access | None:
        """ONE_NODE or ONE_POD, where Kubernetes keeps the claim's volume from any other."""
        storage, claim = self.snapshot.storage, self.snapshot.claims.get(claim_key)
        if claim is None:
            return None
        bound, volume = storage.bound_to(claim), storage.resolve(claim_key, claim)
        access = bound.access if bound else self.snapshot.wanted_access.get(claim_key)
        is_attached_once = access is Access.ONE_NODE and volume is not None and self.needs_attach(volume.driver)
        return access if is_attached_once or access is Access.ONE_POD else None

    @functools.cached_property
    def _drivers_seen_attaching(self) -> set[str]:
        listed = {driver for node in self.snapshot.nodes.values() for driver in node.listed}
        return listed | {attachment.driver for attachment in self.snapshot.attachments.values()} | well_known_drivers()

    def attachment_of(self, usage: NodeUsage, volume: Volume) -> Attachment | None:
        if attachment := usage.attachments.get(volume):
            return attachment
        # An inline volume's is known only by its name.
        return self.snapshot.attachments.get(attachment_name(volume.handle, volume.driver, usage.node.name))

    def is_attached(self, usage: NodeUsage, volume: Volume) -> bool:
        """Whether the node has the volume, by its VolumeAttachment or else by the Node's list."""
        attachment = self.attachment_of(usage, volume)
        return attachment.is_attached if attachment else usage.node.lists_as_attached(volume)

    def refusal_of(self, usage: NodeUsage, attachment: Attachment) -> Refusal | None:
        """What the attachment's error says, if that is that the node is full."""
        if attachment.error is None:
            return None
        answer = usage.node.answers.get(attachment.driver) or usage.csinode.counts.get(attachment.driver)
        return attachment.refusal(self.snapshot.refusals, answer)

    def owner_kind(self, pod: Pod) -> OwnerKind | None:
        return self.snapshot.owners.describe(pod.owner.kind, pod.vouches_for_owner) if pod.owner else None

    def keeps_name(self, pod: Pod) -> bool:
        """Whether its replacement will have its name, and so is made only once it is gone."""
        owner = self.owner_kind(pod)
        return owner is not None and owner.keeps_name

    def pods_with_claim(self, claim: str) -> Sequence[Pod]:
        return self._pods_by_claim.get(claim, ())

    @functools.cached_property
    def _pods_by_claim(self) -> dict[str, list[Pod]]:
        pods = defaultdict(list)
        for pod in (self.snapshot.pods or {}).values():
            for claim in {entry.claim for entry in pod.volumes if entry.claim}:
                pods[claim].append(pod)
        return pods

    def pods_of(self, owner_uid: str) -> Sequence[Pod]:
        return self._pods_by_owner.get(owner_uid, ())

    @functools.cached_property
    def _pods_by_owner(self) -> dict[str, list[Pod]]:
        pods = defaultdict(list)
        for pod in (self.snapshot.pods or {}).values():
            if pod.owner:
                pods[pod.owner.uid].append(pod)
        return pods

    def verdict(self, usage: NodeUsage, driver: str) -> EnforcementStatus | None:
        """Whether the scheduler obeys the limit, as a verdict.

        It is the agent's own verdict, unless the CSINode has moved since: the agent may be gone.
        """
        decision, count = usage.node.decisions.get(driver), usage.csinode.counts.get(driver)
        if self.is_left_over(usage, driver):
            return EnforcementStatus(False, PIN_LEFTOVER, "no agent keeps the CSINode count up to date")
        if decision is None or decision.enforcement is None:
            return None
        is_obeyed = self.snapshot.scheduler_reads_keys if count is None else count == decision.limit
        if is_obeyed or not decision.enforcement.enforced or not usage.csinode.is_known:
            return decision.enforcement
        message = f"the limit is {decision.limit} but the CSINode count is now {'unset' if count is None else count}"
        return EnforcementStatus(False, "CountChanged", f"{message}. Check the node's agent")

    def is_left_over(self, usage: NodeUsage, driver: str) -> bool:
        """Whether an agent has set the count, and none looks after it now or is about to."""
        if driver not in usage.csinode.changed_drivers or usage.has_agent is None:
            return False
        return usage.has_dry_run_agent or not (usage.has_agent or self.is_replacing_agent(usage))

    def daemon_sets_for(self, node: Node) -> list[AgentDaemonSet]:
        """The agents' DaemonSets that select the node. Empty also where DaemonSets were not read."""
        return [
            daemon_set for daemon_set in (self.snapshot.agent_daemon_sets or {}).values() if daemon_set.selects(node)
        ]

    def is_new(self, node: Node) -> bool:
        return node.created > 0 and self.snapshot.taken_at < node.created + NODE_JOINS_WITHIN

    def is_replacing_agent(self, usage: NodeUsage) -> bool:
        selecting = self.daemon_sets_for(usage.node)
        if self.snapshot.agent_daemon_sets is not None and not selecting:
            return False
        if usage.agent_pods:
            return any(map(self._is_coming_or_going, usage.agent_pods))
        # Between two pods. A DaemonSet whose pods are all forbidden shows neither sign.
        return self._is_rolling_out_agents or any(daemon_set.has_just_changed for daemon_set in selecting)

    @functools.cached_property
    def _is_rolling_out_agents(self) -> bool:
        """An agent that comes or goes with its node is no sign of a rollout."""
        settled = (usage for usage in self.nodes.values() if not (usage.node.is_leaving or self.is_new(usage.node)))
        return any(self._is_coming_or_going(pod) for usage in settled for pod in usage.agent_pods)

    def _is_coming_or_going(self, agent: Pod) -> bool:
        if agent.is_terminating:
            return self.snapshot.taken_at < agent.deleted_at + AGENT_IS_REPLACED_WITHIN
        return self.snapshot.taken_at < agent.created + AGENT_IS_REPLACED_WITHIN and not agent.has_restarted

    def _find_agents(self, pods: Collection[Pod]) -> None:
        may_lack_agents = self.snapshot.lacks(Missing.OTHER_NAMESPACES) and not any(pod.is_ready_agent for pod in pods)
        for usage in self.nodes.values():
            usage.has_agent = None if may_lack_agents else False
        for pod in pods:
            if pod.is_agent and pod.node in self.nodes:
                self.nodes[pod.node].agent_pods.append(pod)
            if pod.is_ready_agent and pod.node in self.nodes:
                self.nodes[pod.node].has_agent = True

    def _count_pods(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if pod.node in self.nodes:
                usage = self.nodes[pod.node]
                for volume in self.volumes_of(pod):
                    usage.add(volume, pod)

    def _count_attachments(self) -> None:
        """Adds each VolumeAttachment to its node's usage.

        From 1.32 on each takes a slot, in any state and even with no pod, unless its volume is migrated or gone.
        OpenShift's scheduler has counted them for longer.
        """
        is_openshift = any(OPENSHIFT_LABEL in node.labels for node in self.snapshot.nodes.values())
        takes_a_slot = is_openshift or not self.snapshot.scheduler_reads_keys
        unseen_namespaces = {name for gap in self.snapshot.gaps for name in gap.namespaces}
        for attachment in self.snapshot.attachments.values():
            usage = self.nodes.get(attachment.node)
            source = self.snapshot.volumes.get(attachment.persistent_volume or "")
            if usage and source is None and attachment.persistent_volume:
                usage.attachments[Volume(attachment.driver, attachment.persistent_volume)] = attachment
            elif usage and source and source.volume:
                usage.attachments[source.volume] = attachment
                if source.claim_namespace in unseen_namespaces:
                    usage.unseen.add(source.volume)
                    usage.add(source.volume)
                elif takes_a_slot and not source.is_migrated:
                    usage.add(source.volume)

    def _count_provisioning(self) -> None:
        """Counts each pod that waits for provisioning on the node that was chosen for it.

        The scheduler binds a pod only once its volumes are made, and counts it on the chosen node meanwhile.
        """
        for pod in sorted(self._unbound_pods, key=lambda pod: (pod.is_short_of_slots, pod.key)):
            usage = self.nodes.get(self.snapshot.selected_node_of(pod) or "")
            if usage is None:
                continue
            volumes = self.volumes_of(pod)
            new = {volume for volume in volumes if volume.handle not in usage.handles(volume.driver)}
            # The scheduler's verdict stays on a pod until it is bound. It is out of date only if there is room.
            if pod.is_short_of_slots and not self._has_room(usage, new):
                continue
            self.provisioning[pod.key] = usage.node.name
            usage.promised |= new
            for volume in volumes:
                usage.add(volume, pod)

    def _has_room(self, usage: NodeUsage, volumes: Iterable[Volume]) -> bool:
        for driver, count in Counter(volume.driver for volume in volumes if volume.is_counted).items():
            limit = usage.limit(driver).believed
            if limit is not None and usage.used(driver) + count > limit:
                return False
        return True

    def _count_listed_volumes(self) -> None:
        for usage in self.nodes.values():
            for driver, listed in usage.node.listed.items():
                for handle in listed.handles:
                    usage.add(Volume(driver, handle))
