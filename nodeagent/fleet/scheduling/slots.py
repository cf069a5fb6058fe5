"""The fleet's free slots, as pods are added on paper. A pod that leaves gives none back, since a detach takes time."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable

from nodeagent.fleet.model.lost_slots import lost_in_words, lost_on
from nodeagent.fleet.model.usage import NodeUsage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.capacity import Capacity
from nodeagent.fleet.scheduling.node_sets import NodeOrder, NodeSet, positions_in


class Slots:
    def __init__(self, nodes: NodeOrder, counts_trials: bool) -> None:
        self._nodes = nodes
        self._counts_trials = counts_trials
        self._added: defaultdict[Volume, dict[int, int]] = defaultdict(dict)  # By position, the pods that use each.
        self._taken: Counter[tuple[int, str]] = Counter()  # By position and CSI driver.
        self.capacity = functools.cache(self._capacity)
        self._by_limit = functools.cache(lambda driver: nodes.grouped(lambda usage: self._limit_of(usage, driver)))
        self._by_loss = functools.cache(lambda driver: nodes.grouped(lambda usage: lost_on(usage, driver)))

    def free(self, position: int, driver: str) -> float:
        return max(0, self.capacity(driver).free[position])

    def most_free(self, driver: str, nodes: NodeSet, enough: int) -> int:
        """The most that one of the nodes has free, counting no further than `enough`."""
        return next((count for count in range(enough, 0, -1) if self.capacity(driver).having(count) & nodes), 0)

    def largest_limit(self, driver: str, nodes: NodeSet) -> float:
        return max(limit for limit, alike in self._by_limit(driver).items() if alike & nodes)

    def lost(self, driver: str, nodes: NodeSet) -> str:
        return lost_in_words({lost: (alike & nodes).bit_count() for lost, alike in self._by_loss(driver).items()})

    def used(self, position: int, driver: str) -> int:
        return self._nodes.usages[position].used(driver) + self._taken[position, driver]

    def passing(self, applicant: Applicant, among: NodeSet) -> NodeSet:
        """Those of the nodes that have slots for the pod."""
        nodes = among
        for driver, count in applicant.demand:
            nodes &= self.capacity(driver).having(count)
        if applicant.volumes:
            for position in positions_in(self.sharing(applicant.volumes) & among & ~nodes):
                needed = self.needed(position, applicant.volumes)
                if all(count <= self.free(position, driver) for driver, count in needed.items()):
                    nodes |= 1 << position
        return nodes

    def sharing(self, volumes: Iterable[Volume]) -> NodeSet:
        """The nodes that have one of the volumes."""
        nodes = 0
        for volume in volumes:
            for position in (*self._holders.get(volume, ()), *self._added.get(volume, ())):
                nodes |= 1 << position
        return nodes

    def needed(self, position: int, volumes: Iterable[Volume]) -> Counter[str]:
        """By CSI driver, the free slots that the volumes need on the node."""
        usage = self._nodes.usages[position]
        new = (each for each in volumes if position not in self._added.get(each, ()) and not usage.is_shared(each))
        return Counter(volume.driver for volume in new)

    def count(self, volumes: Iterable[Volume], position: int, change: int) -> None:
        """Adds one pod's volumes to the node, with a change of 1, or takes them off again, with -1."""
        for volume in volumes:
            users = self._added[volume]
            before = users.pop(position, 0)
            if after := before + change:
                users[position] = after
            elif not users:
                del self._added[volume]
            if not (before and after) and position not in self._holders.get(volume, ()):
                self.capacity(volume.driver).take(position, change)
                self._taken[position, volume.driver] += change

    def _limit_of(self, usage: NodeUsage, driver: str) -> float:
        limit = usage.limit(driver)
        return limit.usable_with_trial if self._counts_trials else limit.usable

    def _capacity(self, driver: str) -> Capacity:
        return Capacity([self._limit_of(usage, driver) - usage.used(driver) for usage in self._nodes.usages])

    @functools.cached_property
    def _holders(self) -> dict[Volume, list[int]]:
        holders = defaultdict(list)
        for position, usage in enumerate(self._nodes.usages):
            for volume in usage.volumes:
                holders[volume].append(position)
        return holders
