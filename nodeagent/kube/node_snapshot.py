"""Fills a snapshot of one node, with as few requests as will do."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from nodeagent.base.background import in_background
from nodeagent.base.objects import Json
from nodeagent.base.schema import Reader
from nodeagent.base.values import T
from nodeagent.fleet.model.claims import Claim, read_claim, read_class, read_selected_node
from nodeagent.fleet.model.csi import read_csinode
from nodeagent.fleet.model.nodes import Node, read_node
from nodeagent.fleet.model.pods import Pod, PodObject, read_lingering_pod, read_pod
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.storage import Storage
from nodeagent.fleet.model.volumes import Volume, read_volume
from nodeagent.kube.api import (
    CSI_NODES,
    PERSISTENT_VOLUMES,
    PODS,
    STORAGE_CLASSES,
    VOLUME_ATTACHMENTS,
    ApiError,
    in_namespace,
    noting_forbidden,
)
from nodeagent.kube.long_list import decoder_of
from nodeagent.kube.object_kinds import (
    ATTACHMENTS_UNREAD,
    CONFIG_MAPS,
    CSI_DRIVERS,
    CSI_DRIVERS_UNREAD,
    PODS_UNREAD,
    RULES_UNREAD,
)
from nodeagent.kube.reader import ApiReader
from nodeagent.kube.server import scheduler_reads_keys
from nodeagent.kube.snapshots import with_kinds
from nodeagent.limits.volume_attachment import Attachment, AttachmentObject, attachment_name, read_attachment

LEFTOVERS_UNREAD, PROVISIONING_UNREAD = "attachments that the Node does not list", "pods that wait for provisioning"


AttachmentFilter = Callable[[AttachmentObject], bool]


def list_node(
    api: ApiReader, node: Json, storage: Storage, is_wanted_too: AttachmentFilter = lambda _: False
) -> Snapshot:
    """One node and its pods, read one object at a time. To find leftovers, every VolumeAttachment must be listed."""
    kept, unread = read_node(node), dict[str, str]()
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
        with noting_forbidden(PROVISIONING_UNREAD, unread):
            whole = _with_provisioning(api, whole)
        with noting_forbidden(LEFTOVERS_UNREAD, unread):
            whole = replace(whole, attachments=wait_for_attachments())
        if LEFTOVERS_UNREAD in unread:
            whole = replace(whole, lacks_attachments=True)
            with noting_forbidden(ATTACHMENTS_UNREAD, unread):
                whole = replace(whole, attachments=_attachments_by_name(api, kept, pods.values(), storage))
        return replace(with_storage(whole, storage), unread=unread)
    except ApiError as error:
        return replace(snapshot, unread={PODS_UNREAD: str(error)})


def pods_on(api: ApiReader, node_name: str) -> dict[str, Pod]:
    items = api.recent_selection(PODS, decoder_of(PodObject), f"spec.nodeName={node_name}")
    return {pod.key: pod for item in items if (pod := read_pod.read(item))}


def lingering_pods_on(api: ApiReader, node_name: str) -> dict[str, Pod]:
    """From the API server's cache, however old that is: it has an index by node, and such a pod stays for long."""
    return read_all(api, PODS, read_lingering_pod, fieldSelector=f"spec.nodeName={node_name}", resourceVersion="0")


def with_details(api: ApiReader, snapshot: Snapshot, namespace: str) -> Snapshot:
    """Adds the CSIDrivers and the product's ConfigMaps. An explanation can do without either."""
    detailed = with_kinds(api, snapshot, [CONFIG_MAPS, CSI_DRIVERS], namespace)
    return detailed.passing_over(RULES_UNREAD, CSI_DRIVERS_UNREAD)


def list_attachments(api: ApiReader, is_wanted: AttachmentFilter) -> dict[str, Attachment]:
    """The wanted VolumeAttachments. The API server cannot select them by node or by volume."""
    listing = api.recent_items(VOLUME_ATTACHMENTS, decoder_of(AttachmentObject))
    return {name: read_attachment.read(item) for name, item in listing if is_wanted(item)}


def _attachments_by_name(api: ApiReader, node: Node, pods: Iterable[Pod], storage: Storage) -> dict[str, Attachment]:
    """Those of the node's VolumeAttachments whose names follow from its volumes, for a reader who may not list."""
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
