"""The best placement that can be found for many pods.

That finds the best placement if each pod has one volume, and asks for nothing else.
"""

import enum
import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nodeagent.fleet.scheduling.filters import AFFINITY
from nodeagent.fleet.scheduling.needs import Applicant
from nodeagent.fleet.scheduling.node_sets import NodeSet, first_in, has, positions_in, set_of
from nodeagent.fleet.scheduling.order import (
    Crowd,
    Crowds,
    Endings,
    Rank,
    are_few,
    is_contested,
    loss_of,
    rank_of,
    rivals_among,
)
from nodeagent.fleet.scheduling.placement import Placement, Places

MOST_TRIALS, MORE_TRIALS_A_POD = 2000, 4  # Of one pod in another's place.

FOLLOWERS_HEEDED = 3  # Each costs a pass of the filters.


class Layout:
    """It keeps the placement in step."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.places: dict[Applicant, int] = {}
        self.on_node: defaultdict[int, list[Applicant]] = defaultdict(list)
        self.used: NodeSet = 0  # The nodes that have had a pod.

    def put(self, mover: Applicant, position: int) -> None:
        self.placement.add(mover, position)
        self.places[mover] = position
        self.on_node[position].append(mover)
        self.used |= 1 << position

    def take_off(self, mover: Applicant) -> int:
        position = self.places.pop(mover)
        self.placement.remove(mover, position)
        self.on_node[position].remove(mover)
        return position


class WayMaker:
    def __init__(self, layout: Layout, crowds: Crowds, possible: Mapping[Crowd, NodeSet]) -> None:
        self._layout = layout
        self._crowds = crowds
        self._possible = possible
        self._dead_ends: NodeSet = 0  # Nodes on which no way could be made, since the last time that one was.
        self._trials_left = MOST_TRIALS + MORE_TRIALS_A_POD * len(crowds.movers)

    def make_way(self, first: Applicant) -> bool:
        """Looks for a chain of movers, each taking the next one's place, whose last finds a free one."""
        displaced_by: dict[Applicant, Applicant] = {}
        queue, crowds_tried = deque([first]), {self._crowds.of[first]}
        while queue and self._trials_left > 0:
            mover = queue.popleft()
            for position in positions_in(self._possible[self._crowds.of[mover]] & self._layout.used & ~self._dead_ends):
                outcomes = set()
                for other in list(self._layout.on_node[position]):
                    crowd = self._crowds.of[other]
                    if crowd in crowds_tried or not self._may_be_displaced(crowd):
                        continue
                    fits, elsewhere = self._try_in_place_of(mover, other)
                    outcomes.add(fits)
                    if fits:
                        crowds_tried.add(crowd)
                        displaced_by[other] = mover
                        queue.append(other)
                        if elsewhere and self._shift(other, first_in(elsewhere), displaced_by):
                            return True
                if outcomes != {False}:  # Or else a smaller pod may still get a place here.
                    self._dead_ends |= 1 << position
        return False

    def _may_be_displaced(self, crowd: Crowd) -> bool:
        is_awaited = any(selector in self._crowds.awaiting for selector in crowd.sample.selected_by)
        return self._trials_left > 0 and not (crowd.is_dependent or is_awaited)

    def _try_in_place_of(self, mover: Applicant, other: Applicant) -> tuple[bool, NodeSet]:
        """Whether the mover would fit in the other's place, and if so where else the other could go."""
        self._trials_left -= 1
        placement, position = self._layout.placement, self._layout.places[other]
        lifted = {each: self._layout.places[each] for each in (mover, other) if each in self._layout.places}
        for each, its_position in lifted.items():
            placement.remove(each, its_position)
        fits = has(placement.feasible(mover), position)
        elsewhere = placement.feasible(other) & ~set_of(set(lifted.values())) if fits else 0
        for each, its_position in lifted.items():
            placement.add(each, its_position)
        return fits, elsewhere

    def _shift(self, last: Applicant, free_position: int, displaced_by: Mapping[Applicant, Applicant]) -> bool:
        """Moves the whole chain, unless its pods then stand in each other's way, as by anti-affinity across a zone."""
        chain = [last]
        while chain[-1] in displaced_by:
            chain.append(displaced_by[chain[-1]])
        vacated = [self._layout.take_off(mover) for mover in chain[:-1]]
        for moved, (mover, position) in enumerate(zip(chain, [free_position, *vacated], strict=True)):
            if not has(self._layout.placement.feasible(mover), position):
                for each in chain[:moved]:
                    self._layout.take_off(each)
                for each, old_position in zip(chain, vacated, strict=False):
                    self._layout.put(each, old_position)
                return False
            self._layout.put(mover, position)
        self._dead_ends = 0
        return True


