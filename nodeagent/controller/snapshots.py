"""Fills a snapshot from the controller's watches."""

import time
from typing import Any

from nodeagent.controller.cache import Cache, Listener
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.kube.api import Api, scheduler_reads_keys
from nodeagent.kube.object_kinds import OBJECT_KINDS
from nodeagent.rules.owners import Owners
from nodeagent.rules.refusals import Refusals


class WatchedFleet:
    def __init__(self, api: Api, cache: Cache, refusals: Refusals, owners: Owners, on_change: Listener[object]) -> None:
        self._api = api
        self._refusals = refusals
        self._owners = owners
        self._scheduler_reads_keys = True
        self._views = {
            field: cache.view(kind.path, reader, on_change)
            for kind in OBJECT_KINDS
            if kind.is_watched
            for field, reader in kind.readers.items()
        }

    def snapshot(self) -> Snapshot:
        if self._scheduler_reads_keys:  # A cluster is upgraded under us, but never downgraded to 1.31.
            self._scheduler_reads_keys = scheduler_reads_keys(self._api)
        fields: dict[str, Any] = {field: view.copy() for field, view in self._views.items()}
        return Snapshot(
            self._scheduler_reads_keys, refusals=self._refusals, owners=self._owners, taken_at=time.time(), **fields
        )
