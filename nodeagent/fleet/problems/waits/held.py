"""The waits for a volume that a ready node has, and the rolling updates that will wait for one."""

from collections.abc import Container, Iterable, Iterator

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.text import clock_time
from nodeagent.fleet.model.pods import JOB, POD_NAME_LABEL, STATEFUL_SET, Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Access
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import (
    USUAL_MOVE_SECONDS,
    HeldBy,
    Problem,
    Remedy,
    delete_pod,
    kubectl,
    patch,
    sentences,
)
from nodeagent.fleet.problems.waits.wait import DOES_NOT_END, SETTLE_SECONDS, VolumeLocation, WantedVolume, workload_of
from nodeagent.fleet.scheduling.needs import is_tied_to_any_node

_RECREATE = {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}}  # Without the null it is refused.

USUAL_TEARDOWN_SECONDS = 60  # From the end of a pod's grace period until its kubelet has reported the unmount.


def recreate_remedy(namespace: str, name: str, replicas: int, is_paused: bool) -> Remedy:
    risk, commands = "Each update then has downtime, between the old pod and the new", []
    if replicas > 1:  # Or the new pods spread, and all but those of one node wait.
        risk += ", and there is only one replica"
        commands.append(kubectl("scale", "deployment", name, "-n", namespace, "--replicas=1"))
    commands.append(patch("deployment", namespace, name, _RECREATE))
    if is_paused:
        commands.append(kubectl("rollout", "resume", "deployment", name, "-n", namespace))
    return Remedy("Switch the Deployment to the strategy Recreate", tuple(commands), risk)


def rollouts_that_will_hang(fleet: Fleet, hanging: Container[str]) -> Iterator[Problem]:
    """The warnings in advance. `hanging` has the keys of the Deployments for which it is too late."""
    for key, deployment in sorted(fleet.snapshot.deployments.items()):
        template, storage = deployment.template, fleet.snapshot.storage
        wanted = (
            WantedVolume(template, entry, *own) for entry in template.volumes if (own := storage.bound_volume_of(entry))
        )
        if key not in hanging and deployment.keeps_an_old_pod and (warning := hanging_rollout(fleet, wanted)):
            yield replace(
                warning, remedy=recreate_remedy(template.namespace, template.name, deployment.replicas, is_paused=False)
            )


def hanging_rollout(fleet: Fleet, volumes: Iterable[WantedVolume]) -> Problem | None:
    """The warning, with no remedy, for a Deployment that keeps an old pod and has those volumes."""
    for wanted in volumes:
        if wanted.access is Access.ONE_POD or _may_part_from_its_volume(fleet, wanted):
            where = "" if wanted.access is Access.ONE_POD else " if the new pod lands on another node"
            return Problem(
                Kind.ROLLOUT_WILL_HANG,
                f"The Deployment's next update will hang{where}: the old pod keeps the volume until the new pod runs",
                driver=wanted.volume.driver,
                subject=f"deployment/{wanted.pod.key}",
                detail=f"{wanted} {_who_may_have(wanted)}",
            )
    return None


def _who_may_have(wanted: WantedVolume) -> str:
    return "is for one pod at a time" if wanted.access is Access.ONE_POD else "is for one node at a time"


def _may_part_from_its_volume(fleet: Fleet, wanted: WantedVolume) -> bool:
    """Whether a new pod may land on another node than an old one, where it cannot have the volume too."""
    if wanted.access is Access.MANY_NODES or not fleet.needs_attach(wanted.volume.driver):
        return False
    return not is_tied_to_any_node(fleet, wanted.pod)


def is_shutting_down(pod: Pod, now: float) -> bool:
    return pod.is_terminating and now < pod.grace_ends_at + USUAL_TEARDOWN_SECONDS


def held_by_pod(fleet: Fleet, wanted: WantedVolume, location: VolumeLocation) -> Problem | None:
    """None where no pod on that node has the volume any more."""
    other, node = location.pod, location.node_name
    if other is None:
        return None
    due_after, ends_by_itself, timing = USUAL_MOVE_SECONDS, False, ""
    grace_ends = clock_time(other.grace_ends_at, fleet.snapshot.taken_at)
    if is_shutting_down(other, fleet.snapshot.taken_at):
        cause, timing = "A pod that is shutting down has the volume", f"It should be gone by about {grace_ends}"
        remedy, ends_by_itself = Remedy("Wait. Cutting the shutdown short may lose data"), True
    elif other.is_terminating and other.has_running_container:
        cause, timing = "A pod that does not stop has the volume", f"Its grace period ended at {grace_ends}"
        remedy = Remedy(f"Read the logs of the kubelet and the runtime on {node}. A forced deletion frees nothing")
    elif other.is_terminating:
        return None
    elif other.owner and other.owner.kind == JOB:
        cause, ends_by_itself = "A Job's pod has the volume until it has finished", True
        remedy = Remedy("Wait. For later, give each workload its own claim, or keep both on one node by a pod affinity")
    else:
        (cause, remedy), due_after = _deadlock(fleet, wanted, location, other), SETTLE_SECONDS
    return Problem(
        Kind.VOLUME_HELD_BY_POD,
        cause,
        remedy,
        wanted.volume.driver,
        detail=sentences(f"{wanted} {_who_may_have(wanted)}, and the pod {other.key} has it on {node}", timing),
        held_by=location.held_by,
        ends_by_itself=ends_by_itself,
        due_after=due_after,
    )


