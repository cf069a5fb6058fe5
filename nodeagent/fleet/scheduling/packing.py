"""The best placement that can be found for many pods, and whether the scheduler's order could end differently."""

import functools
from collections.abc import Iterable, Sequence

from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.crowds import Crowd, Crowds, Rank, loss_of
from nodeagent.fleet.scheduling.endings import Endings, are_few
from nodeagent.fleet.scheduling.first_fit import FirstFit, Strategy
from nodeagent.fleet.scheduling.node_sets import NodeSet
from nodeagent.fleet.scheduling.placement import Placement, Places
from nodeagent.fleet.scheduling.rivals import is_contested, rivals_among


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
