"""Tries every order and every choice of node that the scheduler could take, for a few pods."""

from collections.abc import Sequence

from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.crowds import Crowd, loss_of
from nodeagent.fleet.scheduling.node_sets import positions_in
from nodeagent.fleet.scheduling.placement import Placement

MOST_PODS, MOST_STATES = 10, 5000

_State = tuple[tuple[int, int], ...]  # For each pod that is placed, its crowd's number and its node's position.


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
