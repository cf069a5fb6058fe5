"""Fills a snapshot from lists, a page at a time, keeping only what is counted."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from nodeagent.base import names
from nodeagent.base.background import in_background
from nodeagent.base.objects import Json, key_of, name_of
from nodeagent.base.values import T
from nodeagent.fleet.nodes import read_csidriver, read_csinode, read_node
from nodeagent.fleet.pods import Pod, read_pod
from nodeagent.fleet.quotas import only_warns, slot_keys
from nodeagent.fleet.snapshot import Snapshot
from nodeagent.fleet.storage import Claim, Storage, read_claim, read_class, read_volume
from nodeagent.kube.api import (
    CLAIMS,
    CSI_DRIVERS,
    CSI_NODES,
    NODES,
    PERSISTENT_VOLUMES,
    PODS,
    RESOURCE_QUOTAS,
    STORAGE_CLASSES,
    VOLUME_ATTACHMENTS,
    Api,
    ApiError,
    in_namespace,
    noting_refusal,
    scheduler_reads_keys,
)
from nodeagent.kube.controller import why_controller_is_down
from nodeagent.kube.holder import is_holder_installed
from nodeagent.limits.attachments import attachment_name, read_attachment
from nodeagent.limits.overrides import refusals_in

Lister = Callable[[str], Iterable[Json]]  # Takes a collection's path.

PODS_UNREAD = "pods and agents (USED is what each Node lists as attached)"
RULES_UNREAD, CSI_DRIVERS_UNREAD = "rules", "CSIDrivers"


def list_fleet(api: Api, items: Lister, namespace: str) -> Snapshot:
    """Only Nodes and CSINodes are needed. What else may not be read is noted in the snapshot."""
    taken_at, unread = time.time(), dict[str, str]()

    def start(path: str, read: Callable[[Json], T | None]) -> Callable[[], dict[str, T]]:
        return in_background(lambda: _read_all(items(path), read))

    # Side by side, so that the API server prepares one page while another is being read.
    nodes, csinodes = start(NODES, read_node), start(CSI_NODES, read_csinode)
    pods, claims, volumes = start(PODS, read_pod), start(CLAIMS, read_claim), start(PERSISTENT_VOLUMES, read_volume)
    attachments = start(VOLUME_ATTACHMENTS, read_attachment)
    snapshot = Snapshot(scheduler_reads_keys(api), nodes(), csinodes(), taken_at=taken_at)
    with noting_refusal(PODS_UNREAD, unread):
        snapshot = replace(snapshot, classes=_read_all(items(STORAGE_CLASSES), read_class))
        snapshot = replace(snapshot, pods=pods(), claims=claims(), volumes=volumes())
        with noting_refusal("attachments", unread):
            snapshot = replace(snapshot, attachments=attachments())
    if any(csinode.pinned_drivers for csinode in snapshot.csinodes.values()):
        snapshot = replace(snapshot, has_holder=is_holder_installed(api))
    with noting_refusal("quotas", {}):
        quotas = _read_all(items(RESOURCE_QUOTAS), lambda quota: only_warns(quota) if slot_keys(quota) else None)
        problem = why_controller_is_down(api, namespace) if quotas else None
        snapshot = replace(snapshot, slot_quotas=quotas, controller_problem=problem)
    return with_details(api, replace(snapshot, unread=unread), namespace)


def list_node(api: Api, node: Json, with_leftovers: bool = True) -> Snapshot:
    """One node and its pods, read one object at a time. To find leftovers, every VolumeAttachment must be listed."""
    name, unread = name_of(node), dict[str, str]()
    csinode = api.find(f"{CSI_NODES}/{name}")
    snapshot = Snapshot(
        nodes={name: read_node(node)}, csinodes={name: read_csinode(csinode)} if csinode else {}, taken_at=time.time()
    )
    try:
        pods = _read_all(api.items(PODS, fieldSelector=f"spec.nodeName={name}"), read_pod)
        storage, attachments = storage_on_demand(api), {}
        with noting_refusal("attachments", unread):
            listed = api.items(VOLUME_ATTACHMENTS) if with_leftovers else _attachments_of(api, pods.values(), storage)
            attachments = _read_all((item for item in listed if item["spec"]["nodeName"] == name), read_attachment)
        whole = replace(snapshot, scheduler_reads_keys=scheduler_reads_keys(api), pods=pods, attachments=attachments)
        return replace(_with_storage(whole, storage), unread=unread)
    except ApiError as error:
        return replace(snapshot, unread={PODS_UNREAD: str(error)})


def list_around(api: Api, pod: Json) -> Snapshot:
    """The least that explains a pod: its node with that node's pods, or else itself."""
    node = api.find(f"{NODES}/{name}") if (name := pod["spec"].get("nodeName")) else None
    if node is None:
        return _with_storage(Snapshot(pods=_read_all([pod], read_pod)), storage_on_demand(api))
    return list_node(api, node, with_leftovers=False)


