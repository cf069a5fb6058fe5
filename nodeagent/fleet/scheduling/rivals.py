"""Which crowds compete for room, and the cases in which their order plainly cannot matter."""

import bisect
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from nodeagent.fleet.model.pod_selectors import PodSelector
from nodeagent.fleet.scheduling.capacity import Capacity
from nodeagent.fleet.scheduling.crowds import Crowd, Crowds
from nodeagent.fleet.scheduling.node_sets import NodeSet, positions_in
from nodeagent.fleet.scheduling.placement import Placement


def is_contested(
    placement: Placement, crowds: Crowds, possible: Mapping[Crowd, NodeSet], rivals: Sequence[Crowd]
) -> bool:
    """Whether the order may matter in that group."""
    if any(crowd.is_dependent for crowd in rivals):
        return True
    contest = _Contest(placement, crowds, {crowd: possible[crowd] for crowd in rivals})
    return not (contest.is_among_equals() or contest.has_room_for_all())


def rivals_among(crowds: Crowds, possible: Mapping[Crowd, NodeSet]) -> list[list[Crowd]]:
    """The crowds in groups, of which none has an effect on another.

    Two crowds are in one group if they share a node, or if a term of one selects the other.
    """
    terms = {selector for crowd in possible for selector in crowd.sample.pod.constraints.pod_selectors}
    links = {
        crowd: terms.intersection([*crowd.sample.pod.constraints.pod_selectors, *crowd.sample.selected_by])
        for crowd in possible
    }
    linked_nodes: defaultdict[PodSelector, NodeSet] = defaultdict(int)
    for crowd, selectors in links.items():
        for selector in filter(crowds.selected.__getitem__, selectors):
            linked_nodes[selector] |= possible[crowd]

    groups: dict[NodeSet, list[Crowd]] = {}
    for crowd, own_nodes in possible.items():
        reach = functools.reduce(int.__or__, (linked_nodes[selector] for selector in links[crowd]), own_nodes)
        touched = [nodes for nodes in groups if nodes & reach]
        members, *others = [groups.pop(nodes) for nodes in touched] or [[]]
        members += [*itertools.chain(*others), crowd]
        groups[reach | sum(touched)] = members
    return list(groups.values())


class _Contest:
    """A group of crowds, in which one mover can only close nodes to another."""

    def __init__(self, placement: Placement, crowds: Crowds, possible: Mapping[Crowd, NodeSet]) -> None:
        self._placement = placement
        self._crowds = crowds
        self._possible = possible
        self._movers = 0
        self._with_ports = 0
        self._totals: Counter[Capacity] = Counter()
        self._averse: defaultdict[PodSelector, Counter[str]] = defaultdict(Counter)  # Movers, by topology key.
        for crowd in possible:
            constraints, size = crowd.sample.pod.constraints, len(crowd.movers)
            self._movers += size
            self._with_ports += size if constraints.host_ports else 0
            for capacity, amount in self._placement.wants(crowd.sample):
                self._totals[capacity] += size * amount
            for pods, topology_key in constraints.anti_affinity:
                self._averse[pods][topology_key] += size
        self._free_amounts = functools.cache(_FreeAmounts)

    def is_among_equals(self) -> bool:
        """Whether each node, or each domain, takes so many of the movers, whichever they are."""
        if self._movers == 1:
            return True
        kinds, topology_keys = set(), set()
        for crowd, nodes in self._possible.items():
            constraints = crowd.sample.pod.constraints
            kinds.add((nodes, crowd.sample.demand, constraints.requests, constraints.host_ports))
            topology_keys |= {
                key for pods, key in constraints.anti_affinity if self._crowds.others_selected(pods, crowd)
            }
        most_keys = 1 if len(self._possible) == 1 else 0
        return len(kinds) == 1 and len(topology_keys) <= most_keys and not any(c.is_shared for c in self._possible)

    def has_room_for_all(self) -> bool:
        """Whether each mover has more nodes than all the others could close to it."""
        return all(nodes.bit_count() > self._most_closed(crowd) for crowd, nodes in self._possible.items())

    def _most_closed(self, crowd: Crowd) -> int:
        mover, domains = crowd.sample, self._placement.nodes.domains
        constraints = mover.pod.constraints
        by_ports = self._with_ports - 1 if constraints.host_ports else 0
        closed = self._most_filled(crowd) + by_ports
        if not crowd.is_shared:  # Each of its nodes has room now, so it takes another mover to close one.
            closed = min(closed, self._movers - 1)
        for pods, topology_key in constraints.anti_affinity:
            closed += self._crowds.others_selected(pods, crowd) * domains(topology_key).largest
        for selector in mover.selected_by:
            for topology_key, movers in self._averse.get(selector, {}).items():
                itself = 1 if (selector, topology_key) in constraints.anti_affinity else 0
                closed += (movers - itself) * domains(topology_key).largest
        return closed

    def _most_filled(self, crowd: Crowd) -> int:
        """How many of the nodes that have room for one of the crowd the others could fill, at most."""
        mover, filled = crowd.sample, 0
        for capacity, amount in self._placement.wants(mover):
            free = self._free_amounts(capacity, self._placement.eligible(mover))
            filled += free.most_filled(amount, self._totals[capacity] - amount)
            if crowd.is_shared:  # Its nodes include those that have slots for it only by sharing, or not at all.
                filled += free.below(amount)
        return filled


class _FreeAmounts:
    """What some nodes have free of one thing."""

    def __init__(self, capacity: Capacity, nodes: NodeSet) -> None:
        free = (capacity.free[position] for position in positions_in(nodes))
        self._sorted = sorted(amount for amount in free if amount != math.inf)
        self._sums = [0, *itertools.accumulate(self._sorted)]

    def below(self, wanted: int) -> int:
        return bisect.bisect_left(self._sorted, wanted)

    def most_filled(self, wanted: int, taken: float) -> int:
        """How many of the nodes that have the wanted amount could be left with less, if so much is taken in all."""
        first = self.below(wanted)

        def cost(nodes: int) -> float:
            return self._sums[first + nodes] - self._sums[first] - nodes * (wanted - 1)

        return bisect.bisect_right(range(1, len(self._sorted) - first + 1), taken, key=cost)
