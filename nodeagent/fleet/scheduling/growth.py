"""New nodes, made on paper after one that exists, and how many of them some pods need in each zone."""

import functools
import gc
import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.records import Record
from nodeagent.fleet.model.nodes import CsiNode, Node
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.scheduling.classes import Rank, loss_of
from nodeagent.fleet.scheduling.needs import PodInfo
from nodeagent.fleet.scheduling.node_sets import Capacity
from nodeagent.fleet.scheduling.outcome import unplaced_of
from nodeagent.fleet.scheduling.packing import Packing
from nodeagent.fleet.scheduling.placement import Move, Placement, Places, moving

_NEW = "~new"  # No node can have such a name, and it sorts last, so that new nodes are the last to be filled.
# Taints that tell of one node's state, or of its going.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "volumelimits.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
)
_ZONE_ID_LABEL = "topology.k8s.aws/zone-id"

_Counts = tuple[int, ...]  # The number of new nodes for each of the zones in their order.


def is_new(node: Node) -> bool:
    return node.name.startswith(_NEW)


class Template(Record):
    fleet: Fleet
    like: NodeUsage
    slots: Mapping[str, int]  # By CSI driver, a limit in the place of that node's.

    @property
    def limits(self) -> dict[str, int]:
        """Each new node's limit, for the CSI drivers that have one."""
        own = {driver: self.like.limit(driver).usable for driver in sorted(self.like.csinode.counts)}
        return {driver: int(limit) for driver, limit in own.items() if limit != math.inf} | dict(self.slots)

    def fleet_with(self, counts: Mapping[str, int]) -> Fleet:
        """The fleet with so many new nodes in each zone, and their DaemonSets' pods. They fill in that order."""
        snapshot = self.fleet.snapshot
        nodes, csinodes, other_pods = dict(snapshot.nodes), dict(snapshot.csinodes), dict(snapshot.other_pods)
        csinode, pods = self._csinode(), self._own_pods()
        for zone, count in counts.items():
            labels = self._labels_in(zone)
            for _ in range(count):
                name = f"{_NEW}-{len(nodes):09}"
                nodes[name], csinodes[name] = self._node(name, labels), csinode
                for pod in pods:
                    key = f"{pod.key}{name}"
                    other_pods[key] = replace(pod, key=key, node=name, volumes=(), is_terminating=False)
        return Fleet(replace(snapshot, nodes=nodes, csinodes=csinodes, other_pods=other_pods))

    def _own_pods(self) -> list[Pod]:
        """One pod of each DaemonSet, though an update may have two there, and the static pods."""
        pods = (pod for pod in self.fleet.pods_by_node[self.like.node.name] if pod.belongs_to_its_node)
        return list({pod.key if pod.owner and pod.owner.kind == "Node" else pod.owner: pod for pod in pods}.values())

    def _csinode(self) -> CsiNode:
        """Its counts are what the DaemonSets' volumes leave."""
        taken = {volume for pod in self._own_pods() for volume in self.fleet.volumes_of(pod)}
        counts: dict[str, int | None] = {}
        for driver in {*self.like.csinode.counts, *self.slots}:
            limit = self.slots.get(driver, self.like.limit(driver).usable)
            left = max(0, limit - sum(volume.driver == driver for volume in taken))
            counts[driver] = left if isinstance(left, int) else None
        return CsiNode(counts)

    def _labels_in(self, zone: str) -> dict[str, str]:
        """CSI drivers have zone labels of their own, which are known by their value."""
        like = self.like.node
        if zone == (like.zone or ""):
            return dict(like.labels)
        peer = next(node for node in self.fleet.snapshot.nodes.values() if node.zone == zone)
        labels = {key: label for key, label in like.labels.items() if key != _ZONE_ID_LABEL}
        labels |= {key: zone for key, label in labels.items() if label == like.zone}
        return labels | {key: peer.labels[key] for key in (names.ZONE_LABEL, _ZONE_ID_LABEL) if key in peer.labels}

    def _node(self, name: str, labels: Mapping[str, str]) -> Node:
        like = self.like.node
        old_names = (like.name, like.labels.get(names.HOSTNAME_LABEL))
        return Node(
            name,
            {key: name if label in old_names else label for key, label in labels.items()},
            like.machine_type,
            like.allocatable,
            like.features,
            taints=tuple(taint for taint in like.taints if not taint.key.startswith(_PASSING_TAINTS)),
        )


class ZoneNeed(Record, order=True):
    zone: str  # Empty where nodes have no zone.
    nodes: int
    decided_by: tuple[str, ...]  # What would leave pods waiting with one node fewer, the commonest first.


class _Trial(Record):
    loss: list[Rank]
    used: _Counts
    if_packed_tight: _Counts  # The new nodes that the same pods would use with no room wasted.
    decided_by: Counter[str]  # The pods that each filter leaves waiting.


