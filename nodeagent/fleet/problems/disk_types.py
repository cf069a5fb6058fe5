"""The disk types that each pool uses, of those of which some machine holds fewer than its limit."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

from nodeagent.fleet.model.claims import Claim, StorageClass, disk_type_label
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pools import Pool, labelled_pool_of
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.scheduling.eligibility import Eligibility
from nodeagent.fleet.scheduling.needs import needs_of
from nodeagent.fleet.scheduling.node_sets import NodeOrder, NodeSet


class DiskTypes:
    """A pool uses a disk type if such a volume is on one of its nodes, or if a pod with one waits and may go there."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._by_pool: dict[Pool, set[tuple[str, str]]] = defaultdict(set)  # Pairs of a CSI driver and a disk type.
        limited = {disk_type for machine in fleet.snapshot.machines.values() for disk_type in machine.by_disk_type}
        if classes := dict(_classes_by_volume(fleet.snapshot, limited)):
            for node, kinds in _classes_by_node(fleet, classes):
                self._by_pool[self._pool_of(node)] |= {(each.driver, each.disk_type_on(node.labels)) for each in kinds}

    def lowest_limit(self, node: Node, driver: str) -> tuple[int, str] | None:
        """The fewest disks that the node holds of a type that its pool uses, with that type. None if none is lower."""
        machine = self._fleet.nodes[node.name].machine_for(driver)
        if machine is None or not machine.by_disk_type:
            return None
        in_use = self._by_pool.get(self._pool_of(node), set())
        limits = ((limit, name) for name, limit in machine.by_disk_type.items() if (driver, name) in in_use)
        return min(limits, default=None)

    def _pool_of(self, node: Node) -> Pool:
        return labelled_pool_of(node, self._fleet.snapshot.pool_label)


def _classes_by_volume(snapshot: Snapshot, disk_types: Container[str]) -> Iterator[tuple[Volume, StorageClass]]:
    """The volumes that may be of one of the disk types, each with its StorageClass."""
    classes = {
        name: each
        for name, each in snapshot.classes.items()
        if each.disk_type in disk_types or each.other_disk_type in disk_types
    }
    if not classes:
        return
    for key, claim in snapshot.claims.items():
        storage_class = classes.get(claim.storage_class or "")
        if storage_class and (volume := snapshot.storage.resolve(key, claim)):
            yield volume, _as_provisioned(snapshot, claim, storage_class)


def _as_provisioned(snapshot: Snapshot, claim: Claim, storage_class: StorageClass) -> StorageClass:
    """The class with only the disk type that it chose for this claim, where the volume's node affinity shows that."""
    if storage_class.other_disk_type and (bound := snapshot.volumes.get(claim.volume_name)):
        keys = {expression.key for term in bound.topology or () for expression in term}
        for disk_type in (storage_class.disk_type, storage_class.other_disk_type):
            if disk_type_label(disk_type) in keys:
                return storage_class._replace(disk_type=disk_type, other_disk_type="")
    return storage_class


def _classes_by_node(fleet: Fleet, classes: Mapping[Volume, StorageClass]) -> Iterator[tuple[Node, set[StorageClass]]]:
    """Each node with the classes of the volumes that it has, and then of those that may come to it."""
    for usage in fleet.nodes.values():
        yield usage.node, {classes[volume] for volume in (*usage.volumes, *usage.attachments) if volume in classes}

    waiting = [
        (pod, classes[volume]) for pod in fleet.waiting_pods for volume in fleet.volumes_of(pod) if volume in classes
    ]
    if not waiting:
        return
    nodes = NodeOrder(fleet)
    eligibility = Eligibility(fleet, nodes)
    eligible: dict[StorageClass, NodeSet] = defaultdict(int)
    for pod, storage_class in waiting:
        eligible[storage_class] |= eligibility.of(needs_of(fleet, pod))
    for storage_class, own in eligible.items():
        for usage in nodes.usages_in(own):
            yield usage.node, {storage_class}
