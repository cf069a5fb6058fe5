"""Whether the order in which the scheduler takes pods can change how many of them fit."""

import bisect
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import msgspec

from nodeagent.fleet.model.constraints import AffinityTerm
from nodeagent.fleet.model.selectors import PodSelector
from nodeagent.fleet.scheduling.filters import AFFINITY, SPREAD
from nodeagent.fleet.scheduling.needs import Applicant
from nodeagent.fleet.scheduling.node_sets import Capacity, NodeSet, positions_in
from nodeagent.fleet.scheduling.placement import Placement

Rank = tuple[int, bool]

MOST_PODS, MOST_STATES = 10, 5000

_State = tuple[tuple[int, int], ...]  # For each pod that is placed, its crowd's number and its node's position.


def rank_of(mover: Applicant) -> Rank:
    """Whose wait is worse: by priority, as the scheduler sees it, and then a pod with volumes."""
    return mover.pod.priority, mover.has_volumes


def loss_of(left: Iterable[Applicant]) -> list[Rank]:
    """Compares the outcomes that leave those pods waiting. Less is better."""
    return sorted(map(rank_of, left), reverse=True)


class Crowd(msgspec.Struct, eq=False):
    sample: Applicant
    is_shared: bool  # Another pod has one of its volumes.
    movers: list[Applicant] = []
    is_dependent: bool = False  # By affinity or spread, where another mover goes can open a node to it.


class Crowds:
    def __init__(self, placement: Placement, movers: Sequence[Applicant]) -> None:
        self.movers = movers
        self.of: dict[Applicant, Crowd] = {}
        users = Counter(volume for mover in movers for volume in mover.volumes)
        by_kind: dict[Hashable, Crowd] = {}
        for mover in movers:
            is_shared = bool(mover.volumes) and (
                any(users[volume] > 1 for volume in mover.volumes)
                or bool(placement.slots.sharing(mover.volumes) & ~placement.closed)
            )
            volumes = mover.volumes if is_shared else mover.demand
            kind = (mover.eligible, mover.pod.constraints, rank_of(mover), mover.selected_by, volumes)
            crowd = self.of[mover] = by_kind.setdefault(kind, Crowd(mover, is_shared))
            crowd.movers.append(mover)
        self.every = list(by_kind.values())

        self.selected = Counter(selector for mover in movers for selector in mover.selected_by)
        self.awaiting: defaultdict[PodSelector, list[Crowd]] = defaultdict(list)  # The dependent crowds.
        for crowd in self.every:
            constraints = crowd.sample.pod.constraints
            for selector in {term.pods for terms in (constraints.affinity, constraints.spread) for term in terms}:
                if self.others_selected(selector, crowd):
                    crowd.is_dependent = True
                    self.awaiting[selector].append(crowd)

    def others_selected(self, selector: PodSelector, crowd: Crowd) -> int:
        """How many movers the selector selects, beside any one of that crowd."""
        return self.selected[selector] - (1 if selector in crowd.sample.selected_by else 0)

    def possible_nodes(self, placement: Placement) -> dict[Crowd, NodeSet]:
        """Each crowd with the nodes that may ever take one of it, if there are any. No mover may be placed yet."""
        possible = {}
        for crowd in self.every:
            nodes = placement.willing(crowd.sample, but_for=(AFFINITY, SPREAD) if crowd.is_dependent else ())
            if nodes := nodes if crowd.is_shared else placement.slots.passing(crowd.sample, nodes):
                possible[crowd] = nodes
        return possible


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
            for term in constraints.anti_affinity:
                self._averse[term.pods][term.topology_key] += size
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
                term.topology_key
                for term in constraints.anti_affinity
                if self._crowds.others_selected(term.pods, crowd)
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
        for term in constraints.anti_affinity:
            closed += self._crowds.others_selected(term.pods, crowd) * domains(term.topology_key).largest
        for selector in mover.selected_by:
            for topology_key, movers in self._averse.get(selector, {}).items():
                itself = 1 if AffinityTerm(selector, topology_key) in constraints.anti_affinity else 0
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


def are_few(crowds: Sequence[Crowd]) -> bool:
    return sum(len(crowd.movers) for crowd in crowds) <= MOST_PODS


class Endings:
    """The ways in which placing the crowds can end. It leaves the placement as it found it."""

    def __init__(self, placement: Placement, crowds: Sequence[Crowd]) -> None:
        self.best: dict[Applicant, int] = {}
        self._placement = placement
        self._left = [list(crowd.movers) for crowd in crowds]
        self._places: dict[Applicant, int] = {}
        self._least_loss = loss_of(mover for crowd in crowds for mover in crowd.movers)
        self._counts: set[tuple[int, int]] = set()  # Of the pods that are left, and of those with volumes.
        self._seen: set[_State] = set()
        self._is_complete = are_few(crowds) and self._explore(())

    @property
    def are_all_the_same(self) -> bool:
        """False too where there were too many to try."""
        return self._is_complete and len(self._counts) == 1

    def _explore(self, state: _State) -> bool:
        """Returns False once it has seen too many states."""
        choices = {number: self._placement.feasible(movers[-1]) for number, movers in enumerate(self._left) if movers}
        if not any(choices.values()):
            self._note_ending()
        for number, nodes in choices.items():
            for position in positions_in(nodes):
                following = tuple(sorted((*state, (number, position))))
                if following not in self._seen and not self._step(number, position, following):
                    return False
        return True

    def _step(self, number: int, position: int, state: _State) -> bool:
        self._seen.add(state)
        mover = self._left[number].pop()
        self._places[mover] = position
        self._placement.add(mover, position)
        is_complete = len(self._seen) <= MOST_STATES and self._explore(state)
        self._placement.remove(mover, position)
        del self._places[mover]
        self._left[number].append(mover)
        return is_complete

    def _note_ending(self) -> None:
        left = [mover for movers in self._left for mover in movers]
        self._counts.add((len(left), sum(mover.has_volumes for mover in left)))
        if (loss := loss_of(left)) < self._least_loss:
            self.best, self._least_loss = dict(self._places), loss
