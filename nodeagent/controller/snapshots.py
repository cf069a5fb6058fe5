"""Fills a snapshot from the controller's watches."""

import time

from nodeagent.base.values import T
from nodeagent.controller.cache import Cache, Listener, Reader, View
from nodeagent.fleet.model.nodes import read_csidriver, read_csinode, read_node
from nodeagent.fleet.model.pods import read_pod
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.storage import read_claim, read_class, read_selected_node, read_volume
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
    scheduler_reads_keys,
)
from nodeagent.limits.volume_attachment import read_attachment
from nodeagent.rules.owners import Owners
from nodeagent.rules.refusals import Refusals


class WatchedFleet:
    def __init__(self, api: Api, cache: Cache, refusals: Refusals, owners: Owners, on_change: Listener[object]) -> None:
        def view(path: str, read: Reader[T]) -> View[T]:
            return cache.view(path, read, on_change)

        self._api = api
        self._refusals = refusals
        self._owners = owners
        self._scheduler_reads_keys = True
        self._nodes = view(NODES, read_node)
        self._csinodes = view(CSI_NODES, read_csinode)
        self._csidrivers = view(CSI_DRIVERS, read_csidriver)
        self._pods = view(PODS, read_pod)
        self._claims = view(CLAIMS, read_claim)
        self._selected_nodes = view(CLAIMS, read_selected_node)
        self._volumes = view(PERSISTENT_VOLUMES, read_volume)
        self._classes = view(STORAGE_CLASSES, read_class)
        self._attachments = view(VOLUME_ATTACHMENTS, read_attachment)

    def snapshot(self) -> Snapshot:
        if self._scheduler_reads_keys:  # A cluster is upgraded under us, but never downgraded to 1.31.
            self._scheduler_reads_keys = scheduler_reads_keys(self._api)
        return Snapshot(
            self._scheduler_reads_keys,
            nodes=self._nodes.copy(),
            csinodes=self._csinodes.copy(),
            csidrivers=self._csidrivers.copy(),
            pods=self._pods.copy(),
            claims=self._claims.copy(),
            selected_nodes=self._selected_nodes.copy(),
            volumes=self._volumes.copy(),
            classes=self._classes.copy(),
            attachments=self._attachments.copy(),
            refusals=self._refusals,
            owners=self._owners,
            taken_at=time.time(),
        )
