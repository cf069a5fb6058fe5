"""What takes slots from pods, and could be given back."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nodeagent.base.text import plural
from nodeagent.fleet.model.usage import NodeUsage


class Lost(NamedTuple):
    """Of one node."""

    leftovers: int
    stranded: int
    disks: int


_CAUSES = ("leftover attachment", "stranded slot", "foreign disk")


def lost_on(usage: NodeUsage, driver: str) -> Lost:
    decision = usage.node.decisions.get(driver)
    return Lost(len(usage.leftovers(driver)), decision.stranded if decision else 0, _detachable_disks(usage, driver))


def lost_in_words(nodes_by_loss: Mapping[Lost, int]) -> str:
    """Empty where nothing is lost."""
    totals = (sum(lost[index] * nodes for lost, nodes in nodes_by_loss.items()) for index in range(len(_CAUSES)))
    return " and ".join(plural(total, cause) for cause, total in zip(_CAUSES, totals, strict=True) if total)


def lost_slots(nodes: Iterable[NodeUsage], driver: str) -> str:
    return lost_in_words(Counter(lost_on(usage, driver) for usage in nodes))


def _detachable_disks(usage: NodeUsage, driver: str) -> int:
    disks = usage.foreign_disks(driver)
    return max(0, disks - 1) if driver in usage.node.root_disks else disks
