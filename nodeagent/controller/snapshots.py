"""Fills a snapshot from the controller's watches."""

import time
from typing import Any

from nodeagent.controller.cache import Cache, Listener, View
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.kube.api import Api
from nodeagent.kube.object_kinds import OBJECT_KINDS
from nodeagent.kube.server import scheduler_reads_keys
from nodeagent.rules.owners import Owners
from nodeagent.rules.refusals import Refusals


class WatchedFleet:
    def __init__(self, api: Api, cache: Cache, refusals: Refusals, owners: Owners, on_change: Listener[object]) -> None:
        self._api = api
        self._refusals = refusals
        self._owners = owners
        self._scheduler_reads_keys = True
        self._views: dict[str, View[Any]] = {}  # By the field of the Snapshot that each fills.
        self._view_of_kind: dict[str, View[Any]] = {}
        for kind in (kind for kind in OBJECT_KINDS if kind.is_watched):
            # A forbidden watch makes the replica unready, so such a kind comes only with a feature that needs it.
            if kind.only_warns and not cache.is_watching(kind.path):
                continue
            for field, reader in kind.readers.items():
                self._views[field] = self._view_of_kind[kind.name] = cache.view(kind.path, reader, on_change)

    def snapshot(self) -> Snapshot:
        if self._scheduler_reads_keys:  # A cluster is upgraded under us, but never downgraded to 1.31.
            self._scheduler_reads_keys = scheduler_reads_keys(self._api)
        fields: dict[str, Any] = {field: view.copy() for field, view in self._views.items()}
        fields["misfits"] = {
            f"{kind}/{key}": message
            for kind, view in self._view_of_kind.items()
            for key, message in view.misfits().items()
        }
        return Snapshot(
            self._scheduler_reads_keys, refusals=self._refusals, owners=self._owners, taken_at=time.time(), **fields
        )
