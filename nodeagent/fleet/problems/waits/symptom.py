"""Whether a pod that has not started may be waiting for a volume, and the finding where no known cause fits.

A pod is taken to wait for a volume unless something shows that it does not. So a cause that we do not know, or an error
in new words, is still reported.
"""

import re
from collections.abc import Iterator, Sequence

from nodeagent.base.gaps import NEEDED_FOR_USE, Missing
from nodeagent.base.text import brief
from nodeagent.fleet.model.pod_status import without_preemption
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.snapshot import ReportedEvent
from nodeagent.fleet.model.storage import NO_PROVISIONER
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy, describe, sentences
from nodeagent.fleet.problems.waits.wait import waiting_since

FAILED_SCHEDULING = "FailedScheduling"
_PROVISIONING = ("Provisioning", "ExternalProvisioning")
MOUNT_TROUBLE = ("FailedMount", "FailedMapVolume", "VolumePermissionChangeInProgress")
# The kubelet is past the mounts. A pod's status shows none of these steps at once.
_AFTER_THE_MOUNTS = (
    "FailedPrepareDynamicResources",
    "FailedCreatePodSandBox",
    "FailedPodSandBoxStatus",
    "SandboxChanged",
    "AddedInterface",
    "Pulling",
    "Pulled",
    "Created",
    "Started",
)

# A busy kubelet says so of any pod's token or ConfigMap, also after the mounts.
_PASSES = re.compile(r'" not registered|failed to sync \w+ cache')
EVENTS_REPEAT_WITHIN = 330  # A kubelet lets one through every five minutes.

# Loose on purpose, so that another scheduler's words and a later release's match too.
_OF_A_VOLUME = re.compile(r"volume|\bpvc?\b|\bcsi\b|storage|\bdisks?\b", re.IGNORECASE)
# The key of a taint, and the name of a resource or of a pod, may have any word in them.
_OF_SOMETHING_ELSE = re.compile(r"taint \{[^}]*\}|Insufficient [^\s,]+|resourceclaim \"[^\"]*\"|[-.\w]+/[-.\w]+")


def blames_a_volume(verdict: str) -> bool:
    """Whether the scheduler's message gives a volume as the reason against any node."""
    return bool(_OF_A_VOLUME.search(_OF_SOMETHING_ELSE.sub("", without_preemption(verdict))))


def blames_only_volumes(verdict: str) -> bool:
    """Like `blames_a_volume`, but False if some node lacked room. That may have been the only node that mattered."""
    return blames_a_volume(verdict) and "Insufficient " not in verdict and "Too many pods" not in verdict


def quoted_verdict(pod: Pod) -> str:
    return f'The scheduler says: "{brief(pod.startup.scheduler_says)}"'


def first_waited_at(fleet: Fleet, pod: Pod) -> float:
    """When a volume first held the pod up. That is before it had a node, if a volume was what kept it from one."""
    if pod.has_started:
        return waiting_since(pod)
    verdict = pod.startup.scheduler_says
    if pod.node:  # The pod's status has lost the verdict.
        refusals = [event for event in fleet.snapshot.events.get(pod.uid, ()) if event.reason == FAILED_SCHEDULING]
        verdict = refusals[-1].message if refusals else ""
    if blames_only_volumes(verdict):
        return pod.created
    begun = [at for entry in pod.volumes if (at := provisioning_began_at(fleet, entry.claim)) and at >= pod.created]
    return min(begun, default=pod.bound_at or fleet.snapshot.taken_at)


def provisioning_began_at(fleet: Fleet, claim: str) -> float | None:
    events = fleet.snapshot.events.get(claim, ())
    return min((event.first_at for event in events if event.reason in _PROVISIONING), default=None)


def kubelet_steps(fleet: Fleet, pod: Pod) -> list[ReportedEvent]:
    """The Events that show how far the kubelet has come with this start of the pod, the oldest first."""
    since = waiting_since(pod) if pod.has_started else 0
    events = (event for event in fleet.snapshot.events.get(pod.uid, ()) if event.last_at >= since)
    steps = (event for event in events if event.reason in MOUNT_TROUBLE + _AFTER_THE_MOUNTS)
    return [event for event in steps if not _PASSES.search(event.message)]


def awaits_its_nodes_network(fleet: Fleet, pod: Pod) -> bool:
    """The kubelet checks that before the mounts, so its Event may still be the latest when the network is back."""
    told_at = [event.last_at for event in fleet.snapshot.events.get(pod.uid, ()) if event.reason == "NetworkNotReady"]
    node = fleet.snapshot.nodes.get(pod.node or "")
    if not told_at:
        return False
    return (node is not None and node.is_unready) or fleet.snapshot.taken_at < told_at[-1] + EVENTS_REPEAT_WITHIN


