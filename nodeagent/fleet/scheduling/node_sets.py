"""Sets of nodes as bits, so that a filter judges a pod against thousands of nodes in one step."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from nodeagent.base.values import T
from nodeagent.fleet.model.usage import Fleet, NodeUsage

NodeSet = int  # Bit n stands for the node at position n. `~nodes` is all the others, and must be cut down with `&`.


def set_of(positions: Iterable[int]) -> NodeSet:
    return sum(1 << position for position in positions)


def first_in(nodes: NodeSet) -> int:
    return (nodes & -nodes).bit_length() - 1


def positions_in(nodes: NodeSet) -> Iterator[int]:
    while nodes:
        yield first_in(nodes)
        nodes &= nodes - 1


def has(nodes: NodeSet, position: int) -> bool:
    return bool(nodes >> position & 1)


class Domains(NamedTuple):
    """The nodes by their value of one label, which is a topology key."""

    of_position: list[str | None]
    nodes: dict[str, NodeSet]
    labelled: NodeSet
    largest: int  # The most nodes in one domain.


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
        nodes = {domain: each for domain, each in groups.items() if domain is not None}
        return Domains(of_position, nodes, sum(nodes.values()), max(map(int.bit_count, nodes.values()), default=0))
