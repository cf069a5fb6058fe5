"""What a snapshot keeps of a Node, its CSINode, the CSIDrivers and DeviceClasses, and the pool that a node is in."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec import field
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.names import is_slot_resource
from nodeagent.base.records import Record
from nodeagent.base.schema import (
    ApiObject,
    Condition,
    Fields,
    Metadata,
    TaintFields,
    condition_of,
    reader_of,
    unix_time,
)
from nodeagent.findings import Finding
from nodeagent.fleet.model.constraints import Quantity, amounts_of
from nodeagent.fleet.model.selectors import Taint, shared
from nodeagent.fleet.model.volumes import Volume
from nodeagent.limits.csinode import CsiDriverObject, CsiNodeObject
from nodeagent.limits.decision import Decision
from nodeagent.limits.learning import LearnedLimit
from nodeagent.limits.report_format import StoredReport, UnreadableReportError, decode_stored_report
from nodeagent.limits.volumes import ListedHandles, handles_by_driver
from nodeagent.rules.rule import NodeIdentity

AKS_HOSTED = "kubernetes.azure.com/hostedvm"
OPENSHIFT_LABEL = "node.openshift.io/os_id"

_NONE_LISTED = ListedHandles()
# Autoscalers and clouds put these on a node that is about to go, and may not cordon the node.
_LEAVING_TAINTS = {
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "cloud.google.com/impending-node-termination",
}

# Karpenter's come first, since its nodes on AKS have that platform's label too.
POOL_LABELS = (
    "pool",
    names.NODE_POOL_LABEL,
    "karpenter.sh/provisioner-name",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "hypershift.openshift.io/nodePool",
    "worker.gardener.cloud/pool",
    "magnum.openstack.org/nodegroup",
    "doks.digitalocean.com/node-pool",
    "lke.linode.com/pool-id",
    "k8s.scaleway.com/pool-name",
    "alibabacloud.com/nodepool-id",
    "ibm-cloud.kubernetes.io/worker-pool-name",
)


def is_of_gke_autopilot(node_name: str) -> bool:
    """GKE gives this prefix only to Autopilot's nodes. Other nodes' names begin with `gke-`."""
    return node_name.startswith("gk3-")


def is_hosted_by_aks(labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
    """Whether the node is in a managed system node pool, which only AKS Automatic has."""
    return AKS_HOSTED in labels or any(taint.key == AKS_HOSTED for taint in taints)


class Node(Record):
    name: str
    labels: Mapping[str, str] = {}
    machine_type: str = ""
    allocatable: Mapping[str, int] = {}  # CPU is in thousandths.
    features: frozenset[str] = frozenset()  # That its kubelet declares.
    created: float = 0
    is_cordoned: bool = False
    is_unready: bool = False
    is_silent: bool = False  # Unready because its kubelet no longer reports.
    unready_since: float = 0
    taints: tuple[Taint, ...] = ()
    evicting_since: float = 0  # When it got its latest NoExecute taint.
    listed: Mapping[str, ListedHandles] = {}  # By CSI driver.
    attached_changed_at: float = 0  # When the list of attached volumes was last written. 0 is unknown.
    # The rest is from the agent's report.
    decisions: Mapping[str, Decision] = {}
    learned_limits: Mapping[str, LearnedLimit] = {}
    answers: Mapping[str, int | None] = {}  # The CSI drivers' own limits.
    failing_sources: Mapping[str, str] = {}
    unheld_pins: tuple[str, ...] = ()
    root_disks: frozenset[str] = frozenset()  # The CSI drivers whose foreign slots include the root disk's.
    foreign_disks: tuple[tuple[str, str], ...] = ()  # Each one's CSI driver and name. The root disk is none.
    is_observe_only: bool = False  # Its limits are only what the agent would enforce.
    report_problem: str | None = None

    @property
    def zone(self) -> str | None:
        return self.labels.get(names.ZONE_LABEL)

    @property
    def is_open(self) -> bool:
        """Whether it takes new pods, its taints aside."""
        return not (self.is_cordoned or self.is_unready)

    @property
    def is_leaving(self) -> bool:
        """Whether it is cordoned, not ready, or about to be removed."""
        return not self.is_open or any(taint.key in _LEAVING_TAINTS for taint in self.taints)

    @property
    def is_windows(self) -> bool:
        return self.labels.get(names.OS_LABEL) == "windows"

    @property
    def is_virtual(self) -> bool:
        """Whether it is Fargate's or virtual-kubelet's. Those run no DaemonSet."""
        return self.labels.get(names.EKS_COMPUTE_LABEL) == "fargate" or self.labels.get("type") == "virtual-kubelet"

    @property
    def expects_agent(self) -> bool:
        is_managed = is_of_gke_autopilot(self.name) or is_hosted_by_aks(self.labels, self.taints)
        return not self.is_windows and not self.is_virtual and not is_managed

    @property
    def has_report(self) -> bool:
        return self.report_problem is None

    @property
    def slot_resources(self) -> list[str]:
        return [resource for resource, amount in self.allocatable.items() if amount and is_slot_resource(resource)]

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.taints)

    def lists_as_attached(self, volume: Volume) -> bool:
        return volume.is_among(self.listed.get(volume.driver, _NONE_LISTED).attached)

    def lists_as_in_use(self, volume: Volume) -> bool:
        """Whether its kubelet has the volume mounted, or waits to mount it."""
        return volume.is_among(self.listed.get(volume.driver, _NONE_LISTED).in_use)

    @property
    def identity(self) -> NodeIdentity:
        return NodeIdentity(self.name, self.labels, self.machine_type)


class _ManagedStatus(Fields):
    volumes_attached: Fields | None = field(default=None, name="f:volumesAttached")


class _ManagedFields(Fields):
    status: _ManagedStatus = field(default=_ManagedStatus(), name="f:status")


class _Manager(Fields):
    time: datetime | None = None
    fields_v1: _ManagedFields = _ManagedFields()


class _NodeMetadata(Metadata):
    managed_fields: tuple[_Manager, ...] = ()

    def attached_changed_at(self) -> float:
        """When a manager of `volumesAttached` last changed the Node, or 0. It may have changed another field."""
        managers = (manager for manager in self.managed_fields if manager.fields_v1.status.volumes_attached)
        return max((unix_time(manager.time) for manager in managers), default=0)


class _NodeSpec(Fields):
    unschedulable: bool = False
    taints: tuple[TaintFields, ...] = ()

    def evicting_since(self) -> float:
        return max((unix_time(taint.time_added) for taint in self.taints if taint.effect == "NoExecute"), default=0)


class _AttachedVolume(Fields):
    name: str = ""


class _NodeStatus(Fields):
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()
    volumes_attached: tuple[_AttachedVolume, ...] = ()
    volumes_in_use: tuple[str, ...] = ()
    declared_features: tuple[str, ...] = ()


class NodeObject(ApiObject):
    metadata: _NodeMetadata = _NodeMetadata()
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


@reader_of(NodeObject)
def read_node(node: NodeObject) -> Node:
    metadata, status = node.metadata, node.status
    ready = condition_of(status.conditions, "Ready")
    is_unready = ready.status in ("False", "Unknown")
    bare = Node(
        name=metadata.name,
        labels=metadata.labels,
        machine_type=metadata.labels.get(names.INSTANCE_TYPE_LABEL, ""),
        allocatable=amounts_of(status.allocatable),
        features=shared(frozenset(status.declared_features)),
        created=unix_time(metadata.creation_timestamp),
        is_cordoned=node.spec.unschedulable,
        is_unready=is_unready,
        is_silent=ready.status == "Unknown",
        unready_since=unix_time(ready.last_transition_time) if is_unready else 0,
        taints=tuple(Taint(taint.key, taint.value, taint.effect) for taint in node.spec.taints),
        evicting_since=node.spec.evicting_since(),
        listed=handles_by_driver([volume.name for volume in status.volumes_attached], status.volumes_in_use),
        attached_changed_at=metadata.attached_changed_at(),
    )
    if names.REPORT_ANNOTATION not in metadata.annotations:
        return replace(bare, report_problem="no agent has written a report")
    try:
        return _with_report(bare, decode_stored_report(metadata.annotations[names.REPORT_ANNOTATION]))
    except UnreadableReportError as error:
        return replace(bare, report_problem=str(error))


def _with_report(node: Node, report: StoredReport) -> Node:
    return replace(
        node,
        machine_type=report.machine_type,
        decisions={decision.driver: decision for decision in report.drivers},
        learned_limits=report.learned_limits,
        answers=report.answers,
        failing_sources=report.problems,
        unheld_pins=report.unheld_pins,
        is_observe_only=report.is_observe_only,
        root_disks=shared(frozenset(finding.driver for finding in report.findings if _subtracts_root(finding))),
        foreign_disks=tuple(disk for finding in report.findings for disk in _foreign_disks_in(finding)),
    )


def _foreign_disks_in(finding: Finding) -> list[tuple[str, str]]:
    disks = [(finding.driver, device.id or device.name) for device in finding.devices if device.kind == "disk"]
    return disks[1:] if finding.includes_root else disks


def _subtracts_root(finding: Finding) -> bool:
    return finding.includes_root and not finding.included_disks


class CsiNode(Record):
    counts: Mapping[str, int | None] = {}  # By registered CSI driver.
    pinned_drivers: frozenset[str] = frozenset()
    changed_drivers: frozenset[str] = frozenset()  # An agent has set their count, with a pin or without.
    is_known: bool = True  # Saved files may lack it.


@reader_of(CsiNodeObject)
def read_csinode(csinode: CsiNodeObject) -> CsiNode:
    counts, annotations = csinode.counts, csinode.metadata.annotations
    if not annotations:
        return CsiNode(counts)
    pinned = csinode.pinned_drivers
    return CsiNode(counts, pinned, pinned | {name for name in counts if names.ANSWER_PREFIX + name in annotations})


class CsiDriverSpec(Record):
    needs_attach: bool
    has_update_period: bool
    reports_capacity: bool = False  # The scheduler then minds how much space the storage has.


@reader_of(CsiDriverObject)
def read_csidriver(csidriver: CsiDriverObject) -> CsiDriverSpec:
    spec = csidriver.spec
    return CsiDriverSpec(spec.attach_required, csidriver.update_period is not None, spec.storage_capacity)


class _DeviceClassSpec(Fields):
    extended_resource_name: str | None = None


class DeviceClassObject(ApiObject):
    spec: _DeviceClassSpec = _DeviceClassSpec()


@reader_of(DeviceClassObject)
def read_device_resource(device_class: DeviceClassObject) -> str | None:
    """The extended resource that DRA serves from the DeviceClass, though no Node advertises it."""
    return device_class.spec.extended_resource_name


class Pool(Record):
    label: str  # Empty where no label names the pool, and the machine type stands in.
    name: str


def labelled_pool_of(node: Node, own_label: str = "") -> Pool:
    """The pool by the admin's own label, else by the first well-known one, else by the machine type."""
    for label in (own_label, *POOL_LABELS):
        if name := node.labels.get(label):
            return Pool(label, name)
    return Pool("", node.machine_type)


def pool_of(node: Node, own_label: str = "") -> str:
    return labelled_pool_of(node, own_label).name
