"""Reads one node, one pod or one namespace, with as few requests as will do."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.names import is_dns_name
from nodeagent.base.objects import Json
from nodeagent.base.records import T
from nodeagent.base.schema import Reader
from nodeagent.base.timing import in_background
from nodeagent.fleet.model.nodes import Node, read_csinode, read_node
from nodeagent.fleet.model.pods import Pod, PodObject, read_lingering_pod, read_pod
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.storage import (
    Claim,
    Storage,
    read_claim,
    read_claim_owner,
    read_class,
    read_deleted_claim,
    read_presumed_volume,
    read_selected_node,
)
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Access, Volume, read_volume
from nodeagent.fleet.model.workloads import read_deployment
from nodeagent.kube.api import (
    CSI_NODES,
    NODES,
    PERSISTENT_VOLUMES,
    PODS,
    STORAGE_CLASSES,
    VOLUME_ATTACHMENTS,
    ApiReader,
    gap_of,
    in_namespace,
    noting_gap,
    scheduler_reads_keys,
)
from nodeagent.kube.errors import ClusterError, NoAccessError
from nodeagent.kube.kinds import CONFIG_MAPS, CSI_DRIVERS
from nodeagent.kube.lists import decoder_of
from nodeagent.kube.snapshots import with_kinds
from nodeagent.limits.volume_attachment import Attachment, AttachmentObject, attachment_name, read_attachment

# Without one of these, a stuck pod would look like any pod that waits.
NEEDED_FOR_A_POD = (Missing.PODS, Missing.UNBOUND_PODS, Missing.ATTACHMENTS)

AttachmentFilter = Callable[[AttachmentObject], bool]


def list_node(
    api: ApiReader, node: Json, storage: Storage, is_wanted_too: AttachmentFilter = lambda _: False
) -> Snapshot:
    """One node and its pods, read one object at a time. To find leftovers, every VolumeAttachment must be listed."""
    kept, gaps = read_node(node), list[Gap]()
    name = kept.name
    csinode = api.find(f"{CSI_NODES}/{name}")
    snapshot = Snapshot(
        nodes={name: kept}, csinodes={name: read_csinode(csinode)} if csinode else {}, taken_at=api.now(), gaps=api.gaps
    )
    wait_for_attachments = in_background(
        lambda: list_attachments(api, lambda item: item.spec.node_name == name or is_wanted_too(item))
    )
    try:
        pods = pods_on(api, name)
        whole = replace(snapshot, scheduler_reads_keys=scheduler_reads_keys(api), pods=pods)
        with noting_gap(Missing.UNBOUND_PODS, gaps):
            whole = _with_provisioning(api, whole)
        try:
            whole = replace(whole, attachments=wait_for_attachments())
        except NoAccessError as error:
            gaps.append(gap_of(Missing.ATTACHMENT_LIST, error))
            with noting_gap(Missing.ATTACHMENTS, gaps):
                whole = replace(whole, attachments=_attachments_by_name(api, kept, pods.values(), storage))
        return with_storage(whole, storage).with_gaps(gaps)
    except ClusterError as error:
        return snapshot.with_gaps([gap_of(Missing.PODS, error)])


def pods_on(api: ApiReader, node_name: str) -> dict[str, Pod]:
    items = api.recent_selection(PODS, decoder_of(PodObject), f"spec.nodeName={node_name}")
    return {pod.key: pod for item in items if (pod := read_pod.read(item))}


def lingering_pods_on(api: ApiReader, node_name: str) -> dict[str, Pod]:
    """From the API server's cache, however old that is: it has an index by node, and such a pod stays for long."""
    return read_all(api, PODS, read_lingering_pod, fieldSelector=f"spec.nodeName={node_name}", resourceVersion="0")


def with_details(api: ApiReader, snapshot: Snapshot, namespace: str) -> Snapshot:
    """Adds the CSIDrivers and the product's ConfigMaps. An explanation can do without either."""
    return with_kinds(api, snapshot, [CONFIG_MAPS, CSI_DRIVERS], namespace)


def list_attachments(api: ApiReader, is_wanted: AttachmentFilter) -> dict[str, Attachment]:
    """The wanted VolumeAttachments. The API server cannot select them by node or by volume."""
    listing = api.recent_items(VOLUME_ATTACHMENTS, decoder_of(AttachmentObject))
    return {name: read_attachment.read(item) for name, item in listing if is_wanted(item)}


