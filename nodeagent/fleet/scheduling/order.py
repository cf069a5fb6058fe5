"""Whether the order in which the scheduler takes pods can change how many of them fit.

1. Pods that fit in the same places form an equivalence class.
2. Classes that can affect each other form a competing group. Each group is judged alone.
3. `CompetingGroup.order_effect` tries two quick arguments, and then every order. Its result is an `OrderEffect`.
"""

import bisect
import enum
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import msgspec

from nodeagent.fleet.model.constraints import AffinityTerm
from nodeagent.fleet.model.selectors import PodSelector
from nodeagent.fleet.scheduling.filters import AFFINITY, SPREAD
from nodeagent.fleet.scheduling.needs import PodInfo
from nodeagent.fleet.scheduling.node_sets import Capacity, NodeSet, positions_in
from nodeagent.fleet.scheduling.placement import Placement

MOST_PODS, MOST_STATES = 10, 5000  # For the exhaustive search.

Rank = tuple[int, bool]
_State = tuple[tuple[int, int], ...]  # For each pod that is placed, the number of its class and its node's position.


class OrderEffect(enum.Enum):
    """What the scheduler's order does to the number of a group's pods that stay pending."""

    INTERCHANGEABLE = enum.auto()  # Nothing: each node takes so many of the pods, whichever they are.
    ROOM_FOR_ALL = enum.auto()  # Nothing: each pod has more nodes than the others could take from it.
    SAME_IN_EVERY_ORDER = enum.auto()  # Nothing: every order and every choice of node was tried.
    DEPENDS_ON_ORDER = enum.auto()  # Two orders were found that leave different numbers pending.
    UNKNOWN = enum.auto()  # There are too many orders to try.

    @property
    def may_matter(self) -> bool:
        return self in (OrderEffect.DEPENDS_ON_ORDER, OrderEffect.UNKNOWN)


def rank_of(pod_info: PodInfo) -> Rank:
    """Returns how bad it is that the pod waits: by priority, as the scheduler sees it, and then by its volumes."""
    return pod_info.pod.priority, pod_info.has_volumes


def loss_of(pending: Iterable[PodInfo]) -> list[Rank]:
    """Returns a value that compares outcomes by the pods that they leave pending. Less is better."""
    return sorted(map(rank_of, pending), reverse=True)


class EquivalenceClass(msgspec.Struct, eq=False):
    """Pods that every filter treats alike."""

    sample: PodInfo
    shares_a_volume: bool  # With another pod, so that some nodes may take it without a free slot.
    pods: list[PodInfo] = []
    is_dependent: bool = False  # By affinity or spread, placing another pod can make a node feasible for it.


class EquivalenceClasses:
    """The pods that must be placed, sorted into their classes."""

    def __init__(self, placement: Placement, pods: Sequence[PodInfo]) -> None:
        self.pods = pods
        self.of: dict[PodInfo, EquivalenceClass] = {}
        self._placement = placement
        users = Counter(volume for pod_info in pods for volume in pod_info.volumes)
        by_traits: dict[Hashable, EquivalenceClass] = {}
        for pod_info in pods:
            is_shared = bool(pod_info.volumes) and (
                any(users[volume] > 1 for volume in pod_info.volumes)
                or bool(placement.slots.sharing(pod_info.volumes) & ~placement.closed)
            )
            volumes = pod_info.volumes if is_shared else pod_info.demand
            traits = (pod_info.eligible, pod_info.pod.constraints, rank_of(pod_info), pod_info.selected_by, volumes)
            pod_class = self.of[pod_info] = by_traits.setdefault(traits, EquivalenceClass(pod_info, is_shared))
            pod_class.pods.append(pod_info)
        self.every = list(by_traits.values())

        self._selected = Counter(selector for pod_info in pods for selector in pod_info.selected_by)
        self.awaiting: defaultdict[PodSelector, list[EquivalenceClass]] = defaultdict(list)  # The dependent classes.
        for pod_class in self.every:
            constraints = pod_class.sample.pod.constraints
            for selector in {term.pods for terms in (constraints.affinity, constraints.spread) for term in terms}:
                if self.others_selected(selector, pod_class):
                    pod_class.is_dependent = True
                    self.awaiting[selector].append(pod_class)

    def others_selected(self, selector: PodSelector, pod_class: EquivalenceClass) -> int:
        """Returns how many of the pods the selector selects, beside any one pod of that class."""
        return self._selected[selector] - (1 if selector in pod_class.sample.selected_by else 0)

    @functools.cached_property
    def possible_nodes(self) -> dict[EquivalenceClass, NodeSet]:
        """By class, the nodes that may ever take one of its pods. Ask for it while none of the pods is placed."""
        possible = {}
        for pod_class in self.every:
            skipped = (AFFINITY, SPREAD) if pod_class.is_dependent else ()
            nodes = self._placement.nodes_passing_filters(pod_class.sample, but_for=skipped)
            if not pod_class.shares_a_volume:
                nodes = self._placement.slots.passing(pod_class.sample, nodes)
            if nodes:
                possible[pod_class] = nodes
        return possible

    def competing_groups(self) -> list["CompetingGroup"]:
        """Two classes are in one group if they share a possible node, or if a term of one selects the other."""
        possible = self.possible_nodes
        terms = {selector for pod_class in possible for selector in pod_class.sample.pod.constraints.pod_selectors}
        links: dict[EquivalenceClass, set[PodSelector]] = {}
        linked_nodes: defaultdict[PodSelector, NodeSet] = defaultdict(int)
        for pod_class, nodes in possible.items():
            sample = pod_class.sample
            links[pod_class] = terms.intersection([*sample.pod.constraints.pod_selectors, *sample.selected_by])
            for selector in links[pod_class]:
                if self._selected[selector]:
                    linked_nodes[selector] |= nodes

        groups: dict[NodeSet, list[EquivalenceClass]] = {}  # By the nodes that each reaches, which do not overlap.
        for pod_class, reach in possible.items():
            for selector in links[pod_class]:
                reach |= linked_nodes[selector]
            touched = [nodes for nodes in groups if nodes & reach]
            members, *others = [groups.pop(nodes) for nodes in touched] or [[]]
            members += [*itertools.chain(*others), pod_class]
            groups[reach | sum(touched)] = members
        return [CompetingGroup(self._placement, self, members) for members in groups.values()]