class Strategy(enum.Enum):
    LARGE_FIRST = enum.auto()  # The likeliest to place all.
    SMALL_FIRST = enum.auto()  # Where some must wait, this may place more.
    TOGETHER = enum.auto()  # One node's pods go to one empty node, as in a replacement of like by like.
    EVENLY = enum.auto()  # Each goes to the emptiest node, as the scheduler has it. That leaves room for anti-affinity.


class FirstFit:
    """For one use. It leaves the placement as it found it."""

    def __init__(self, placement: Placement, crowds: Crowds, strategy: Strategy) -> None:
        self._placement = placement
        self._crowds = crowds
        self._strategy = strategy
        self._layout = Layout(placement)
        self._successors: dict[str | None, NodeSet] = {}  # By the node that they leave, where its first pod went.
        self._waiting: defaultdict[Crowd, deque[Applicant]] = defaultdict(deque)  # For another mover to be placed.

    def pack(self, possible: Mapping[Crowd, NodeSet] | None = None) -> Places:
        """Takes the pods by rank, then by their number of volumes, and then those first that have the least choice.

        Given each crowd's possible nodes, it also has placed pods make way for a pod with volumes.
        """
        order = {crowd: self._order_of(crowd.sample) for crowd in self._crowds.every}
        movers = sorted(self._crowds.movers, key=lambda mover: order[self._crowds.of[mover]])
        way_maker = WayMaker(self._layout, self._crowds, possible or {})
        for _, of_one_rank in itertools.groupby(movers, rank_of):
            left = [mover for mover in of_one_rank if not self._place(mover)]
            if possible:
                self._make_way(
                    way_maker, [each for each in left if each.has_volumes and self._crowds.of[each] in possible]
                )
        if possible:  # A small pod in a large one's place may have left room for a pod that was passed over.
            self._place_the_rest(movers)
        for mover, position in self._layout.places.items():
            self._placement.remove(mover, position)
        return self._layout.places

    def _make_way(self, way_maker: WayMaker, movers: Iterable[Applicant]) -> None:
        hopeless = set()
        for mover in movers:
            crowd = self._crowds.of[mover]
            if crowd.is_dependent or crowd in hopeless:
                continue
            if self._put_anywhere(mover) or way_maker.make_way(mover):
                self._wake_those_that_await(mover)
            else:
                hopeless.add(crowd)

    def _place_the_rest(self, movers: Iterable[Applicant]) -> None:
        self._waiting.clear()
        for mover in movers:
            if mover not in self._layout.places:
                self._place(mover)

    def _order_of(self, mover: Applicant) -> list[int]:
        size_order = 1 if self._strategy is Strategy.SMALL_FIRST else -1
        priority, has_volumes = rank_of(mover)
        sizes = [size_order * amount for _, amount in mover.pod.constraints.requests]
        choice = self._placement.eligible(mover).bit_count()
        return [-priority, -has_volumes, size_order * len(mover.volumes), choice, *sizes]

    def _place(self, mover: Applicant) -> bool:
        if self._put_anywhere(mover):
            self._wake_those_that_await(mover)
            return True
        if (crowd := self._crowds.of[mover]).is_dependent:
            self._waiting[crowd].append(mover)
        return False

    def _wake_those_that_await(self, mover: Applicant) -> None:
        arrivals = [mover] if self._waiting else []
        while arrivals:
            for selector in arrivals.pop().selected_by:
                for crowd in self._crowds.awaiting.get(selector, ()):
                    waiting = self._waiting.get(crowd)
                    while waiting and self._put_anywhere(waiting[0]):
                        arrivals.append(waiting.popleft())

    def _put_anywhere(self, mover: Applicant) -> bool:
        nodes = self._placement.feasible(mover)
        if not nodes:
            return False
        for preferred in self._preferences(mover):
            nodes = nodes & preferred or nodes
        self._layout.put(mover, self._choose(mover, nodes))
        return True

    def _choose(self, mover: Applicant, nodes: NodeSet) -> int:
        if self._strategy is Strategy.EVENLY:
            return first_in(self._emptiest(mover, nodes))
        if self._strategy is Strategy.TOGETHER:
            successor = self._successors.get(mover.pod.node, 0) & nodes
            position = first_in(successor or self._emptiest(mover, nodes & ~self._layout.used or nodes))
            self._successors.setdefault(mover.pod.node, 1 << position)
            return position
        return first_in(nodes)

    def _emptiest(self, mover: Applicant, nodes: NodeSet) -> NodeSet:
        for capacity, _ in self._placement.wants(mover):
            nodes = capacity.emptiest(nodes) if nodes.bit_count() > 1 else nodes
        return nodes

    def _preferences(self, mover: Applicant) -> Iterator[NodeSet]:
        """The nodes that have its volumes, and those to which a pod with an affinity for it could follow."""
        placement = self._placement
        if self._crowds.of[mover].is_shared:
            yield placement.slots.sharing(mover.volumes)
        for selector in mover.selected_by:
            for follower in (crowd.sample for crowd in self._crowds.awaiting.get(selector, ())[:FOLLOWERS_HEEDED]):
                if follower.pod.constraints.affinity:
                    yield placement.slots.passing(follower, placement.willing(follower, but_for=[AFFINITY]))


