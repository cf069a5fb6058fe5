"""What a snapshot keeps of a pod, and of the workload that controls it."""

import functools
import sys
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.records import Record
from nodeagent.base.schema import (
    ApiObject,
    Fields,
    Metadata,
    OwnedMetadata,
    OwnerReference,
    condition_of,
    reader_of,
    unix_time,
)
from nodeagent.fleet.model.constraints import (
    Constraints,
    SchedulingSpec,
    amounts_of,
    larger_of,
    peak_of,
    requested_in,
    requests_of,
)
from nodeagent.fleet.model.pod_status import ENDED_PHASES, ContainerStatus, PodStatus
from nodeagent.fleet.model.selectors import shared
from nodeagent.fleet.model.storage import PodVolume, PodVolumeFields

STATEFUL_SET, REPLICA_SET, JOB = "StatefulSet.apps", "ReplicaSet.apps", "Job.batch"

LIMIT_EXCEEDED = "VolumeAttachmentLimitExceeded"  # The kubelet's reason for failing a pod whose attach was refused.
TEMPLATE_HASH, REVISION_HASH = "pod-template-hash", "controller-revision-hash"
POD_NAME_LABEL, POD_INDEX_LABEL = "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"
# Controllers give these another value in each pod, or in each revision.
_PASSING_LABELS = frozenset(
    {
        TEMPLATE_HASH,
        REVISION_HASH,
        "pod-template-generation",
        POD_NAME_LABEL,
        POD_INDEX_LABEL,
        "batch.kubernetes.io/job-completion-index",
    }
)
_STARTUP_TAINT_FLAG, _DRY_RUN_FLAG = "--startup-taint", "--dry-run"
_RESIZE_CONDITIONS = ("PodResizePending", "PodResizeInProgress")

Labels = tuple[tuple[str, str], ...]


class Owner(Record):
    kind: str  # With its API group, but for the core's.
    name: str
    uid: str

    @property
    def is_per_node(self) -> bool:
        """True for a Node, which owns its static pods, and for a DaemonSet of any API group, as in `kubectl drain`."""
        return self.kind == "Node" or self.kind.partition(".")[0] == "DaemonSet"


@functools.lru_cache(maxsize=4096)  # So that one owner's pods share a copy.
def owner_among(references: tuple[OwnerReference, ...]) -> Owner | None:
    for reference in references:
        if reference.controller:
            group = reference.api_version.rpartition("/")[0]
            return Owner(f"{reference.kind}.{group}".rstrip("."), reference.name, reference.uid)
    return None


class Startup(Record, gc=False):
    """What may show why a pod does not start. It is kept only while the pod is starting."""

    scheduler_says: str = ""  # While it has no node.
    inline_drivers: tuple[str, ...] = ()  # Of its inline CSI volumes.
    has_inline_storage: bool = False
    container_errors: tuple[str, ...] = ()  # Why the kubelet cannot create containers.
    changes_ownership: bool = False  # At each start, the kubelet walks every file of its volumes for its fsGroup.
    is_again: bool = False  # It has run, and now lacks a sandbox or a container, as after its node's restart.


_NOT_STARTING = Startup()


