"""What takes slots from pods, and could be given back."""

from collections.abc import Iterable

from nodeagent.base.text import plural
from nodeagent.fleet.usage import NodeUsage
from nodeagent.limits.decision import Decision


def lost_slots(nodes: Iterable[NodeUsage], driver: str) -> str:
    """In words, or empty where there are none."""
    leftovers = stranded = disks = 0
    for usage in nodes:
        leftovers += len(usage.leftovers(driver))
        if decision := usage.node.decisions.get(driver):
            stranded += decision.stranded
            disks += _foreign_disks(usage, decision)
    causes = {"leftover attachment": leftovers, "stranded slot": stranded, "foreign disk": disks}
    return " and ".join(plural(count, cause) for cause, count in causes.items() if count)


def _foreign_disks(usage: NodeUsage, decision: Decision) -> int:
    disks = (decision.foreign_slots or {}).get("disk", 0)
    return max(0, disks - 1) if decision.driver in usage.node.root_disks else disks
