"""Why a pod finds no slots."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodeagent.base.text import plural
from nodeagent.fleet.model.lost_slots import lost_slots
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.scheduling.placement import Demand, Needs, Placement, demand_of, needs_of


class Shortage(NamedTuple):
    driver: str
    text: str
    zone: str  # Empty unless only one will do.
    is_of_slots: bool = True  # False where something else rules out every node.

    def keeps_waiting(self, pod: Pod) -> bool:
        """Whether it is for want of slots that the pod has no node."""
        return self.is_of_slots or pod.is_short_of_slots


class Shortages:
    def __init__(self, fleet: Fleet, placement: Placement | None = None) -> None:
        self._fleet = fleet
        self._placement = placement or Placement(fleet)
        self._all_zones = {node.zone for node in fleet.snapshot.nodes.values() if node.zone}
        # Pending pods come in crowds that are all alike.
        self.by_demand = functools.cache(self._shortage)

    def of(self, pod: Pod) -> Shortage | None:
        """Why the pod finds no slots, or None where it fits."""
        needs, volumes = needs_of(self._fleet, pod), self._fleet.volumes_of(pod)
        shortage = self.by_demand(needs, demand_of(volumes)) if volumes else None
        if shortage and not volumes.isdisjoint(self._held):
            fits_by_sharing = any(self._placement.fits(usage, volumes) for usage in self._placement.eligible(needs))
            return None if fits_by_sharing else shortage
        return shortage

    def of_waiting_pods(self) -> Iterator[tuple[Pod, Shortage]]:
        """The pods that have no node for want of slots."""
        for pod in self._fleet.waiting_pods:
            shortage = self.of(pod)
            if shortage and shortage.keeps_waiting(pod):
                yield pod, shortage

    @functools.cached_property
    def _held(self) -> set[Volume]:
        return {volume for usage in self._fleet.nodes.values() for volume in usage.volumes}

    def _shortage(self, needs: Needs, demand: Demand) -> Shortage | None:
        placement, nodes = self._placement, self._placement.eligible(needs)
        if any(all(placement.free(usage, driver) >= count for driver, count in demand) for usage in nodes):
            return None

        def most_free(driver: str) -> float:
            return max((placement.free(usage, driver) for usage in nodes), default=0)

        driver, count = min(demand, key=lambda wanted: most_free(wanted[0]) - wanted[1])
        wanted, zones = f"it needs {plural(count, 'volume')} of {driver}", self._zones(needs)
        where = f" in {', '.join(sorted(zones))}" if zones and zones != self._all_zones else ""
        only_zone = min(zones) if len(zones) == 1 else ""
        if not nodes:
            return Shortage(driver, f"{wanted}, and {self._why_no_node(needs, where)}", only_zone, is_of_slots=False)
        largest = max(placement.limit(usage, driver) for usage in nodes)
        if count > largest:
            why = f"no node{where} holds more than {largest}"
        elif most_free(driver) >= count:
            why = f"no node{where} has room for its other drivers' volumes as well"
        elif most_free(driver):
            why = f"no node{where} has more than {most_free(driver)} free"
        else:
            why = f"every node{where} that it can use is full"
        return Shortage(driver, f"{wanted}, and {why}{_lost_on(nodes, driver)}", only_zone)

    def _why_no_node(self, needs: Needs, where: str) -> str:
        obstacles = {needs.obstacle_on(usage.node) or "" for usage in self._placement.selected(needs)}
        if obstacles:
            return f"every node{where} that it selects is {' or '.join(sorted(obstacles))}"
        return f"no node{where} is left that it selects and that runs the driver"

    def _zones(self, needs: Needs) -> set[str]:
        nodes = (self._fleet.snapshot.nodes[name] for name in self._fleet.index.selected(needs.selectors))
        return {node.zone for node in nodes if node.zone}


def _lost_on(nodes: Sequence[NodeUsage], driver: str) -> str:
    lost = lost_slots(nodes, driver)
    return f". Slots are lost there to {lost}" if lost else ""
