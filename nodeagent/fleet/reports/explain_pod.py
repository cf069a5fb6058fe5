"""What `explain pod` shows: why it waits. The cause needs only its own node; where it could go needs the fleet."""

import enum
import functools
from collections.abc import Callable, Iterator, Sequence

from msgspec import to_builtins
from msgspec.structs import replace

from nodeagent.base.gaps import NEEDED_FOR_USE, Missing, one_for_each_cause
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import brief
from nodeagent.fleet.model.attaches import failures_of
from nodeagent.fleet.model.pod_status import ENDED_PHASES
from nodeagent.fleet.model.pods import JOB, LIMIT_EXCEEDED, Pod, PodObject, read_failed_pod
from nodeagent.fleet.model.snapshot import POD_KIND, Subject
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import HeldBy, Problem, Remedy, delete_pod, describe, kubectl, sentences
from nodeagent.fleet.problems.waits.diagnosis import Waits, telling_claims_of
from nodeagent.fleet.problems.waits.symptom import latest_warning
from nodeagent.fleet.reports.explain_node import volume_state
from nodeagent.fleet.reports.outlook import Outlook, TaintInTheWay, outlook_for, taints_in_the_way
from nodeagent.rules.attach_errors import AttachCause
from nodeagent.rules.wait_errors import ClaimCause, MountCause

STUCK, ATTACH_FAILING, UNSCHEDULABLE, WAITING = "stuck", "attachFailing", "unschedulable", "waiting"
RUNNING, TERMINATING, ENDED = "running", "terminating", "ended"
_CAUSE_FIELDS = {"attachCause": AttachCause, "claimCause": ClaimCause, "mountCause": MountCause}
_ABOUT_NODES = (None, Kind.POD_FITS_NOWHERE, Kind.VOLUME_HAS_NO_NODE, Kind.WAIT_UNEXPLAINED)
_NO_ENTRY = "Its node has not registered the volume's CSI driver, which is usual in a node's first minute"


class VolumeOfPod(Record):
    claim: str | None
    driver: str
    handle: str
    state: str | None  # On the pod's node.


class Diagnosis(Record):
    pod: str
    node: str | None
    state: str
    cause: str
    remedy: Remedy = Remedy()
    volumes: tuple[VolumeOfPod, ...] = ()
    kind: Kind | None = None  # Under which `status` reports the pod.
    held_by: HeldBy = HeldBy()
    ends_by_itself: bool | None = None
    cause_name: enum.StrEnum | None = None
    scheduler_says: str | None = None
    not_read: tuple[str, ...] = ()

    @property
    def wants_a_node(self) -> bool:
        is_about_nodes = self.kind in _ABOUT_NODES and self.cause_name is None
        return bool(self.volumes) and (self.state == STUCK or (self.state == UNSCHEDULABLE and is_about_nodes))

    def document(self) -> Json:
        return {
            "pod": self.pod,
            "node": self.node,
            "state": self.state,
            "cause": self.cause,
            "advice": str(self.remedy) or None,
            "commands": list(self.remedy.commands),
            "volumes": to_builtins(self.volumes),
            "kind": self.kind and self.kind.value,
            "heldBy": to_builtins(self.held_by),
            "endsByItself": self.ends_by_itself,
            **{field: self._cause_among(names) for field, names in _CAUSE_FIELDS.items()},
            "schedulerSays": self.scheduler_says,
            "notRead": list(self.not_read),
        }

    def _cause_among(self, names: type[enum.StrEnum]) -> str | None:
        return self.cause_name.value if isinstance(self.cause_name, names) else None


class PodExplanation(Record, dict=True):
    diagnosis: Diagnosis
    # The whole fleet, or None where it may not be read. That is slow, so a printer shows the diagnosis first.
    read_fleet: Callable[[], Fleet | None]
    pod: Pod

    @functools.cached_property
    def outlook(self) -> Outlook | None:
        fleet = self.read_fleet() if self.diagnosis.wants_a_node else None
        return outlook_for(fleet, self.pod) if fleet else None

    @functools.cached_property
    def taints(self) -> Sequence[TaintInTheWay]:
        if self.outlook:
            return self.outlook.taints
        fleet = self.read_fleet() if "taint" in (self.diagnosis.scheduler_says or "") else None
        return taints_in_the_way(fleet, self.pod) if fleet and self.diagnosis.state == UNSCHEDULABLE else ()

    def document(self) -> Json:
        outlook = self.outlook.document() if self.outlook else dict.fromkeys(Outlook(()).document())
        return self.diagnosis.document() | outlook | {"taints": to_builtins(self.taints)}