def _attachments_by_name(api: ApiReader, node: Node, pods: Iterable[Pod], storage: Storage) -> dict[str, Attachment]:
    """Returns the node's VolumeAttachments whose names follow from its volumes, for a reader who may not list."""
    volumes = {Volume(driver, handle) for driver, listed in node.listed.items() for handle in listed.handles}
    volumes |= storage.volumes_of(entry for pod in pods for entry in pod.volumes)
    guesses = (attachment_name(volume.handle, volume.driver, node.name) for volume in sorted(volumes))
    return {name: read_attachment(item) for name in guesses if (item := api.find(f"{VOLUME_ATTACHMENTS}/{name}"))}


def _with_provisioning(api: ApiReader, snapshot: Snapshot) -> Snapshot:
    """Adds the pods that have no node, and whose claims wait for provisioning on one of the snapshot's."""
    unbound = pods_on(api, "")
    selected_nodes: dict[str, str] = {}
    for namespace in {pod.namespace for pod in unbound.values()}:
        selected_nodes |= read_all(api, claims_in(namespace), read_selected_node)
    snapshot = replace(snapshot, selected_nodes=selected_nodes)
    coming = {key: pod for key, pod in unbound.items() if snapshot.selected_node_of(pod) in snapshot.nodes}
    return replace(snapshot, pods={**coming, **(snapshot.pods or {})})


def claims_in(namespace: str) -> str:
    return in_namespace(namespace, "persistentvolumeclaims")


def storage_on_demand(api: ApiReader) -> Storage:
    """A Storage that gets each object when it is first asked for."""

    def find(collection: str, name: str, read: Callable[[Json], T]) -> T | None:
        item = api.find_named(collection, name)
        return None if item is None else read(item)

    def claim(key: str) -> Claim | None:
        namespace, _, name = key.partition("/")
        return find(claims_in(namespace), name, read_claim)

    return Storage(
        functools.cache(claim),
        functools.cache(lambda name: find(PERSISTENT_VOLUMES, name, read_volume)),
        functools.cache(lambda name: find(STORAGE_CLASSES, name, read_class)),
    )


def read_all(api: ApiReader, path: str, reader: Reader[Any, T | None], **query: str) -> dict[str, T]:
    items = api.items(path, decoder_of(reader.schema), **query)
    return {key: kept for item in items if (key := item.metadata.key) and (kept := reader.read(item)) is not None}


def with_storage(snapshot: Snapshot, storage: Storage) -> Snapshot:
    """Adds the claims, volumes and classes that its pods and attachments name."""

    def look_up(keys: Iterable[str | None], find: Callable[[str], T | None]) -> dict[str, T]:
        return {key: item for key in keys if key and (item := find(key)) is not None}

    pods = [*(snapshot.pods or {}).values(), *snapshot.lingering_pods.values()]
    claims = look_up((entry.claim for pod in pods for entry in pod.volumes), storage.claim)
    bound = (claim.volume_name for claim in claims.values())
    attached = (attachment.persistent_volume for attachment in snapshot.attachments.values())
    volumes = look_up([*bound, *attached], storage.persistent_volume)
    unbound = (claim for claim in claims.values() if claim.volume_name not in volumes)
    classes = look_up((claim.storage_class for claim in unbound), storage.storage_class)
    return replace(snapshot, claims=claims, volumes=volumes, classes=classes)


def list_around(api: ApiReader, item: PodObject) -> Snapshot:
    """The pod's node, or the one chosen for it, with that node's pods. For a Pending pod, also its volumes' holders."""
    pod, storage = read_pod.read(item), storage_on_demand(api)
    claims = _claims_of(api, pod) if pod and pod.is_starting else {}
    selected_nodes = _read_each(claims, read_selected_node)
    waiting = [pod] if pod and pod.is_starting else []
    name = item.spec.node_name or next(iter(selected_nodes.values()), None)
    if node := api.find_named(NODES, name) if name else None:
        snapshot = list_node(api, node, storage, _of_volumes_of(waiting, storage))
        snapshot = snapshot.without_gaps(Missing.UNBOUND_PODS) if item.spec.node_name else snapshot
    else:
        snapshot = Snapshot(pods={}, taken_at=api.now(), gaps=api.gaps)
        if any(storage.bound_volume_of(entry) for waiter in waiting for entry in waiter.volumes):
            with contextlib.suppress(NoAccessError):
                snapshot = replace(snapshot, attachments=list_attachments(api, _of_volumes_of(waiting, storage)))
    if lingering := read_lingering_pod.read(item):
        return with_storage(replace(snapshot, lingering_pods={lingering.key: lingering}), storage)
    if pod is None or snapshot.lacks(*NEEDED_FOR_A_POD):
        return snapshot
    snapshot = replace(
        snapshot,
        pods={pod.key: pod, **(snapshot.pods or {})},
        selected_nodes={**snapshot.selected_nodes, **selected_nodes},
        deleted_claims=_read_each(claims, read_deleted_claim),
    )
    snapshot = with_storage(snapshot, storage)
    return _with_deployment(api, _with_holders(api, snapshot, pod, storage), pod) if pod.is_starting else snapshot


