"""The pods that must move together, sorted into crowds whose pods fit in the same places."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from nodeagent.fleet.model.pod_selectors import PodSelector
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.filters.pod_affinity import AFFINITY
from nodeagent.fleet.scheduling.filters.spread import SPREAD
from nodeagent.fleet.scheduling.node_sets import NodeSet
from nodeagent.fleet.scheduling.placement import Placement

Rank = tuple[int, bool]


def rank_of(mover: Applicant) -> Rank:
    """Whose wait is worse: by priority, as the scheduler sees it, and then a pod with volumes."""
    return mover.pod.priority, mover.has_volumes


def loss_of(left: Iterable[Applicant]) -> list[Rank]:
    """Compares the outcomes that leave those pods waiting. Less is better."""
    return sorted(map(rank_of, left), reverse=True)


@dataclass(eq=False)
class Crowd:
    sample: Applicant
    is_shared: bool  # Another pod has one of its volumes.
    movers: list[Applicant] = field(default_factory=list)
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
