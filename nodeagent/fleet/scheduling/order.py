"""Whether the order in which the scheduler takes pods can change how many of them fit.

Classes of pods that can affect each other form a competing group, and each group is judged alone.
`CompetingGroup.order_effect` tries two quick arguments, and then every order.
"""

import enum
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from nodeagent.fleet.model.selectors import PodSelector
from nodeagent.fleet.scheduling.classes import EquivalenceClass, EquivalenceClasses, loss_of
from nodeagent.fleet.scheduling.needs import PodInfo
from nodeagent.fleet.scheduling.node_sets import NodeSet, positions_in
from nodeagent.fleet.scheduling.placement import Placement

MOST_PODS, MOST_STATES = 10, 5000  # For the exhaustive search.

_State = tuple[tuple[int, int], ...]  # For each pod that is placed, the number of its class and its node's position.
HasRoom = Callable[[EquivalenceClass], bool]  # Whether there is plenty for it.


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


def competing_groups(placement: Placement, classes: EquivalenceClasses, has_room: HasRoom) -> list["CompetingGroup"]:
    """Two classes are in one group if they share a possible node or a claim, or if a term of one selects the other."""
    possible = classes.possible_nodes
    terms = {selector for pod_class in possible for selector in pod_class.sample.pod.constraints.pod_selectors}
    terms &= classes.selected.keys()
    links: dict[EquivalenceClass, set[PodSelector | str]] = {}
    linked_nodes: defaultdict[PodSelector | str, NodeSet] = defaultdict(int)
    for pod_class, nodes in possible.items():
        sample = pod_class.sample
        selectors = terms.intersection([*sample.pod.constraints.pod_selectors, *sample.selected_by])
        links[pod_class] = {*selectors, *sample.shared_claims}
        for link in links[pod_class]:
            linked_nodes[link] |= nodes

    groups: dict[NodeSet, list[EquivalenceClass]] = {}  # By the nodes that each reaches, which do not overlap.
    for pod_class, reach in possible.items():
        for link in links[pod_class]:
            reach |= linked_nodes[link]
        touched = [nodes for nodes in groups if nodes & reach]
        members, *others = [groups.pop(nodes) for nodes in touched] or [[]]
        members += [*itertools.chain(*others), pod_class]
        groups[reach | sum(touched)] = members
    return [CompetingGroup(placement, classes, members, has_room) for members in groups.values()]


class CompetingGroup:
    """Classes of pods that compete for room. No pod of another group has an effect on them."""

    def __init__(
        self, placement: Placement, classes: EquivalenceClasses, members: Sequence[EquivalenceClass], has_room: HasRoom
    ) -> None:
        self.pods = [pod_info for pod_class in members for pod_info in pod_class.pods]
        self._placement = placement
        self._classes = classes
        self._members = members
        self._has_room = has_room

    @functools.cached_property
    def order_effect(self) -> OrderEffect:
        if self.is_interchangeable:
            return OrderEffect.INTERCHANGEABLE
        return OrderEffect.ROOM_FOR_ALL if all(map(self._has_room, self._members)) else self._search.order_effect

    def may_place_all(self) -> bool:
        """For a group of which some pods were left: False where every order is known to leave some."""
        return self.order_effect.may_matter and self._search.may_place_all

    def best_places(self) -> Mapping[PodInfo, int] | None:
        """Returns the best placement that trying every order finds. None where that is needless, or too much."""
        if len(self.pods) > MOST_PODS or self.order_effect in (OrderEffect.INTERCHANGEABLE, OrderEffect.ROOM_FOR_ALL):
            return None
        return self._search.best

    @functools.cached_property
    def _search(self) -> "_ExhaustiveSearch":
        return _ExhaustiveSearch(self._placement, self._members)

    @functools.cached_property
    def is_interchangeable(self) -> bool:
        if len(self.pods) == 1:
            return True
        sizes, topology_keys = set(), set()
        for pod_class in self._members:
            if pod_class.shares_a_volume or pod_class.shares_a_claim:
                return False
            if pod_class.is_dependent and not self._only_spreads_out(pod_class):
                return False
            constraints, nodes = pod_class.sample.pod.constraints, self._classes.possible_nodes[pod_class]
            sizes.add((nodes, pod_class.sample.demand, constraints.requests, constraints.host_ports))
            for term in constraints.anti_affinity:
                if self._classes.others_selected(term.pods, pod_class):
                    topology_keys.add(term.topology_key)
        # One class whose pods avoid each other by one key gets one pod in each domain, whatever the order.
        return len(sizes) == 1 and len(topology_keys) <= (1 if len(self._members) == 1 else 0)

    def _only_spreads_out(self, pod_class: EquivalenceClass) -> bool:
        """Whether a pod in one domain can only open the others, so that each fills to the same level in any order."""
        constraints, domains = pod_class.sample.pod.constraints, self._placement.nodes.domains
        avoids_only_nodes = all(domains(term.topology_key).largest <= 1 for term in constraints.anti_affinity)
        return len(self._members) == len(constraints.spread) == 1 and avoids_only_nodes and not constraints.affinity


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

    @property
    def may_place_all(self) -> bool:
        return not self._is_complete or (0, 0) in self._outcomes

    def _explore(self, state: _State) -> bool:
        """Returns False once it has seen too many states, or has nothing more to learn."""
        if len(self._outcomes) > 1 and not self._least_loss:
            return False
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
