"""What to say of a pod whose volume does not attach, and what to do about it on its node."""

from nodeagent.base.text import plural
from nodeagent.fleet.attaching import FailedAttach, is_enforced, replacement_shares_a_volume
from nodeagent.fleet.fullness import lost_slots
from nodeagent.fleet.placement import CORDON, is_tied_to
from nodeagent.fleet.pods import DAEMON_SET, JOB
from nodeagent.fleet.selectors import tolerates
from nodeagent.fleet.usage import Fleet

FREE_A_SLOT = "free a slot: move another pod away, or detach a foreign disk"


def cause_of(failed: FailedAttach) -> str:
    node, driver = failed.usage.node.name, failed.volume.driver
    if failed.is_stuck:
        limit = failed.usage.limit(driver)
        load = f"{plural(failed.usage.used(driver), 'volume')} of {driver}"
        cause = f"{node} is full. It has {load} and " + ("no limit" if limit is None else f"a limit of {limit}")
        if lost := lost_slots([failed.usage], driver):
            cause += f", and loses slots to {lost}"
    else:
        cause = f"its volume {failed.volume.handle} does not attach to {node}"
    if failed.cloud_says is None:
        return f"{cause}. The attach has had no answer for over two minutes"
    return f'{cause}. The cloud says: "{failed.cloud_says}"'


def advice_for(fleet: Fleet, failed: FailedAttach) -> str:
    pod, node = failed.pod, failed.usage.node
    if not failed.is_stuck:
        return f"Look at the log of {failed.volume.driver}'s controller plugin. Kubernetes keeps trying"
    if is_tied_to(fleet, pod, node) or (pod.owner and pod.owner.kind == DAEMON_SET):
        return f"It can run only there, so {FREE_A_SLOT}"

    delete = f"`kubectl delete pod -n {pod.namespace} {pod.name}`"
    if pod.owner is None:
        delete += " and create it again, as nothing else will"
    elif pod.owner.kind == JOB:
        delete += ", which its Job may count as a failure"
    if is_enforced(fleet, failed) and not replacement_shares_a_volume(failed):
        return f"Run {delete}. The node's count keeps it from returning"
    if tolerates(pod.constraints.tolerations, CORDON):
        return f"A replacement would return, even to a cordoned node. So {FREE_A_SLOT}"
    why = "shares its volume" if is_enforced(fleet, failed) else "would find room by the node's count"
    return (
        f"A replacement {why}, and would return. So run `kubectl cordon {node.name}`, then {delete}. "
        "Uncordon the node once the replacement is placed"
    )
