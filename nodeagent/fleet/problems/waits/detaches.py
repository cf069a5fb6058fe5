"""The volumes that no pod holds, and that stay attached: their detach fails, or their node is gone."""

from collections.abc import Iterable

from nodeagent.base.text import brief, clock_time
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.commands import kubectl
from nodeagent.fleet.problems.kinds import Blockage, HeldBy, Kind
from nodeagent.fleet.problems.waits.wait import DOES_NOT_END, SETTLE_SECONDS, Holder, Wait, Wanted
from nodeagent.limits.volume_attachment import Attachment, attachment_name

FORCE_DETACH_SECONDS = 360  # From when no pod wants the volume of a node that is unready or gone.


def detach_failing(fleet: Fleet, attachment: Attachment, volume_words: str) -> Wait:
    driver, node = attachment.driver, attachment.node
    if attachment.detach_error:
        answer = f'The cloud says: "{brief(attachment.detach_error)}"'
    else:
        answer = f"The detach has had no answer since {clock_time(attachment.deleted_at, fleet.snapshot.taken_at)}"
    slot = ", where it still takes a slot" if node in fleet.nodes else ", which is gone"
    return Wait(
        Kind.DETACH_FAILING,
        f"{volume_words} does not detach from {node}{slot}. {answer}. It ends only when a retry succeeds",
        _advice_for_detach(fleet, attachment),
        driver,
        Blockage(HeldBy(node)),
        shared_cause=(driver, node, has_lost_its_volume(fleet, attachment) and attachment.name),
        attachment=attachment.name,
        patience=0,
    )


def _advice_for_detach(fleet: Fleet, attachment: Attachment) -> str:
    if not has_lost_its_volume(fleet, attachment) or is_in_use_on_a_ready_node(fleet, attachment):
        return (
            f"See that the controller plugin of {attachment.driver} runs, and mend what its log names. Removing the "
            "VolumeAttachment's finalizer would detach nothing, and hide which node has the volume"
        )
    release = kubectl(
        "patch", "volumeattachment", attachment.name, "--type=merge", "-p", '{"metadata":{"finalizers":null}}'
    )
    return (
        "Its PersistentVolume is gone, so the attacher cannot detach it. A detach loses data if the machine still "
        f"writes to the disk. Detach it in the cloud's console, and only then run {release}"
    )


def has_lost_its_volume(fleet: Fleet, attachment: Attachment) -> bool:
    return attachment.persistent_volume is not None and attachment.persistent_volume not in fleet.snapshot.volumes


def is_in_use_on_a_ready_node(fleet: Fleet, attachment: Attachment) -> bool:
    node = fleet.snapshot.nodes.get(attachment.node)
    if node is None or node.is_unready or attachment.driver not in node.listed:
        return False
    if volume := fleet.attachments.volume_of(attachment):
        return node.lists_as_in_use(volume)
    handles = node.listed[attachment.driver].in_use
    return any(attachment_name(handle, attachment.driver, node.name) == attachment.name for handle in handles)


def orphaned(fleet: Fleet, wanted: Wanted, holder: Holder) -> Wait:
    """The wait for a volume whose node is gone."""
    usage = fleet.nodes.get(wanted.pod.node or "")
    if holder.pod:
        ends_by_itself = True
        ending = f"Kubernetes removes its pod {holder.pod.key} within two minutes, and detaches it six minutes later"
    elif usage and fleet.attachment_of(usage, wanted.volume):
        ends_by_itself, ending = False, f"Kubernetes ignores that VolumeAttachment. {DOES_NOT_END}"
    else:
        ends_by_itself, ending = forced_detach_ending(fleet, replaced_at(fleet, wanted.pod))
    is_safe = "the machine is off or deleted" + (", and that the pod has gone" if holder.pod else "")
    return Wait(
        Kind.ATTACHMENT_ORPHANED,
        f"{wanted} is held by {holder.node_name}, a node that is gone. {ending}",
        force_detach(fleet.attachments.on_gone_node(holder.node_name), is_safe) if holder.attachment else "Wait",
        wanted.volume.driver,
        Blockage(holder.held_by, ends_by_itself),
        shared_cause=holder.node_name,
        attachment=holder.attachment_name,
        patience=SETTLE_SECONDS,
    )


def force_detach(attachments: Iterable[Attachment], is_safe: str) -> str:
    """The advice to delete VolumeAttachments, which skips all of Kubernetes's checks."""
    delete = kubectl("delete", "volumeattachment", *sorted(each.name for each in attachments), "--wait=false")
    return f"A forced detach loses data if the machine still writes. Make sure that {is_safe}. Only then run {delete}"


def forced_detach_ending(fleet: Fleet, unwanted_since: float | None) -> tuple[bool, str]:
    """Whether Kubernetes will detach a volume that no pod wants from a node that does not let go, and when in words.

    A restart of the controller manager starts the six minutes afresh, and a flag can switch them off.
    """
    now = fleet.snapshot.taken_at
    if unwanted_since is None:
        return True, "It ends by itself six minutes after the old pod went, unless forced detaches are switched off"
    due = unwanted_since + FORCE_DETACH_SECONDS
    if now >= due + FORCE_DETACH_SECONDS:
        return False, f"Kubernetes should have detached it at about {clock_time(due, now)}, so that may be switched off"
    if now >= due:
        return True, "It is due to end by itself now, or six minutes after a restart of the controller manager"
    return True, f"It ends by itself at about {clock_time(due, now)}, six minutes after the old pod let go"


def replaced_at(fleet: Fleet, pod: Pod) -> float | None:
    """When the pod's forerunner went, where its owner waits for that. No object records it otherwise."""
    return pod.created if fleet.keeps_name(pod) else None
