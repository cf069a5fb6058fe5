"""Why one pod waits. The cause needs only its own node; where it could go needs the fleet."""

import math
from collections.abc import Iterator, Sequence

from nodeagent.base.objects import Json, dig, key_of, name_of, namespace_of
from nodeagent.base.text import brief
from nodeagent.base.values import value
from nodeagent.fleet.advice import advice_for, cause_of
from nodeagent.fleet.attaching import failed_attach_of
from nodeagent.fleet.explanation import volume_state
from nodeagent.fleet.placement import Placement, needs_of
from nodeagent.fleet.pods import Pod, scheduler_says
from nodeagent.fleet.shortage import Shortages
from nodeagent.fleet.storage import is_live
from nodeagent.fleet.usage import Fleet

STUCK, ATTACH_FAILING, UNSCHEDULABLE, WAITING = "stuck", "attachFailing", "unschedulable", "waiting"
RUNNING, ENDED = "running", "ended"


@value
class VolumeOfPod:
    claim: str | None
    driver: str
    handle: str
    state: str | None  # On the pod's node.


@value
class Diagnosis:
    pod: str
    node: str | None
    state: str
    cause: str
    advice: str | None = None
    volumes: tuple[VolumeOfPod, ...] = ()

    @property
    def wants_a_node(self) -> bool:
        return bool(self.volumes) and self.state in (STUCK, UNSCHEDULABLE)


@value
class Destination:
    node: str
    zone: str | None
    free: int | None  # Of the pod's scarcest driver. None is no limit.


@value
class Outlook:
    destinations: tuple[Destination, ...]  # The emptiest first.
    shortage: str | None = None


def diagnose(fleet: Fleet, pod: Json, warnings: Sequence[Json]) -> Diagnosis:
    """`warnings` are the pod's Events of that type."""
    key, node = key_of(pod), pod["spec"].get("nodeName")
    counted = (fleet.snapshot.pods or {}).get(key)
    volumes = tuple(_volumes(fleet, counted)) if counted else ()
    if not is_live(pod):
        why = (
            dig(pod, "status", "message") or dig(pod, "status", "reason") or f"it has {pod['status']['phase'].lower()}"
        )
        return Diagnosis(key, node, ENDED, f"{brief(why).rstrip('.')}. It takes no slot")
    if counted and (failed := failed_attach_of(fleet, counted)):
        state = STUCK if failed.is_stuck else ATTACH_FAILING
        return Diagnosis(key, node, state, cause_of(failed), advice_for(fleet, failed), volumes)
    if pod["status"]["phase"] != "Pending":
        return Diagnosis(key, node, RUNNING, "it has started, and waits for no slot", None, volumes)
    if not node:
        verdict = brief(scheduler_says(pod))
        if not verdict or pod["spec"].get("schedulingGates"):
            return Diagnosis(
                key, None, WAITING, f"it has no node. {verdict or 'No scheduler has judged it yet'}", None, volumes
            )
        return Diagnosis(key, None, UNSCHEDULABLE, f'the scheduler says: "{verdict}"', None, volumes)

    is_attaching = any(volume.state in ("waiting", "attaching", "detaching") for volume in volumes)
    opening = "a volume is yet to attach, and the cloud has refused none" if is_attaching else "not for a slot"
    cause = ". ".join([opening, *_other_causes(pod, warnings)])
    return Diagnosis(
        key, node, WAITING, cause, f"See `kubectl describe pod -n {namespace_of(pod)} {name_of(pod)}`", volumes
    )


def _volumes(fleet: Fleet, pod: Pod) -> Iterator[VolumeOfPod]:
    usage = fleet.nodes.get(pod.node or "")
    for entry in pod.volumes:
        if volume := fleet.snapshot.storage.volume_of(entry):
            state = volume_state(fleet, usage, volume) if usage else None
            yield VolumeOfPod(entry.claim.partition("/")[2] or None, volume.driver, volume.handle, state)


def _other_causes(pod: Json, warnings: Sequence[Json]) -> Iterator[str]:
    status = pod["status"]
    for container in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        waiting = dig(container, "state", "waiting") or {}
        if waiting.get("reason") not in (None, "PodInitializing"):
            words = ": ".join(filter(None, (waiting["reason"], waiting.get("message"))))
            yield f"Its container {container['name']} is in {brief(words)}"
            break
        if dig(container, "state", "running") is not None:
            yield f"Its container {container['name']} is still running"
            break
    own = [event for event in warnings if event.get("reason") != "FailedScheduling"]
    if own:
        latest = max(own, key=lambda event: event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
        yield f'The latest warning is {latest.get("reason")}: "{brief(latest.get("message", ""))}"'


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
    return Outlook(destinations, shortage.text if shortage else None)
