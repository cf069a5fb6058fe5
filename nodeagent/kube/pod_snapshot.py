"""Fills the least snapshot that explains one pod: its node, and the nodes that have its volumes."""

from collections.abc import Sequence
from dataclasses import replace

from nodeagent.base.dns import is_dns_name
from nodeagent.base.objects import Json
from nodeagent.fleet.model.claims import read_deleted_claim, read_selected_node
from nodeagent.fleet.model.deployments import read_deployment
from nodeagent.fleet.model.nodes import read_node
from nodeagent.fleet.model.pods import Pod, PodObject, read_lingering_pod, read_pod
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.storage import Storage
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Access
from nodeagent.kube.api import NODES, in_namespace, noting_forbidden
from nodeagent.kube.node_snapshot import (
    LEFTOVERS_UNREAD,
    PROVISIONING_UNREAD,
    AttachmentFilter,
    claims_in,
    list_attachments,
    list_node,
    pods_on,
    read_all,
    storage_on_demand,
    with_storage,
)
from nodeagent.kube.object_kinds import PODS_UNREAD
from nodeagent.kube.reader import ApiReader
from nodeagent.limits.volume_attachment import AttachmentObject, attachment_name


def list_around(api: ApiReader, item: PodObject) -> Snapshot:
    """The pod's node, or the one chosen for it, with that node's pods. For a Pending pod, also its volumes' holders."""
    pod, storage = read_pod.read(item), storage_on_demand(api)
    claims = _claims_of(api, pod) if pod and pod.is_pending else {}
    selected_nodes = {key: chosen for key, claim in claims.items() if (chosen := read_selected_node(claim))}
    waiting = [pod] if pod and pod.is_pending else []
    name = item.spec.node_name or next(iter(selected_nodes.values()), None)
    if node := api.find_named(NODES, name) if name else None:
        snapshot = list_node(api, node, storage, _of_volumes_of(waiting, storage)).passing_over(LEFTOVERS_UNREAD)
        snapshot = snapshot.passing_over(PROVISIONING_UNREAD) if item.spec.node_name else snapshot
    else:
        snapshot = Snapshot(pods={}, lacks_attachments=True, taken_at=api.now(), gaps=api.gaps)
        if any(storage.bound_volume_of(entry) for each in waiting for entry in each.volumes):
            with noting_forbidden(LEFTOVERS_UNREAD, {}):
                attachments = list_attachments(api, _of_volumes_of(waiting, storage))
                snapshot = replace(snapshot, attachments=attachments, lacks_attachments=False)
    if lingering := read_lingering_pod.read(item):
        return with_storage(replace(snapshot, lingering_pods={lingering.key: lingering}), storage)
    if pod is None or snapshot.unread:
        return snapshot
    snapshot = replace(
        snapshot,
        pods={pod.key: pod, **(snapshot.pods or {})},
        selected_nodes={**snapshot.selected_nodes, **selected_nodes},
        deleted_claims={key: True for key, claim in claims.items() if read_deleted_claim(claim)},
    )
    snapshot = with_storage(snapshot, storage)
    return _with_deployment(api, _with_holders(api, snapshot, pod, storage), pod) if pod.is_pending else snapshot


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
    nodes, pods, unread = dict(snapshot.nodes), dict(snapshot.pods or {}), dict[str, str]()
    attachments = dict(snapshot.attachments)
    with noting_forbidden(PODS_UNREAD, unread):
        holders = _holders_of(api, snapshot, pod)
        for name in sorted(holders - nodes.keys()):
            if node := api.find_named(NODES, name):
                nodes[name] = read_node(node)
            if is_dns_name(name):
                pods |= pods_on(api, name)
        if holders - nodes.keys():  # The remedy for a node that is gone names all its VolumeAttachments.
            attachments |= list_attachments(api, lambda item: item.spec.node_name in holders)
    return with_storage(replace(snapshot, nodes=nodes, pods=pods, attachments=attachments, unread=unread), storage)


def _holders_of(api: ApiReader, snapshot: Snapshot, pod: Pod) -> set[str]:
    index, names = Fleet(snapshot).attachments, set()
    for entry in pod.volumes:
        volume, access = snapshot.storage.bound_volume_of(entry) or (None, None)
        if volume and (attachment := index.holding(volume, but_on=pod.node)):
            names.add(attachment.node)
        if access is Access.ONE_POD and not pod.node:  # It may need no attach, so only its pod shows where it is.
            neighbours = read_all(api, in_namespace(pod.namespace, "pods"), read_pod).values()
            names |= {each.node for each in neighbours if each.node and entry in each.volumes}
    return names


def _with_deployment(api: ApiReader, snapshot: Snapshot, pod: Pod) -> Snapshot:
    with noting_forbidden("deployments", {}):  # It only adds detail to a remedy.
        item = api.find_named(f"/apis/apps/v1/namespaces/{pod.namespace}/deployments", pod.deployment or "")
        if item and (deployment := read_deployment(item)):
            return replace(snapshot, deployments={deployment.template.key: deployment})
    return snapshot
