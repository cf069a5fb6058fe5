"""What takes slots from pods, and could be given back."""

from collections.abc import Iterable

from nodeagent.base.text import plural
from nodeagent.fleet.model.usage import NodeUsage


def lost_slots(nodes: Iterable[NodeUsage], driver: str) -> str:
    """The nodes' lost slots in words, or empty where there are none."""
    leftovers = stranded = disks = 0
    for usage in nodes:
        leftovers += len(usage.leftovers(driver))
        if decision := usage.node.decisions.get(driver):
            stranded += decision.stranded
            disks += _detachable_disks(usage, driver)
    causes = {"leftover attachment": leftovers, "stranded slot": stranded, "foreign disk": disks}
    return " and ".join(plural(count, cause) for cause, count in causes.items() if count)


def _detachable_disks(usage: NodeUsage, driver: str) -> int:
    disks = usage.foreign_disks(driver)
    return max(0, disks - 1) if driver in usage.node.root_disks else disks
