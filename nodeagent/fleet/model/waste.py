"""What a node has and its pods do not use: idle CPU and memory, and slots that could be given back."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from nodeagent.base.records import Record
from nodeagent.base.text import plural
from nodeagent.fleet.model.constraints import CPU, MEMORY
from nodeagent.fleet.model.usage import Fleet, NodeUsage


class Idle(Record):
    amount: int
    allocatable: int

    @property
    def share(self) -> float:
        return self.amount / self.allocatable if self.allocatable else 0


def idle_on(fleet: Fleet, nodes: Collection[str]) -> dict[str, Idle]:
    """By resource, summed over the nodes."""
    unrequested = [fleet.unrequested(name) for name in nodes]
    return {
        resource: Idle(
            sum(max(0, left.get(resource, 0)) for left in unrequested),
            sum(fleet.snapshot.nodes[name].allocatable.get(resource, 0) for name in nodes),
        )
        for resource in (CPU, MEMORY)
    }


class Lost(Record):
    """The slots that one node loses, by cause."""

    leftovers: int
    stranded: int
    disks: int


def lost_on(usage: NodeUsage, driver: str) -> Lost:
    decision = usage.node.decisions.get(driver)
    return Lost(len(usage.leftovers(driver)), decision.stranded if decision else 0, _detachable_disks(usage, driver))


def lost_in_words(nodes_by_loss: Mapping[Lost, int]) -> str:
    """Empty where nothing is lost."""
    totals: Counter[str] = Counter()
    for lost, nodes in nodes_by_loss.items():
        totals["leftover attachment"] += lost.leftovers * nodes
        totals["stranded slot"] += lost.stranded * nodes
        totals["foreign disk"] += lost.disks * nodes
    return " and ".join(plural(total, cause) for cause, total in totals.items() if total)


def lost_slots(nodes: Iterable[NodeUsage], driver: str) -> str:
    return lost_in_words(Counter(lost_on(usage, driver) for usage in nodes))


def _detachable_disks(usage: NodeUsage, driver: str) -> int:
    disks = usage.foreign_disks(driver)
    return max(0, disks - 1) if driver in usage.node.root_disks else disks
