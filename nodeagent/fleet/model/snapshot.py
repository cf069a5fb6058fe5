"""The cluster at one time, cut down to what bears on slots and room. It is filled from lists or from watches."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, reader_of, unix_time
from nodeagent.base.text import brief
from nodeagent.findings import MachineLimit
from nodeagent.fleet.model.karpenter import NodePool, Overlay
from nodeagent.fleet.model.nodes import CsiDriverSpec, CsiNode, Node
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import NamespaceLabels
from nodeagent.fleet.model.storage import Claim, PodVolume, Storage, StorageClass
from nodeagent.fleet.model.volumes import Access, PersistentVolume
from nodeagent.fleet.model.workloads import AgentDaemonSet, AutoscalerContainer, Deployment, DisruptionBudget
from nodeagent.limits.volume_attachment import Attachment
from nodeagent.rules.attach_errors import Refusals
from nodeagent.rules.owners import Owners

POD_KIND, CLAIM_KIND = "Pod", "PersistentVolumeClaim"


class Subject(Record):
    """An object whose Events are wanted."""

    kind: str
    namespace: str
    name: str
    key: str  # A pod's uid, since its name may have been another pod's. A claim's namespace/name.


class ReportedEvent(Record):
    subject: str  # Its key.
    reason: str
    message: str
    is_warning: bool = True
    first_at: float = 0
    last_at: float = 0

    def __str__(self) -> str:
        return f'{self.reason}: "{brief(self.message)}"'


class _Reference(Fields):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _Series(Fields):
    last_observed_time: datetime | None = None


class EventObject(ApiObject):
    involved_object: _Reference = _Reference()
    type: str = ""
    reason: str = ""
    message: str = ""
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    series: _Series = _Series()


@reader_of(EventObject)
def read_event(event: EventObject) -> ReportedEvent:
    about, created = event.involved_object, event.metadata.creation_timestamp
    return ReportedEvent(
        subject=f"{event.metadata.namespace}/{about.name}" if about.kind == CLAIM_KIND else about.uid,
        reason=event.reason,
        message=event.message,
        is_warning=event.type == "Warning",
        first_at=unix_time(event.first_timestamp or created),
        last_at=unix_time(event.series.last_observed_time or event.last_timestamp or created),
    )


class ConfigMapObject(ApiObject):
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}


@reader_of(ConfigMapObject)
def read_config_map(config_map: ConfigMapObject) -> Json:
    """Returns it as plain JSON, the form in which an agent's drivers get it too."""
    plain: Json = msgspec.to_builtins(config_map)
    return plain


