"""What `explain pod` shows: why it waits. The cause needs only its own node; where it could go needs the fleet."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from nodeagent.base.objects import Json
from nodeagent.base.schema import ApiObject, Fields, unix_time
from nodeagent.base.text import brief
from nodeagent.fleet.model.failed_attaches import failed_attach_of
from nodeagent.fleet.model.owners import JOB
from nodeagent.fleet.model.pods import (
    ENDED_PHASES,
    LIMIT_EXCEEDED,
    Pod,
    PodObject,
    read_failed_pod,
)
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.advice import advice_for, cause_of
from nodeagent.fleet.reports.explain_node import volume_state
from nodeagent.fleet.reports.parts import Item
from nodeagent.fleet.scheduling.placement import Placement, needs_of
from nodeagent.fleet.scheduling.shortage import Shortages

STUCK, ATTACH_FAILING, UNSCHEDULABLE, WAITING = "stuck", "attachFailing", "unschedulable", "waiting"
RUNNING, TERMINATING, ENDED = "running", "terminating", "ended"


class VolumeOfPod(Item):
    claim: str | None
    driver: str
    handle: str
    state: str | None  # On the pod's node.


class Diagnosis(Item):
    pod: str
    node: str | None
    state: str
    cause: str
    advice: str | None = None
    volumes: tuple[VolumeOfPod, ...] = ()

    @property
    def wants_a_node(self) -> bool:
        return bool(self.volumes) and self.state in (STUCK, UNSCHEDULABLE)


class Destination(Item):
    node: str
    zone: str | None
    free: int | None  # Of the pod's scarcest driver. None is no limit.


class LearnedCeiling(Item):
    node: str
    driver: str
    volumes: int


class Outlook(Item):
    destinations: tuple[Destination, ...]  # The emptiest first.
    shortage: str | None = None
    ceilings: tuple[LearnedCeiling, ...] = ()  # Of the nodes that it could use, but for their slots.


@dataclass(frozen=True)
class PodExplanation:
    diagnosis: Diagnosis
    find_outlook: Callable[[], Outlook]  # It reads the whole fleet, so a printer can show the diagnosis first.

    @functools.cached_property
    def outlook(self) -> Outlook | None:
        return self.find_outlook() if self.diagnosis.wants_a_node else None

    def document(self) -> Json:
        outlook = self.outlook.document() if self.outlook else dict.fromkeys(Outlook(()).document())
        return self.diagnosis.document() | outlook


class _Subject(Fields):
    kind: str = ""
    name: str = ""


class EventObject(ApiObject):
    involved_object: _Subject = _Subject()
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None

    def __str__(self) -> str:
        return f'{self.reason}: "{brief(self.message)}"'


def diagnose(fleet: Fleet, pod: PodObject, warnings: Sequence[EventObject]) -> Diagnosis:
    """Says why the pod waits. `warnings` are the Events of that type: its own, and its unprovisioned claims'."""
    metadata, status = pod.metadata, pod.status
    key, node = metadata.key, pod.spec.node_name
    counted = (fleet.snapshot.pods or {}).get(key)
    volumes = tuple(_volumes(fleet, counted)) if counted else ()
    if failed_pod := read_failed_pod.read(pod):
        cause = f"{node} was full, so its kubelet failed the pod with {LIMIT_EXCEEDED}. It takes no slot"
        return Diagnosis(key, node, ENDED, cause, _advice_after_failure(failed_pod))
    if status.phase in ENDED_PHASES:
        why = status.message or status.reason or f"it has {status.phase.lower()}"
        return Diagnosis(key, node, ENDED, f"{brief(why).rstrip('.')}. It takes no slot")
    if metadata.deletion_timestamp:
        cause = "it is terminating"
        if node and volumes:
            cause += f", and holds its slots on {node} until it has stopped and its volumes are detached"
        return Diagnosis(key, node, TERMINATING, cause, None, volumes)
    if counted and (failed := failed_attach_of(fleet, counted)):
        state = STUCK if failed.is_stuck else ATTACH_FAILING
        return Diagnosis(key, node, state, cause_of(fleet, failed), advice_for(fleet, failed), volumes)
    if status.phase != "Pending":
        return Diagnosis(key, node, RUNNING, "it has started, and waits for no slot", None, volumes)
    if not node:
        return replace(_without_node(fleet, pod, warnings), volumes=volumes)

    is_attaching = any(volume.state in ("waiting", "attaching", "detaching") for volume in volumes)
    opening = "a volume is yet to attach, and the cloud has refused none" if is_attaching else "not for a slot"
    cause = ". ".join([opening, *_other_causes(pod, warnings)])
    advice = f"See `kubectl describe pod -n {metadata.namespace} {metadata.name}`"
    return Diagnosis(key, node, WAITING, cause, advice, volumes)


