"""Fills a snapshot from lists, a page at a time, keeping only what is counted."""

import functools
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from nodeagent.base import names
from nodeagent.base.background import in_background
from nodeagent.base.objects import Json, key_of, name_of
from nodeagent.base.values import T
from nodeagent.fleet.model.nodes import Node, read_csidriver, read_csinode, read_node
from nodeagent.fleet.model.pods import Pod, read_failed_pod, read_pod
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.storage import (
    Claim,
    Storage,
    Volume,
    pod_volumes,
    read_claim,
    read_class,
    read_selected_node,
    read_volume,
)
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
    noting_forbidden,
    scheduler_reads_keys,
)
from nodeagent.kube.controller import why_controller_is_down
from nodeagent.kube.holder import is_holder_installed
from nodeagent.limits.overrides import owners_in, refusals_in
from nodeagent.limits.volume_attachment import attachment_name, read_attachment
from nodeagent.quota.keys import only_warns, slot_keys

Lister = Callable[[str], Iterable[Json]]  # Takes a collection's path.
U = TypeVar("U")

PODS_UNREAD = "pods and agents (USED is what each Node lists as attached)"
RULES_UNREAD, CSI_DRIVERS_UNREAD = "rules", "CSIDrivers"
LEFTOVERS_UNREAD, PROVISIONING_UNREAD = "attachments that the Node does not list", "pods that wait for provisioning"


def list_fleet(api: Api, items: Lister, namespace: str) -> Snapshot:
    """Only Nodes and CSINodes are needed. What else may not be read is noted in the snapshot."""
    taken_at, unread = time.time(), dict[str, str]()

    def start(path: str, read: Callable[[Json], T | None]) -> Callable[[], dict[str, T]]:
        return in_background(lambda: _read_all(items(path), read))

    # Side by side, so that the API server prepares one page while another is being read.
    nodes, csinodes = start(NODES, read_node), start(CSI_NODES, read_csinode)
    all_pods = in_background(lambda: _read_twice(items(PODS), read_pod, read_failed_pod))
    all_claims = in_background(lambda: _read_twice(items(CLAIMS), read_claim, read_selected_node))
    volumes, attachments = start(PERSISTENT_VOLUMES, read_volume), start(VOLUME_ATTACHMENTS, read_attachment)
    snapshot = Snapshot(scheduler_reads_keys(api), nodes(), csinodes(), taken_at=taken_at)
    with noting_forbidden(PODS_UNREAD, unread):
        snapshot = replace(snapshot, classes=_read_all(items(STORAGE_CLASSES), read_class))
        (pods, failed_pods), (claims, selected_nodes) = all_pods(), all_claims()
        snapshot = replace(
            snapshot,
            pods=pods,
            failed_pods=failed_pods,
            claims=claims,
            selected_nodes=selected_nodes,
            volumes=volumes(),
        )
        with noting_forbidden("attachments", unread):
            snapshot = replace(snapshot, attachments=attachments())
    if any(csinode.pinned_drivers for csinode in snapshot.csinodes.values()):
        snapshot = replace(snapshot, has_holder=is_holder_installed(api))
    with noting_forbidden("quotas", {}):
        quotas = _read_all(items(RESOURCE_QUOTAS), lambda quota: only_warns(quota) if slot_keys(quota) else None)
        problem = why_controller_is_down(api, namespace) if quotas else None
        snapshot = replace(snapshot, slot_quotas=quotas, controller_problem=problem)
    return with_details(api, replace(snapshot, unread=unread), namespace)


def list_node(api: Api, node: Json) -> Snapshot:
    """One node and its pods, read one object at a time. To find leftovers, every VolumeAttachment must be listed."""
    name, unread = name_of(node), dict[str, str]()
    csinode = api.find(f"{CSI_NODES}/{name}")
    snapshot = Snapshot(
        nodes={name: read_node(node)}, csinodes={name: read_csinode(csinode)} if csinode else {}, taken_at=time.time()
    )
    try:
        pods = _read_all(api.items(PODS, fieldSelector=f"spec.nodeName={name}"), read_pod)
        storage = storage_on_demand(api)
        whole = replace(snapshot, scheduler_reads_keys=scheduler_reads_keys(api), pods=pods)
        with noting_forbidden("attachments", unread):
            found = _attachments_on(api, snapshot.nodes[name], pods.values(), storage, unread)
            whole = replace(whole, attachments=_read_all(found, read_attachment))
        with noting_forbidden(PROVISIONING_UNREAD, unread):
            whole = _with_provisioning(api, whole)
        return replace(_with_storage(whole, storage), unread=unread)
    except ApiError as error:
        return replace(snapshot, unread={PODS_UNREAD: str(error)})