class CompetingGroup:
    """Classes of pods that compete for room. No pod of another group has an effect on them."""

    def __init__(self, placement: Placement, classes: EquivalenceClasses, members: Sequence[EquivalenceClass]) -> None:
        self.pods = [pod_info for pod_class in members for pod_info in pod_class.pods]
        self._placement = placement
        self._classes = classes
        self._members = members

    @functools.cached_property
    def order_effect(self) -> OrderEffect:
        if not any(pod_class.is_dependent for pod_class in self._members):  # So a pod can only take room from another.
            if self._are_interchangeable():
                return OrderEffect.INTERCHANGEABLE
            if _RoomBound(self._placement, self._classes, self._members).leaves_room_for_all():
                return OrderEffect.ROOM_FOR_ALL
        return self._search.order_effect

    def best_places(self) -> Mapping[PodInfo, int] | None:
        """Returns the best placement that trying every order finds. None where that is needless, or too much."""
        if len(self.pods) > MOST_PODS or self.order_effect in (OrderEffect.INTERCHANGEABLE, OrderEffect.ROOM_FOR_ALL):
            return None
        return self._search.best

    @functools.cached_property
    def _search(self) -> "_ExhaustiveSearch":
        return _ExhaustiveSearch(self._placement, self._members)

    def _are_interchangeable(self) -> bool:
        if len(self.pods) == 1:
            return True
        sizes, topology_keys = set(), set()
        for pod_class in self._members:
            if pod_class.shares_a_volume:
                return False
            constraints, nodes = pod_class.sample.pod.constraints, self._classes.possible_nodes[pod_class]
            sizes.add((nodes, pod_class.sample.demand, constraints.requests, constraints.host_ports))
            for term in constraints.anti_affinity:
                if self._classes.others_selected(term.pods, pod_class):
                    topology_keys.add(term.topology_key)
        # One class whose pods avoid each other by one key gets one pod in each domain, whatever the order.
        return len(sizes) == 1 and len(topology_keys) <= (1 if len(self._members) == 1 else 0)


