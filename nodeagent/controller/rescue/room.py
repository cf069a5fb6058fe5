"""Where the replacements of evicted pods can go."""

import functools
import math
from collections.abc import Container

from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.scheduling.placement import Placement, needs_of


class _Slots(Placement):
    counts_trials = False  # The slots that a ceiling's trial offers may not be there.

    def limit(self, usage: NodeUsage, driver: str) -> float:
        ceiling = None if self.counts_trials else usage.node.ceilings.get(driver)
        return min(super().limit(usage, driver), ceiling.volumes if ceiling else math.inf)


class ReplacementRoom:
    def __init__(self, fleet: Fleet, without: Container[str | None]) -> None:
        self._fleet = fleet
        self._without = without

    def find(self, pod: Pod, counts_trials: bool = False) -> NodeUsage | None:
        """Another node with slots for the pod. One that has its volumes comes first."""
        volumes, slots = self._fleet.volumes_of(pod), self._slots
        slots.counts_trials = counts_trials
        others = (usage for usage in slots.eligible(needs_of(self._fleet, pod)) if usage.node.name != pod.node)
        ranked = sorted(others, key=lambda usage: not any(map(usage.is_shared, volumes)))
        return next((usage for usage in ranked if slots.fits(usage, volumes)), None)

    def take(self, pod: Pod, counts_trials: bool) -> bool:
        """Promises the pod its slots, so that no other gets the same."""
        if usage := self.find(pod, counts_trials):
            self._slots.add(usage, self._fleet.volumes_of(pod))
        return usage is not None

    def could_preempt(self, pod: Pod) -> bool:
        """Whether a pod of lower priority holds a slot on a node that the replacement could use."""
        if not pod.may_preempt or pod.priority <= self._lowest_priority:
            return False
        needs = needs_of(self._fleet, pod)
        nodes = (self._fleet.nodes[name] for name in self._fleet.index.selected(needs.selectors))
        users = (pods for usage in nodes for driver in needs.drivers for pods in usage.users.get(driver, {}).values())
        return any(other.priority < pod.priority for pods in users for other in pods)

    @functools.cached_property
    def _slots(self) -> _Slots:
        return _Slots(self._fleet, self._without)

    @functools.cached_property
    def _lowest_priority(self) -> int:
        return min(pod.priority for pod in (self._fleet.snapshot.pods or {}).values())