class Snapshot(Record, dict=True):
    """The cluster at one time.

    Each mapping is by name, or by namespace/name. kube/kinds.py says which objects fill which.
    """

    scheduler_reads_keys: bool = False  # Up to Kubernetes 1.31.
    nodes: Mapping[str, Node] = {}
    csinodes: Mapping[str, CsiNode] = {}
    csidrivers: Mapping[str, CsiDriverSpec] = {}
    pods: Mapping[str, Pod] | None = None  # None where they cannot be read.
    other_pods: Mapping[str, Pod] = {}  # With no volumes. None is an agent.
    namespaces: NamespaceLabels = {}  # Empty where they may not be listed.
    device_resources: Mapping[str, str] = {}  # By DeviceClass, the extended resource that it serves.
    budgets: Mapping[str, DisruptionBudget] = {}
    claims: Mapping[str, Claim] = {}
    selected_nodes: Mapping[str, str] = {}  # By claim, for the claims that wait for provisioning.
    deleted_claims: Mapping[str, Sequence[str]] = {}  # By claim, its finalizers.
    claim_owners: Mapping[str, str] = {}  # By claim, the uid of its controller.
    wanted_access: Mapping[str, Access] = {}  # By claim, for the claims that have no volume.
    volumes: Mapping[str, PersistentVolume] = {}
    classes: Mapping[str, StorageClass] = {}
    attachments: Mapping[str, Attachment] = {}
    deployments: Mapping[str, Deployment] = {}  # Only the Deployments with claims.
    # By a pod's uid or a claim's key, the oldest first. They are read only where a diagnosis needs them.
    events: Mapping[str, Sequence[ReportedEvent]] = {}
    failed_pods: Mapping[str, Pod] = {}  # For want of a slot. Watches see only live pods.
    # Finished pods that are still Terminating. Empty in the controller, which watches only live pods.
    lingering_pods: Mapping[str, Pod] = {}
    autoscalers: Mapping[str, Sequence[AutoscalerContainer]] = {}  # By the key of their Deployment.
    agent_daemon_sets: Mapping[str, AgentDaemonSet] | None = None  # None where they were not read.
    node_pools: Mapping[str, NodePool] | None = None  # None where they are not served, or may not be read.
    overlays: Mapping[str, Overlay] | None = None  # None where they are not served, or may not be read.
    config_maps: Sequence[Json] = ()  # Only from the product's namespace.
    machines: Mapping[str, MachineLimit] = {}  # What the tables say of the nodes' types.
    pool_label: str = ""  # The admin's own.
    refusals: Refusals = Refusals()
    owners: Owners = Owners()
    has_holder: bool | None = None  # None where no pin needs one, or where that may not be read.
    # By namespace/name, whether each slot quota only warns.
    slot_quotas: Mapping[str, bool] = {}
    controller_problem: str | None = None  # Looked for only where there is a slot quota.
    slot_webhook_problem: str | None = None  # Looked for only where slot requests are switched on.
    ignored_kinds: Mapping[str, frozenset[str]] = {}  # By a finding's subject, what its annotation lists.
    gaps: tuple[Gap, ...] = ()
    taken_at: float = 0  # Unix time.

    def gaps_in(self, *missing: Missing) -> list[Gap]:
        return [gap for gap in self.gaps if gap.missing in missing]

    def lacks(self, *missing: Missing) -> bool:
        return not self._missing.isdisjoint(missing)

    @functools.cached_property
    def _missing(self) -> set[Missing]:
        return {gap.missing for gap in self.gaps}

    def with_gaps(self, gaps: Iterable[Gap]) -> "Snapshot":
        return replace(self, gaps=(*self.gaps, *gaps))

    def without_gaps(self, *missing: Missing) -> "Snapshot":
        """Returns the snapshot without those gaps, for a report that does not need what is missing."""
        return replace(self, gaps=tuple(gap for gap in self.gaps if gap.missing not in missing))

    @property
    def is_whole(self) -> bool:
        """Whether each pod can be followed to its node, and through its claims to its volumes."""
        return not self.lacks(Missing.CLUSTER, Missing.NODES, Missing.PODS, Missing.STORAGE)

    def was_not_saved(self, *missing: Missing) -> bool:
        return self.lacks(*missing) and any(gap.lack for gap in self.gaps_in(*missing))

    def every_pod(self) -> Iterator[Pod]:
        """With volumes or without."""
        yield from (self.pods or {}).values()
        yield from self.other_pods.values()

    def selected_node_of(self, pod: Pod) -> str | None:
        """The node on which one of its claims waits for provisioning."""
        return next(filter(None, (self.selected_nodes.get(entry.claim) for entry in pod.volumes)), None)

    def is_anothers_claim(self, pod: Pod, entry: PodVolume) -> bool:
        """Whether a claim that the pod does not own has the name of its ephemeral volume's. It is never scheduled."""
        if entry.template is None or entry.claim not in self.claims or pod.node:
            return False
        is_said_so = f"{entry.claim} was not created for pod" in pod.startup.scheduler_says
        return is_said_so or self.claim_owners.get(entry.claim, pod.uid) != pod.uid

    @functools.cached_property
    def classes_of_volumes(self) -> set[str]:
        return {volume.storage_class for volume in self.volumes.values()}

    @functools.cached_property
    def storage(self) -> Storage:
        return Storage(self.claims.get, self.volumes.get, self.classes.get)
