"""What `explain pod` shows: why it waits. The cause needs only its own node; where it could go needs the fleet."""

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import to_builtins
from msgspec.structs import replace

from nodeagent.base.gaps import Missing
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import brief
from nodeagent.fleet.model.attaches import failures_of
from nodeagent.fleet.model.pods import ENDED_PHASES, JOB, LIMIT_EXCEEDED, Pod, PodObject, read_failed_pod
from nodeagent.fleet.model.snapshot import POD_KIND, ReportedEvent, Subject
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import HeldBy, Problem, delete_pod, kubectl, quoted
from nodeagent.fleet.problems.waits.claims import see_the_claim
from nodeagent.fleet.problems.waits.diagnosis import Waits, unbound_claims_of
from nodeagent.fleet.reports.explain_node import volume_state
from nodeagent.fleet.reports.outlook import Outlook, TaintInTheWay

STUCK, ATTACH_FAILING, UNSCHEDULABLE, WAITING = "stuck", "attachFailing", "unschedulable", "waiting"
RUNNING, TERMINATING, ENDED = "running", "terminating", "ended"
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
    advice: str | None = None
    volumes: tuple[VolumeOfPod, ...] = ()
    kind: Kind | None = None  # Under which `status` reports the pod.
    held_by: HeldBy = HeldBy()
    ends_by_itself: bool | None = None
    attach_cause: enum.StrEnum | None = None

    @property
    def wants_a_node(self) -> bool:
        return bool(self.volumes) and (self.state == STUCK or (self.state == UNSCHEDULABLE and self.kind is None))


class PodExplanation(Record, dict=True):
    diagnosis: Diagnosis
    scheduler_blames_taints: bool
    find_outlook: Callable[[], Outlook]  # It reads the whole fleet, so a printer can show the diagnosis first.
    find_taints: Callable[[], Sequence[TaintInTheWay]]  # Used for a pod that gets no outlook.

    @functools.cached_property
    def outlook(self) -> Outlook | None:
        return self.find_outlook() if self.diagnosis.wants_a_node else None

    @functools.cached_property
    def taints(self) -> Sequence[TaintInTheWay]:
        if self.outlook:
            return self.outlook.taints
        return self.find_taints() if self.diagnosis.state == UNSCHEDULABLE and self.scheduler_blames_taints else ()

    def document(self) -> Json:
        outlook = self.outlook.document() if self.outlook else dict.fromkeys(Outlook(()).document())
        diagnosis = self.diagnosis
        if self.outlook and self.outlook.fits_nowhere:
            diagnosis = replace(diagnosis, kind=Kind.POD_FITS_NOWHERE, ends_by_itself=False)
        document: Json = to_builtins(diagnosis)
        return document | outlook | {"taints": to_builtins(self.taints)}


def event_subjects_of(fleet: Fleet, pod: PodObject) -> list[Subject]:
    """The objects whose Events add to the diagnosis."""
    metadata, counted = pod.metadata, (fleet.snapshot.pods or {}).get(pod.metadata.key)
    if pod.status.phase != "Pending":
        return []
    itself = Subject(POD_KIND, metadata.namespace, metadata.name, metadata.uid)
    return [itself, *(unbound_claims_of(fleet, counted) if counted else ())]


def diagnose(fleet: Fleet, pod: PodObject) -> Diagnosis:
    """Says why the pod waits. Where that is for a volume, it says what `status` would."""
    key, waits = pod.metadata.key, Waits(fleet)
    counted = (fleet.snapshot.pods or {}).get(key) or fleet.snapshot.lingering_pods.get(key)
    volumes = tuple(_volumes(fleet, counted)) if counted else ()
    plain = replace(_by_its_status(fleet, pod, volumes), volumes=volumes)
    if counted is None or (wait := waits.of(counted)) is None:
        return plain
    if not waits.is_due(counted, wait):
        return _too_early(plain, wait) if plain.state == WAITING and plain.node else plain
    state = TERMINATING if counted.is_terminating else plain.state
    if failures := failures_of(fleet, counted, {}):
        state = STUCK if failures[0].is_stuck else ATTACH_FAILING
    return replace(
        plain,
        state=state,
        cause=wait.cause,
        advice=str(wait.remedy),
        kind=wait.kind,
        held_by=wait.held_by,
        ends_by_itself=wait.ends_by_itself,
        attach_cause=wait.cause_name,
    )


def _too_early(plain: Diagnosis, wait: Problem) -> Diagnosis:
    """What is known of a wait that a healthy start may have too, and that so gets no kind and no remedy yet."""
    holder = wait.held_by
    if holder.node is None:
        return replace(plain, cause=f"{plain.cause}. {_NO_ENTRY}") if wait.kind is Kind.DRIVER_MISSING else plain
    pod = f", where the pod {holder.pod} has it" if holder.pod else ""
    cause = f"a volume is still on {holder.node}{pod}. That is usual in the first two minutes of a move"
    return replace(plain, cause=cause, advice="Wait, and ask again", held_by=holder)


