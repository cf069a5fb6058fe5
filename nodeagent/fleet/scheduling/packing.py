"""The best placement that can be found for many pods.

Where more pods compete than order.py can search, a better placement may exist. So pods that are left over do not prove
that any must wait: that proof comes from order.py, or from the counting in shortfall.py.
"""

import enum
import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nodeagent.fleet.scheduling.classes import EquivalenceClass, EquivalenceClasses, Rank, loss_of, rank_of
from nodeagent.fleet.scheduling.filters import AFFINITY
from nodeagent.fleet.scheduling.needs import PodInfo
from nodeagent.fleet.scheduling.node_sets import NodeSet, first_in, has, positions_in, set_of
from nodeagent.fleet.scheduling.order import CompetingGroup, competing_groups
from nodeagent.fleet.scheduling.placement import Placement, Places
from nodeagent.fleet.scheduling.room import RoomProof
from nodeagent.fleet.scheduling.shortfall import falls_short

MOST_TRIALS, MORE_TRIALS_A_POD = 2000, 4  # A trial puts one pod in another's place.

FOLLOWERS_HEEDED = 3  # Each costs a pass of the filters.


class Layout:
    """The places that one attempt has given to pods so far. It keeps the Placement in step."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.places: dict[PodInfo, int] = {}
        self.on_node: defaultdict[int, list[PodInfo]] = defaultdict(list)
        self.used: NodeSet = 0  # The nodes that have had a pod.

    def put(self, pod_info: PodInfo, position: int) -> None:
        self.placement.assume(pod_info, position)
        self.places[pod_info] = position
        self.on_node[position].append(pod_info)
        self.used |= 1 << position

    def take_off(self, pod_info: PodInfo) -> int:
        position = self.places.pop(pod_info)
        self.placement.forget(pod_info, position)
        self.on_node[position].remove(pod_info)
        return position


class Displacer:
    """Moves pods that were placed on paper, so that one more fits.

    That finds the best placement if each pod has one volume, and asks for nothing else. In large drains it often leaves
    fewer pods pending, which the exhaustive search is too slow for.
    """

    def __init__(
        self, layout: Layout, classes: EquivalenceClasses, possible: Mapping[EquivalenceClass, NodeSet]
    ) -> None:
        self._layout = layout
        self._classes = classes
        self._possible = possible
        self._dead_ends: NodeSet = 0  # Nodes on which no way could be made, since the last time that one was.
        self._trials_left = MOST_TRIALS + MORE_TRIALS_A_POD * len(classes.pods)

    def displace_for(self, first: PodInfo) -> bool:
        """Looks for a chain of pods, each taking the next one's place, whose last finds a free one."""
        displaced_by: dict[PodInfo, PodInfo] = {}
        queue, classes_tried = deque([first]), {self._classes.of[first]}
        while queue and self._trials_left > 0:
            pod_info = queue.popleft()
            for position in positions_in(
                self._possible[self._classes.of[pod_info]] & self._layout.used & ~self._dead_ends
            ):
                outcomes = set()
                for other in list(self._layout.on_node[position]):
                    pod_class = self._classes.of[other]
                    if pod_class in classes_tried or not self._may_be_displaced(pod_class):
                        continue
                    fits, elsewhere = self._try_in_place_of(pod_info, other)
                    outcomes.add(fits)
                    if fits:
                        classes_tried.add(pod_class)
                        displaced_by[other] = pod_info
                        queue.append(other)
                        if elsewhere and self._shift(other, first_in(elsewhere), displaced_by):
                            return True
                if outcomes != {False}:  # Or else a smaller pod may still get a place here.
                    self._dead_ends |= 1 << position
        return False

    def _may_be_displaced(self, pod_class: EquivalenceClass) -> bool:
        is_awaited = any(selector in self._classes.awaiting for selector in pod_class.sample.selected_by)
        return self._trials_left > 0 and not (pod_class.is_dependent or is_awaited)

    def _try_in_place_of(self, pod_info: PodInfo, other: PodInfo) -> tuple[bool, NodeSet]:
        """Whether the pod would fit in the other's place, and if so where else the other could go."""
        self._trials_left -= 1
        placement, position = self._layout.placement, self._layout.places[other]
        lifted = {
            candidate: self._layout.places[candidate]
            for candidate in (pod_info, other)
            if candidate in self._layout.places
        }
        for moved_pod, its_position in lifted.items():
            placement.forget(moved_pod, its_position)
        fits = has(placement.feasible(pod_info), position)
        elsewhere = placement.feasible(other) & ~set_of(set(lifted.values())) if fits else 0
        for moved_pod, its_position in lifted.items():
            placement.assume(moved_pod, its_position)
        return fits, elsewhere

    def _shift(self, last: PodInfo, free_position: int, displaced_by: Mapping[PodInfo, PodInfo]) -> bool:
        """Moves the whole chain, unless its pods then stand in each other's way, as by anti-affinity across a zone."""
        chain = [last]
        while chain[-1] in displaced_by:
            chain.append(displaced_by[chain[-1]])
        vacated = [self._layout.take_off(pod_info) for pod_info in chain[:-1]]
        for moved, (pod_info, position) in enumerate(zip(chain, [free_position, *vacated], strict=True)):
            if not has(self._layout.placement.feasible(pod_info), position):
                for link in chain[:moved]:
                    self._layout.take_off(link)
                for link, old_position in zip(chain, vacated, strict=False):
                    self._layout.put(link, old_position)
                return False
            self._layout.put(pod_info, position)
        self._dead_ends = 0
        return True


