"""The wait of a pod whose volumes are attached, and do not mount."""

from nodeagent.base.text import brief
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.waits.wait import Wait

_FAILED = ("FailedMount", "FailedMapVolume")
_AFTER_MOUNTS = ("Pulling", "Pulled", "FailedCreatePodSandBox")  # A pod's status shows none of these steps at once.
_WAITED_TOO_LONG = "Unable to attach or mount volumes"  # Older kubelets say so of a slow attach too.


def awaits_only_mounts(fleet: Fleet, pod: Pod) -> bool:
    usage = fleet.nodes.get(pod.node or "")
    if usage is None:
        return False
    return all(fleet.is_attached(usage, each) for each in fleet.volumes_of(pod) if fleet.needs_attach(each.driver))


def mount_failing(fleet: Fleet, pod: Pod) -> Wait | None:
    steps = [event for event in fleet.snapshot.events[pod.uid] if event.reason in _FAILED + _AFTER_MOUNTS]
    if not steps or steps[-1].reason not in _FAILED or not awaits_only_mounts(fleet, pod):
        return None
    if steps[-1].message.startswith(_WAITED_TOO_LONG) and steps[-1].last_at < _attached_at(fleet, pod):
        return None
    drivers = {volume.driver for volume in fleet.volumes_of(pod)}
    return Wait(
        Kind.MOUNT_FAILING,
        f'no attach is pending, but a volume does not mount on {pod.node}. The kubelet says: "'
        f'{brief(steps[-1].message)}". It tries again every two minutes, which helps only once that is mended',
        f"Mend what it names. For a CSI volume, the log of the driver's node plugin on {pod.node} says more",
        drivers.pop() if len(drivers) == 1 else None,
        shared_cause=(pod.namespace, steps[-1].message),
    )


def _attached_at(fleet: Fleet, pod: Pod) -> float:
    attachments = (fleet.attachment_of(fleet.nodes[pod.node or ""], volume) for volume in fleet.volumes_of(pod))
    return max((each.attached_at for each in attachments if each), default=0)
