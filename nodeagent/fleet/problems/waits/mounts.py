"""The waits for a mount that fails or is slow. The kubelet tells of those in Events, and in a container's status."""

import re

from nodeagent.base.text import brief
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy, list_pods_on, patch
from nodeagent.fleet.problems.waits.symptom import kubelet_steps, only_driver_of, unexplained
from nodeagent.fleet.problems.waits.wait import workload_of
from nodeagent.rules.wait_errors import MountCause, is_not_of_a_volume, mount_cause_in

# These say only that an attach or a mount is slow, beside any Event that has the cause.
_ONLY_WAITED = re.compile(
    r"Unable to attach or mount volumes.*timed out waiting for the condition|operation with the given|DeadlineExceeded"
)
_MISSING_OBJECT = re.compile(r'\b(secret|configmap) "([-.a-z0-9]+)" not found')
_MISSING_SECRET_OF_DRIVER = re.compile(r"failed to find the secret ([-.a-z0-9]+) in the namespace ([-a-z0-9]+) ")
# A CSI driver's error names the volume's folder up to three times before it comes to the cause.
_KUBELET_FOLDER = re.compile(r"/var/lib/kubelet/(?:plugins|pods)/[\w.~/-]*/(globalmount|mount)\b")
_KINDS = {"secret": "Secret", "configmap": "ConfigMap"}
_BEGINS_AGAIN = "A restart now would begin the change again"
_ON_ROOT_MISMATCH = {"spec": {"template": {"spec": {"securityContext": {"fsGroupChangePolicy": "OnRootMismatch"}}}}}

_CAUSES = {
    MountCause.OWNERSHIP_CHANGE: "The kubelet is changing the owner of every file in the pod's volume, for its fsGroup",
    MountCause.STILL_IN_USE: "The pod's volume does not mount, because the storage says that it is still in use",
    MountCause.FILE_SYSTEM: "The pod's volume does not mount, because its file system is damaged or of another type",
    MountCause.SOURCE_MISSING: "The pod's volume does not mount, because its source does not exist",
    MountCause.SUB_PATH: "The kubelet cannot prepare a subPath of the pod's volume",
    MountCause.UNREACHABLE: "The pod's volume does not mount, because the node cannot reach the storage server",
    MountCause.OTHER: "The pod's volume does not mount",
}
_REMEDIES = {
    MountCause.STILL_IN_USE: Remedy(
        "Look for a stale client of the volume on another node, such as the pod's last one. Unmount the volume there, "
        "or shut that machine down",
        risk="Two clients that write to one volume destroy its data, so break no lock while the other client runs",
    ),
    MountCause.FILE_SYSTEM: Remedy(
        "Check that the PersistentVolume's fsType and mountOptions suit the disk. If they do, take a snapshot, then "
        "run fsck on the device from the node, or restore a backup",
        risk="A repair can lose files, and formatting loses them all",
    ),
    MountCause.SOURCE_MISSING: Remedy(
        "Restore the object, key or path that the error names, or correct the reference. If a disk belongs at that "
        "path, mount the disk",
        risk="An empty folder in a disk's place would start the pod without its data",
    ),
    MountCause.SUB_PATH: Remedy(
        "Correct the subPath, or what the volume has at that path: it must not be a link out of the volume, and a "
        "read-only volume must have it already. If the volume's mount has gone stale, recreate the pod"
    ),
    MountCause.UNREACHABLE: Remedy("Check that the server runs, and that DNS and firewalls let the node reach it"),
}


def mount_failing(fleet: Fleet, pod: Pod) -> Problem | None:
    """For a pod whose kubelet is at the mounts. None where that has reported no trouble since the last attach."""
    steps = kubelet_steps(fleet, pod)
    telling = [event for event in steps if not _ONLY_WAITED.search(event.message)]
    if not telling:
        last_attach = attached_at(fleet, pod)
        telling = [event for event in steps if event.last_at >= last_attach]
    return _failing(fleet, pod, telling[-1].message) if telling else None


def container_failing(fleet: Fleet, pod: Pod) -> Problem | None:
    """For a pod whose volumes are mounted. Creating a container can still fail on one, as on a subPath."""
    errors = [error for error in pod.startup.container_errors if not is_not_of_a_volume(error)]
    for error in errors:
        if mount_cause_in(error) is not MountCause.OTHER:
            return _failing(fleet, pod, error)
    return unexplained(fleet, pod, errors[0]) if errors else None


def attached_at(fleet: Fleet, pod: Pod) -> float:
    """When the last of the pod's volumes was attached. 0 is unknown."""
    usage = fleet.nodes.get(pod.node or "")
    attachments = (fleet.attachment_of(usage, volume) for volume in fleet.volumes_of(pod)) if usage else ()
    return max((attachment.attached_at for attachment in attachments if attachment), default=0)


def _failing(fleet: Fleet, pod: Pod, error: str) -> Problem:
    cause = mount_cause_in(error)
    return Problem(
        Kind.MOUNT_FAILING,
        _CAUSES[cause],
        _remedy(pod, cause, error),
        only_driver_of(fleet, pod),
        detail=f'The kubelet on {pod.node} says: "{_shortened(error)}"',
        ends_by_itself=cause is MountCause.OWNERSHIP_CHANGE,
        cause_name=cause,
    )


def _shortened(error: str) -> str:
    """The error on one line, without the long paths of the kubelet's own folders."""
    return brief(_KUBELET_FOLDER.sub(r"…/\1", " ".join(error.split())))


def _remedy(pod: Pod, cause: MountCause, error: str) -> Remedy:
    if cause is MountCause.OWNERSHIP_CHANGE:
        return _skip_ownership_change(pod)
    if cause is MountCause.SOURCE_MISSING and (missing := _MISSING_OBJECT.search(error)):
        return Remedy(f"Create the {_KINDS[missing[1]]} {missing[2]} in {pod.namespace}")
    if cause is MountCause.SOURCE_MISSING and (missing := _MISSING_SECRET_OF_DRIVER.search(error)):
        return Remedy(f"Create the Secret {missing[1]} in {missing[2]}")
    if cause is not MountCause.OTHER:
        return _REMEDIES[cause]
    advice = "Fix what the error names. For a CSI volume, read the log of the driver's node plugin"
    return Remedy(f"{advice}. To find that pod, run", (list_pods_on(pod.node or ""),))


def _skip_ownership_change(pod: Pod) -> Remedy:
    if not pod.startup.changes_ownership:
        advice = "Wait until the pod runs. Its fsGroupChangePolicy is OnRootMismatch, so later starts skip the change"
        return Remedy(advice, risk=_BEGINS_AGAIN)
    advice = "Wait until the pod runs. Then set fsGroupChangePolicy, so that later starts skip the change"
    workload = workload_of(pod)
    if workload is None:
        return Remedy(f"{advice}. The value is OnRootMismatch", risk=_BEGINS_AGAIN)
    risk = "The patch restarts the workload's pods, and a restart now would begin the change again"
    if pod.deployment:
        risk += ". If the report warns of RolloutWillHang for this Deployment, fix that first"
    return Remedy(advice, (patch(*workload, _ON_ROOT_MISMATCH),), risk)
