"""Where a pod's volumes find slots. CPU, memory and pod affinity are not judged."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.fleet.nodes import Node
from nodeagent.fleet.pods import Pod
from nodeagent.fleet.selectors import NodeSelector, Taint, Term, Toleration, selects, tolerates
from nodeagent.fleet.storage import Volume
from nodeagent.fleet.usage import Fleet, NodeUsage

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Needs(NamedTuple):
    """What a pod asks of a node, apart from free slots. Many pods have the same."""

    selectors: tuple[NodeSelector, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    drivers: frozenset[str] = frozenset()

    def selects(self, node: Node) -> bool:
        return all(selects(selector, node.name, node.labels) for selector in self.selectors)

    def tolerates(self, node: Node) -> bool:
        taints = (*node.taints, CORDON) if node.is_cordoned else node.taints
        return not node.is_unready and all(tolerates(self.tolerations, taint) for taint in taints)


def needs_of(fleet: Fleet, pod: Pod) -> Needs:
    topologies = map(fleet.snapshot.storage.topology_of, pod.volumes)
    selectors = (*pod.constraints.selectors, *(topology for topology in topologies if topology is not None))
    drivers = frozenset(volume.driver for volume in fleet.volumes_of(pod))
    return Needs(tuple(dict.fromkeys(selectors)), pod.constraints.tolerations, drivers)


def is_tied_to(fleet: Fleet, pod: Pod, node: Node) -> bool:
    """Whether no other node will do, not even a new one."""
    own_names = {node.name, node.labels.get(names.HOSTNAME_LABEL)}

    def names_it(term: Term) -> bool:
        return any(each.operator == "In" and own_names.issuperset(each.values) for each in term)

    return pod.follows_other_pods or any(all(map(names_it, selector)) for selector in needs_of(fleet, pod).selectors)


class Placement:
    """The fleet's free slots, as pods are added on paper."""

    def __init__(self, fleet: Fleet, without: Container[str] = ()) -> None:
        self._fleet = fleet
        self._nodes = [usage for name, usage in fleet.nodes.items() if name not in without]
        self._eligible: dict[Needs, list[NodeUsage]] = {}
        self._added: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # Handles, by node and driver.
        self._running_drivers = {driver for usage in fleet.nodes.values() for driver in usage.csinode.counts}

    def eligible(self, needs: Needs) -> list[NodeUsage]:
        if needs not in self._eligible:
            # The scheduler would use a node that lacks the driver, and the pod would hang there.
            drivers = needs.drivers & self._running_drivers
            self._eligible[needs] = [
                usage
                for usage in self._nodes
                if usage.csinode.counts.keys() >= drivers and needs.selects(usage.node) and needs.tolerates(usage.node)
            ]
        return self._eligible[needs]

    def limit(self, usage: NodeUsage, driver: str) -> float:
        """A pod must get past the scheduler, and then be attached."""
        limits = (usage.limit(driver), self._fleet.believed_limit(usage, driver))
        return min((limit for limit in limits if limit is not None), default=math.inf)

    def free(self, usage: NodeUsage, driver: str) -> float:
        added = self._added.get((usage.node.name, driver), ())
        return max(0, self.limit(usage, driver) - usage.used(driver) - len(added))

    def fits(self, usage: NodeUsage, volumes: Iterable[Volume]) -> bool:
        needed = Counter(volume.driver for volume in self._new_on(usage, volumes))
        return all(count <= self.free(usage, driver) for driver, count in needed.items())

    def add(self, usage: NodeUsage, volumes: Iterable[Volume]) -> None:
        for volume in self._new_on(usage, volumes):
            self._added[usage.node.name, volume.driver].add(volume.handle)

    def _new_on(self, usage: NodeUsage, volumes: Iterable[Volume]) -> list[Volume]:
        """A volume that a node already holds takes no second slot there."""
        return [
            volume
            for volume in volumes
            if volume.handle not in usage.handles(volume.driver)
            if volume.handle not in self._added.get((usage.node.name, volume.driver), ())
        ]
