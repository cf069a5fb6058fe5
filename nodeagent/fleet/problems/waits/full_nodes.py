"""The wait of a pod that is stuck on a full node, and how to move it."""

from nodeagent.base.text import brief, plural
from nodeagent.fleet.model.failed_attaches import FailedAttach, is_enforced, replacement_shares_a_volume
from nodeagent.fleet.model.lost_slots import lost_slots
from nodeagent.fleet.model.owners import JOB, STATEFUL_SET
from nodeagent.fleet.model.selectors import tolerates
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.commands import delete_pod, kubectl
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.waits.attaches import last_answer
from nodeagent.fleet.problems.waits.wait import Wait
from nodeagent.fleet.scheduling.needs import CORDON, is_tied_to

FREE_A_SLOT = "free a slot: move another pod away, or detach a foreign disk"


def pod_stuck(fleet: Fleet, stuck: FailedAttach) -> Wait:
    advice = _advice(fleet, stuck)
    if stuck.load.is_stated and (stuck.load.excess() or 0) <= 0:
        advice = f"By the cloud's maximum it fits, so if a pod has just left, first wait five minutes. {advice}"
    return Wait(Kind.POD_STUCK, why_stuck(stuck), advice, stuck.volume.driver, patience=0)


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


def _advice(fleet: Fleet, stuck: FailedAttach) -> str:
    pod, node = stuck.pod, stuck.usage.node
    if is_tied_to(fleet, pod, node) or pod.belongs_to_its_node:
        return f"It can run only there, so {FREE_A_SLOT}"
    owner_kind = fleet.owner_kind(pod)
    if pod.owner and owner_kind and not owner_kind.replaces:
        loss = f": {owner_kind.loss}" if owner_kind.loss else ", and the pod may not be made again"
        owner = brief(f"{pod.owner.kind} {pod.owner.name}")
        return f"First {FREE_A_SLOT}. Its owner is the {owner}. If you delete the pod, its work may be lost{loss}"

    delete = delete_pod(pod)
    if pod.owner is None:
        delete += " and create it again, as nothing else will"
    elif pod.owner.kind == JOB:
        delete += ", which its Job may count as a failure"
    elif pod.ordinal > 0 and (pod.owner.kind == STATEFUL_SET or (owner_kind and owner_kind.is_ordered)):
        delete += " once its StatefulSet's earlier pods are ready, or it may not be made again"
    elif owner_kind and owner_kind.waits_for_pending:
        delete += " and the same for its owner's other stuck pods, since none is made again while one is Pending"
    if is_enforced(fleet, stuck) and not replacement_shares_a_volume(fleet, stuck):
        return f"Run {delete}. The node's count keeps it from returning"
    if tolerates(pod.constraints.tolerations, CORDON):
        return f"A replacement would return, even to a cordoned node. So {FREE_A_SLOT}"
    why = "shares its volume" if is_enforced(fleet, stuck) else "would seem to the scheduler to fit there"
    return (
        f"A replacement {why}, and would return. So run {kubectl('cordon', node.name)}, then {delete}. "
        "Uncordon the node once the replacement is placed"
    )
