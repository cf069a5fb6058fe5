"""What a node has and its pods do not use: idle CPU and memory, and slots that could be given back."""

from collections import Counter
from collections.abc import Collection, Iterable

from nodeagent.base.records import Record
from nodeagent.base.text import plural, some_of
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

    @property
    def slots(self) -> int:
        return self.leftovers + self.stranded + self.disks


def lost_on(usage: NodeUsage, driver: str) -> Lost:
    decision = usage.node.decisions.get(driver)
    return Lost(len(usage.leftovers(driver)), decision.stranded if decision else 0, _detachable_disks(usage, driver))


def lost_slots(nodes: Iterable[NodeUsage], driver: str) -> str:
    """What those nodes lose slots to, in words. Empty where nothing is lost."""
    totals: Counter[str] = Counter()
    for lost in (lost_on(usage, driver) for usage in nodes):
        totals["leftover attachment"] += lost.leftovers
        totals["stranded slot"] += lost.stranded
        totals["foreign disk"] += lost.disks
    return " and ".join(plural(total, cause) for cause, total in totals.items() if total)


def how_to_free(usage: NodeUsage, driver: str) -> str:
    """Names all that takes the node's lost slots, to follow "would have room"."""
    lost, ways = lost_on(usage, driver), []
    if lost.leftovers:
        volumes = [attachment.persistent_volume or attachment.name for attachment in usage.leftovers(driver)]
        ways.append(f"without the leftover attachment of {some_of(volumes)}")
    if lost.disks:
        disks = dict.fromkeys(name for own_driver, name in usage.node.foreign_disks if own_driver == driver)
        named = f" ({some_of(list(disks))})" if disks else ""
        ways.append(f"without {plural(lost.disks, 'disk')} that Kubernetes did not attach{named}")
    if lost.stranded:
        ways.append(f"with the {plural(lost.stranded, 'slot')} that the machine has beyond the CSI driver's limit")
    return " and ".join(ways)


def _detachable_disks(usage: NodeUsage, driver: str) -> int:
    disks = usage.foreign_disks(driver)
    return max(0, disks - 1) if driver in usage.node.root_disks else disks
