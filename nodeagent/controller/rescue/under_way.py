"""The rescues and the taints that are under way. Only the planning's thread uses this."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence

from nodeagent.base.clock import Clock
from nodeagent.base.names import RESCUE_TAINT
from nodeagent.controller.rescue.cluster import Cluster
from nodeagent.controller.rescue.node_rescue import NodeRescue
from nodeagent.controller.rescue.plan import Rescue
from nodeagent.controller.rescue.taint import NodeTaint
from nodeagent.fleet.model.usage import Fleet


class UnderWay:
    def __init__(self, cluster: Cluster, clock: Clock, wake: Callable[[], None]) -> None:
        self._cluster = cluster
        self._clock = clock
        self._wake = wake
        self._taints: dict[str, NodeTaint] = {}  # By node.
        self._evicting: list[NodeRescue] = []
        self._behind_a_taint: list[NodeRescue] = []  # Until their replacements are bound.

    @property
    def nodes(self) -> set[str]:
        return {*self._taints, *(stuck.usage.node.name for rescue in self._evicting for stuck in rescue.planned)}

    @property
    def owners(self) -> set[str]:
        pods = (stuck.pod for rescue in (*self._evicting, *self._behind_a_taint) for stuck in rescue.planned)
        return {pod.owner.uid for pod in pods if pod.owner}

    @property
    def nodes_with_a_closed_taint(self) -> set[str]:
        return {node for node, taint in self._taints.items() if taint.is_closed}

    def start(self, fleet: Fleet, rescues: Sequence[Rescue]) -> None:
        by_node = defaultdict(list)
        for rescue in rescues:
            by_node[rescue.stuck.usage.node.name, rescue.needs_taint].append(rescue.stuck)
        for (node, needs_taint), planned in by_node.items():
            taint = (self._taints.get(node) or self._start_taint(node, is_ours=True)) if needs_taint else None
            self._evicting.append(NodeRescue(planned, taint, fleet, self._cluster))
            if taint:
                self._behind_a_taint.append(self._evicting[-1])
            self._cluster.start(self._evicting[-1].run(self._wake))

    def follow(self, fleet: Fleet, stuck_uids: Container[str]) -> list[NodeRescue]:
        """Returns the rescues whose evictions have ended since the last call."""
        ended = [rescue for rescue in self._evicting if rescue.has_ended]
        self._evicting = [rescue for rescue in self._evicting if rescue not in ended]
        for rescue in self._evicting:
            rescue.still_stuck = stuck_uids
        self._behind_a_taint = [
            rescue
            for rescue in self._behind_a_taint
            if rescue.taint and not rescue.taint.has_ended
            if rescue in self._evicting or not rescue.are_replacements_bound(fleet)
        ]
        self._follow_taints(fleet)
        return ended

    def _follow_taints(self, fleet: Fleet) -> None:
        tainted = {name for name, node in fleet.snapshot.nodes.items() if node.has_taint(RESCUE_TAINT)}
        in_use = {rescue.taint for rescue in self._behind_a_taint}
        self._taints = {node: taint for node, taint in self._taints.items() if not taint.has_ended}
        for node, taint in self._taints.items():
            taint.is_needed &= taint in in_use if taint.is_ours else node in tainted
        for node in sorted(tainted - self._taints.keys()):
            self._start_taint(node, is_ours=False)

    def _start_taint(self, node: str, is_ours: bool) -> NodeTaint:
        taint = self._taints[node] = NodeTaint(node, self._cluster, self._clock, is_ours)
        self._cluster.start(taint.run(self._wake))
        return taint
