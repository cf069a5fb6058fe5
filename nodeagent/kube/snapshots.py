"""Fills a snapshot from lists, a page at a time, keeping only what is counted."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from nodeagent.base import names
from nodeagent.base.objects import Json, key_of, name_of
from nodeagent.base.values import T
from nodeagent.fleet.nodes import read_csidriver, read_csinode, read_node
from nodeagent.fleet.pods import read_pod
from nodeagent.fleet.snapshot import Snapshot
from nodeagent.fleet.storage import Claim, Storage, read_claim, read_class, read_volume
from nodeagent.kube.api import (
    CLAIMS,
    CSI_DRIVERS,
    CSI_NODES,
    NODES,
    PERSISTENT_VOLUMES,
    PODS,
    STORAGE_CLASSES,
    VOLUME_ATTACHMENTS,
    Api,
    ApiError,
    in_namespace,
    scheduler_reads_keys,
)
from nodeagent.kube.holder import is_holder_installed
from nodeagent.limits.attachments import read_attachment
from nodeagent.limits.overrides import refusals_in

Lister = Callable[[str], Iterable[Json]]  # Takes a collection's path.

PODS_UNREAD = "pods and agents (USED is what each Node lists as attached)"


def list_fleet(api: Api, items: Lister, namespace: str) -> Snapshot:
    """Only Nodes and CSINodes are needed. What else may not be read is noted in the snapshot."""
    snapshot = Snapshot(
        scheduler_reads_keys(api),
        nodes=_read_all(items(NODES), read_node),
        csinodes=_read_all(items(CSI_NODES), read_csinode),
        taken_at=time.time(),
    )
    snapshot = _if_allowed(snapshot, PODS_UNREAD, lambda known: _with_classes(known, items))
    if not snapshot.unread:
        snapshot = _if_allowed(snapshot, PODS_UNREAD, lambda known: _with_pods(known, items))
    if not snapshot.unread:
        snapshot = _if_allowed(
            snapshot, "attachments", lambda known: _with_attachments(known, items(VOLUME_ATTACHMENTS))
        )
    snapshot = _if_allowed(snapshot, "rules", lambda known: _with_config_maps(known, items, namespace))
    with contextlib.suppress(ApiError):  # They only add detail, and an older release's viewer role may not list them.
        snapshot = replace(snapshot, csidrivers=_read_all(items(CSI_DRIVERS), read_csidriver))
    if any(csinode.pinned_drivers for csinode in snapshot.csinodes.values()):
        snapshot = replace(snapshot, has_holder=is_holder_installed(api))
    return snapshot


def list_node(api: Api, node: Json) -> Snapshot:
    """One node and its pods, whose storage is read one object at a time."""
    name = name_of(node)
    csinode = api.find(f"{CSI_NODES}/{name}")
    snapshot = Snapshot(
        nodes={name: read_node(node)}, csinodes={name: read_csinode(csinode)} if csinode else {}, taken_at=time.time()
    )
    try:
        pods = _read_all(api.items(PODS, fieldSelector=f"spec.nodeName={name}"), read_pod)
        own = (attachment for attachment in api.items(VOLUME_ATTACHMENTS) if attachment["spec"]["nodeName"] == name)
        with_pods = replace(snapshot, scheduler_reads_keys=scheduler_reads_keys(api), pods=pods)
        with_pods = _if_allowed(with_pods, "attachments", lambda known: _with_attachments(known, own))
        return _with_storage(with_pods, storage_on_demand(api))
    except ApiError as error:
        return replace(snapshot, unread={PODS_UNREAD: str(error)})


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


def _if_allowed(snapshot: Snapshot, what: str, extend: Callable[[Snapshot], Snapshot]) -> Snapshot:
    try:
        return extend(snapshot)
    except ApiError as error:
        if error.status != 403:
            raise
        return replace(snapshot, unread={**snapshot.unread, what: str(error)})


def _with_classes(snapshot: Snapshot, items: Lister) -> Snapshot:
    return replace(snapshot, classes=_read_all(items(STORAGE_CLASSES), read_class))


def _with_attachments(snapshot: Snapshot, attachments: Iterable[Json]) -> Snapshot:
    return replace(snapshot, attachments=_read_all(attachments, read_attachment))


def _with_pods(snapshot: Snapshot, items: Lister) -> Snapshot:
    return replace(
        snapshot,
        claims=_read_all(items(CLAIMS), read_claim),
        volumes=_read_all(items(PERSISTENT_VOLUMES), read_volume),
        pods=_read_all(items(PODS), read_pod),
    )


def _with_config_maps(snapshot: Snapshot, items: Lister, namespace: str) -> Snapshot:
    config_maps = list(items(in_namespace(namespace, "configmaps")))
    return replace(snapshot, config_maps=config_maps, refusals=refusals_in(config_maps))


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