class Growth:
    """Each trial drains a fleet that has just so many new nodes, since even an empty one is a domain for spread."""

    def __init__(self, template: Template, move: Move) -> None:
        self._template = template
        self._move = move
        self._can_place_all = False  # Whether some trial has.
        nodes, own_zone = template.fleet.snapshot.nodes, template.like.node.zone or ""
        self._drained_zones = {nodes[name].zone or "" for name in move.drained} or {own_zone}
        zones = {own_zone, *(node.zone for node in nodes.values() if node.zone)}
        # A pod that may go to any zone gets a node in the first.
        self._zones = sorted(zones, key=lambda zone: (zone not in self._drained_zones, zone != own_zone, zone))
        self._trial = functools.cache(self._drain_with)

    def needs(self) -> list[ZoneNeed]:
        """The fewest nodes that were found to place all the pods that new nodes can help, in the order of filling."""
        counts = self._pruned(self._enough())
        while traded := next((trade for trade in _trades(counts) if self._loss(trade) <= self._loss(counts)), None):
            counts = self._pruned(traded)
        return [
            ZoneNeed(zone, count, self._deciding(counts, index))
            for index, (zone, count) in enumerate(zip(self._zones, counts, strict=True))
            if count
        ]

    def _loss(self, counts: _Counts) -> list[Rank]:
        return self._trial(counts).loss

    def _enough(self) -> _Counts:
        """A node in a zone that the pods cannot use may hold their spread back, so not every trial has all zones."""
        tried: list[_Counts] = []
        offers = deque([tuple(zone in self._drained_zones for zone in self._zones), (True,) * len(self._zones)])
        while offers:
            offer = offers.popleft()
            plenty = self._plenty_in(offer)
            used = self._trial(plenty).used
            for counts in (self._trial(plenty).if_packed_tight, used, (0,) * len(self._zones), plenty):
                if not self._loss(counts):
                    return counts
                tried.append(counts)
            if any(used) and (in_use := tuple(map(bool, used))) != offer:
                offers.append(in_use)
        return min(tried, key=lambda counts: (self._loss(counts), sum(counts)))

    def _plenty_in(self, zones: tuple[bool, ...]) -> _Counts:
        """So many nodes in each of those zones that some stay empty, or that no pod waits."""
        nodes = len(self._move.drained) + len(self._move.arriving) or 1
        while True:
            plenty = tuple(nodes if is_offered else 0 for is_offered in zones)
            if not self._loss(plenty) or max(self._trial(plenty).used) < nodes:
                return plenty
            nodes *= 2

    def _pruned(self, counts: _Counts) -> _Counts:
        """Takes nodes away for as long as that leaves no more pods waiting."""
        before = None
        while counts != before:
            before = counts
            for index in range(len(counts)):
                step = 1
                while step and counts[index]:
                    fewer = _changed(counts, index, -step)
                    counts, step = (fewer, step * 2) if self._loss(fewer) <= self._loss(counts) else (counts, step // 2)
        return counts

    def _deciding(self, counts: _Counts, index: int) -> tuple[str, ...]:
        more_waiting = self._trial(_changed(counts, index, -1)).decided_by - self._trial(counts).decided_by
        return tuple(name for name, _ in more_waiting.most_common())

    def _drain_with(self, counts: _Counts) -> _Trial:
        gc.collect()  # The commands switch the collector off, and each trial leaves a whole fleet behind.
        fleet = self._template.fleet_with(dict(zip(self._zones, counts, strict=True)))
        placement = Placement(fleet, self._move.arriving, shares_claims=True)
        with moving(placement, self._move) as pods:
            packing = Packing(placement, pods)
            # Once all can be placed, it does not matter how many would wait with too few nodes.
            is_hopeless = self._can_place_all and packing.falls_short(packing.left_by(packing.first_fit))
            places = packing.first_fit if is_hopeless else packing.places
            shortages = unplaced_of(placement, packing, places).shortages
        self._can_place_all |= not shortages
        decided_by = Counter(name for shortage in shortages.values() for name in shortage.decided_by)
        by_zone: dict[str, dict[PodInfo, int]] = {zone: {} for zone in self._zones}
        for pod_info, position in places.items():
            if is_new(node := placement.nodes.usages[position].node):
                by_zone[node.zone or ""][pod_info] = position
        used = tuple(len(set(own.values())) for own in by_zone.values())
        tight = tuple(
            min(most, _if_packed_tight(placement, own)) for most, own in zip(used, by_zone.values(), strict=True)
        )
        return _Trial(loss_of(packing.left_by(places)), used, tight, decided_by)


def _if_packed_tight(placement: Placement, places: Places) -> int:
    """How many nodes the pods fill with their scarcest resource. Their nodes must be alike, and empty."""
    totals = Counter[Capacity]()
    for pod_info in places:
        for capacity, amount in placement.wants(pod_info):
            totals[capacity] += amount
    position = next(iter(places.values()), 0)
    return max((math.ceil(total / max(1, capacity.free[position])) for capacity, total in totals.items()), default=0)


def _changed(counts: _Counts, index: int, change: int) -> _Counts:
    return (*counts[:index], max(0, counts[index] + change), *counts[index + 1 :])


def _trades(counts: _Counts) -> Iterator[_Counts]:
    """Each way to have one node in a third zone do for a node in each of two, as it may for regional disks."""
    for first, second in itertools.combinations([index for index, count in enumerate(counts) if count], 2):
        fewer = _changed(_changed(counts, first, -1), second, -1)
        yield from (_changed(fewer, third, 1) for third in range(len(counts)) if third not in (first, second))
