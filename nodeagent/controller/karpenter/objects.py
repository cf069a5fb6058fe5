"""What the Karpenter feature reads from the cache. It reads no pods."""

from collections.abc import Callable, Iterable
from typing import Any

from nodeagent.base import names
from nodeagent.base.objects import Json, labels_of, name_of
from nodeagent.controller.cache import Cache, View
from nodeagent.fleet.model.karpenter import read_node_pool, read_overlay, read_windows_pool
from nodeagent.fleet.model.nodes import Node, read_csidriver, read_csinode, read_node
from nodeagent.fleet.model.snapshot import Snapshot, read_config_map
from nodeagent.kube.api import (
    CSI_DRIVERS,
    CSI_NODES,
    MUTATING_WEBHOOKS,
    NODE_OVERLAYS,
    NODE_POOLS,
    NODES,
    in_namespace,
)


def _is_ours(configuration: Json) -> bool:
    return names.SLOT_REQUESTS_LABELS.items() <= labels_of(configuration).items()


def _read_as_owner(configuration: Json) -> Json | None:
    if not _is_ours(configuration):
        return None
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return kind | {"name": name_of(configuration), "uid": configuration["metadata"]["uid"]}


def _read_reinvoked(configuration: Json) -> bool | None:
    """True for someone else's configuration with a webhook that may be reinvoked for a pod."""
    webhooks = (
        webhook for webhook in configuration.get("webhooks") or () if webhook.get("reinvocationPolicy") == "IfNeeded"
    )
    rules = (rule for webhook in webhooks for rule in webhook.get("rules") or ())
    resources = {resource for rule in rules for resource in rule["resources"]}
    return True if resources & {"pods", "*", "*/*"} and not _is_ours(configuration) else None


def _what_matters_of(node: Node | None) -> object:
    """A Node changes with every attach, and that needs no reconcile."""
    return node and (node.slot_resources, node.labels, node.is_unready, node.decisions)


class KarpenterObjects:
    def __init__(self, cache: Cache, namespace: str, on_change: Callable[[], None]) -> None:
        def changed(*_: object) -> None:
            on_change()

        def node_changed(_name: str, old: Node | None, new: Node | None) -> None:
            if _what_matters_of(old) != _what_matters_of(new):
                on_change()

        self._nodes = cache.view(NODES, read_node, node_changed)
        self._csinodes = cache.view(CSI_NODES, read_csinode, changed)
        self._csidrivers = cache.view(CSI_DRIVERS, read_csidriver, changed)
        self.overlays = cache.optional_view(NODE_OVERLAYS, read_overlay, changed)
        self.node_pools = cache.optional_view(NODE_POOLS, read_node_pool, changed)
        self.windows_pools = cache.view(NODE_POOLS, read_windows_pool, changed)
        self.config_maps = cache.optional_view(
            in_namespace(namespace, "configmaps"), read_config_map, changed, labelSelector=names.OVERRIDES_LABEL
        )
        self.owners = cache.optional_view(MUTATING_WEBHOOKS, _read_as_owner, changed)
        self.reinvoked = cache.view(MUTATING_WEBHOOKS, _read_reinvoked, changed)

    def snapshot(self, taken_at: float) -> Snapshot:
        return Snapshot(
            nodes=self._nodes.copy(),
            csinodes=self._csinodes.copy(),
            csidrivers=self._csidrivers.copy(),
            overlays=self.overlays.copy() if self.overlays.watch.is_served else None,
            taken_at=taken_at,
        )


def why_stale(views: Iterable[View[Any]]) -> str | None:
    stale = (view.watch for view in views if view.watch.error or not view.watch.synced)
    return next((f"cannot watch {watch.resource}: {watch.error or 'not read yet'}" for watch in stale), None)
