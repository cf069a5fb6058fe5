"""A node must have all that the pod requests left over, and a place in its pod count."""

from collections.abc import Iterator

from nodeagent.fleet.model.pod_selectors import PodSelector
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.resources import POD_COUNT
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.capacity import Capacity
from nodeagent.fleet.scheduling.filters.verdict import Reason, Verdict
from nodeagent.fleet.scheduling.node_sets import NodeOrder


class RequestsFilter:
    """It starts with the fleet's pods counted."""

    def __init__(self, fleet: Fleet, nodes: NodeOrder) -> None:
        self._unrequested = [fleet.unrequested(usage.node.name) for usage in nodes.usages]
        self._capacities: dict[str, Capacity] = {}
        self._reasons: dict[str, Reason] = {}

    def capacity(self, resource: str) -> Capacity:
        if resource not in self._capacities:
            self._capacities[resource] = Capacity([left.get(resource, 0) for left in self._unrequested])
            words = "has as many pods as it may run" if resource == POD_COUNT else f"has too little {resource}"
            self._reasons[resource] = Reason(resource, words)
        return self._capacities[resource]

    def verdicts(self, applicant: Applicant) -> Iterator[Verdict]:
        for resource, amount in applicant.pod.constraints.requests:
            passing = self.capacity(resource).having(amount)
            yield self._reasons[resource], passing

    def count(self, pod: Pod, selected_by: tuple[PodSelector, ...], position: int, change: int) -> None:
        for resource, amount in pod.constraints.requests:
            self.capacity(resource).take(position, change * amount)
