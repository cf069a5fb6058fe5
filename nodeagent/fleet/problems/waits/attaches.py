"""The waits for an attach: it fails, the node is full, or a component that attaches is not there."""

import functools
from collections.abc import Hashable

from msgspec.structs import replace

from nodeagent.base.text import brief, plural
from nodeagent.fleet.model.attaches import FailedAttach, is_enforced, replacement_shares_a_volume
from nodeagent.fleet.model.pods import JOB, STATEFUL_SET
from nodeagent.fleet.model.selectors import tolerates
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Access
from nodeagent.fleet.model.waste import lost_slots
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import (
    USUAL_MOVE_SECONDS,
    HeldBy,
    Problem,
    Remedy,
    delete_pod,
    kubectl,
    quoted,
    sentences,
)
from nodeagent.fleet.problems.waits.dead import force_detach
from nodeagent.fleet.problems.waits.wait import (
    DOES_NOT_END,
    SETTLE_SECONDS,
    VolumeLocation,
    WantedVolume,
    waiting_since,
)
from nodeagent.fleet.scheduling.needs import CORDON, is_tied_to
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
    AttachCause.HUNG: _READ_THE_LOG,
    AttachCause.OTHER: (
        f"{_READ_THE_LOG}. If the cloud's words mean that the node is full, see docs/stuck-pods.md#the-attach-fails"
    ),
}
_DETACH_ELSEWHERE = Remedy(
    "Find the machine in the cloud's console, stop what uses the volume, and detach it there",
    risk=(
        "Retrying cannot help while another machine has the volume. A detach loses data if that machine still writes "
        "to it"
    ),
)
_OF_THE_ACCOUNT = (AttachCause.THROTTLED, AttachCause.ACCOUNT_QUOTA)

FREE_A_SLOT = "free a slot: move another pod away, or detach a foreign disk"


def attach_failing(
    failed: FailedAttach,
    location: VolumeLocation | None = None,
    access: Access = Access.ONE_NODE,
    is_stray: bool = False,
) -> Problem:
    """`location` is another node that has the volume, and `is_stray` says that only its VolumeAttachment does."""
    attachment, driver, node = failed.attachment, failed.volume.driver, failed.usage.node.name
    cause, ends_by_itself = attachment.cause, attachment.cause is AttachCause.THROTTLED
    if access is Access.MANY_NODES and cause is not AttachCause.ATTACHED_ELSEWHERE:
        location = None
    opening = f"its volume {failed.volume.handle} does not attach to {node}"
    remedy = (
        _DETACH_ELSEWHERE if cause is AttachCause.ATTACHED_ELSEWHERE else Remedy(_ADVICE[cause].format(driver=driver))
    )
    if failed.is_out_of_date:
        opening = f"its volume {failed.volume.handle} was refused by {node}, where a slot has since come free"
        remedy = Remedy("Wait. The refusal is out of date, and the next retry, within five minutes, should work")
        ends_by_itself = True
    elif attachment.error and attachment.error.is_the_attachers_own:
        remedy = Remedy("Wait. The CSINode has the driver again, and the next retry comes within five minutes")
        ends_by_itself = True
    elif location and _says_elsewhere(attachment):
        cause, remedy = AttachCause.ATTACHED_ELSEWHERE, _remedy_beside(location, access, is_stray)
    elif location and is_stray:
        other = _remedy_beside(location, access, is_stray)
        remedy = Remedy(f"{remedy}. Perhaps the cause is another. {other}", other.commands)
    # Kubernetes held the attach back for a detach, and made it when that timed out. The error outlasts the detach.
    follows_a_detach = attachment.created >= waiting_since(failed.pod) + SLOW_SECONDS
    may_be_stale = cause is AttachCause.ATTACHED_ELSEWHERE and location is None and follows_a_detach
    return Problem(
        Kind.ATTACH_FAILING,
        f"{opening}. {last_answer(failed)}",
        remedy,
        driver,
        held_by=location.held_by if location else HeldBy(),
        ends_by_itself=ends_by_itself,
        cause_name=cause,
        shared_cause=_shared_cause(failed, cause, remedy),
        attachment=location.attachment_name if location else None,
        due_after=USUAL_MOVE_SECONDS if may_be_stale else 0,
    )