class Pod(Record, gc=False):
    key: str  # namespace/name
    node: str | None
    volumes: tuple[PodVolume, ...]
    uid: str = ""
    version: str = ""
    nominated_node: str | None = None  # Where the scheduler is making room for it, while it has no node.
    owner: Owner | None = None
    constraints: Constraints = Constraints()
    labels: Labels = ()  # The labels that it shares with all its workload's pods.
    passing_labels: Labels = ()  # The labels of this pod or this revision alone.
    created: float = 0
    bound_at: float = 0  # Or when it had to start again. Kept only while it is starting. 0 is unknown.
    deleted_at: float = 0
    grace_ends_at: float = 0
    revision: str = ""  # The revision of its StatefulSet.
    priority: int = 0
    may_preempt: bool = True
    is_pending: bool = False
    is_ready: bool = False
    has_started: bool = False  # Any container, at any time. A pod is also Pending while its init containers run.
    has_restarted: bool = False  # Only of an agent.
    has_running_container: bool = False  # By its kubelet's last word.
    is_past_its_mounts: bool = False  # It is starting, and waits for what comes after them, such as an image.
    is_gated: bool = False
    is_terminating: bool = False
    is_of_a_deployment: bool = False
    is_short_of_slots: bool = False  # By the scheduler's word, on some node.
    startup: Startup = _NOT_STARTING
    is_ready_agent: bool = False
    is_dry_run_agent: bool = False  # It writes nothing, not even a report.
    startup_taint: str = ""  # The key that an agent lifts.
    opts_out_of_rescue: bool = False
    vouches_for_owner: bool = False  # Its author says that its owner would make it again.
    names_its_node: bool = False  # Its creator set nodeName, so no scheduler had a say.

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def ordinal(self) -> int:
        """Its number in a StatefulSet, or -1 where its name ends in none."""
        number = self.name.rpartition("-")[2]
        return int(number) if number.isdecimal() and len(number) <= 10 else -1

    @property
    def is_agent(self) -> bool:
        return bool(self.startup_taint)

    @property
    def belongs_to_its_node(self) -> bool:
        """True for a DaemonSet's pod and for a static pod. No replacement runs on another node."""
        return self.owner is not None and self.owner.is_per_node

    @property
    def has_storage(self) -> bool:
        """Whether it has a volume that it could wait for. Inline storage is known only while it is starting."""
        return bool(self.volumes or self.startup.has_inline_storage)

    @property
    def is_starting(self) -> bool:
        return self.is_pending or self.startup.is_again

    @property
    def is_yet_to_mount(self) -> bool:
        needs_mounts = self.startup.is_again or (self.is_pending and not self.has_started)
        return needs_mounts and not (self.is_past_its_mounts or self.is_terminating)

    @property
    def deployment(self) -> str | None:
        """The name of its Deployment, which is its ReplicaSet's less the hash."""
        return self.owner.name.rpartition("-")[0] if self.owner and self.is_of_a_deployment else None

    def with_unknown_fields(self, fields: tuple[str, ...]) -> "Pod":
        return replace(self, constraints=replace(self.constraints, unknown_fields=fields)) if fields else self

    def equals_ignoring_resource_version(self, other: "Pod") -> bool:
        return replace(self, version=other.version) == other


class AgentFlags(Record):
    """The flags of an agent that the reports, `prune` and `dump` read from its pod."""

    startup_taint: str = names.STARTUP_TAINT
    is_dry_run: bool = False

    def as_args(self) -> list[str]:
        args = [f"{_STARTUP_TAINT_FLAG}={self.startup_taint}"]
        return [*args, _DRY_RUN_FLAG] if self.is_dry_run else args


def read_agent_flags(args: Sequence[str]) -> AgentFlags:
    """Reads the flags as click does: a value follows `=` or is the next word, and the last value wins."""
    startup_taint, words = "", iter(args)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag == _STARTUP_TAINT_FLAG:
            startup_taint = value if equals else next(words, "")
    return AgentFlags(startup_taint or names.STARTUP_TAINT, _DRY_RUN_FLAG in args)


class _ManagedSpec(Fields):
    node_name: Fields | None = msgspec.field(default=None, name="f:nodeName")


class _ManagedFields(Fields):
    spec: _ManagedSpec = msgspec.field(default=_ManagedSpec(), name="f:spec")


class _Manager(Fields):
    fields_v1: _ManagedFields = _ManagedFields()


class _PodMetadata(OwnedMetadata):
    uid: str = ""
    resource_version: str = ""
    deletion_grace_period_seconds: int = 0
    managed_fields: tuple[_Manager, ...] = ()

    def is_of_an_agent(self) -> bool:
        return names.AGENT_LABELS.items() <= self.labels.items()

    def is_of_a_deployment(self, owner: Owner) -> bool:
        template_hash = self.labels.get(TEMPLATE_HASH)
        return bool(template_hash and owner.kind == REPLICA_SET and owner.name.endswith(f"-{template_hash}"))

    def names_its_node(self) -> bool:
        """Whether someone set the pod's nodeName. A binding leaves no manager of that field."""
        return any(manager.fields_v1.spec.node_name for manager in self.managed_fields)


class _SecurityContext(Fields):
    fs_group: int | None = None
    fs_group_change_policy: str = "Always"