def stays_terminating(fleet: Fleet, pod: Pod) -> Problem | None:
    """The wait of a pod that does not let go of its volume on a ready node, where its replacement needs its name."""
    usage, now = fleet.nodes.get(pod.node or ""), fleet.snapshot.taken_at
    is_overdue = not is_shutting_down(pod, now) and now >= pod.deleted_at + USUAL_MOVE_SECONDS
    if not (usage and not usage.node.is_unready and fleet.keeps_name(pod) and is_overdue):
        return None
    for entry in pod.volumes:
        volume, access = fleet.snapshot.storage.bound_volume_of(entry) or (None, Access.MANY_NODES)
        if volume is None or access is Access.MANY_NODES or not usage.node.lists_as_in_use(volume):
            continue
        if pod.has_running_container or all(other.is_terminating for other in usage.pods_with(volume)):
            wanted = WantedVolume(pod, entry, volume, access)
            location = VolumeLocation(usage.node.name, usage.node, [pod], fleet.attachment_of(usage, volume))
            wait = held_by_pod(fleet, wanted, location) or unmount_stuck(wanted, location)
            detail = sentences("The pod stays Terminating, so no replacement is made", wait.detail)
            return replace(wait, detail=detail, due_after=0)
    return None


def unmount_stuck(wanted: WantedVolume, location: VolumeLocation) -> Problem:
    node, driver = location.node_name, wanted.volume.driver
    return Problem(
        Kind.UNMOUNT_STUCK,
        f"The pod's volume is still mounted on {node}, though no pod runs with it there",
        Remedy(
            f"Read the logs of the kubelet and of the node plugin of {driver} on {node}, and look there for a process "
            "that keeps the mount busy",
            risk="Do not force the volume off the node, which is ready: that loses data",
        ),
        driver,
        detail=f"{wanted} waits for the unmount",
        held_by=HeldBy(node),
        attachment=location.attachment_name,
    )


def _deadlock(fleet: Fleet, wanted: WantedVolume, location: VolumeLocation, other: Pod) -> tuple[str, Remedy]:
    """How the two pods came to want one volume, and the remedy."""
    pod = wanted.pod
    workload = workload_of(pod)
    if workload is None or workload != workload_of(other):
        cause = f"Another workload's pod has the volume. {DOES_NOT_END}"
        return cause, _remedy_for_strangers(fleet, wanted, location, other)
    kind, namespace, name = workload
    deployment = fleet.snapshot.deployments.get(f"{namespace}/{name}") if kind == "deployment" else None
    if pod.owner != other.owner and kind == "deployment":
        replicas = deployment.replicas if deployment else sum(pod.owner == other.owner for pod in location.pods)
        remedy = recreate_remedy(namespace, name, replicas, is_paused=bool(deployment and deployment.is_paused))
        remedy = replace(remedy, risk=f"The old pod stops now. {remedy.risk}")
        if deployment is None:
            remedy = replace(remedy, afterwards="If the Deployment is paused, resume it too")
        return "A rolling update waits on itself: the old pod keeps the volume until the new pod runs", remedy
    commands = [kubectl("scale", kind, name, "-n", namespace, "--replicas=1")]
    if kind == "statefulset" and pod.ordinal == 0:  # It removes no pod while its first is not ready.
        others = sorted(other.name for other in location.pods if other.owner == pod.owner)
        commands.append(kubectl("delete", "pod", "-n", namespace, *others, "--wait=false"))
    afterwards = "For more replicas, give each its own claim, as a StatefulSet's volumeClaimTemplates do"
    remedy = Remedy("Scale the workload to one replica", tuple(commands), "This stops all other replicas", afterwards)
    return f"The replicas of one workload share the claim. {DOES_NOT_END}", remedy


def _remedy_for_strangers(fleet: Fleet, wanted: WantedVolume, location: VolumeLocation, other: Pod) -> Remedy:
    pod = wanted.pod
    workload = workload_of(pod)
    if other.owner is None:
        risk = "Deleting the other pod loses its work, as nothing recreates it"
        return Remedy("If the other pod can go, delete it", (delete_pod(other),), risk)
    others_owner = fleet.owner_kind(other)
    # An affinity to a pod that does not come back would keep the workload from running at all.
    if wanted.access is Access.ONE_POD or not (others_owner and others_owner.replaces):
        return Remedy("Give the pod its own claim. Or stop the other workload, which means its downtime")
    if workload is None or pod.names_its_node:
        return Remedy(f"Give the pod its own claim, or recreate it on {location.node_name}, beside the other pod")
    commands = [patch(*workload, {"spec": {"template": {"spec": _beside(pod, location, other)}}})]
    if not pod.deployment:  # Only a Deployment replaces a pod that has not started.
        commands.append(delete_pod(pod))
    risk = (
        "This restarts the workload's pods, replaces any required pod affinity of theirs, and lets them start only "
        "beside the other pod"
    )
    return Remedy("Give the pod its own claim, or keep it on the other pod's node", tuple(commands), risk)


def _beside(pod: Pod, location: VolumeLocation, other: Pod) -> Json:
    """The part of a pod's spec that puts it on the other's node. It follows that pod if labels tell the two apart."""
    is_one_of_a_set = other.owner is not None and other.owner.kind == STATEFUL_SET
    marks = {POD_NAME_LABEL: other.name} if is_one_of_a_set else dict(other.labels)
    if marks.items() <= set(pod.labels):
        labels = location.node.labels if location.node else {}
        return {"nodeSelector": {names.HOSTNAME_LABEL: labels.get(names.HOSTNAME_LABEL, location.node_name)}}
    term: Json = {"labelSelector": {"matchLabels": marks}, "topologyKey": names.HOSTNAME_LABEL}
    if other.namespace != pod.namespace:
        term["namespaces"] = [other.namespace]
    return {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