def lacks_its_volumes(fleet: Fleet, pod: Pod) -> bool:
    """False where the pod's status or its Events show that the kubelet is not waiting for its volumes."""
    if not pod.is_yet_to_mount:
        return False
    steps = kubelet_steps(fleet, pod) if pod.uid in fleet.snapshot.events else ()
    return not steps or steps[-1].reason in MOUNT_TROUBLE


def awaits_only_mounts(fleet: Fleet, pod: Pod) -> bool:
    usage = fleet.nodes.get(pod.node or "")
    if usage is None:
        return False
    return all(
        fleet.is_attached(usage, volume) for volume in fleet.volumes_of(pod) if fleet.needs_attach(volume.driver)
    )


def may_wait_for_something_else(fleet: Fleet, pod: Pod) -> bool:
    """Whether saved files lack the objects that could show the pod's volumes to be innocent."""
    snapshot = fleet.snapshot
    if pod.node:
        has_events = bool(snapshot.events.get(pod.uid))
        may_lack_events = not has_events and snapshot.was_not_saved(Missing.EVENTS, Missing.SOME_OBJECTS)
        return may_lack_events and (not snapshot.is_whole or awaits_only_mounts(fleet, pod))
    lacks_the_places = snapshot.was_not_saved(Missing.NODES, Missing.CSI_NODES, Missing.STORAGE, Missing.CLASSES)
    return lacks_the_places and not blames_only_volumes(pod.startup.scheduler_says)


def latest_warning(fleet: Fleet, subjects: Sequence[str]) -> ReportedEvent | None:
    """The latest warning of those objects, other than the scheduler's verdict and our own Events."""
    events = (event for subject in subjects for event in fleet.snapshot.events.get(subject, ()) if event.is_warning)
    others = (event for event in events if event.reason not in (FAILED_SCHEDULING, *Kind))
    return max(others, key=lambda event: event.last_at, default=None)


def unexplained(fleet: Fleet, pod: Pod, container_error: str = "") -> Problem:
    """Quotes Kubernetes, and says what was ruled out."""
    if pod.node:
        cause = "The pod has a node and does not start, and no known cause fits"
        advice = "Read the pod's Events, then the logs of the kubelet and of the CSI driver's node plugin on its node"
    else:
        cause = "The pod gets no node, and no known cause fits"
        advice = "Read the Events of the pod and of its claims. The scheduler tries again at least every five minutes"
    if container_error:
        detail = f'The kubelet on {pod.node} says: "{container_error}". Ruled out: the attach and the mount'
    else:
        detail = sentences(*_what_kubernetes_says(fleet, pod), *_what_is_known(fleet, pod))
    remedy = Remedy(advice, (describe("pod", pod.key),))
    return Problem(Kind.WAIT_UNEXPLAINED, cause, remedy, only_driver_of(fleet, pod), detail=detail)


def only_driver_of(fleet: Fleet, pod: Pod) -> str | None:
    """The CSI driver of the pod's volumes, if they have just one."""
    drivers = drivers_of(fleet, pod)
    return drivers[0] if len(drivers) == 1 else None


def drivers_of(fleet: Fleet, pod: Pod) -> list[str]:
    """The CSI drivers of the pod's volumes, inline ones too."""
    drivers = {*(volume.driver for volume in fleet.volumes_of(pod)), *pod.startup.inline_drivers}
    return sorted(drivers - {"", NO_PROVISIONER})


def _what_kubernetes_says(fleet: Fleet, pod: Pod) -> Iterator[str]:
    if not pod.node:
        verdict = pod.startup.scheduler_says
        yield quoted_verdict(pod) if verdict else f"The scheduler {pod.constraints.scheduler} has given no verdict"
    elif warning := latest_warning(fleet, [pod.uid]):
        yield f"The latest warning is {warning}"
    elif not fleet.snapshot.lacks(Missing.EVENTS):
        yield f"The kubelet on {pod.node} reports no error"


def _what_is_known(fleet: Fleet, pod: Pod) -> Iterator[str]:
    if fleet.snapshot.lacks(Missing.CLUSTER, *NEEDED_FOR_USE):
        return
    if not pod.node:
        yield "Ruled out: a missing claim, a lack of slots, and volumes in a place with no node"
    elif not awaits_only_mounts(fleet, pod):
        yield "A volume is not attached, and the kubelet has not asked for it. Ruled out: another node that has it"
    else:
        yield "Ruled out: an unbound claim, a missing CSI driver, a failed attach, and another node that has the volume"
        if pod.startup.changes_ownership:
            yield (
                "The pod sets fsGroup, so the kubelet may be changing the owner of every file, which it does "
                "silently before Kubernetes 1.33. fsGroupChangePolicy: OnRootMismatch would skip that at later starts"
            )