class _PodSpec(SchedulingSpec):
    node_name: str | None = None
    volumes: tuple[PodVolumeFields, ...] = ()
    priority: int = 0
    preemption_policy: str = ""
    scheduling_gates: tuple[Fields, ...] = ()
    security_context: _SecurityContext = _SecurityContext()

    def inline_storage(self) -> list[PodVolumeFields]:
        return [source for source in self.volumes if source.is_inline_storage()]

    def agent_flags(self) -> AgentFlags:
        return read_agent_flags(self.containers[0].args if self.containers else ())


class PodObject(ApiObject):
    metadata: _PodMetadata = _PodMetadata()
    spec: _PodSpec = _PodSpec()
    status: PodStatus = PodStatus()

    def volumes(self) -> tuple[PodVolume, ...]:
        return tuple([entry for source in self.spec.volumes if (entry := source.read(self.metadata))])

    def startup(self) -> Startup:
        spec, status = self.spec, self.status
        is_again = status.is_starting_again()
        if status.phase != "Pending" and not is_again:
            return _NOT_STARTING
        inline, security = spec.inline_storage(), spec.security_context
        startup = Startup(
            scheduler_says="" if spec.node_name else status.scheduler_says(),
            inline_drivers=tuple(sorted({source.csi.driver for source in inline if source.csi})) if inline else (),
            has_inline_storage=bool(inline),
            container_errors=status.container_errors(),
            changes_ownership=security.fs_group is not None and security.fs_group_change_policy == "Always",
            is_again=is_again,
        )
        return shared(startup)

    def constraints(self) -> Constraints:
        constraints = self.spec.constraints(self.metadata)
        if claim := self.status.extended_resource_claim_status:
            served = {mapping.resource_name for mapping in claim.request_mappings}
            constraints = replace(constraints, device_resources=tuple(sorted(served)))
        for condition in self.status.conditions:
            if condition.type in _RESIZE_CONDITIONS:
                return self._while_resized(constraints)
        return constraints

    def _while_resized(self, constraints: Constraints) -> Constraints:
        """The scheduler counts the larger of the old and the new requests, unless the node can never give the new."""
        spec, status = self.spec, self.status
        peak = peak_of(status.as_they_run(spec.init_containers), status.as_they_run(spec.containers))
        own = requested_in(spec.resources)
        in_force = larger_of(requested_in(status.resources), amounts_of(status.allocated_resources))
        own_peak = {resource: in_force.get(resource, amount) for resource, amount in own.items()}
        if condition_of(status.conditions, "PodResizePending").reason != "Infeasible":
            peak = larger_of(peak, peak_of(spec.init_containers, spec.containers))
            own_peak = larger_of(own_peak, own)
        return replace(constraints, requests=requests_of(peak, own_peak, spec.overhead))


@reader_of(PodObject)
def read_pod(pod: PodObject) -> Pod | None:
    """What a snapshot keeps of a pod.

    None for a pod that has ended, and for a pod that has no volumes, is no agent, and waits for no inline storage.
    """
    return None if pod.status.phase in ENDED_PHASES else _kept_of(pod)


@reader_of(PodObject)
def read_lingering_pod(pod: PodObject) -> Pod | None:
    """What a snapshot keeps of a pod that has ended and is Terminating, as it is until its volumes are unmounted."""
    return _kept_of(pod) if pod.metadata.deletion_timestamp and pod.status.phase in ENDED_PHASES else None


