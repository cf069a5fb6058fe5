"""Moves pods that were placed on paper, so that one more fits.

That finds the best placement if each pod has one volume, and asks for nothing else.
"""

from collections import deque
from collections.abc import Mapping

from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.crowds import Crowd, Crowds
from nodeagent.fleet.scheduling.layout import Layout
from nodeagent.fleet.scheduling.node_sets import NodeSet, first_in, has, positions_in, set_of

MOST_TRIALS, MORE_TRIALS_A_POD = 2000, 4  # Of one pod in another's place.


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
