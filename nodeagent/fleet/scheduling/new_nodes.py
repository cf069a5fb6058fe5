"""Nodes that do not exist yet, made on paper after one that does."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.fleet.model.csi import CsiNode
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet, NodeUsage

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


def is_new(node: Node) -> bool:
    return node.name.startswith(_NEW)


@dataclass(frozen=True)
class Template:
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
        return Fleet(replace_fields(snapshot, nodes=nodes, csinodes=csinodes, other_pods=other_pods))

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
            taints=tuple(taint for taint in like.taints if not taint.key.startswith(_PASSING_TAINTS)),
        )
