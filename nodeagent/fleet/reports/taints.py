"""The taints that keep a pod off the nodes that it selects, and who lifts each."""

from collections import defaultdict
from collections.abc import Collection

from nodeagent.base import names
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import tolerates
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.parts import Item
from nodeagent.fleet.scheduling.needs import CORDON, needs_of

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


class TaintInTheWay(Item):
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
