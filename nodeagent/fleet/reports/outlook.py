"""The part of `explain pod` that needs the whole fleet: where the pod could go, and what keeps it away."""

import math
from collections import defaultdict
from collections.abc import Collection

from msgspec import to_builtins

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import tolerates
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.scheduling.learned import LearnedLimitInTheWay, learned_limits_in_the_way, with_learned_limits
from nodeagent.fleet.scheduling.needs import CORDON, PodInfo, needs_of
from nodeagent.fleet.scheduling.node_sets import NodeSet, positions_in
from nodeagent.fleet.scheduling.placement import (
    NAMESPACE_LABELS,
    PREEMPTION,
    Placement,
    beyond_the_model,
    outranks_a_neighbour,
    unknown_to_the_model,
)
from nodeagent.fleet.scheduling.shortage import Shortages

_AT_START = "the node's volume-limits agent, once its limits are in force, and by default after five minutes at most"
_NO_AGENT = "only a volume-limits agent, and none is ready there. Start one, or run `volume-limits prune`"
_UNKNOWN = "whoever put it there. A pod that belongs on such a node needs a toleration"
# These go by themselves.
_LIFTED_BY = {
    names.SWAP_TAINT: "the node's volume-limits agent, within seconds, once it has changed the count",
    names.RESCUE_TAINT: "the volume-limits controller once the evicted pods have a node, or the agent after 30 s",
    "karpenter.sh/unregistered": "Karpenter, once it has registered the node",
    "node.kubernetes.io/not-ready": "Kubernetes, once the node is ready",
    "node.cloudprovider.kubernetes.io/uninitialized": "the cloud controller manager, once it has set the node up",
}
_OF_A_CSI_PLUGIN = ".csi.aws.com/agent-not-ready"


class TaintInTheWay(Record):
    key: str
    nodes: tuple[str, ...]
    lifted_by: str


def taints_in_the_way(fleet: Fleet, pod: Pod) -> tuple[TaintInTheWay, ...]:
    """A taint that will stay is named only where no node that the pod selects is, or will be, open to it."""
    needs, startup_taints = needs_of(fleet, pod), {names.STARTUP_TAINT, *fleet.startup_taints}
    keys_by_node = {}
    for name in set(fleet.nodes).intersection(*map(fleet.index.selected, needs.selectors)):
        node = fleet.nodes[name].node
        if node.is_windows == needs.is_windows and not node.is_cordoned and name != pod.node:
            untolerated = (taint for taint in node.taints if not tolerates(needs.tolerations, taint))
            keys_by_node[name] = {taint.key for taint in untolerated} - {CORDON.key}

    lifters = {key: _lifter_of(key, startup_taints) for keys in keys_by_node.values() for key in keys}
    soon_open = [name for name, keys in keys_by_node.items() if all(map(lifters.get, keys))]
    nodes_by_taint = defaultdict(list)
    for name in sorted(soon_open or keys_by_node):
        for key in keys_by_node[name]:
            is_orphaned = key in (names.SWAP_TAINT, *startup_taints) and fleet.nodes[name].has_agent is False
            nodes_by_taint[key, _NO_AGENT if is_orphaned else lifters[key] or _UNKNOWN].append(name)
    return tuple(TaintInTheWay(key, tuple(nodes), lifter) for (key, lifter), nodes in sorted(nodes_by_taint.items()))


def _lifter_of(key: str, startup_taints: Collection[str]) -> str | None:
    if key in startup_taints:
        return _AT_START
    return "the CSI driver's node plugin, once it runs there" if key.endswith(_OF_A_CSI_PLUGIN) else _LIFTED_BY.get(key)


class Destination(Record):
    node: str
    zone: str | None
    free: int | None  # The free slots of the pod's scarcest CSI driver. None is no limit.


class Outlook(Record):
    destinations: tuple[Destination, ...]  # The emptiest first.
    shortage: str | None = None
    learned_limits: tuple[LearnedLimitInTheWay, ...] = ()  # The learned limits that alone keep it off their nodes.
    decided_by: tuple[str, ...] = ()
    not_judged: tuple[str, ...] = ()
    taints: tuple[TaintInTheWay, ...] = ()

    def document(self) -> Json:
        return {
            "destinations": to_builtins(self.destinations),
            "shortage": self.shortage,
            "decidedBy": list(self.decided_by),
            "notJudged": list(self.not_judged),
            "ceilings": to_builtins(self.learned_limits),
        }


def outlook_for(fleet: Fleet, pod: Pod) -> Outlook:
    placement = Placement(fleet, newcomers=[pod])
    placement.closed = placement.nodes.named([pod.node])
    if counted := (fleet.snapshot.pods or {}).get(pod.key):
        placement.remove_pod(counted)
    pod_info = placement.pod_info(pod)
    feasible, shortage = placement.feasible(pod_info), Shortages(placement).of(pod_info)
    not_judged = [*beyond_the_model(placement, pod_info), *unknown_to_the_model(pod)]
    if placement.lacks_namespace_labels:
        not_judged.append(NAMESPACE_LABELS)
    if shortage and outranks_a_neighbour(placement, pod_info):
        not_judged.append(PREEMPTION)
    return Outlook(
        _destinations(placement, pod_info, feasible),
        shortage.text if shortage else None,
        learned_limits_in_the_way(placement, pod_info, with_learned_limits(placement)),
        decided_by=shortage.decided_by if shortage else (),
        not_judged=tuple(not_judged),
        taints=taints_in_the_way(fleet, pod) if shortage else (),
    )


def _destinations(placement: Placement, pod_info: PodInfo, feasible: NodeSet) -> tuple[Destination, ...]:
    free = {
        position: min((placement.slots.free(position, driver) for driver, _ in pod_info.demand), default=math.inf)
        for position in positions_in(feasible)
    }
    destinations = []
    for position in sorted(free, key=lambda position: -free[position]):
        node = placement.nodes.usages[position].node
        destinations.append(
            Destination(node.name, node.zone, None if free[position] == math.inf else int(free[position]))
        )
    return tuple(destinations)
