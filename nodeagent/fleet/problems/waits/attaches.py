"""The waits for an attach: it fails, the node is full, or a component that attaches is not there."""

import functools

from msgspec.structs import replace

from nodeagent.base.text import brief, plural
from nodeagent.fleet.model.attaches import FailedAttach, is_enforced, replacement_shares_a_volume
from nodeagent.fleet.model.pods import JOB, STATEFUL_SET, Pod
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
    list_pods_on,
    sentences,
)
from nodeagent.fleet.problems.waits.dead import force_detach
from nodeagent.fleet.problems.waits.wait import (
    SETTLE_SECONDS,
    START_THE_PLUGIN,
    VolumeLocation,
    WantedVolume,
    waiting_since,
)
from nodeagent.fleet.scheduling.needs import CORDON, is_tied_to
from nodeagent.limits.volume_attachment import SLOW_SECONDS, Attachment
from nodeagent.rules.attach_errors import AttachCause
from nodeagent.rules.owners import OwnerKind

_READ_THE_LOG = "Read the log of the controller plugin of {driver}. Kubernetes keeps trying"
_CAUSES = {
    AttachCause.THROTTLED: "because the cloud is throttling this account",
    AttachCause.ACCOUNT_QUOTA: "because the cloud account's quota is used up",
    AttachCause.WRONG_ZONE: "because it is in another zone than the node",
    AttachCause.WRONG_DISK_TYPE: "because the node's machine type cannot take that type of disk",
    AttachCause.ATTACHED_ELSEWHERE: "because another machine has it",
}
_ADVICE = {
    AttachCause.THROTTLED: (
        "Wait: a retry comes within five minutes of the load falling, and another node will not help. If this lasts, "
        "find what else calls the cloud's API, or have its rate limit raised"
    ),
    AttachCause.ACCOUNT_QUOTA: "Have the quota raised. Neither retrying nor another node will help",
    AttachCause.WRONG_ZONE: (
        "Give the PersistentVolume a node affinity for the volume's zone, or the workload a nodeSelector for that "
        "zone. Then recreate the pod"
    ),
    AttachCause.WRONG_DISK_TYPE: "Give the workload a nodeSelector for another machine family. Then recreate the pod",
    AttachCause.HUNG: _READ_THE_LOG,
    AttachCause.OTHER: f"{_READ_THE_LOG}. If the error means a full node, see docs/reference/problems.md#attachfailing",
}
_DETACH_ELSEWHERE = Remedy(
    "Find the machine in the cloud's console, stop what uses the volume, and detach the volume there",
    risk="A detach loses data if that machine still writes to the volume",
)

FREE_A_SLOT = "free a slot: move another pod away, or detach a disk that Kubernetes did not attach"


def attach_error(cause: AttachCause, driver: str | None, detail: str) -> Problem:
    """The wait for an attach that fails, as far as its error alone tells."""
    advice = _ADVICE.get(cause, "").format(driver=driver or "the CSI driver")
    return Problem(
        Kind.ATTACH_FAILING,
        ", ".join(filter(None, ("The pod's volume does not attach", _CAUSES.get(cause)))),
        Remedy(advice) if advice else _DETACH_ELSEWHERE,
        driver,
        detail=detail,
        ends_by_itself=cause is AttachCause.THROTTLED,
        cause_name=cause,
    )


