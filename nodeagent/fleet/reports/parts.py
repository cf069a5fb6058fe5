"""What the reports share."""

from collections.abc import Callable, Collection, Container

from nodeagent.base import names
from nodeagent.base.records import Record
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.usage import Fleet


class Selection(Record):
    """What -l and --driver leave. Whatever belongs to no node, or to no driver, stays."""

    nodes: Container[str] | None = None
    driver: str | None = None

    def has(self, node: str | None, driver: str | None = None) -> bool:
        has_node = self.nodes is None or node is None or node in self.nodes
        return has_node and (self.driver is None or driver in (None, self.driver))


def grouping(fleet: Fleet, by: str) -> Callable[[Node], str]:
    """Returns the function that gives a node's group. `by` is `zone`, `pool`, or any label."""
    if by == "pool":
        return fleet.pool_of
    label = names.ZONE_LABEL if by == "zone" else by
    return lambda node: node.labels.get(label, "")


def waiting_for(fleet: Fleet, drivers: Collection[str], drained: Collection[str] = ()) -> int:
    """How many pods with volumes of those CSI drivers have no node, nor slots on a node that stays."""
    displaced = [pod for pod in fleet.pending_pods if fleet.provisioning.get(pod.key) in drained]
    waiting = (*fleet.waiting_pods, *displaced)
    return sum(any(volume.driver in drivers for volume in fleet.volumes_of(pod)) for pod in waiting)