def event_subjects_of(fleet: Fleet, pod: PodObject) -> list[Subject]:
    """The objects whose Events add to the diagnosis."""
    metadata, counted = pod.metadata, (fleet.snapshot.pods or {}).get(pod.metadata.key)
    if pod.status.phase != "Pending" and not (counted and counted.is_starting):
        return []
    itself = Subject(POD_KIND, metadata.namespace, metadata.name, metadata.uid)
    return [itself, *(telling_claims_of(fleet, counted) if counted else ())]


def diagnose(fleet: Fleet, pod: PodObject) -> Diagnosis:
    """Says why the pod waits. Where that is for a volume, it says what `status` would."""
    key, waits = pod.metadata.key, Waits(fleet)
    counted = (fleet.snapshot.pods or {}).get(key) or fleet.snapshot.lingering_pods.get(key)
    volumes = tuple(_volumes(fleet, counted)) if counted else ()
    unsaved = (gap for gap in fleet.snapshot.gaps_in(*NEEDED_FOR_USE) if gap.lack and pod.status.phase == "Pending")
    gaps = one_for_each_cause([*unsaved, *fleet.snapshot.gaps_in(Missing.CLUSTER, Missing.EVENTS)])
    plain = replace(
        _by_its_status(fleet, pod, volumes),
        volumes=volumes,
        scheduler_says=brief(pod.startup().scheduler_says) or None,
        not_read=tuple(f"{gap.subject}: {gap.cause}" for gap in gaps),
    )
    if counted is None or not counted.has_storage or (wait := waits.of(counted)) is None:
        return plain
    named = replace(plain, cause=wait.explanation, remedy=wait.remedy, held_by=wait.held_by, cause_name=wait.cause_name)
    if not waits.is_due(counted, wait):
        return named if _is_certain(wait) else _too_early(plain, wait)
    state = TERMINATING if counted.is_terminating else plain.state
    if failures := failures_of(fleet, counted, {}):
        state = STUCK if failures[0].is_stuck else ATTACH_FAILING
    return replace(named, state=state, kind=wait.kind, ends_by_itself=wait.ends_by_itself)


def _is_certain(wait: Problem) -> bool:
    """Whether no healthy start passes through that state, so that it can be told before it is due."""
    is_named = isinstance(wait.cause_name, ClaimCause | MountCause) and wait.cause_name.value != "other"
    return is_named or wait.kind is Kind.VOLUME_HAS_NO_NODE


def _too_early(plain: Diagnosis, wait: Problem) -> Diagnosis:
    """What is known of a wait that a healthy start may have too, and that so gets no kind and no remedy yet."""
    holder = wait.held_by
    if plain.state != WAITING or not plain.node:
        return plain
    if holder.node is None:
        return replace(plain, cause=f"{plain.cause}. {_NO_ENTRY}") if wait.kind is Kind.DRIVER_MISSING else plain
    pod = f", where the pod {holder.pod} has it" if holder.pod else ""
    cause = f"A volume is still on {holder.node}{pod}. That is usual in the first two minutes of a move"
    return replace(plain, cause=cause, remedy=Remedy("Wait, and ask again"), held_by=holder)