def attach_failing(
    failed: FailedAttach,
    location: VolumeLocation | None = None,
    access: Access = Access.ONE_NODE,
    is_stray: bool = False,
) -> Problem:
    """`location` is another node that has the volume, and `is_stray` says that only its VolumeAttachment does."""
    attachment, driver, cause = failed.attachment, failed.volume.driver, failed.attachment.cause
    if access is Access.MANY_NODES and cause is not AttachCause.ATTACHED_ELSEWHERE:
        location = None
    detail = f"Volume {failed.volume.handle}, on {failed.usage.node.name}. {last_answer(failed)}"
    wait = attach_error(cause, driver, detail)
    if failed.is_out_of_date:
        remedy = Remedy("Wait. A slot has come free since, so the next retry, within five minutes, should work")
        wait = replace(wait, remedy=remedy, ends_by_itself=True)
    elif attachment.error and attachment.error.is_the_attachers_own:
        remedy = Remedy("Wait. The CSINode has the CSI driver again, and the next retry comes within five minutes")
        wait = replace(wait, remedy=remedy, ends_by_itself=True)
    elif location and _says_elsewhere(attachment):
        cause = AttachCause.ATTACHED_ELSEWHERE
        wait = replace(attach_error(cause, driver, detail), remedy=_remedy_beside(location, access, is_stray))
    elif location and is_stray:
        other = _remedy_beside(location, access, is_stray)
        wait = replace(wait, remedy=replace(other, advice=f"{wait.remedy}. Or the cause is another. {other.advice}"))
    # Kubernetes held the attach back for a detach, and made it when that timed out. The error outlasts the detach.
    follows_a_detach = attachment.created >= waiting_since(failed.pod) + SLOW_SECONDS
    may_be_stale = cause is AttachCause.ATTACHED_ELSEWHERE and location is None and follows_a_detach
    return replace(
        wait,
        held_by=location.held_by if location else HeldBy(),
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
    detail = f"{held.detail}. The attach to {failed.usage.node.name} fails too. {last_answer(failed)}"
    return replace(held, detail=detail, due_after=0)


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
        stray = f"A VolumeAttachment that Kubernetes ignores has the volume on {location.node_name}"
        remedy = force_detach([location.attachment], f"{location.node_name} has not mounted the volume")
        return replace(remedy, advice=sentences(stray, remedy.advice))
    if access is Access.MANY_NODES:
        return Remedy(
            f"The PersistentVolume's access modes allow many nodes, but the disk does not, and {location.node_name} "
            "has it. Keep its pods on one node, or use storage that can be shared"
        )
    return _DETACH_ELSEWHERE


def pod_stuck(fleet: Fleet, stuck: FailedAttach) -> Problem:
    remedy = _remedy_for_stuck(fleet, stuck)
    if stuck.load.is_stated and (stuck.load.excess() or 0) <= 0:
        first = "By the cloud's maximum the pod fits, so if another pod has just left, first wait five minutes"
        remedy = replace(remedy, advice=sentences(first, remedy.advice))
    return Problem(Kind.POD_STUCK, _full(stuck), remedy, stuck.volume.driver, detail=last_answer(stuck), due_after=0)


def why_stuck(stuck: FailedAttach) -> str:
    return f"{_full(stuck)}. {last_answer(stuck)}"


def _full(stuck: FailedAttach) -> str:
    return f"Node {stuck.usage.node.name} is full. {_load_text(stuck)}"


def _load_text(stuck: FailedAttach) -> str:
    usage, driver, load = stuck.usage, stuck.volume.driver, stuck.load
    unattached = max(load.waiting, usage.bound(driver) - load.attached)  # Some may have no VolumeAttachment yet.
    others = {"refused": load.refused, "waiting": unattached - load.refused}
    counts = [f"{plural(load.attached, 'volume')} of {driver} attached"]
    counts += [f"{count} {state}" for state, count in others.items() if count]
    limit = usage.limit(driver)
    number = "limit" if usage.node.has_report else "CSINode count"
    published = "no limit" if limit.published is None else f"a {number} of {limit.published}"
    if limit.published is None and not usage.csinode.is_known:
        published = "an unknown CSINode count"
    text = f"It has {' and '.join(counts)}, with {published}"
    if (decision := usage.node.decisions.get(driver)) and decision.learned is not None:
        text += f" from a learned limit of {decision.learned}"
    if limit.is_capped_by_table:
        text += ", though" if usage.csinode.is_known else ", and"
        text += f" a {usage.node.machine_type} holds {limit.by_table} at most"
    if lost := lost_slots([usage], driver):
        text += f", and loses slots to {lost}"
    return text


def _remedy_for_stuck(fleet: Fleet, stuck: FailedAttach) -> Remedy:
    pod, node = stuck.pod, stuck.usage.node
    if is_tied_to(fleet, pod, node) or pod.belongs_to_its_node:
        return Remedy(f"The pod can run only there, so {FREE_A_SLOT}")
    owner_kind = fleet.owner_kind(pod)
    if pod.owner and owner_kind and not owner_kind.replaces:
        loss = f": {owner_kind.loss}" if owner_kind.loss else ", and the pod may not be recreated"
        owner = brief(f"{pod.owner.kind} {pod.owner.name}")
        return Remedy(
            f"First {FREE_A_SLOT}. The pod belongs to the {owner}. If you delete the pod, its work may be lost{loss}"
        )

    if tolerates(pod.constraints.tolerations, CORDON) and not _stays_away(fleet, stuck):
        return Remedy(f"A replacement would return, even to a cordoned node. So {FREE_A_SLOT}")
    risk = _risk_of_deleting(pod, owner_kind)
    if _stays_away(fleet, stuck):
        return Remedy("Delete the pod. The CSINode count keeps its replacement away", (delete_pod(pod),), risk)
    if not stuck.usage.csinode.is_known:
        why = "A replacement may return"
    elif is_enforced(fleet, stuck):
        why = "A replacement shares the pod's volume, and would return"
    else:
        why = "The scheduler still sees room there, so a replacement would return"
    return Remedy(
        f"{why}. Cordon the node, and then delete the pod",
        (kubectl("cordon", node.name), delete_pod(pod)),
        risk,
        "Uncordon the node once the replacement is on another node",
    )


def _stays_away(fleet: Fleet, stuck: FailedAttach) -> bool:
    return is_enforced(fleet, stuck) and not replacement_shares_a_volume(fleet, stuck)


def _risk_of_deleting(pod: Pod, owner_kind: OwnerKind | None) -> str:
    if pod.owner is None:
        return "Nothing recreates the pod, so save its manifest first and create it again"
    if pod.owner.kind == JOB:
        return "The pod's Job may count the deletion as a failure"
    if pod.ordinal > 0 and (pod.owner.kind == STATEFUL_SET or (owner_kind and owner_kind.is_ordered)):
        return "The pod may not be recreated until its StatefulSet's earlier pods are ready"
    if owner_kind and owner_kind.waits_for_pending:
        return "Its owner recreates no pod while one is Pending, so delete the owner's other stuck pods too"
    return ""


def driver_missing(usage: NodeUsage, driver: str, attacher_says_so: bool = False) -> Problem | None:
    """The attacher's word may be out of date, so it counts only where the CSINode is unknown."""
    if not (usage.lacks_driver(driver) or (attacher_says_so and not usage.csinode.is_known)):
        return None
    cause = brief(f"The pod's node does not run the CSI driver {driver}")
    remedy = Remedy(f"{START_THE_PLUGIN.advice}. To find that pod, run", (list_pods_on(usage.node.name),))
    return Problem(Kind.DRIVER_MISSING, cause, remedy, driver, detail=f"The node is {usage.node.name}")


def attacher_down(unanswered: Attachment, now: float) -> Problem | None:
    return _attacher_down(unanswered.driver) if now >= unanswered.created + SETTLE_SECONDS else None


@functools.lru_cache  # Every new pod of the cluster has the same.
def _attacher_down(driver: str) -> Problem:
    return Problem(
        Kind.ATTACHER_DOWN,
        f"Nothing takes up the pod's VolumeAttachment: the attacher of {driver} is down or far behind",
        Remedy(
            "Check that the CSI driver's controller plugin runs, and read the log of its container csi-attacher. If "
            "the driver needs no attach, its CSIDriver must say `attachRequired: false`"
        ),
        driver,
    )


def controller_manager_down(wanted: WantedVolume, sign: str, held_by: HeldBy | None = None) -> Problem:
    return Problem(
        Kind.ATTACHER_DOWN,
        "Kubernetes's attach/detach controller is not running, or is pausing for two minutes after a failed detach",
        Remedy(
            "Check that kube-controller-manager runs and has a leader, and read its log. On a managed cluster, ask the "
            "provider"
        ),
        wanted.volume.driver,
        detail=f"{wanted} {sign}",
        held_by=held_by or HeldBy(),
    )
