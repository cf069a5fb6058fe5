"""Where a pod's volumes find slots. CPU, memory and pod affinity are not judged."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import NAME_FIELD, Expression, NodeSelector, Taint, Term, Toleration, tolerates
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Volume

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
TAINTED = "tainted"
Demand = tuple[tuple[str, int], ...]  # How many volumes of each CSI driver.


class Needs(NamedTuple):
    """What a pod asks of a node, apart from free slots. Many pods have the same."""

    selectors: tuple[NodeSelector, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    drivers: frozenset[str] = frozenset()
    is_windows: bool = False

    def obstacle_on(self, node: Node) -> str | None:
        """What keeps the pod off a node that it selects."""
        if node.is_windows != self.is_windows:
            return "Windows" if node.is_windows else "Linux"
        if node.is_cordoned and not tolerates(self.tolerations, CORDON):
            return "cordoned"
        if node.is_unready:
            return "not ready"
        return None if all(tolerates(self.tolerations, taint) for taint in node.taints) else TAINTED


def needs_of(fleet: Fleet, pod: Pod) -> Needs:
    """What the pod asks of a node. For a pod that has a node, these are the needs of its replacement."""
    topologies = (fleet.snapshot.storage.topology_of(entry, bool(pod.node)) for entry in pod.volumes)
    selectors = (*pod.constraints.selectors, *(selector for topology in topologies for selector in topology))
    if not pod.node and (selected := fleet.snapshot.selected_node_of(pod)):
        selectors += (((Expression(NAME_FIELD, "In", (selected,)),),),)
    drivers = frozenset(volume.driver for volume in fleet.volumes_of(pod))
    node = fleet.snapshot.nodes.get(pod.node or "")
    is_windows = node.is_windows if node else _asks_for_windows(pod.constraints.selectors)
    return Needs(tuple(dict.fromkeys(selectors)), pod.constraints.tolerations, drivers, is_windows)


def _asks_for_windows(selectors: Iterable[NodeSelector]) -> bool:
    expressions = (expression for selector in selectors for term in selector for expression in term)
    return Expression(names.OS_LABEL, "In", ("windows",)) in expressions


def is_tied_to(fleet: Fleet, pod: Pod, node: Node) -> bool:
    """Whether no other node will do, not even a new one."""
    own_names = {NAME_FIELD: node.name, names.HOSTNAME_LABEL: node.labels.get(names.HOSTNAME_LABEL, node.name)}
    return _is_tied(fleet, pod, lambda each: set(each.values) == {own_names.get(each.key)})


def is_tied_to_any_node(fleet: Fleet, pod: Pod) -> bool:
    return _is_tied(fleet, pod, lambda each: each.key in (NAME_FIELD, names.HOSTNAME_LABEL) and len(each.values) == 1)


def _is_tied(fleet: Fleet, pod: Pod, names_the_node: Callable[[Expression], bool]) -> bool:
    def ties(term: Term) -> bool:
        return any(each.operator == "In" and names_the_node(each) for each in term)

    if pod.names_its_node or pod.follows_other_pods:
        return True
    return any(all(map(ties, selector)) for selector in needs_of(fleet, pod).selectors)


class Placement:
    """The fleet's free slots, as pods are added on paper."""

    def __init__(self, fleet: Fleet, without: Container[str | None] = ()) -> None:
        self._fleet = fleet
        self._without = without
        self._eligible: dict[Needs, list[NodeUsage]] = {}
        self._added: defaultdict[str, Counter[Volume]] = defaultdict(Counter)  # By node: the pods that use each.
        self._taken: Counter[tuple[str, str]] = Counter()  # Slots, by node and driver.
        self._running_drivers = {driver for usage in fleet.nodes.values() for driver in usage.csinode.counts}

    def selected(self, needs: Needs) -> list[NodeUsage]:
        """The nodes that the pod selects, and that run its CSI drivers.

        The scheduler would also use a node that lacks the driver, and the pod would hang there.
        """
        drivers = needs.drivers & self._running_drivers
        nodes = (self._fleet.nodes[name] for name in self._fleet.index.selected(needs.selectors))
        return [
            usage for usage in nodes if usage.node.name not in self._without and usage.csinode.counts.keys() >= drivers
        ]

    def eligible(self, needs: Needs) -> list[NodeUsage]:
        if needs not in self._eligible:
            self._eligible[needs] = [usage for usage in self.selected(needs) if not needs.obstacle_on(usage.node)]
        return self._eligible[needs]

    def limit(self, usage: NodeUsage, driver: str) -> float:
        """The lower of the node's limit and the number that the scheduler obeys.

        A pod must get past the scheduler, and then be attached.
        """
        limits = (usage.limit(driver), self._fleet.believed_limit(usage, driver))
        return min((limit for limit in limits if limit is not None), default=math.inf)

    def free(self, usage: NodeUsage, driver: str) -> float:
        return max(0, self.limit(usage, driver) - usage.used(driver) - self._taken[usage.node.name, driver])

    def fits(self, usage: NodeUsage, volumes: Iterable[Volume]) -> bool:
        added = self._added.get(usage.node.name, ())
        needed = Counter(volume.driver for volume in volumes if volume not in added and not usage.is_shared(volume))
        return all(count <= self.free(usage, driver) for driver, count in needed.items())

    def add(self, usage: NodeUsage, volumes: Iterable[Volume]) -> None:
        added = self._added[usage.node.name]
        for volume in volumes:
            if volume not in added and volume.handle not in usage.handles(volume.driver):
                self._taken[usage.node.name, volume.driver] += 1
            added[volume] += 1

    def remove(self, usage: NodeUsage, volumes: Iterable[Volume]) -> None:
        """Undoes an `add`."""
        added = self._added[usage.node.name]
        for volume in volumes:
            added[volume] -= 1
            if not added[volume]:
                del added[volume]
                if volume.handle not in usage.handles(volume.driver):
                    self._taken[usage.node.name, volume.driver] -= 1


def demand_of(volumes: Iterable[Volume]) -> Demand:
    return tuple(sorted(Counter(volume.driver for volume in volumes).items()))
