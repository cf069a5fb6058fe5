"""Sorts the pods that must be placed into classes that every filter treats alike."""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import msgspec

from nodeagent.fleet.model.selectors import PodSelector
from nodeagent.fleet.scheduling.filters import AFFINITY, SPREAD
from nodeagent.fleet.scheduling.needs import PodInfo
from nodeagent.fleet.scheduling.node_sets import NodeSet
from nodeagent.fleet.scheduling.placement import Placement

Rank = tuple[int, bool]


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
    shares_a_claim: bool  # With another of the pods, and it is for one node or one pod.
    pods: list[PodInfo] = []
    is_dependent: bool = False  # By affinity or spread, placing another pod can make a node feasible for it.


class EquivalenceClasses:
    """The pods that must be placed, sorted into their classes."""

    def __init__(self, placement: Placement, pods: Sequence[PodInfo]) -> None:
        self.pods = pods
        self.of: dict[PodInfo, EquivalenceClass] = {}
        self._placement = placement
        users = Counter(volume for pod_info in pods for volume in pod_info.volumes)
        claimants = Counter(claim for pod_info in pods for claim in pod_info.shared_claims)
        by_traits: dict[Hashable, EquivalenceClass] = {}
        for pod_info in pods:
            is_shared = bool(pod_info.volumes) and (
                any(users[volume] > 1 for volume in pod_info.volumes)
                or bool(placement.slots.sharing(pod_info.volumes) & ~placement.closed)
            )
            volumes = pod_info.volumes if is_shared else pod_info.demand
            asks = pod_info.eligible, pod_info.pod.constraints, volumes, pod_info.shared_claims
            if (pod_class := by_traits.get(traits := (asks, rank_of(pod_info), pod_info.selected_by))) is None:
                has_partner = any(claimants[claim] > 1 for claim in pod_info.shared_claims)
                pod_class = by_traits[traits] = EquivalenceClass(pod_info, is_shared, has_partner)
            self.of[pod_info] = pod_class
            pod_class.pods.append(pod_info)
        self.every = list(by_traits.values())

        self._pods_selected = Counter(selector for pod_info in pods for selector in pod_info.selected_by)
        self.selected: dict[PodSelector, list[EquivalenceClass]] = {}
        for pod_class in self.every:
            for selector in pod_class.sample.selected_by:
                self.selected.setdefault(selector, []).append(pod_class)
        self.awaiting: defaultdict[PodSelector, list[EquivalenceClass]] = defaultdict(list)  # The dependent classes.
        for pod_class in self.every:
            constraints = pod_class.sample.pod.constraints
            for selector in {term.pods for terms in (constraints.affinity, constraints.spread) for term in terms}:
                if self.others_selected(selector, pod_class):
                    pod_class.is_dependent = True
                    self.awaiting[selector].append(pod_class)

    def others_selected(self, selector: PodSelector, pod_class: EquivalenceClass) -> int:
        """Returns how many of the pods the selector selects, beside any one pod of that class."""
        return self._pods_selected[selector] - (1 if selector in pod_class.sample.selected_by else 0)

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
