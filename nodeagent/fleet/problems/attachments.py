"""The VolumeAttachments that no pod has. Each is a warning, since a pod that waits for one is a problem of its own."""

from collections.abc import Container, Iterator

from msgspec.structs import replace

from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Blockage, HeldBy, Kind, Problem
from nodeagent.fleet.problems.waits.detaches import (
    detach_failing,
    force_detach,
    has_lost_its_volume,
    is_in_use_on_a_ready_node,
)
from nodeagent.fleet.problems.waits.wait import Wait
from nodeagent.limits.volume_attachment import Attachment


def attachment_problems(fleet: Fleet, in_a_pods_way: Container[str | None]) -> Iterator[Problem]:
    named = set()
    for attachment in fleet.snapshot.attachments.values():
        if attachment.name not in in_a_pods_way and (wait := _trouble_of(fleet, attachment)):
            named.add(attachment.name)
            yield replace(wait, only_warns=True).as_problem(f"volumeattachment/{attachment.name}", attachment.node)
    for usage in fleet.nodes.values():
        for volume, attachment in usage.attachments.items():
            if not usage.is_shared(volume):
                yield _leftover(fleet, attachment, attachment.name in in_a_pods_way or attachment.name in named)


def _trouble_of(fleet: Fleet, attachment: Attachment) -> Wait | None:
    now = fleet.snapshot.taken_at
    if attachment.is_detach_failing(now):
        return detach_failing(fleet, attachment, _volume_words(attachment))
    may_have_a_new_node = attachment.created > now  # One that came after the nodes were listed.
    if attachment.node in fleet.nodes or attachment.is_deleted or may_have_a_new_node:
        return None
    ends_by_itself = not has_lost_its_volume(fleet, attachment)
    ending = "Kubernetes detaches it six minutes after its pods have gone, unless it has lost track of it"
    return Wait(
        Kind.ATTACHMENT_ORPHANED,
        f"{_volume_words(attachment)} is held by {attachment.node}, a node that is gone. "
        + (ending if ends_by_itself else "Its PersistentVolume is gone too, so it does not end by itself"),
        force_detach(fleet.attachments.on_gone_node(attachment.node), "the machine is off or deleted"),
        attachment.driver,
        Blockage(HeldBy(attachment.node), ends_by_itself),
        shared_cause=attachment.node,
    )


def _volume_words(attachment: Attachment) -> str:
    return f"the volume {attachment.persistent_volume}" if attachment.persistent_volume else "an inline volume"


def _leftover(fleet: Fleet, attachment: Attachment, is_repeated: bool) -> Problem:
    if attachment.is_deleted:
        remedy = "If its detach does not end, read the log of the driver's controller plugin"
    elif is_in_use_on_a_ready_node(fleet, attachment):
        remedy = "The node lists it as in use. If that stays, read the logs of its kubelet and the driver's node plugin"
    else:
        remedy = (
            "A forced detach loses data if the machine still writes. If it stays, make sure that the node has "
            "unmounted the volume, and only then delete the VolumeAttachment"
        )
    node, driver = attachment.node, attachment.driver
    message = f"{driver}: takes a slot on {node} for no pod. {remedy}"
    subject = f"volumeattachment/{attachment.name}"
    return Problem(Kind.ATTACHMENT_LEFTOVER, subject, message, node, driver, is_repeated=is_repeated)
