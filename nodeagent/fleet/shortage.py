"""Why a pod that waits for a node finds no slots."""

import functools
from collections import Counter
from typing import NamedTuple

from nodeagent.base.text import plural
from nodeagent.fleet.placement import Needs, Placement, needs_of
from nodeagent.fleet.pods import Pod
from nodeagent.fleet.storage import Volume
from nodeagent.fleet.usage import Fleet


class Shortage(NamedTuple):
    driver: str
    text: str
    zones: tuple[str, ...]  # Those that it is confined to, if any.


class Shortages:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._placement = Placement(fleet)
        # Pending pods come in crowds that are all alike.
        self._by_demand = functools.cache(self._shortage)

    def of(self, pod: Pod) -> Shortage | None:
        """None where it fits, and where something other than slots rules out every node."""
        needs, volumes = needs_of(self._fleet, pod), self._fleet.volumes_of(pod)
        demand = tuple(sorted(Counter(volume.driver for volume in volumes).items()))
        shortage = self._by_demand(needs, demand)
        if shortage and not volumes.isdisjoint(self._held):
            fits_by_sharing = any(self._placement.fits(usage, volumes) for usage in self._placement.eligible(needs))
            return None if fits_by_sharing else shortage
        return shortage

    @functools.cached_property
    def _held(self) -> set[Volume]:
        users = (usage.users for usage in self._fleet.nodes.values())
        return {Volume(driver, handle) for by_driver in users for driver in by_driver for handle in by_driver[driver]}

    def _shortage(self, needs: Needs, demand: tuple[tuple[str, int], ...]) -> Shortage | None:
        placement, nodes = self._placement, self._placement.eligible(needs)
        if not nodes or any(all(placement.free(usage, driver) >= count for driver, count in demand) for usage in nodes):
            return None

        def most_free(driver: str) -> float:
            return max(placement.free(usage, driver) for usage in nodes)

        driver, count = min(demand, key=lambda wanted: most_free(wanted[0]) - wanted[1])
        zones = self._zones(needs)
        where = f" in {', '.join(zones)}" if zones else ""
        largest = max(placement.limit(usage, driver) for usage in nodes)
        if count > largest:
            why = f"no node{where} holds more than {largest}"
        elif most_free(driver) >= count:
            why = f"no node{where} has room for its other drivers' volumes as well"
        elif most_free(driver):
            why = f"no node{where} has more than {most_free(driver)} free"
        else:
            why = f"every node{where} that it can use is full"
        return Shortage(driver, f"it needs {plural(count, 'volume')} of {driver}, and {why}", zones)

    def _zones(self, needs: Needs) -> tuple[str, ...]:
        nodes = self._fleet.snapshot.nodes.values()
        allowed = {node.zone for node in nodes if node.zone and needs.selects(node)}
        return () if allowed == {node.zone for node in nodes if node.zone} else tuple(sorted(allowed))
