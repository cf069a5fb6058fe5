"""What `fit` shows: whether the pods of some nodes find slots on the others, and how many more pods a fleet holds."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nodeagent.base.objects import Json
from nodeagent.fleet.model.owners import DAEMON_SET, STATEFUL_SET
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.parts import NOT_JUDGED
from nodeagent.fleet.reports.status import group_of
from nodeagent.fleet.scheduling.packing import Mover, Packer, may_order_matter
from nodeagent.fleet.scheduling.placement import Needs, Placement, demand_of, needs_of
from nodeagent.fleet.scheduling.shortage import Shortages


@dataclass(frozen=True)
class Drain:
    nodes: Sequence[str]
    pods: Sequence[Pod]  # Those with volumes that a drain would move.
    unplaced: Mapping[str, str]  # Why, by namespace/name.
    is_best_case: bool  # The scheduler, taking the pods in another order, may leave more waiting.
    waiting: int  # Other pods, which have no node and may take the same slots.
    by: str | None
    groups: Mapping[str, tuple[int, int]]  # The pods of each, and the unplaced ones.

    def document(self) -> Json:
        return {
            "unplaced": sorted(self.unplaced),
            "reasons": dict(self.unplaced),
            "nodes": list(self.nodes),
            "pods": len(self.pods),
            "waiting": self.waiting,
            "bestCase": self.is_best_case,
            "groups": [{"group": group, "pods": pods, "unplaced": left} for group, (pods, left) in self.groups.items()],
            "note": NOT_JUDGED,
        }


def plan_drain(fleet: Fleet, drained: Collection[str], closed: Collection[str] = (), by: str | None = None) -> Drain:
    """Moves the drained nodes' pods on paper. `closed` nodes keep their pods, and take no more."""
    without = {*drained, *closed}
    movers, untouched = _movers(fleet, drained), Placement(fleet, without)
    is_best_case = may_order_matter(movers, untouched)

    def attempt(size_order: int) -> tuple[Placement, list[Mover]]:
        placement = Placement(fleet, without)
        packer = Packer(placement)
        packer.pack(sorted(movers, key=lambda m: (size_order * len(m.volumes), len(untouched.eligible(m.needs)))))
        return placement, [mover for mover in movers if mover not in packer.places]

    # Large pods first is likeliest to place all. Where some must wait, small ones first may place more.
    placement, left = attempt(-1)
    if left and is_best_case:
        placement, left = min((placement, left), attempt(1), key=lambda result: len(result[1]))
    shortages, unplaced = Shortages(fleet, placement), {}
    for mover in left:
        shortage = shortages.by_demand(mover.needs, mover.demand)
        unplaced[mover.pod.key] = shortage.text if shortage else "the other pods took the slots that it could use"
    drivers = {driver for mover in movers for driver in mover.needs.drivers}
    pods, waiting = [mover.pod for mover in movers], _waiting_for(fleet, drivers, drained)
    groups = _drain_by(fleet, pods, unplaced, by) if by else {}
    return Drain(sorted(drained), pods, unplaced, is_best_case, waiting, by, groups)


def _drain_by(fleet: Fleet, pods: Iterable[Pod], unplaced: Container[str], by: str) -> dict[str, tuple[int, int]]:
    """The pods and the unplaced ones, by namespace or by a label of the nodes that they leave."""
    groups = defaultdict(list)
    for pod in pods:
        group = pod.namespace if by == "namespace" else group_of(fleet.snapshot.nodes[pod.node or ""], by)
        groups[group].append(pod.key in unplaced)
    return {group: (len(groups[group]), sum(groups[group])) for group in sorted(groups)}


def _waiting_for(fleet: Fleet, drivers: Collection[str], drained: Collection[str] = ()) -> int:
    """How many pods with volumes of those CSI drivers have no node, nor slots on a node that stays."""
    displaced = [pod for pod in fleet.pending_pods if fleet.provisioning.get(pod.key) in drained]
    waiting = (*fleet.waiting_pods, *displaced)
    return sum(any(volume.driver in drivers for volume in fleet.volumes_of(pod)) for pod in waiting)


def _movers(fleet: Fleet, drained: Collection[str]) -> list[Mover]:
    pods = [pod for pod in (fleet.snapshot.pods or {}).values() if pod.node in drained and _is_replaced_elsewhere(pod)]
    volumes = {pod.key: frozenset(fleet.volumes_of(pod)) for pod in pods}
    users = Counter(volume for own in volumes.values() for volume in own)
    staying = defaultdict(list)
    for name, usage in fleet.nodes.items():
        if name not in drained:
            for volume in filter(users.__contains__, usage.volumes):
                staying[volume].append(name)

    movers = []
    for pod in pods:
        if own := volumes[pod.key]:
            sharing_nodes = tuple(name for volume in own for name in staying.get(volume, ()))
            is_shared = bool(sharing_nodes) or any(users[volume] > 1 for volume in own)
            movers.append(Mover(pod, needs_of(fleet, pod), own, demand_of(own), sharing_nodes, is_shared))
    return movers


def _is_replaced_elsewhere(pod: Pod) -> bool:
    """Whether a drain moves the pod. DaemonSets' and static pods stay. Of dying pods, only a StatefulSet's moves."""
    kind = pod.owner.kind if pod.owner else None
    return kind not in (DAEMON_SET, "Node") and (not pod.is_terminating or kind == STATEFUL_SET)


@dataclass(frozen=True)
class Room:
    driver: str
    volumes: int  # Of each pod.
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
            "note": NOT_JUDGED,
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
    placement, by_node = Placement(fleet), {}
    out_of_reach: dict[str, float] = defaultdict(int)
    for usage in running:
        free = placement.free(usage, driver)
        pods = free if free == math.inf else free // volumes
        obstacle = needs.obstacle_on(usage.node)
        by_node[usage.node.name] = 0 if obstacle else pods
        if obstacle and pods:
            out_of_reach[obstacle] += pods
    groups = _room_by(fleet, by_node, by) if by else {}
    return Room(driver, volumes, by_node, dict(sorted(out_of_reach.items())), _waiting_for(fleet, [driver]), by, groups)


def _room_by(fleet: Fleet, by_node: Mapping[str, float], by: str) -> dict[str, float]:
    groups: dict[str, float] = defaultdict(int)
    for name, pods in by_node.items():
        groups[group_of(fleet.snapshot.nodes[name], by)] += pods
    return dict(sorted(groups.items()))