def _by_its_status(fleet: Fleet, pod: PodObject, volumes: Sequence[VolumeOfPod]) -> Diagnosis:
    metadata, status = pod.metadata, pod.status
    key, node = metadata.key, pod.spec.node_name
    if failed_pod := read_failed_pod.read(pod):
        cause = f"{node} was full, so its kubelet failed the pod with {LIMIT_EXCEEDED}. It takes no slot"
        return Diagnosis(key, node, ENDED, cause, _advice_after_failure(failed_pod), kind=Kind.PODS_FAILED_AT_LIMIT)
    if status.phase in ENDED_PHASES:
        why = status.message or status.reason or f"it has {status.phase.lower()}"
        return Diagnosis(key, node, ENDED, f"{brief(why).rstrip('.')}. It takes no slot")
    if metadata.deletion_timestamp:
        cause = "it is terminating"
        if node and volumes:
            cause += f", and holds its slots on {node} until it has stopped and its volumes are detached"
        return Diagnosis(key, node, TERMINATING, cause)
    if status.phase != "Pending":
        return Diagnosis(key, node, RUNNING, "it has started, and waits for no slot")
    if not node:
        return _without_node(fleet, pod)

    is_attaching = any(volume.state in ("waiting", "attaching", "detaching") for volume in volumes)
    causes = ["a volume is yet to attach, and the cloud has refused none" if is_attaching else "not for a slot"]
    if is_attaching and fleet.snapshot.lacks(Missing.ATTACHMENT_LIST):
        causes.append("Another node may hold it, which only the right to list VolumeAttachments would show")
    advice = f"See {quoted(kubectl('describe', 'pod', '-n', metadata.namespace, metadata.name))}"
    return Diagnosis(key, node, WAITING, ". ".join([*causes, *_other_causes(fleet, pod)]), advice)


def _advice_after_failure(pod: Pod) -> str:
    delete = f"Then run {quoted(delete_pod(pod))}"
    if pod.owner is None:
        delete += " and create it again, as nothing else will"
    elif pod.owner.kind == JOB:
        delete += ". Its Job may have counted a failure, so see whether the Job must be run again"
    cordon = quoted(kubectl("cordon", pod.node or ""))
    return (
        f"Pods fail there for as long as the count of {pod.node} is above what it holds. Unless an agent has lowered "
        f"the count since, install one or set a rule's `limit`, and meanwhile run {cordon}. {delete}"
    )


def _without_node(fleet: Fleet, pod: PodObject) -> Diagnosis:
    key, verdict = pod.metadata.key, brief(pod.status.scheduler_says())
    if key in fleet.provisioning:
        claims = [entry.claim for entry in pod.volumes() if entry.claim in fleet.snapshot.selected_nodes]
        causes = [f"it waits for provisioning on {fleet.provisioning[key]}, which keeps slots for it"]
        if latest := _latest_warning(fleet, claims):
            causes.append(f"The latest warning of its claim is {latest}")
        if verdict:
            causes.append(f'The scheduler last said: "{verdict}"')
        advice = see_the_claim(latest.subject if latest else claims[0]).advice
        return Diagnosis(key, None, WAITING, ". ".join(causes), advice)
    if pod.spec.scheduling_gates or not verdict:
        return Diagnosis(key, None, WAITING, f"it has no node. {verdict or 'No scheduler has judged it yet'}")
    return Diagnosis(key, None, UNSCHEDULABLE, f'the scheduler says: "{verdict}"')


def _volumes(fleet: Fleet, pod: Pod) -> Iterator[VolumeOfPod]:
    usage = fleet.nodes.get(pod.node or "")
    for entry in pod.volumes:
        if volume := fleet.snapshot.storage.volume_of(entry):
            state = volume_state(fleet, usage, volume) if usage else None
            yield VolumeOfPod(entry.claim.partition("/")[2] or None, volume.driver, volume.handle, state)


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
    if latest := _latest_warning(fleet, [pod.metadata.uid]):
        yield f"The latest warning is {latest}"


def _latest_warning(fleet: Fleet, subjects: Iterable[str]) -> ReportedEvent | None:
    """The latest warning of those objects. The scheduler's verdict and our own are told in other ways."""
    events = (event for subject in subjects for event in fleet.snapshot.events.get(subject, ()) if event.is_warning)
    told = ("FailedScheduling", *Kind)
    return max((event for event in events if event.reason not in told), key=lambda each: each.last_at, default=None)
