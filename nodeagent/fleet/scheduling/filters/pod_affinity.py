"""Required pod affinity and anti-affinity, also the anti-affinity of the pods that are already there."""

from collections import defaultdict
from collections.abc import Iterator

from nodeagent.fleet.model.pod_selectors import PodSelector
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.census import Census
from nodeagent.fleet.scheduling.filters.verdict import Reason, Verdict
from nodeagent.fleet.scheduling.node_sets import NodeOrder

AFFINITY = Reason("podAffinity", "lacks a pod that its pod affinity asks for")
ANTI_AFFINITY = Reason("podAntiAffinity", "is ruled out by pod anti-affinity")


class PodAffinityFilter:
    def __init__(self, nodes: NodeOrder) -> None:
        self._nodes = nodes
        self._selected: defaultdict[PodSelector, Census] = defaultdict(lambda: Census(nodes))
        # The pods that have an anti-affinity term, by its selector and its topology key.
        self._averse: defaultdict[PodSelector, dict[str, Census]] = defaultdict(dict)

    def verdicts(self, applicant: Applicant) -> Iterator[Verdict]:
        constraints = applicant.pod.constraints
        for pods, topology_key in constraints.anti_affinity:
            yield ANTI_AFFINITY, ~self._selected[pods].near(topology_key)
        for selector in applicant.selected_by:
            for topology_key, census in self._averse.get(selector, {}).items():
                yield ANTI_AFFINITY, ~census.near(topology_key)
        if constraints.affinity:
            yield from self._affinity_verdicts(applicant)

    def _affinity_verdicts(self, applicant: Applicant) -> Iterator[Verdict]:
        terms = applicant.pod.constraints.affinity
        near = [self._selected[pods].near(topology_key) for pods, topology_key in terms]
        # The first of the pods that want to be with each other may go to any domain.
        if not any(near) and terms[0].pods in applicant.selected_by:
            near = [self._nodes.domains(term.topology_key).labelled for term in terms]
        return ((AFFINITY, nodes) for nodes in near)

    def count(self, pod: Pod, selected_by: tuple[PodSelector, ...], position: int, change: int) -> None:
        for selector in selected_by:
            self._selected[selector].count(position, change)
        for pods, topology_key in pod.constraints.anti_affinity:
            by_key = self._averse[pods]
            if topology_key not in by_key:
                by_key[topology_key] = Census(self._nodes)
            by_key[topology_key].count(position, change)