def list_around(api: Api, pod: Json) -> Snapshot:
    """The least that explains a pod: its node, or the one chosen for it, with that node's pods. Or else itself."""
    bound_to = pod["spec"].get("nodeName")
    name = bound_to or _selected_node_of(api, pod)
    node = api.find_named(NODES, name) if name else None
    if node is None:
        return _with_storage(Snapshot(pods=_read_all([pod], read_pod)), storage_on_demand(api))
    snapshot = list_node(api, node).passing_over(LEFTOVERS_UNREAD)
    return snapshot.passing_over(PROVISIONING_UNREAD) if bound_to else snapshot


def with_details(api: Api, snapshot: Snapshot, namespace: str) -> Snapshot:
    """Adds the CSIDrivers and the product's ConfigMaps, where those may be read."""
    unread = dict(snapshot.unread)
    with noting_forbidden(RULES_UNREAD, unread):
        config_maps = list(api.items(in_namespace(namespace, "configmaps")))
        refusals, owners = refusals_in(config_maps), owners_in(config_maps)
        snapshot = replace(snapshot, config_maps=config_maps, refusals=refusals, owners=owners)
    with noting_forbidden(CSI_DRIVERS_UNREAD, unread):
        snapshot = replace(snapshot, csidrivers=_read_all(api.items(CSI_DRIVERS), read_csidriver))
    return replace(snapshot, unread=unread)


def _attachments_on(api: Api, node: Node, pods: Iterable[Pod], storage: Storage, unread: dict[str, str]) -> list[Json]:
    """Where they may not be listed, those whose names follow from the pods' volumes and from the Node's handles."""
    with noting_forbidden(LEFTOVERS_UNREAD, unread):
        return [item for item in api.recent_items(VOLUME_ATTACHMENTS) if item["spec"]["nodeName"] == node.name]
    volumes = {Volume(driver, handle) for driver, listed in node.listed.items() for handle in listed.handles}
    volumes |= storage.volumes_of(entry for pod in pods for entry in pod.volumes)
    guesses = (attachment_name(volume.handle, volume.driver, node.name) for volume in sorted(volumes))
    return [item for name in guesses if (item := api.find(f"{VOLUME_ATTACHMENTS}/{name}"))]


def _selected_node_of(api: Api, pod: Json) -> str | None:
    for namespace, _, name in (entry.claim.partition("/") for entry in pod_volumes(pod) if entry.claim):
        claim = api.find_named(_claims_in(namespace), name)
        if claim and (node := read_selected_node(claim)):
            return node
    return None


def _with_provisioning(api: Api, snapshot: Snapshot) -> Snapshot:
    """Adds the pods that have no node, and whose claims wait for provisioning on one of the snapshot's."""
    unbound = _read_all(api.items(PODS, fieldSelector="spec.nodeName="), read_pod)
    namespaces = {pod.namespace for pod in unbound.values()}
    claims = (claim for namespace in namespaces for claim in api.items(_claims_in(namespace)))
    snapshot = replace(snapshot, selected_nodes=_read_all(claims, read_selected_node))
    coming = {key: pod for key, pod in unbound.items() if snapshot.selected_node_of(pod) in snapshot.nodes}
    return replace(snapshot, pods={**coming, **(snapshot.pods or {})})


def _claims_in(namespace: str) -> str:
    return in_namespace(namespace, "persistentvolumeclaims")


def storage_on_demand(api: Api) -> Storage:
    """One GET an object."""

    def find(collection: str, name: str, read: Callable[[Json], T]) -> T | None:
        item = api.find_named(collection, name)
        return None if item is None else read(item)

    def claim(key: str) -> Claim | None:
        namespace, _, name = key.partition("/")
        return find(_claims_in(namespace), name, read_claim)

    return Storage(
        functools.cache(claim),
        functools.cache(lambda name: find(PERSISTENT_VOLUMES, name, read_volume)),
        functools.cache(lambda name: find(STORAGE_CLASSES, name, read_class)),
    )


def _read_all(items: Iterable[Json], read: Callable[[Json], T | None]) -> dict[str, T]:
    return {key_of(item): kept for item in items if (kept := read(item)) is not None}


def _read_twice(
    items: Iterable[Json], read: Callable[[Json], T | None], read_too: Callable[[Json], U | None]
) -> tuple[dict[str, T], dict[str, U]]:
    """What each of two readers keeps of one list."""
    first, second = dict[str, T](), dict[str, U]()
    for item in items:
        if (kept := read(item)) is not None:
            first[key_of(item)] = kept
        if (also_kept := read_too(item)) is not None:
            second[key_of(item)] = also_kept
    return first, second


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