def _by_its_status(fleet: Fleet, pod: PodObject, volumes: Sequence[VolumeOfPod]) -> Diagnosis:
    metadata, status = pod.metadata, pod.status
    key, node = metadata.key, pod.spec.node_name
    if failed_pod := read_failed_pod.read(pod):
        cause = f"Node {node} was full, so its kubelet failed the pod with {LIMIT_EXCEEDED}. The pod takes no slot"
        return Diagnosis(key, node, ENDED, cause, _remedy_after_failure(failed_pod), kind=Kind.PODS_FAILED_AT_LIMIT)
    if status.phase in ENDED_PHASES:
        why = status.message or status.reason or f"The pod has {status.phase.lower()}"
        return Diagnosis(key, node, ENDED, f"{brief(why).rstrip('.')}. It takes no slot")
    if metadata.deletion_timestamp:
        cause = "The pod is terminating"
        if node and volumes:
            cause += f", and holds its slots on {node} until it has stopped and its volumes are detached"
        return Diagnosis(key, node, TERMINATING, cause)
    if not node:
        return _without_node(fleet, pod)
    if status.phase in ("Running", "Unknown") and not status.is_starting_again():
        return Diagnosis(key, node, RUNNING, "The pod has started, and waits for no volume")

    causes = list(_other_causes(fleet, pod))
    if any(volume.state in ("waiting", "attaching", "detaching") for volume in volumes):
        causes.insert(0, "A volume is not attached yet, and the cloud has refused none")
        if fleet.snapshot.lacks(Missing.ATTACHMENT_LIST):
            causes.insert(1, "Another node may hold it, which only the permission to list VolumeAttachments would show")
    elif fleet.snapshot.is_whole:
        causes.insert(0, "The pod waits for no attach")
    remedy = Remedy("Read the pod's Events", (describe("pod", key),))
    return Diagnosis(key, node, WAITING, sentences(*causes) or "The pod has a node, and has not started", remedy)


def _remedy_after_failure(pod: Pod) -> Remedy:
    advice = (
        f"Pods fail on {pod.node} while its CSINode count is above what it holds. Unless an agent has lowered that "
        "count since, install the agent or set a rule's `limit`. Meanwhile cordon the node, and then delete the pod"
    )
    afterwards = ""
    if pod.owner is None:
        afterwards = "Create the pod again, as nothing else will"
    elif pod.owner.kind == JOB:
        afterwards = "The pod's Job may have counted a failure, so check whether the Job must be run again"
    return Remedy(advice, (kubectl("cordon", pod.node or ""), delete_pod(pod)), afterwards=afterwards)


def _without_node(fleet: Fleet, pod: PodObject) -> Diagnosis:
    key, verdict = pod.metadata.key, brief(pod.status.scheduler_says())
    if key in fleet.provisioning:
        claims = [entry.claim for entry in pod.volumes() if entry.claim in fleet.snapshot.selected_nodes]
        causes = [f"The pod waits for provisioning on {fleet.provisioning[key]}, which keeps slots for it"]
        if latest := latest_warning(fleet, claims):
            causes.append(f"The latest warning of its claim is {latest}")
        remedy = Remedy("Read the claim's Events", (describe("pvc", latest.subject if latest else claims[0]),))
        return Diagnosis(key, None, WAITING, sentences(*causes), remedy)
    if pod.spec.scheduling_gates:
        return Diagnosis(key, None, WAITING, "The pod has a scheduling gate, so the scheduler skips it")
    if not verdict:
        return Diagnosis(key, None, WAITING, "The pod was never scheduled: no scheduler has given a verdict")
    return Diagnosis(key, None, UNSCHEDULABLE, f'The scheduler says: "{verdict}"')


def _volumes(fleet: Fleet, pod: Pod) -> Iterator[VolumeOfPod]:
    usage = fleet.nodes.get(pod.node or "")
    for entry in pod.volumes:
        if volume := fleet.snapshot.storage.volume_of(entry):
            state = volume_state(fleet, usage, volume) if usage else None
            yield VolumeOfPod(entry.claim_name or None, volume.driver, volume.handle, state)


def _other_causes(fleet: Fleet, pod: PodObject) -> Iterator[str]:
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        waiting = container.state.waiting
        if waiting.reason not in ("", "PodInitializing"):
            words = ": ".join(filter(None, (waiting.reason, waiting.message)))
            yield f"Its container {container.name} is in {brief(words)}"
            break
        if container.state.running:
            yield f"Its container {container.name} is still running"
            break
    if latest := latest_warning(fleet, [pod.metadata.uid]):
        yield f"The latest warning is {latest}"
