"""Topology spread with DoNotSchedule: no domain may get more than maxSkew pods ahead of the emptiest.

A cordoned or a full node is a domain like any other, so an empty one holds the others back.
"""

import functools
from collections.abc import Iterable, Iterator

from nodeagent.fleet.model.pod_selectors import PodSelector
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.census import Census
from nodeagent.fleet.scheduling.eligibility import Eligibility
from nodeagent.fleet.scheduling.filters.verdict import Reason, Verdict
from nodeagent.fleet.scheduling.node_sets import NodeOrder, NodeSet

SPREAD = Reason("topologySpread", "would break its topology spread")


class SpreadFilter:
    def __init__(self, nodes: NodeOrder, eligibility: Eligibility, selectors: Iterable[PodSelector]) -> None:
        self._nodes = nodes
        self._eligibility = eligibility
        self._selected = {selector: Census(nodes) for selector in selectors}
        self._count_domains = functools.lru_cache(maxsize=256)(self._domains_among)

    def verdicts(self, applicant: Applicant) -> Iterator[Verdict]:
        constraints, labelled = applicant.pod.constraints, self._nodes.every
        for spread in constraints.spread:
            labelled &= self._nodes.domains(spread.topology_key).labelled
        for spread in constraints.spread:
            among = labelled
            if spread.honours_affinity:  # The topology of its volumes plays no part in that.
                among &= self._eligibility.selected(constraints.selectors)
            if spread.honours_taints:
                among &= self._eligibility.tolerated(constraints.tolerations)
            counts = self._selected[spread.pods].by_domain(spread.topology_key, among)
            least = counts.least(max(self._count_domains(spread.topology_key, among), spread.min_domains))
            itself = 1 if spread.pods in applicant.selected_by else 0
            yield SPREAD, labelled & ~counts.above(least + spread.max_skew - itself)

    def _domains_among(self, topology_key: str, among: NodeSet) -> int:
        return sum(1 for nodes in self._nodes.domains(topology_key).nodes.values() if nodes & among)

    def count(self, pod: Pod, selected_by: tuple[PodSelector, ...], position: int, change: int) -> None:
        if not pod.is_terminating:
            for selector in selected_by:
                if census := self._selected.get(selector):
                    census.count(position, change)
