"""The pods that wait for a volume or have failed for want of a slot, and the volumes that stay where no pod is."""

from collections import defaultdict
from collections.abc import Container, Iterator

from msgspec.structs import replace

from nodeagent.base.gaps import Missing
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.pods import LIMIT_EXCEEDED
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import HeldBy, Problem, Remedy, explain_command
from nodeagent.fleet.problems.waits.dead import (
    detach_failing,
    force_detach,
    has_lost_its_volume,
    is_in_use_on_a_ready_node,
)
from nodeagent.fleet.problems.waits.diagnosis import Waits
from nodeagent.fleet.problems.waits.held import rollouts_that_will_hang
from nodeagent.limits.volume_attachment import Attachment


def attachment_problems(fleet: Fleet, in_a_pods_way: Container[str | None]) -> Iterator[Problem]:
    """The warnings about VolumeAttachments that no pod's problem names."""
    if fleet.snapshot.lacks(Missing.SOME_OBJECTS):  # Any attachment may have a pod or a node that was not saved.
        return
    named = set()
    for attachment in fleet.snapshot.attachments.values():
        if attachment.name not in in_a_pods_way and (wait := _trouble_of(fleet, attachment)):
            named.add(attachment.name)
            yield replace(wait, subject=f"volumeattachment/{attachment.name}", node=attachment.node, only_warns=True)
    for usage in fleet.nodes.values():
        for volume, attachment in usage.attachments.items():
            is_named = attachment.name in in_a_pods_way or attachment.name in named
            if not is_named and _is_left_over(fleet, usage, volume, attachment):
                yield _leftover(attachment)


def _trouble_of(fleet: Fleet, attachment: Attachment) -> Problem | None:
    now = fleet.snapshot.taken_at
    if attachment.is_detach_failing(now):
        return detach_failing(fleet, attachment, _volume_name(attachment))
    may_have_a_new_node = attachment.created > now  # One that came after the nodes were listed.
    if attachment.node in fleet.nodes or attachment.is_deleted or may_have_a_new_node:
        return None
    # Any other volume Kubernetes detaches six minutes after its node went, and no object says when that was.
    if not has_lost_its_volume(fleet, attachment):
        return None
    return Problem(
        Kind.ATTACHMENT_ORPHANED,
        f"A volume is attached to {attachment.node}, a node that is gone",
        force_detach([attachment], "the machine is off or deleted"),
        attachment.driver,
        detail=f"The PersistentVolume {attachment.persistent_volume} is gone too, so Kubernetes will not detach it",
        held_by=HeldBy(attachment.node),
    )


def _volume_name(attachment: Attachment) -> str:
    return f"Volume {attachment.persistent_volume}" if attachment.persistent_volume else "An inline volume"


def _is_left_over(fleet: Fleet, usage: NodeUsage, volume: Volume, attachment: Attachment) -> bool:
    """After every pod's end, the Node lists its volume for some seconds more, and then a detach begins."""
    if usage.is_shared(volume) or attachment.is_deleted or attachment.created > fleet.snapshot.taken_at:
        return False
    return not usage.node.lists_as_attached(volume) and not is_in_use_on_a_ready_node(fleet, attachment)


def _leftover(attachment: Attachment) -> Problem:
    return Problem(
        Kind.ATTACHMENT_LEFTOVER,
        "A VolumeAttachment takes a slot for no pod, and nothing is detaching it",
        force_detach([attachment], "this lasts, and that the node has not mounted the volume"),
        attachment.driver,
        f"volumeattachment/{attachment.name}",
        attachment.node,
        detail=f"{_volume_name(attachment)} of {attachment.driver} is on {attachment.node}",
    )


def volume_problems(fleet: Fleet) -> Iterator[Problem]:
    attachments_in_the_way, hanging_deployments = set(), set()
    for pod, wait in Waits(fleet).reported():
        yield replace(wait, subject=f"pod/{pod.key}", node=pod.node)
        attachments_in_the_way.add(wait.attachment)
        if wait.kind is Kind.VOLUME_HELD_BY_POD:
            hanging_deployments.add(f"{pod.namespace}/{pod.deployment}")
    yield from _failed_pods(fleet)
    yield from attachment_problems(fleet, attachments_in_the_way)
    yield from rollouts_that_will_hang(fleet, hanging_deployments)


def _failed_pods(fleet: Fleet) -> Iterator[Problem]:
    """One problem for each full node whose kubelet has failed pods, since a ReplicaSet's failed pods pile up."""
    by_node = defaultdict(list)
    for _, pod in sorted(fleet.snapshot.failed_pods.items()):
        by_node[pod.node].append(pod)
    for node, pods in by_node.items():
        drivers = {volume.driver for pod in pods for volume in fleet.volumes_of(pod)}
        cause = "The node was full, so its kubelet failed pods. More will fail while its CSINode count is too high"
        detail = f"{plural(len(pods), 'pod')} failed with {LIMIT_EXCEEDED}: {some_of([pod.key for pod in pods])}"
        remedy = Remedy("Ask what to do", (explain_command(pods[0]),))
        driver = min(drivers) if len(drivers) == 1 else None
        yield Problem(Kind.PODS_FAILED_AT_LIMIT, cause, remedy, driver, f"node/{node}", node, detail=detail)