def claims_in_provisioning(fleet: Fleet, pod: PodObject) -> list[str]:
    """The names of the pod's claims that have a node and no volume yet."""
    return [entry.claim.partition("/")[2] for entry in pod.volumes() if entry.claim in fleet.snapshot.selected_nodes]


def _advice_after_failure(pod: Pod) -> str:
    delete = f"Then run `kubectl delete pod -n {pod.namespace} {pod.name}`"
    if pod.owner is None:
        delete += " and create it again, as nothing else will"
    elif pod.owner.kind == JOB:
        delete += ". Its Job may have counted a failure, so see whether the Job must be run again"
    return (
        f"Pods fail there for as long as the count of {pod.node} is above what it holds. Unless an agent has lowered "
        f"the count since, install one or set a rule's `limit`, and meanwhile run `kubectl cordon {pod.node}`. {delete}"
    )


def _without_node(fleet: Fleet, pod: PodObject, warnings: Sequence[EventObject]) -> Diagnosis:
    key, verdict = pod.metadata.key, brief(pod.status.scheduler_says())
    is_gated = bool(pod.spec.scheduling_gates)
    if key in fleet.provisioning and not is_gated:
        claim = claims_in_provisioning(fleet, pod)[0]
        causes = [f"it waits for provisioning on {fleet.provisioning[key]}, which keeps slots for it"]
        if latest := _latest([event for event in warnings if event.involved_object.kind != "Pod"]):
            claim = latest.involved_object.name
            causes.append(f"The latest warning of its claim is {latest}")
        if verdict:
            causes.append(f'The scheduler last said: "{verdict}"')
        advice = f"See `kubectl describe pvc -n {pod.metadata.namespace} {claim}`, and the log of the provisioner"
        return Diagnosis(key, None, WAITING, ". ".join(causes), advice)
    if is_gated or not verdict:
        return Diagnosis(key, None, WAITING, f"it has no node. {verdict or 'No scheduler has judged it yet'}")
    return Diagnosis(key, None, UNSCHEDULABLE, f'the scheduler says: "{verdict}"')


def _volumes(fleet: Fleet, pod: Pod) -> Iterator[VolumeOfPod]:
    usage = fleet.nodes.get(pod.node or "")
    for entry in pod.volumes:
        if volume := fleet.snapshot.storage.volume_of(entry):
            state = volume_state(fleet, usage, volume) if usage else None
            yield VolumeOfPod(entry.claim.partition("/")[2] or None, volume.driver, volume.handle, state)


def _other_causes(pod: PodObject, warnings: Sequence[EventObject]) -> Iterator[str]:
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        waiting = container.state.waiting
        if waiting.reason not in ("", "PodInitializing"):
            words = ": ".join(filter(None, (waiting.reason, waiting.message)))
            yield f"Its container {container.name} is in {brief(words)}"
            break
        if container.state.running:
            yield f"Its container {container.name} is still running"
            break
    if latest := _latest([event for event in warnings if event.reason != "FailedScheduling"]):
        yield f"The latest warning is {latest}"


def _latest(events: Sequence[EventObject]) -> EventObject | None:
    return max(
        events, key=lambda each: unix_time(each.last_timestamp or each.metadata.creation_timestamp), default=None
    )


def outlook_for(fleet: Fleet, pod: Pod) -> Outlook:
    placement, needs, volumes = Placement(fleet, without={pod.node}), needs_of(fleet, pod), fleet.volumes_of(pod)
    free = {
        usage.node.name: min((placement.free(usage, driver) for driver in needs.drivers), default=math.inf)
        for usage in placement.eligible(needs)
        if placement.fits(usage, volumes)
    }
    destinations = tuple(
        Destination(name, fleet.snapshot.nodes[name].zone, None if free[name] == math.inf else int(free[name]))
        for name in sorted(free, key=lambda name: (-free[name], name))
    )
    shortage = Shortages(fleet, placement).of(pod)
    full = (usage for usage in placement.eligible(needs) if usage.node.name not in free)
    ceilings = tuple(
        LearnedCeiling(usage.node.name, driver, decision.learned)
        for usage in full
        for driver, decision in usage.node.decisions.items()
        if decision.learned is not None
        and not placement.fits(usage, [volume for volume in volumes if volume.driver == driver])
    )
    return Outlook(destinations, shortage.text if shortage else None, ceilings)
