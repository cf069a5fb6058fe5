"""The nodes that meet a pod's needs: its selectors, its volumes' topology and drivers, and taints."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable

from nodeagent.fleet.model.selectors import NodeSelector, Toleration, tolerates
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.scheduling.needs import CORDON, Needs
from nodeagent.fleet.scheduling.node_sets import NodeOrder, NodeSet, first_in


def _state_of(usage: NodeUsage) -> Hashable:
    node = usage.node
    return node.taints, node.is_cordoned, node.is_unready, node.is_windows


class Eligibility:
    def __init__(self, fleet: Fleet, nodes: NodeOrder) -> None:
        self.drained: NodeSet = 0  # They have a cordon's taint, on paper.
        self._nodes = nodes
        self._by_driver: defaultdict[str, NodeSet] = defaultdict(int)
        for position, usage in enumerate(nodes.usages):
            for driver in usage.csinode.counts:
                self._by_driver[driver] |= 1 << position
        # One node stands for all that are in its state.
        self._alike = [(nodes.usages[first_in(alike)].node, alike) for alike in nodes.grouped(_state_of).values()]
        self.of = functools.cache(self._eligible)
        self._selected_by = functools.cache(lambda selector: nodes.named(fleet.index.selected(selector)))
        self._tolerated_now = functools.cache(self._tolerated)
        self.obstacles = functools.cache(self._obstacles)
        self.advertising = functools.cache(self._advertising)

    def selected(self, selectors: Iterable[NodeSelector]) -> NodeSet:
        nodes = self._nodes.every
        for selector in selectors:
            nodes &= self._selected_by(selector)
        return nodes

    def running(self, drivers: Iterable[str]) -> NodeSet:
        """The nodes that run the CSI drivers, leaving aside a driver that no node runs.

        The scheduler would also use a node that lacks the driver, and the pod would hang there.
        """
        nodes = self._nodes.every
        for driver in drivers:
            nodes &= self._by_driver.get(driver, nodes)
        return nodes

    def _advertising(self, slot_resources: tuple[str, ...]) -> NodeSet:
        if not slot_resources:
            return self._nodes.every
        nodes = (usage.node for usage in self._nodes.usages)
        return self._nodes.named(node.name for node in nodes if all(map(node.allocatable.get, slot_resources)))

    def tolerated(self, tolerations: tuple[Toleration, ...]) -> NodeSet:
        """The nodes with no taint against the pod."""
        nodes = self._tolerated_now(tolerations)
        return nodes if tolerates(tolerations, CORDON) else nodes & ~self.drained

    def _tolerated(self, tolerations: tuple[Toleration, ...]) -> NodeSet:
        return sum(nodes for node, nodes in self._alike if all(tolerates(tolerations, each) for each in node.taints))

    def _obstacles(self, tolerations: tuple[Toleration, ...], is_windows: bool) -> dict[str | None, NodeSet]:
        """The nodes by what keeps a pod off them, which may be nothing."""
        needs = Needs(tolerations=tolerations, is_windows=is_windows)
        by_obstacle: dict[str | None, NodeSet] = {None: 0}
        for node, nodes in self._alike:
            obstacle = needs.obstacle_on(node)
            by_obstacle[obstacle] = by_obstacle.get(obstacle, 0) | nodes
        return by_obstacle

    def _eligible(self, needs: Needs) -> NodeSet:
        unobstructed = self.obstacles(needs.tolerations, needs.is_windows)[None]
        equipped = self.running(needs.drivers) & self.advertising(needs.slot_resources)
        return self.selected(needs.selectors) & equipped & unobstructed