class Packing:
    """It leaves the placement as it found it, and holds only while that stays so."""

    def __init__(self, placement: Placement, movers: Sequence[Applicant]) -> None:
        self._placement = placement
        self._crowds = Crowds(placement, movers)
        self._endings = functools.cache(lambda rivals: Endings(placement, rivals))
        self.places = FirstFit(placement, self._crowds, Strategy.LARGE_FIRST).pack()
        for strategy in Strategy:
            if self._may_do_better():
                self._keep_if_better(FirstFit(placement, self._crowds, strategy).pack(self._possible))
        if self._may_do_better():
            self._search()

    @property
    def left(self) -> list[Applicant]:
        return [mover for mover in self._crowds.movers if mover not in self.places]

    def may_order_matter(self) -> bool:
        """False only where every order and every choice of nodes leaves the same number waiting."""
        groups = filter(self._is_contested, rivals_among(self._crowds, self._possible))
        return any(not self._endings(tuple(each)).are_all_the_same for each in groups)

    @functools.cached_property
    def _possible(self) -> dict[Crowd, NodeSet]:
        return self._crowds.possible_nodes(self._placement)

    def _is_contested(self, rivals: Sequence[Crowd]) -> bool:
        return is_contested(self._placement, self._crowds, self._possible, rivals)

    def _may_do_better(self) -> bool:
        return any(self._crowds.of[mover] in self._possible for mover in self.left)

    def _search(self) -> None:
        for rivals in filter(are_few, rivals_among(self._crowds, self._possible)):
            own = {mover for crowd in rivals for mover in crowd.movers}
            if not own <= self.places.keys() and self._is_contested(rivals):
                others = {mover: position for mover, position in self.places.items() if mover not in own}
                self._keep_if_better(others | self._endings(tuple(rivals)).best)

    def _keep_if_better(self, places: Places) -> None:
        self.places = min(self.places, places, key=self._loss)

    def _loss(self, placed: Iterable[Applicant]) -> list[Rank]:
        return loss_of(set(self._crowds.movers).difference(placed))
