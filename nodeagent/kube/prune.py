"""Removes what the product wrote: on nodes, for Karpenter, and for quota."""

from collections.abc import Collection, Iterable

from nodeagent.base import names
from nodeagent.base.objects import Json, labels_of, name_of
from nodeagent.fleet.model.karpenter import read_overlay
from nodeagent.fleet.model.pods import Pod, PodObject, read_pod
from nodeagent.kube import csinode as csinodes
from nodeagent.kube.api import (
    CSI_NODES,
    NAMESPACES,
    NODE_OVERLAYS,
    NODES,
    PODS,
    RESOURCE_QUOTAS,
    Api,
    in_namespace,
    is_served,
    retry_on_conflict,
)
from nodeagent.kube.installed import controller_lease
from nodeagent.kube.lists import decoder_of
from nodeagent.kube.node import AgentNode, read_agent_node, status_patch, write_status
from nodeagent.limits.csinode import DriverEntry, entries_of
from nodeagent.limits.enforcement import ClusterCapabilities, CountState, plan
from nodeagent.quota.companions import is_class_key
from nodeagent.quota.objects import read_quota
from nodeagent.quota.slots import SLOT_PREFIX


def needs_pruning(node: AgentNode, csinode: Json | None, startup_taints: Collection[str]) -> bool:
    has_entries = _our_entries(csinode) or csinodes.is_unfinished(csinode)
    has_status = status_patch(node, None, None)
    return bool(has_status or _our_taints(node, startup_taints) or has_entries or _is_asked_to_forget(node))


def prune_node(api: Api, name: str, csinode: Json | None, startup_taints: Collection[str]) -> None:
    if csinodes.is_unfinished(csinode) or _our_entries(csinode):
        csinodes.restore_entries(api, name)
        if swaps := retry_on_conflict(lambda: _release_counts(api, name)):
            csinodes.swap(api, name, swaps)
    node = read_agent_node(api.get(f"{NODES}/{name}"))
    if patch := status_patch(node, None, None):
        write_status(api, name, patch)
    if _is_asked_to_forget(node):
        api.patch(f"{NODES}/{name}", {"metadata": {"annotations": {names.FORGET_ANNOTATION: None}}})
    for key in _our_taints(node, startup_taints):
        csinodes.lift_taint(api, name, key)


def _release_counts(api: Api, name: str) -> dict[str, DriverEntry]:
    """The normal plan, with no limits. Returns the entries that only a swap can put back."""
    csinode = api.get(f"{CSI_NODES}/{name}")
    entries = _our_entries(csinode)
    capabilities = csinodes.probe(api, csinode) if entries else ClusterCapabilities()
    plans = {driver: plan(CountState(entry), capabilities, allow_swap=False) for driver, entry in entries.items()}
    if changes := {driver: planned.entry for driver, planned in plans.items() if planned.entry != entries[driver]}:
        csinodes.write_entries(api, csinode, changes)
    return {driver: planned.swap_to for driver, planned in plans.items() if planned.swap_to}


def _is_asked_to_forget(node: AgentNode) -> bool:
    return names.FORGET_ANNOTATION in node.metadata.annotations


def _our_taints(node: AgentNode, startup_taints: Collection[str]) -> list[str]:
    return [key for key in (names.SWAP_TAINT, names.RESCUE_TAINT, *startup_taints) if node.has_taint(key)]


def _our_entries(csinode: Json | None) -> dict[str, DriverEntry]:
    return {driver: entry for driver, entry in entries_of(csinode).items() if entry.has_our_annotations}


def our_overlays(api: Api) -> list[str]:
    overlays = map(read_overlay, api.items(NODE_OVERLAYS)) if is_served(api, NODE_OVERLAYS) else ()
    return [overlay.name for overlay in overlays if overlay.is_ours]


def pods_with_a_slot_request(api: Api) -> list[Pod]:
    pods = (read_pod.read(item) for _, item in api.recent_items(PODS, decoder_of(PodObject)))
    return sorted((pod for pod in pods if pod and pod.constraints.slot_resources), key=lambda pod: pod.key)


def prune_quota(api: Api, own_namespace: str, labelled: Iterable[str]) -> None:
    for namespace in labelled:
        api.patch(f"{NAMESPACES}/{namespace}", {"metadata": {"labels": {names.SLOT_QUOTA_LABEL: None}}})
    for quota in api.items(RESOURCE_QUOTAS):
        path = in_namespace(quota["metadata"]["namespace"], "resourcequotas", name_of(quota))
        if names.COMPANION_LABEL in labels_of(quota):
            api.delete(path)
        elif ours := [key for key in read_quota(quota).status.used if key.startswith(SLOT_PREFIX) or is_class_key(key)]:
            api.patch(f"{path}/status", {"status": {"used": dict.fromkeys(ours)}})
    for ledger in api.items(in_namespace(own_namespace, "configmaps"), labelSelector=names.LEDGER_LABEL):
        api.delete(in_namespace(own_namespace, "configmaps", name_of(ledger)))
    api.delete(controller_lease(own_namespace))
