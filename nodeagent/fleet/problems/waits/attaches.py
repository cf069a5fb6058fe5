"""The wait of a pod whose attach fails on a node that is not full."""

from collections.abc import Hashable

from msgspec.structs import replace

from nodeagent.base.text import brief
from nodeagent.fleet.model.failed_attaches import FailedAttach
from nodeagent.fleet.model.volumes import Access
from nodeagent.fleet.problems.kinds import Blockage, HeldBy, Kind
from nodeagent.fleet.problems.waits.detaches import force_detach
from nodeagent.fleet.problems.waits.wait import USUAL_MOVE_SECONDS, Holder, Wait, waiting_since
from nodeagent.limits.volume_attachment import SLOW_SECONDS, Attachment
from nodeagent.rules.attach_errors import AttachCause

_READ_THE_LOG = "Look at the log of {driver}'s controller plugin. Kubernetes keeps trying"
_ADVICE = {
    AttachCause.THROTTLED: (
        "The cloud is throttling this account, so another node will not help. It ends by itself, at a retry within "
        "five minutes of the load falling. If it lasts, find what else calls the cloud's API, or have its rate raised"
    ),
    AttachCause.ACCOUNT_QUOTA: (
        "The cloud account's quota is used up, so neither retrying nor another node will help. Have it raised"
    ),
    AttachCause.WRONG_ZONE: (
        "Retrying cannot help: the volume is in another zone than the node. Give the PersistentVolume a node affinity "
        "for the volume's zone, or the workload a nodeSelector for it, and replace the pod"
    ),
    AttachCause.WRONG_DISK_TYPE: (
        "Retrying cannot help: this machine type cannot attach that type of disk. A node of another family can. Give "
        "the workload a nodeSelector for such nodes, and replace the pod"
    ),
    AttachCause.ATTACHED_ELSEWHERE: (
        "Retrying cannot help while another machine has the volume. A detach loses data if that machine still writes "
        "to it. Find the machine in the cloud's console, stop what uses the volume, and detach it there"
    ),
    AttachCause.HUNG: _READ_THE_LOG,
    AttachCause.OTHER: (
        f"{_READ_THE_LOG}. If the cloud's words mean that the node is full, see docs/stuck-pods.md#the-attach-fails"
    ),
}
_OF_THE_ACCOUNT = (AttachCause.THROTTLED, AttachCause.ACCOUNT_QUOTA)


def attach_failing(
    failed: FailedAttach, holder: Holder | None = None, access: Access = Access.ONE_NODE, is_stray: bool = False
) -> Wait:
    """`holder` is another node that has the volume, and `is_stray` says that only its VolumeAttachment does."""
    attachment, driver, node = failed.attachment, failed.volume.driver, failed.usage.node.name
    cause, ends_by_itself = attachment.cause, attachment.cause is AttachCause.THROTTLED
    if access is Access.MANY_NODES and cause is not AttachCause.ATTACHED_ELSEWHERE:
        holder = None
    opening = f"its volume {failed.volume.handle} does not attach to {node}"
    advice = _ADVICE[cause].format(driver=driver)
    if failed.is_out_of_date:
        opening = f"its volume {failed.volume.handle} was refused by {node}, where a slot has since come free"
        advice = "Wait. The refusal is out of date, and the next retry, within five minutes, should work"
        ends_by_itself = True
    elif attachment.error and attachment.error.is_the_attachers_own:
        advice = "Wait. The CSINode has the driver again, and the next retry comes within five minutes"
        ends_by_itself = True
    elif holder and _says_elsewhere(attachment):
        cause, advice = AttachCause.ATTACHED_ELSEWHERE, _advice_beside(holder, access, is_stray)
    elif holder and is_stray:
        advice += f". Perhaps the cause is another. {_advice_beside(holder, access, is_stray)}"
    # Kubernetes held the attach back for a detach, and made it when that timed out. The error outlasts the detach.
    follows_a_detach = attachment.created >= waiting_since(failed.pod) + SLOW_SECONDS
    may_be_stale = cause is AttachCause.ATTACHED_ELSEWHERE and holder is None and follows_a_detach
    return Wait(
        Kind.ATTACH_FAILING,
        f"{opening}. {last_answer(failed)}",
        advice,
        driver,
        Blockage(holder.held_by if holder else HeldBy(), ends_by_itself, cause),
        shared_cause=_shared_cause(failed, cause, advice),
        attachment=holder.attachment_name if holder else None,
        patience=USUAL_MOVE_SECONDS if may_be_stale else 0,
    )


def held_beside(failed: FailedAttach, held: Wait) -> Wait | None:
    """The wait for a volume that is held, and whose attach fails too. None where only that failure is a fault."""
    is_a_result = _says_elsewhere(failed.attachment)
    if held.kind is Kind.VOLUME_DELAYED:
        return held if is_a_result else None
    if is_a_result or failed.attachment.error is None:
        return replace(held, patience=0)
    cause = f"{held.cause}. Its attach to {failed.usage.node.name} fails too. {last_answer(failed)}"
    return replace(held, cause=cause, patience=0)


def _says_elsewhere(attachment: Attachment) -> bool:
    """Whether the error fits a volume that another node has. CSI prescribes a code for that, which has other uses."""
    has_the_code = attachment.error is not None and "code = FailedPrecondition" in attachment.error.message
    return attachment.cause is AttachCause.ATTACHED_ELSEWHERE or has_the_code


def last_answer(failed: FailedAttach) -> str:
    error = failed.attachment.error
    if error is None:
        return "The attach has had no answer for over two minutes"
    if error.is_the_attachers_own:
        return f'The last retry did not reach the cloud, as the attacher found that "{brief(error.message)}"'
    return f'The cloud {"said" if failed.is_out_of_date else "says"}: "{brief(error.message)}"'


def _advice_beside(holder: Holder, access: Access, is_stray: bool) -> str:
    if is_stray and holder.attachment:
        stray = f"A VolumeAttachment that Kubernetes ignores has it on {holder.node_name}, and no retry mends that"
        return f"{stray}. {force_detach([holder.attachment], f'{holder.node_name} has not mounted it')}"
    if access is Access.MANY_NODES:
        return (
            f"Retrying cannot help while {holder.node_name} has it. Its PersistentVolume's access modes allow many "
            "nodes, and the disk does not. Keep its pods on one node, or use storage that can be shared"
        )
    return _ADVICE[AttachCause.ATTACHED_ELSEWHERE]


def _shared_cause(failed: FailedAttach, cause: AttachCause, advice: str) -> Hashable:
    driver, error = failed.volume.driver, failed.attachment.error
    if cause in _OF_THE_ACCOUNT:
        return driver, cause
    words = error.message.replace(failed.volume.handle, "") if error and cause is AttachCause.OTHER else ""
    return driver, cause, failed.usage.node.name, advice, words
