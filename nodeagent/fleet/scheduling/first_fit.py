"""Places many pods on paper, one by one, each on a node that takes it."""

import enum
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping

from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.crowds import Crowd, Crowds, rank_of
from nodeagent.fleet.scheduling.filters.pod_affinity import AFFINITY
from nodeagent.fleet.scheduling.layout import Layout
from nodeagent.fleet.scheduling.making_way import WayMaker
from nodeagent.fleet.scheduling.node_sets import NodeSet, first_in
from nodeagent.fleet.scheduling.placement import Placement, Places

FOLLOWERS_HEEDED = 3  # Each costs a pass of the filters.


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
