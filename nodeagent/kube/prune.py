"""Removes from one node all that the product wrote."""

from collections.abc import Collection

from nodeagent.base import names
from nodeagent.base.objects import Json, annotations_of, has_taint
from nodeagent.kube import csinode as csinodes
from nodeagent.kube import swap
from nodeagent.kube.api import CSI_NODES, NODES, Api, retry_on_conflict
from nodeagent.kube.node import status_patch, write_status
from nodeagent.limits.csinode import DriverEntry, entries_of
from nodeagent.limits.enforcement import Abilities, CountState, plan
from nodeagent.limits.report_format import readable_report


def needs_pruning(node: Json, csinode: Json | None, startup_taints: Collection[str]) -> bool:
    has_entries = _our_entries(csinode) or swap.is_unfinished(csinode)
    return bool(_node_patch(node) or _our_taints(node, startup_taints) or has_entries or _is_asked_to_forget(node))


def prune_node(api: Api, name: str, csinode: Json | None, startup_taints: Collection[str]) -> None:
    if swap.is_unfinished(csinode) or _our_entries(csinode):
        swap.restore_entries(api, name)
        if swaps := retry_on_conflict(lambda: _release_counts(api, name)):
            swap.swap(api, name, swaps)
    node = api.get(f"{NODES}/{name}")
    if patch := _node_patch(node):
        write_status(api, node, patch)
    if _is_asked_to_forget(node):
        api.patch(f"{NODES}/{name}", {"metadata": {"annotations": {names.FORGET_ANNOTATION: None}}})
    for key in _our_taints(node, startup_taints):
        swap.lift_taint(api, name, key)


def _release_counts(api: Api, name: str) -> dict[str, DriverEntry]:
    """The normal plan, with no limits. Returns the entries that only a swap can put back."""
    csinode = api.get(f"{CSI_NODES}/{name}")
    entries = _our_entries(csinode)
    can = csinodes.probe(api, csinode) if entries else Abilities()
    plans = {driver: plan(CountState(entry), can, allow_swap=False) for driver, entry in entries.items()}
    if changes := {driver: planned.entry for driver, planned in plans.items() if planned.entry != entries[driver]}:
        csinodes.write_entries(api, csinode, changes)
    return {driver: planned.swap_to for driver, planned in plans.items() if planned.swap_to}


def _node_patch(node: Json) -> Json:
    return status_patch(node, readable_report(node), None, None)


def _is_asked_to_forget(node: Json) -> bool:
    return names.FORGET_ANNOTATION in annotations_of(node)


def _our_taints(node: Json, startup_taints: Collection[str]) -> list[str]:
    return [key for key in (names.SWAP_TAINT, names.RESCUE_TAINT, *startup_taints) if has_taint(node, key)]


def _our_entries(csinode: Json | None) -> dict[str, DriverEntry]:
    entries = entries_of(csinode)
    return {driver: entry for driver, entry in entries.items() if entry.touched or entry.pin is not None}