class _RoomBound:
    """An upper bound on how many of a pod's nodes the other pods of its group can make infeasible for it."""

    def __init__(self, placement: Placement, classes: EquivalenceClasses, members: Sequence[EquivalenceClass]) -> None:
        self._placement = placement
        self._classes = classes
        self._members = members
        self._pods = 0
        self._pods_with_ports = 0
        self._totals: Counter[Capacity] = Counter()  # What all the pods take of each resource.
        self._anti_affine: defaultdict[PodSelector, Counter[str]] = defaultdict(Counter)  # Pods, by topology key.
        for pod_class in members:
            constraints, size = pod_class.sample.pod.constraints, len(pod_class.pods)
            self._pods += size
            self._pods_with_ports += size if constraints.host_ports else 0
            for capacity, amount in placement.wants(pod_class.sample):
                self._totals[capacity] += size * amount
            for term in constraints.anti_affinity:
                self._anti_affine[term.pods][term.topology_key] += size
        self._free_amounts = functools.cache(_FreeAmounts)

    def leaves_room_for_all(self) -> bool:
        possible = self._classes.possible_nodes
        return all(possible[pod_class].bit_count() > self._most_nodes_lost(pod_class) for pod_class in self._members)

    def _most_nodes_lost(self, pod_class: EquivalenceClass) -> int:
        pod_info, domains = pod_class.sample, self._placement.nodes.domains
        constraints = pod_info.pod.constraints
        lost = self._most_nodes_filled(pod_class) + (self._pods_with_ports - 1 if constraints.host_ports else 0)
        if not pod_class.shares_a_volume:  # Each of its nodes has room now, so it takes another pod to fill one.
            lost = min(lost, self._pods - 1)
        for term in constraints.anti_affinity:
            lost += self._classes.others_selected(term.pods, pod_class) * domains(term.topology_key).largest
        for selector in pod_info.selected_by:
            for topology_key, pods in self._anti_affine.get(selector, {}).items():
                itself = 1 if AffinityTerm(selector, topology_key) in constraints.anti_affinity else 0
                lost += (pods - itself) * domains(topology_key).largest
        return lost

    def _most_nodes_filled(self, pod_class: EquivalenceClass) -> int:
        pod_info, filled = pod_class.sample, 0
        for capacity, amount in self._placement.wants(pod_info):
            free = self._free_amounts(capacity, self._placement.eligible(pod_info))
            filled += free.most_filled(amount, self._totals[capacity] - amount)
            if pod_class.shares_a_volume:  # Its possible nodes include those that lack the slots.
                filled += free.below(amount)
        return filled


class _FreeAmounts:
    """What some nodes have free of one resource."""

    def __init__(self, capacity: Capacity, nodes: NodeSet) -> None:
        free = (capacity.free[position] for position in positions_in(nodes))
        self._sorted = sorted(amount for amount in free if amount != math.inf)
        self._sums = [0, *itertools.accumulate(self._sorted)]

    def below(self, wanted: int) -> int:
        return bisect.bisect_left(self._sorted, wanted)

    def most_filled(self, wanted: int, taken: float) -> int:
        """Returns how many of the nodes that have the wanted amount could be left with less, if so much is taken."""
        first = self.below(wanted)

        def cost(nodes: int) -> float:
            return self._sums[first + nodes] - self._sums[first] - nodes * (wanted - 1)

        return bisect.bisect_right(range(1, len(self._sorted) - first + 1), taken, key=cost)


class _ExhaustiveSearch:
    """Tries every order and every choice of node, for a few pods. It leaves the placement as it found it."""

    def __init__(self, placement: Placement, classes: Sequence[EquivalenceClass]) -> None:
        self.best: dict[PodInfo, int] = {}
        self._placement = placement
        self._pending = [list(pod_class.pods) for pod_class in classes]
        self._places: dict[PodInfo, int] = {}
        self._least_loss = loss_of(itertools.chain(*self._pending))
        self._outcomes: set[tuple[int, int]] = set()  # How many pods stay pending, and how many of them have volumes.
        self._seen: set[_State] = set()
        self._is_complete = sum(map(len, self._pending)) <= MOST_PODS and self._explore(())

    @property
    def order_effect(self) -> OrderEffect:
        if len(self._outcomes) > 1:
            return OrderEffect.DEPENDS_ON_ORDER
        return OrderEffect.SAME_IN_EVERY_ORDER if self._is_complete else OrderEffect.UNKNOWN

    def _explore(self, state: _State) -> bool:
        """Returns False once it has seen too many states."""
        choices = {number: self._placement.feasible(pods[-1]) for number, pods in enumerate(self._pending) if pods}
        if not any(choices.values()):
            self._note_outcome()
        for number, nodes in choices.items():
            for position in positions_in(nodes):
                following = tuple(sorted((*state, (number, position))))
                if following not in self._seen and not self._step(number, position, following):
                    return False
        return True

    def _step(self, number: int, position: int, state: _State) -> bool:
        self._seen.add(state)
        pod_info = self._pending[number].pop()
        self._places[pod_info] = position
        self._placement.assume(pod_info, position)
        is_complete = len(self._seen) <= MOST_STATES and self._explore(state)
        self._placement.forget(pod_info, position)
        del self._places[pod_info]
        self._pending[number].append(pod_info)
        return is_complete

    def _note_outcome(self) -> None:
        pending = list(itertools.chain(*self._pending))
        self._outcomes.add((len(pending), sum(pod_info.has_volumes for pod_info in pending)))
        if (loss := loss_of(pending)) < self._least_loss:
            self.best, self._least_loss = dict(self._places), loss
