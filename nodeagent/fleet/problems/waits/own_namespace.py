"""The waits that a pod's own namespace shows, for a reader who may not read nodes, volumes or VolumeAttachments."""

from collections.abc import Iterator

from nodeagent.base.text import brief
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Access
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy, explain_command
from nodeagent.fleet.problems.waits.attaches import attach_error
from nodeagent.fleet.problems.waits.held import held_by_pod
from nodeagent.fleet.problems.waits.mounts import mount_failing
from nodeagent.fleet.problems.waits.symptom import blames_only_volumes, only_driver_of, quoted_verdict
from nodeagent.fleet.problems.waits.wait import START_THE_PLUGIN, VolumeLocation, WantedVolume
from nodeagent.rules.attach_errors import cause_in

_FAILED_ATTACH, _ATTACHED = "FailedAttachVolume", "SuccessfulAttachVolume"
_HELD_ELSEWHERE = "Multi-Attach error"
_NOT_REGISTERED = "not found in the list of registered CSI drivers"
_ELSEWHERE = ("volume node affinity conflict", "PersistentVolume's node affinity", "no available volume zone")


def waits_seen_from_its_namespace(fleet: Fleet, pod: Pod) -> Iterator[Problem]:
    events = fleet.snapshot.events.get(pod.uid, ())
    attaches = [event for event in events if event.reason in (_FAILED_ATTACH, _ATTACHED)]
    error = attaches[-1].message if attaches and attaches[-1].is_warning else ""
    yield from _held_by_neighbours(fleet, pod, is_attached_elsewhere=_HELD_ELSEWHERE in error)
    if error:
        yield _failed_attach(fleet, pod, error)
    if not pod.node:
        yield from _by_the_verdict(pod)
    elif mount := mount_failing(fleet, pod):
        if any(_NOT_REGISTERED in event.message for event in events[-1:]):
            cause = "The pod's node does not run the CSI driver"
            yield Problem(Kind.DRIVER_MISSING, cause, START_THE_PLUGIN, mount.driver, detail=mount.detail)
        yield mount


def _held_by_neighbours(fleet: Fleet, pod: Pod, is_attached_elsewhere: bool) -> Iterator[Problem]:
    for entry in pod.volumes:
        volume, access = fleet.snapshot.storage.bound_volume_of(entry) or (None, None)
        is_exclusive = access is Access.ONE_POD or (access is Access.ONE_NODE and is_attached_elsewhere)
        others = [other for other in fleet.pods_with_claim(entry.claim) if other.node not in (None, pod.node)]
        holder = max(others, key=lambda other: other.has_started, default=None)
        if volume and access and is_exclusive and holder:
            pods_there = [other for other in others if other.node == holder.node]
            location = VolumeLocation(holder.node or "", None, pods_there, None)
            if wait := held_by_pod(fleet, WantedVolume(pod, entry, volume, access), location):
                yield wait


def _failed_attach(fleet: Fleet, pod: Pod, error: str) -> Problem:
    driver, detail = only_driver_of(fleet, pod), f'Kubernetes says: "{brief(error)}"'
    if _HELD_ELSEWHERE in error:  # The remedy depends on the other node's state.
        remedy = Remedy("Have an admin run", (explain_command(pod),))
        return Problem(Kind.WAIT_UNEXPLAINED, "Another node has the pod's volume", remedy, driver, detail=detail)
    if fleet.snapshot.refusals.read(driver or "", error, None):
        remedy = Remedy("Have an admin move the pod", (explain_command(pod),))
        return Problem(Kind.POD_STUCK, f"Node {pod.node} is full", remedy, driver, detail=detail, due_after=0)
    return attach_error(cause_in(driver or "", error), driver, detail)


def _by_the_verdict(pod: Pod) -> Iterator[Problem]:
    verdict, detail = pod.startup.scheduler_says, quoted_verdict(pod)
    if pod.is_short_of_slots:
        cause = "The nodes that the pod could use have as many volumes as they can attach"
        yield Problem(Kind.POD_FITS_NOWHERE, cause, Remedy("Have an admin add a node"), detail=detail, due_after=0)
    elif any(words in verdict for words in _ELSEWHERE) and blames_only_volumes(verdict):
        cause = "No node that can take the pod is where the pod's volume is"
        yield Problem(Kind.VOLUME_HAS_NO_NODE, cause, Remedy("Have an admin add a node there"), detail=detail)