class Strategy(enum.Enum):
    TOGETHER = enum.auto()  # One node's pods go to one empty node, as where like replaces like.
    EVENLY = enum.auto()  # Each goes to the emptiest node, as the scheduler has it. That leaves room for anti-affinity.
    LARGE_FIRST = enum.auto()  # The likeliest to place all.
    SMALL_FIRST = enum.auto()  # Where some must wait, this may place more.


class FirstFit:
    """Places pods one by one, each on a node that takes it. It is for one use, and leaves the Placement as it was."""

    def __init__(self, placement: Placement, classes: EquivalenceClasses, strategy: Strategy) -> None:
        self._placement = placement
        self._classes = classes
        self._strategy = strategy
        self._layout = Layout(placement)
        self._successors: dict[str | None, NodeSet] = {}  # By the node that they leave, where its first pod went.
        # The pods that wait for another pod to be placed.
        self._waiting: defaultdict[EquivalenceClass, deque[PodInfo]] = defaultdict(deque)

    def pack(self, possible: Mapping[EquivalenceClass, NodeSet] | None = None) -> Places:
        """Takes the pods by rank, then by their number of volumes, and then those first that have the least choice.

        Given each class's possible nodes, it also moves placed pods aside for a pod with volumes.
        """
        order = {pod_class: self._order_of(pod_class.sample) for pod_class in self._classes.every}
        pods = sorted(self._classes.pods, key=lambda pod_info: order[self._classes.of[pod_info]])
        displacer = Displacer(self._layout, self._classes, possible or {})
        for _, of_one_rank in itertools.groupby(pods, rank_of):
            left = [pod_info for pod_info in of_one_rank if not self._place(pod_info)]
            if possible:
                self._displace_for(
                    displacer,
                    [unplaced for unplaced in left if unplaced.has_volumes and self._classes.of[unplaced] in possible],
                )
        if possible:  # A small pod in a large one's place may have left room for a pod that was passed over.
            self._place_the_rest(pods)
        for pod_info, position in self._layout.places.items():
            self._placement.forget(pod_info, position)
        return self._layout.places

    def _displace_for(self, displacer: Displacer, pods: Iterable[PodInfo]) -> None:
        unplaceable = set()
        for pod_info in pods:
            pod_class = self._classes.of[pod_info]
            if pod_class.is_dependent or pod_class in unplaceable:
                continue
            if self._put_anywhere(pod_info) or displacer.displace_for(pod_info):
                self._wake_those_that_await(pod_info)
            else:
                unplaceable.add(pod_class)

    def _place_the_rest(self, pods: Iterable[PodInfo]) -> None:
        self._waiting.clear()
        for pod_info in pods:
            if pod_info not in self._layout.places:
                self._place(pod_info)

    def _order_of(self, pod_info: PodInfo) -> list[int]:
        size_order = 1 if self._strategy is Strategy.SMALL_FIRST else -1
        priority, has_volumes = rank_of(pod_info)
        sizes = [size_order * amount for _, amount in pod_info.pod.constraints.requests]
        choice = self._placement.eligible(pod_info).bit_count()
        return [-priority, -has_volumes, size_order * len(pod_info.volumes), choice, *sizes]

    def _place(self, pod_info: PodInfo) -> bool:
        if self._put_anywhere(pod_info):
            self._wake_those_that_await(pod_info)
            return True
        if (pod_class := self._classes.of[pod_info]).is_dependent:
            self._waiting[pod_class].append(pod_info)
        return False

    def _wake_those_that_await(self, pod_info: PodInfo) -> None:
        arrivals = [pod_info] if self._waiting else []
        while arrivals:
            for selector in arrivals.pop().selected_by:
                for pod_class in self._classes.awaiting.get(selector, ()):
                    waiting = self._waiting.get(pod_class)
                    while waiting and self._put_anywhere(waiting[0]):
                        arrivals.append(waiting.popleft())

    def _put_anywhere(self, pod_info: PodInfo) -> bool:
        nodes = self._placement.feasible(pod_info)
        if not nodes:
            return False
        for preferred in self._preferences(pod_info):
            nodes = nodes & preferred or nodes
        self._layout.put(pod_info, self._choose(pod_info, nodes))
        return True

    def _choose(self, pod_info: PodInfo, nodes: NodeSet) -> int:
        if self._strategy is Strategy.EVENLY:
            return first_in(self._emptiest(pod_info, nodes))
        if self._strategy is Strategy.TOGETHER:
            successor = self._successors.get(pod_info.pod.node, 0) & nodes
            position = first_in(successor or self._emptiest(pod_info, nodes & ~self._layout.used or nodes))
            self._successors.setdefault(pod_info.pod.node, 1 << position)
            return position
        return first_in(nodes)

    def _emptiest(self, pod_info: PodInfo, nodes: NodeSet) -> NodeSet:
        for capacity, _ in self._placement.wants(pod_info):
            nodes = capacity.emptiest(nodes) if nodes.bit_count() > 1 else nodes
        return nodes

    def _preferences(self, pod_info: PodInfo) -> Iterator[NodeSet]:
        """The nodes that have its volumes, and those to which a pod with an affinity for it could follow."""
        placement = self._placement
        if self._classes.of[pod_info].shares_a_volume:
            yield placement.slots.sharing(pod_info.volumes)
        for selector in pod_info.selected_by:
            for follower in (
                pod_class.sample for pod_class in self._classes.awaiting.get(selector, ())[:FOLLOWERS_HEEDED]
            ):
                if follower.pod.constraints.affinity:
                    yield placement.slots.passing(
                        follower, placement.nodes_passing_filters(follower, but_for=[AFFINITY])
                    )