def list_own_namespace(api: ApiReader, item: PodObject, denial: str) -> Snapshot:
    """The pods and claims of the pod's namespace, for a reader who was denied the cluster's own objects."""
    pod, gaps = read_pod.read(item), [*api.gaps, Gap(Missing.CLUSTER, denial)]
    if pod is None:
        return Snapshot(pods={}, taken_at=api.now(), gaps=tuple(gaps))
    neighbours: dict[str, Pod] = {}
    with contextlib.suppress(NoAccessError):  # They only show which pod has a volume.
        neighbours = read_all(api, in_namespace(pod.namespace, "pods"), read_pod)
    items = _claims_of(api, pod)
    claims = _read_each(items, read_claim)
    bound = {claim.volume_name: items[key] for key, claim in claims.items() if claim.volume_name}
    snapshot = Snapshot(
        pods=neighbours | {pod.key: pod},
        claims=claims,
        selected_nodes=_read_each(items, read_selected_node),
        deleted_claims=_read_each(items, read_deleted_claim),
        claim_owners=_read_each(items, read_claim_owner),
        volumes=_read_each(bound, read_presumed_volume),
        taken_at=api.now(),
        gaps=tuple(gaps),
    )
    return _with_deployment(api, snapshot, pod)


def _read_each(items: Mapping[str, Json], read: Callable[[Json], T | None]) -> dict[str, T]:
    return {key: kept for key, item in items.items() if (kept := read(item)) is not None}


def _claims_of(api: ApiReader, pod: Pod) -> dict[str, Json]:
    keys = (entry.claim for entry in pod.volumes if entry.claim)
    return {key: claim for key in keys if (claim := api.find_named(claims_in(pod.namespace), key.partition("/")[2]))}


def _of_volumes_of(pods: Sequence[Pod], storage: Storage) -> AttachmentFilter:
    """Passes the VolumeAttachments of the pods' volumes. Another PersistentVolume may name the same disk."""
    entries = [entry for pod in pods for entry in pod.volumes]
    volumes = storage.volumes_of(entries)
    volume_names = {claim.volume_name for entry in entries if (claim := storage.claim(entry.claim))}

    def is_of_one(item: AttachmentObject) -> bool:
        if item.spec.source.persistent_volume_name in volume_names:
            return True
        node, name = item.spec.node_name, item.metadata.name
        return any(attachment_name(volume.handle, volume.driver, node) == name for volume in volumes)

    return is_of_one


def _with_holders(api: ApiReader, snapshot: Snapshot, pod: Pod, storage: Storage) -> Snapshot:
    """Adds the other nodes that have the pod's volumes, with their pods."""
    nodes, pods, gaps = dict(snapshot.nodes), dict(snapshot.pods or {}), list[Gap]()
    attachments = dict(snapshot.attachments)
    with noting_gap(Missing.PODS, gaps):
        holders = _holders_of(api, snapshot, pod)
        for name in sorted(holders - nodes.keys()):
            if node := api.find_named(NODES, name):
                nodes[name] = read_node(node)
            if is_dns_name(name):
                pods |= pods_on(api, name)
        if holders - nodes.keys():  # The remedy for a node that is gone names all its VolumeAttachments.
            attachments |= list_attachments(api, lambda item: item.spec.node_name in holders)
    return with_storage(replace(snapshot, nodes=nodes, pods=pods, attachments=attachments), storage).with_gaps(gaps)


def _holders_of(api: ApiReader, snapshot: Snapshot, pod: Pod) -> set[str]:
    index, names = Fleet(snapshot).attachments, set()
    for entry in pod.volumes:
        volume, access = snapshot.storage.bound_volume_of(entry) or (None, None)
        if volume and (attachment := index.holding(volume, but_on=pod.node)):
            names.add(attachment.node)
        if access is Access.ONE_POD and not pod.node:  # It may need no attach, so only its pod shows where it is.
            neighbours = read_all(api, in_namespace(pod.namespace, "pods"), read_pod).values()
            names |= {neighbour.node for neighbour in neighbours if neighbour.node and entry in neighbour.volumes}
    return names


def _with_deployment(api: ApiReader, snapshot: Snapshot, pod: Pod) -> Snapshot:
    with contextlib.suppress(NoAccessError):  # It only adds detail to a remedy.
        item = api.find_named(f"/apis/apps/v1/namespaces/{pod.namespace}/deployments", pod.deployment or "")
        if item and (deployment := read_deployment(item)):
            return replace(snapshot, deployments={deployment.template.key: deployment})
    return snapshot
