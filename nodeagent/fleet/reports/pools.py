"""The slots of each pool in each zone, for the controller's metrics."""

import math
from collections import defaultdict
from typing import NamedTuple

from nodeagent.fleet.model.usage import Fleet


class PoolSlots(NamedTuple):
    limit: float
    free: float  # Taints are a pool's own, so slots behind them count. Those of cordoned and unready nodes do not.
    spare: float  # The free slots that the other nodes would keep after taking one node's volumes, at worst.


class _NodeSlots(NamedTuple):
    limit: float
    used: int
    free: float


def slots_by_pool(fleet: Fleet) -> dict[tuple[str, str, str], PoolSlots]:
    """By pool, zone and CSI driver. There is no entry where one of the nodes has no limit."""
    pools = defaultdict(list)
    for usage in fleet.nodes.values():
        node, pool = usage.node, fleet.pool_of(usage.node)
        for driver in usage.csinode.counts:
            limit, used = usage.limit(driver).usable, usage.used(driver)
            free = usage.usable(driver) if node.is_open else 0
            if node.is_open or used:  # A node that has been emptied is on its way out.
                pools[pool, node.zone or "", driver].append(_NodeSlots(limit, used, free))
    return {key: _summed(nodes) for key, nodes in pools.items() if all(node.limit != math.inf for node in nodes)}


def _summed(nodes: list[_NodeSlots]) -> PoolSlots:
    free = sum(node.free for node in nodes)
    return PoolSlots(sum(node.limit for node in nodes), free, min(free - node.free - node.used for node in nodes))