def with_details(api: Api, snapshot: Snapshot, namespace: str) -> Snapshot:
    """Adds the CSIDrivers and the product's ConfigMaps, where those may be read."""
    unread = dict(snapshot.unread)
    with noting_refusal(RULES_UNREAD, unread):
        config_maps = list(api.items(in_namespace(namespace, "configmaps")))
        snapshot = replace(snapshot, config_maps=config_maps, refusals=refusals_in(config_maps))
    with noting_refusal(CSI_DRIVERS_UNREAD, unread):
        snapshot = replace(snapshot, csidrivers=_read_all(api.items(CSI_DRIVERS), read_csidriver))
    return replace(snapshot, unread=unread)


def _attachments_of(api: Api, pods: Iterable[Pod], storage: Storage) -> Iterator[Json]:
    for pod in pods:
        for volume in storage.volumes_of(pod.volumes):
            if item := api.find(
                f"{VOLUME_ATTACHMENTS}/{attachment_name(volume.handle, volume.driver, pod.node or '')}"
            ):
                yield item


def storage_on_demand(api: Api) -> Storage:
    """One GET an object."""

    def find(collection: str, name: str, read: Callable[[Json], T]) -> T | None:
        item = api.find_named(collection, name)
        return None if item is None else read(item)

    def claim(key: str) -> Claim | None:
        namespace, _, name = key.partition("/")
        return find(in_namespace(namespace, "persistentvolumeclaims"), name, read_claim)

    return Storage(
        functools.cache(claim),
        functools.cache(lambda name: find(PERSISTENT_VOLUMES, name, read_volume)),
        functools.cache(lambda name: find(STORAGE_CLASSES, name, read_class)),
    )


def _read_all(items: Iterable[Json], read: Callable[[Json], T | None]) -> dict[str, T]:
    return {key_of(item): kept for item in items if (kept := read(item)) is not None}


def _with_storage(snapshot: Snapshot, storage: Storage) -> Snapshot:
    """With the claims, volumes and classes that its pods and attachments name."""

    def look_up(keys: Iterable[str | None], find: Callable[[str], T | None]) -> dict[str, T]:
        return {key: item for key in keys if key and (item := find(key)) is not None}

    claims = look_up((entry.claim for pod in (snapshot.pods or {}).values() for entry in pod.volumes), storage.claim)
    bound = (claim.volume_name for claim in claims.values())
    attached = (attachment.persistent_volume for attachment in snapshot.attachments.values())
    volumes = look_up([*bound, *attached], storage.persistent_volume)
    unbound = (claim for claim in claims.values() if claim.volume_name not in volumes)
    classes = look_up((claim.storage_class for claim in unbound), storage.storage_class)
    return replace(snapshot, claims=claims, volumes=volumes, classes=classes)


def list_overrides(api: Api, namespace: str) -> list[Json]:
    return list(api.items(in_namespace(namespace, "configmaps"), labelSelector=names.OVERRIDES_LABEL))