def held_beside(failed: FailedAttach, held: Problem) -> Problem | None:
    """The wait for a volume that is held, and whose attach fails too. None where only that failure is a fault."""
    is_a_result = _says_elsewhere(failed.attachment)
    if held.kind is Kind.VOLUME_DELAYED:
        return held if is_a_result else None
    if is_a_result or failed.attachment.error is None:
        return replace(held, due_after=0)
    cause = f"{held.cause}. Its attach to {failed.usage.node.name} fails too. {last_answer(failed)}"
    return replace(held, cause=cause, due_after=0)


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


def _remedy_beside(location: VolumeLocation, access: Access, is_stray: bool) -> Remedy:
    if is_stray and location.attachment:
        stray = f"A VolumeAttachment that Kubernetes ignores has it on {location.node_name}, and no retry mends that"
        remedy = force_detach([location.attachment], f"{location.node_name} has not mounted it")
        return replace(remedy, risk=sentences(stray, remedy.risk))
    if access is Access.MANY_NODES:
        return Remedy(
            f"Retrying cannot help while {location.node_name} has it. Its PersistentVolume's access modes allow many "
            "nodes, and the disk does not. Keep its pods on one node, or use storage that can be shared"
        )
    return _DETACH_ELSEWHERE


def _shared_cause(failed: FailedAttach, cause: AttachCause, remedy: Remedy) -> Hashable:
    driver, error = failed.volume.driver, failed.attachment.error
    if cause in _OF_THE_ACCOUNT:
        return driver, cause
    words = error.message.replace(failed.volume.handle, "") if error and cause is AttachCause.OTHER else ""
    return driver, cause, failed.usage.node.name, remedy, words


def pod_stuck(fleet: Fleet, stuck: FailedAttach) -> Problem:
    remedy = _remedy_for_stuck(fleet, stuck)
    if stuck.load.is_stated and (stuck.load.excess() or 0) <= 0:
        first = "By the cloud's maximum it fits, so if a pod has just left, first wait five minutes"
        remedy = replace(remedy, advice=sentences(first, remedy.advice))
    return Problem(Kind.POD_STUCK, why_stuck(stuck), remedy, stuck.volume.driver, due_after=0)


def why_stuck(stuck: FailedAttach) -> str:
    return f"{stuck.usage.node.name} is full. {_load_text(stuck)}. {last_answer(stuck)}"


def _load_text(stuck: FailedAttach) -> str:
    usage, driver, load = stuck.usage, stuck.volume.driver, stuck.load
    unattached = max(load.waiting, usage.bound(driver) - load.attached)  # Some may have no VolumeAttachment yet.
    others = {"refused": load.refused, "waiting": unattached - load.refused}
    counts = [f"{plural(load.attached, 'volume')} of {driver} attached"]
    counts += [f"{count} {state}" for state, count in others.items() if count]
    limit = usage.limit(driver)
    published = "no limit" if limit.published is None else f"a limit of {limit.published}"
    text = f"It has {' and '.join(counts)}, with {published}"
    if (decision := usage.node.decisions.get(driver)) and decision.learned is not None:
        text += f" from a learned ceiling of {decision.learned}"
    if limit.is_capped_by_table:
        text += f", though by the table a {usage.node.machine_type} holds {limit.by_table} at most"
    if lost := lost_slots([usage], driver):
        text += f", and loses slots to {lost}"
    return text


