"""Where the replacements of evicted pods can go."""

import contextlib
import functools
from collections.abc import Collection, Iterator

from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.node_sets import NodeSet, first_in, positions_in
from nodeagent.fleet.scheduling.placement import Placement
from nodeagent.fleet.scheduling.preemption import could_preempt
from nodeagent.fleet.scheduling.shortage import Shortages


class ReplacementRoom:
    def __init__(self, fleet: Fleet, closed: Collection[str], leaving: Collection[Pod]) -> None:
        """The `closed` nodes take no replacement. The `leaving` pods get room before any other."""
        self._fleet = fleet
        self._placement = Placement(fleet, newcomers=leaving, counts_trials=True)
        self._placement.closed = self._placement.nodes.named(closed)
        self._gone: set[str] = set()  # The keys of the pods that have been taken off their nodes.
        for pod in leaving:
            self.take(pod, counts_trials=True)

    def has_room(self, pod: Pod) -> bool:
        with self._replacement_of(pod) as replacement:
            return bool(self._nodes_for(replacement, counts_trials=False))

    def take(self, pod: Pod, counts_trials: bool) -> bool:
        """Promises the pod its room, so that no other gets the same. A node that has its volumes comes first."""
        placement = self._placement
        with self._replacement_of(pod) as replacement:
            nodes = self._nodes_for(replacement, counts_trials)
        if nodes:
            placement.add(replacement, first_in(nodes & placement.slots.sharing(replacement.volumes) or nodes))
            for each in self._still_counted(pod):
                placement.lift(each)
            self._gone.add(pod.key)
        return bool(nodes)

    def could_preempt(self, pod: Pod) -> bool:
        with self._replacement_of(pod) as replacement:
            return could_preempt(self._placement, replacement, gone={pod.key, *self._gone})

    def why_none(self, pod: Pod) -> str:
        with self._replacement_of(pod) as replacement:
            shortage = Shortages(self._placement).of(replacement)
        if shortage:
            return shortage.text
        if pod.constraints.has_resource_claims:
            return "its resource claims cannot be judged, so no room is sure"
        return "the only free slots are those of a ceiling's trial"

    @contextlib.contextmanager
    def _replacement_of(self, pod: Pod) -> Iterator[Applicant]:
        """Meanwhile the pod is off its node, where its own anti-affinity or spread would count it."""
        with self._placement.with_lifted(self._still_counted(pod)):
            yield self._placement.applicant(pod)

    def _still_counted(self, pod: Pod) -> list[Pod]:
        counted = (self._fleet.snapshot.pods or {}).get(pod.key)
        return [counted] if counted and counted.uid == pod.uid and pod.key not in self._gone else []

    def _nodes_for(self, replacement: Applicant, counts_trials: bool) -> NodeSet:
        """Other nodes that would take it. The slots that a ceiling's trial offers may not be there."""
        placement = self._placement
        if replacement.pod.constraints.has_resource_claims:
            return 0
        nodes = placement.feasible(replacement) & ~placement.nodes.named([replacement.pod.node])
        if not counts_trials:
            for position in positions_in(nodes & self._with_a_ceiling):
                if self._would_pass_a_ceiling(replacement, position):
                    nodes ^= 1 << position
        return nodes

    def _would_pass_a_ceiling(self, replacement: Applicant, position: int) -> bool:
        slots, ceilings = self._placement.slots, self._placement.nodes.usages[position].node.ceilings
        needed = slots.needed(position, replacement.volumes)
        return any(
            slots.used(position, driver) + needed[driver] > ceilings[driver].volumes
            for driver in needed.keys() & ceilings.keys()
        )

    @functools.cached_property
    def _with_a_ceiling(self) -> NodeSet:
        return self._placement.nodes.named(name for name, node in self._fleet.snapshot.nodes.items() if node.ceilings)