class Packing:
    """What can be said of placing some pods. It leaves the Placement as it was, and is valid only while it stays so."""

    def __init__(self, placement: Placement, pods: Sequence[PodInfo]) -> None:
        self.classes = EquivalenceClasses(placement, pods)
        self._placement = placement
        self._has_room = functools.cache(lambda pod_class: self._room_proof.holds_for(pod_class))

    @functools.cached_property
    def first_fit(self) -> Places:
        return FirstFit(self._placement, self.classes, Strategy.LARGE_FIRST).pack()

    @functools.cached_property
    def places(self) -> Places:
        """The best placement that was found."""
        best = self.first_fit
        for strategy in Strategy:
            if self._may_improve_on(best):
                other = FirstFit(self._placement, self.classes, strategy).pack(self.classes.possible_nodes)
                best = min(best, other, key=self._loss)
        for group in self._groups if self._may_improve_on(best) else ():
            own = set(group.pods)
            if not own <= best.keys() and (searched := group.best_places()) is not None:
                others = {pod_info: position for pod_info, position in best.items() if pod_info not in own}
                best = min(best, {**others, **searched}, key=self._loss)
        return best

    @functools.cached_property
    def left(self) -> list[PodInfo]:
        """The pods that the best placement lacks."""
        return [] if self._has_room_for_all else self.left_by(self.places)

    def left_by(self, places: Places) -> list[PodInfo]:
        return [pod_info for pod_info in self.classes.pods if pod_info not in places]

    def may_order_matter(self) -> bool:
        """False only where every order and every choice of nodes leaves the same number of pods pending."""
        return not self._has_room_for_all and any(group.order_effect.may_matter for group in self._groups)

    @property
    def is_sure(self) -> bool:
        """Whether every order places all the pods."""
        return self._has_room_for_all or not (self.left_by(self.first_fit) or self.may_order_matter())

    @property
    def is_impossible(self) -> bool:
        """Whether no order places all the pods. False also where that could not be proved."""
        if not self.left:
            return False
        return self.falls_short(self.left) or not all(
            group.may_place_all() for group in self._short_groups(self.places)
        )

    def falls_short(self, left: Iterable[PodInfo]) -> bool:
        return falls_short(self._placement, self.classes, map(self.classes.of.__getitem__, left))

    @functools.cached_property
    def _room_proof(self) -> RoomProof:
        return RoomProof(self._placement, self.classes)

    @functools.cached_property
    def _has_room_for_all(self) -> bool:
        return all(map(self._has_room, self.classes.every))

    @functools.cached_property
    def _groups(self) -> list[CompetingGroup]:
        return competing_groups(self._placement, self.classes, self._has_room)

    def _short_groups(self, places: Places) -> list[CompetingGroup]:
        return [group for group in self._groups if not all(map(places.__contains__, group.pods))]

    def _may_improve_on(self, places: Places) -> bool:
        return len(places) < len(self.classes.pods) and not all(
            group.is_interchangeable for group in self._short_groups(places)
        )

    def _loss(self, places: Places) -> list[Rank]:
        return loss_of(self.left_by(places))