def _remedy_for_stuck(fleet: Fleet, stuck: FailedAttach) -> Remedy:
    pod, node = stuck.pod, stuck.usage.node
    if is_tied_to(fleet, pod, node) or pod.belongs_to_its_node:
        return Remedy(f"It can run only there, so {FREE_A_SLOT}")
    owner_kind = fleet.owner_kind(pod)
    if pod.owner and owner_kind and not owner_kind.replaces:
        loss = f": {owner_kind.loss}" if owner_kind.loss else ", and the pod may not be made again"
        owner = brief(f"{pod.owner.kind} {pod.owner.name}")
        return Remedy(
            f"First {FREE_A_SLOT}. Its owner is the {owner}. If you delete the pod, its work may be lost{loss}"
        )

    delete = quoted(delete_pod(pod))
    if pod.owner is None:
        delete += " and create it again, as nothing else will"
    elif pod.owner.kind == JOB:
        delete += ", which its Job may count as a failure"
    elif pod.ordinal > 0 and (pod.owner.kind == STATEFUL_SET or (owner_kind and owner_kind.is_ordered)):
        delete += " once its StatefulSet's earlier pods are ready, or it may not be made again"
    elif owner_kind and owner_kind.waits_for_pending:
        delete += " and the same for its owner's other stuck pods, since none is made again while one is Pending"
    if is_enforced(fleet, stuck) and not replacement_shares_a_volume(fleet, stuck):
        return Remedy(f"Run {delete}. The node's count keeps it from returning", (delete_pod(pod),))
    if tolerates(pod.constraints.tolerations, CORDON):
        return Remedy(f"A replacement would return, even to a cordoned node. So {FREE_A_SLOT}")
    why = "shares its volume" if is_enforced(fleet, stuck) else "would seem to the scheduler to fit there"
    cordon = kubectl("cordon", node.name)
    return Remedy(
        f"A replacement {why}, and would return. So run {quoted(cordon)}, then {delete}. "
        "Uncordon the node once the replacement is placed",
        (cordon, delete_pod(pod)),
    )


def driver_missing(usage: NodeUsage, driver: str) -> Problem | None:
    if not usage.lacks_driver(driver):
        return None
    node = usage.node.name
    return Problem(
        Kind.DRIVER_MISSING,
        f"its node {node} does not run the CSI driver {driver}: the CSINode has no entry for it. {DOES_NOT_END}",
        Remedy(
            f"If the driver's node plugin has a pod on {node}, read its log and its registrar's. If it has none, "
            "let its DaemonSet select the node and tolerate its taints"
        ),
        driver,
        shared_cause=(driver, node),
    )


def attacher_down(unanswered: Attachment, now: float) -> Problem | None:
    return _attacher_down(unanswered.driver) if now >= unanswered.created + SETTLE_SECONDS else None


@functools.lru_cache  # Every new pod of the cluster has the same.
def _attacher_down(driver: str) -> Problem:
    return Problem(
        Kind.ATTACHER_DOWN,
        f"nobody has taken up the VolumeAttachment of its volume, so the attacher of {driver} is down or far behind. "
        f"{DOES_NOT_END} while the attacher is down",
        Remedy(
            "See that the driver's controller plugin runs, and read the log of its container csi-attacher. If the "
            "driver needs no attach, its CSIDriver must say `attachRequired: false`"
        ),
        driver,
        shared_cause=driver,
    )


def controller_manager_down(wanted: WantedVolume, sign: str, held_by: HeldBy | None = None) -> Problem:
    return Problem(
        Kind.ATTACHER_DOWN,
        f"{sign}. So Kubernetes's attach/detach controller is not at work. {DOES_NOT_END}, unless a detach has just "
        "ended after failures: that controller then pauses for two minutes",
        Remedy(
            "See that kube-controller-manager runs and has a leader, and read its log. On a managed cluster, ask the "
            "provider"
        ),
        wanted.volume.driver,
        held_by=held_by or HeldBy(),
        shared_cause="kube-controller-manager",
    )
