"""What `fit --volumes` shows: how many more pods a fleet holds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.fleet.model.constraints import POD_COUNT
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.parts import grouping, waiting_for
from nodeagent.fleet.scheduling.needs import Needs

NO_REQUESTS = "These pods request no CPU or memory, and have no affinity."
AT_POD_LIMIT = "at their limit of pods by then"


class Room(Record):
    driver: str
    volumes: int  # How many each new pod has.
    by_node: Mapping[str, float]  # Pods; infinite where the driver has no limit.
    out_of_reach: Mapping[str, float]  # The pods that other nodes would hold, by what keeps them off.
    waiting: int  # Pods that have no node, and may take the same slots.
    by: str | None
    groups: Mapping[str, float]

    @property
    def total(self) -> float:
        return sum(self.by_node.values())

    def document(self) -> Json:
        return {
            "room": _finite(self.total),
            "driver": self.driver,
            "volumes": self.volumes,
            "waiting": self.waiting,
            "outOfReach": {obstacle: _finite(pods) for obstacle, pods in self.out_of_reach.items()},
            "groups": [{"group": group, "room": _finite(pods)} for group, pods in self.groups.items()],
            "note": NO_REQUESTS,
        }


def _finite(pods: float) -> float | None:
    return None if pods == math.inf else pods


def room_for(
    fleet: Fleet,
    nodes: Iterable[str],
    driver: str,
    volumes: int,
    tolerations: tuple[Toleration, ...] = (),
    by: str | None = None,
) -> Room:
    """The room for new pods with that many new volumes and those tolerations."""
    running = [fleet.nodes[name] for name in nodes if driver in fleet.nodes[name].csinode.counts]
    needs = Needs(
        tolerations=tolerations,
        is_windows=all(usage.node.is_windows for usage in running),
    )
    by_node = {}
    out_of_reach: dict[str, float] = defaultdict(int)
    for usage in running:
        free = usage.usable(driver)
        pods = free if free == math.inf else free // volumes
        obstacle, most = needs.obstacle_on(usage.node), math.inf
        if obstacle:
            most = 0
        elif pods != math.inf:
            most = max(0, fleet.unrequested(usage.node.name).get(POD_COUNT, math.inf))
        by_node[usage.node.name] = min(pods, most)
        if pods > most:
            out_of_reach[obstacle or AT_POD_LIMIT] += pods - most
    groups = _room_by(fleet, by_node, by) if by else {}
    return Room(driver, volumes, by_node, dict(sorted(out_of_reach.items())), waiting_for(fleet, [driver]), by, groups)


def _room_by(fleet: Fleet, by_node: Mapping[str, float], by: str) -> dict[str, float]:
    groups: dict[str, float] = defaultdict(int)
    group_of = grouping(fleet, by)
    for name, pods in by_node.items():
        groups[group_of(fleet.snapshot.nodes[name])] += pods
    return dict(sorted(groups.items()))
