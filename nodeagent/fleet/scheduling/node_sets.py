"""Sets of nodes as bits, so that a filter judges a pod against thousands of nodes in one step."""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from nodeagent.base.records import Record, T
from nodeagent.fleet.model.usage import Fleet, NodeUsage

NodeSet = int  # Bit n stands for the node at position n. `~nodes` is all the others, and must be cut down with `&`.

MOST_CHANGED = 64


def set_of(positions: Iterable[int]) -> NodeSet:
    return sum(1 << position for position in positions)


def union_of(sets: Iterable[NodeSet]) -> NodeSet:
    return functools.reduce(int.__or__, sets, 0)


def first_in(nodes: NodeSet) -> int:
    return (nodes & -nodes).bit_length() - 1


def positions_in(nodes: NodeSet) -> Iterator[int]:
    while nodes:
        yield first_in(nodes)
        nodes &= nodes - 1


def has(nodes: NodeSet, position: int) -> bool:
    return bool(nodes >> position & 1)


class Domains(Record):
    """The nodes by their value of one label, which is a topology key."""

    of_position: list[str | None]
    nodes: dict[str, NodeSet]
    labelled: NodeSet
    largest: int  # The most nodes in one domain.

    def around(self, nodes: NodeSet) -> NodeSet:
        """The nodes that share a domain with one of those."""
        if self.largest <= 1:
            return nodes & self.labelled
        return sum(members for members in self.nodes.values() if members & nodes)


class NodeOrder:
    """Gives each node of a fleet its position, by name."""

    def __init__(self, fleet: Fleet) -> None:
        self.usages = [fleet.nodes[name] for name in sorted(fleet.nodes)]
        self.positions = {usage.node.name: position for position, usage in enumerate(self.usages)}
        self.every: NodeSet = (1 << len(self.usages)) - 1
        self.domains = functools.cache(self._domains)

    def named(self, names: Iterable[str | None]) -> NodeSet:
        return set_of({self.positions[name] for name in names if name in self.positions})

    def usages_in(self, nodes: NodeSet) -> list[NodeUsage]:
        return [self.usages[position] for position in positions_in(nodes)]

    def grouped(self, trait: Callable[[NodeUsage], T]) -> dict[T, NodeSet]:
        groups: dict[T, NodeSet] = defaultdict(int)
        for position, usage in enumerate(self.usages):
            groups[trait(usage)] |= 1 << position
        return dict(groups)

    def _domains(self, key: str) -> Domains:
        of_position = [usage.node.labels.get(key) for usage in self.usages]
        groups = self.grouped(lambda usage: usage.node.labels.get(key))
        nodes = {domain: members for domain, members in groups.items() if domain is not None}
        return Domains(of_position, nodes, sum(nodes.values()), max(map(int.bit_count, nodes.values()), default=0))


class Capacity:
    """The nodes are sorted by what they have free. The few that have changed since then are looked at one by one."""

    def __init__(self, free: list[float]) -> None:
        self.free = free
        self._levels: list[float] = []  # The amounts that nodes had free, rising.
        self._at_least: list[NodeSet] = []  # For each level the nodes that had so much or more, and then none.
        self._changed: dict[int, float] = {}  # By position, what the node had free.
        self._sort()

    def having(self, amount: float) -> NodeSet:
        """The nodes that have at least that much free."""
        if len(self._changed) > MOST_CHANGED:
            self._sort()
        nodes, free = self._at_least[bisect.bisect_left(self._levels, amount)], self.free
        for position, had in self._changed.items():
            if (had >= amount) != (free[position] >= amount):
                nodes ^= 1 << position
        return nodes

    def emptiest(self, nodes: NodeSet) -> NodeSet:
        """Returns the nodes that have about the most free."""
        levels = self._levels
        beyond = bisect.bisect_left(levels, True, key=lambda level: not self.having(level) & nodes)
        return self.having(levels[beyond - 1]) & nodes if beyond else nodes

    def take(self, position: int, amount: int) -> None:
        """A negative amount gives it back."""
        had = self._changed.setdefault(position, self.free[position])
        self.free[position] -= amount
        if self.free[position] == had:
            del self._changed[position]

    def _sort(self) -> None:
        by_level: defaultdict[float, NodeSet] = defaultdict(int)
        for position, free in enumerate(self.free):
            by_level[free] |= 1 << position
        self._levels, self._changed = sorted(by_level), {}
        falling = itertools.accumulate(map(by_level.__getitem__, reversed(self._levels)), int.__or__, initial=0)
        self._at_least = list(falling)[::-1]


class DomainCounts:
    """How many pods each domain has on the nodes `among`."""

    def __init__(self, domains: Domains, among: NodeSet) -> None:
        self.among = among
        self._domains = domains
        self.pods: dict[str, int] = {}  # Only of the domains that have any.
        self._nodes_by_count: dict[int, NodeSet] = {}  # Likewise only for counts above 0.

    def count(self, position: int, change: int) -> None:
        domain = self._domains.of_position[position]
        if domain is None or not has(self.among, position):
            return
        before = self.pods.pop(domain, 0)
        if after := before + change:
            self.pods[domain] = after
        for count in (before, after):
            if count and (nodes := self._nodes_by_count.pop(count, 0) ^ self._domains.nodes[domain]):
                self._nodes_by_count[count] = nodes

    def above(self, most: int) -> NodeSet:
        """The nodes whose domain has more pods than that."""
        return sum([nodes for count, nodes in self._nodes_by_count.items() if count > most])

    def least(self, domains: int) -> int:
        """The fewest pods in a domain, where there are that many domains."""
        return min(self._nodes_by_count, default=0) if len(self.pods) >= domains else 0


class Census:
    """Some pods, by node. Their counts by domain are made when first asked for, and then kept current."""

    __slots__ = ("_by_key", "_by_position", "_nodes")

    def __init__(self, nodes: NodeOrder) -> None:
        self._nodes = nodes
        self._by_position: dict[int, int] = {}
        self._by_key: dict[str, DomainCounts] = {}

    def count(self, position: int, change: int) -> None:
        if pods := self._by_position.pop(position, 0) + change:
            self._by_position[position] = pods
        for counts in self._by_key.values():
            counts.count(position, change)

    def by_domain(self, topology_key: str, among: NodeSet) -> DomainCounts:
        counts = self._by_key.get(topology_key)
        if counts is None or counts.among != among:
            counts = self._by_key[topology_key] = DomainCounts(self._nodes.domains(topology_key), among)
            for position, pods in self._by_position.items():
                counts.count(position, pods)
        return counts

    def near(self, topology_key: str) -> NodeSet:
        """The nodes that share a domain with one of the pods."""
        return self.by_domain(topology_key, self._nodes.every).above(0)