def _kept_of(pod: PodObject) -> Pod | None:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    volumes, is_agent, startup = pod.volumes(), metadata.is_of_an_agent(), pod.startup()
    if not (volumes or is_agent or startup.has_inline_storage):
        return None
    is_pending, is_ready = status.phase == "Pending", condition_of(status.conditions, "Ready").status == "True"
    marks, owner = rescue_marks(metadata), owner_among(metadata.owner_references)
    grace_ends_at, scheduled = unix_time(metadata.deletion_timestamp), condition_of(status.conditions, "PodScheduled")
    labels, passing_labels = _lasting_and_passing(tuple(metadata.labels.items()))
    containers, is_starting = status.containers(), is_pending or startup.is_again
    began = status.interruption() if startup.is_again else scheduled
    return Pod(
        key=metadata.key,
        node=spec.node_name and sys.intern(spec.node_name),
        volumes=volumes,
        uid=metadata.uid,
        version=metadata.resource_version,
        nominated_node=None if spec.node_name else status.nominated_node_name,
        owner=owner,
        constraints=pod.constraints(),
        labels=labels,
        passing_labels=passing_labels,
        created=unix_time(metadata.creation_timestamp),
        bound_at=unix_time(began.last_transition_time) if is_starting and scheduled.status == "True" else 0,
        deleted_at=grace_ends_at - metadata.deletion_grace_period_seconds,
        grace_ends_at=grace_ends_at,
        revision=sys.intern(metadata.labels.get(REVISION_HASH, "")),
        priority=spec.priority,
        may_preempt=spec.preemption_policy != "Never",
        is_pending=is_pending,
        is_ready=is_ready,
        has_started=not is_pending or any(map(ContainerStatus.has_started, containers)),
        has_restarted=is_agent and any(container.restart_count for container in containers),
        has_running_container=any(map(ContainerStatus.is_running, containers)),
        is_past_its_mounts=is_starting and status.is_past_its_mounts(containers),
        is_gated=bool(spec.scheduling_gates),
        is_terminating=metadata.deletion_timestamp is not None,
        is_of_a_deployment=owner is not None and metadata.is_of_a_deployment(owner),
        is_short_of_slots=is_pending and "exceed max volume count" in scheduled.message,
        startup=startup,
        is_ready_agent=is_agent and is_ready,
        is_dry_run_agent=is_agent and spec.agent_flags().is_dry_run,
        startup_taint=spec.agent_flags().startup_taint if is_agent else "",
        opts_out_of_rescue="false" in marks,
        vouches_for_owner="true" in marks,
        names_its_node=metadata.names_its_node(),
    )


@reader_of(PodObject)
def read_other_pod(pod: PodObject) -> Pod | None:
    """What a snapshot keeps of a live pod that `read_pod` leaves out: only what shows the room that it takes."""
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    for source in spec.volumes:
        if source.persistent_volume_claim or source.read(metadata):
            return None
    if status.phase in ENDED_PHASES or metadata.is_of_an_agent():
        return None
    if spec.inline_storage() and pod.startup().has_inline_storage:
        return None
    labels, passing_labels = _lasting_and_passing(tuple(metadata.labels.items()))
    owner = owner_among(metadata.owner_references)
    return Pod(
        key=metadata.key,
        node=spec.node_name and sys.intern(spec.node_name),
        volumes=(),
        nominated_node=None if spec.node_name else status.nominated_node_name,
        owner=owner,
        constraints=pod.constraints(),
        labels=labels,
        passing_labels=passing_labels,
        priority=spec.priority,
        may_preempt=spec.preemption_policy != "Never",
        is_pending=status.phase == "Pending",
        is_ready=condition_of(status.conditions, "Ready").status == "True",
        is_gated=bool(spec.scheduling_gates),
        is_terminating=metadata.deletion_timestamp is not None,
        is_of_a_deployment=owner is not None and metadata.is_of_a_deployment(owner),
    )


@functools.lru_cache(maxsize=4096)  # So that one workload's pods share a copy.
def _lasting_and_passing(labels: Labels) -> tuple[Labels, Labels]:
    lasting = shared(tuple([label for label in labels if label[0] not in _PASSING_LABELS]))
    return lasting, tuple([label for label in labels if label[0] in _PASSING_LABELS])


@reader_of(PodObject)
def read_failed_pod(pod: PodObject) -> Pod | None:
    """What a snapshot keeps of a pod that the kubelet failed because its node was full. None for any other pod."""
    if pod.status.reason != LIMIT_EXCEEDED or pod.status.phase not in ENDED_PHASES:
        return None
    return Pod(pod.metadata.key, pod.spec.node_name, pod.volumes(), owner=owner_among(pod.metadata.owner_references))


def rescue_marks(metadata: Metadata) -> tuple[str, str]:
    """What the label and the annotation of a pod or a namespace say."""
    label, annotation = metadata.labels.get(names.RESCUE_MARK, ""), metadata.annotations.get(names.RESCUE_MARK, "")
    return label.strip().lower(), annotation.strip().lower()
