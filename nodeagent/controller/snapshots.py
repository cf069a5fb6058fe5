"""Fills a snapshot from the controller's watches."""

import functools
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from nodeagent.controller.cache import Cache, Listener
from nodeagent.findings import MachineLimit
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.kube.api import Api
from nodeagent.kube.object_kinds import OBJECT_KINDS
from nodeagent.kube.server import scheduler_reads_keys

LookUpMachines = Callable[[Iterable[str]], Mapping[str, MachineLimit]]


class WatchedFleet:
    """The fleet as the watches show it. All the controller's features share one, so that they agree."""

    def __init__(self, api: Api, cache: Cache, settings: Snapshot, look_up_machines: LookUpMachines) -> None:
        """`settings` has what the admin's flags give: the refusals, the owners and the pool label."""
        self.settings = settings
        self.listeners: list[Listener[object]] = []
        self._api = api
        self._look_up_machines = functools.lru_cache(maxsize=1)(look_up_machines)
        self._scheduler_reads_keys = True
        self._views = {
            (kind.name, field): cache.view(kind.path, reader, self._changed)
            for kind in OBJECT_KINDS
            if kind.is_watched
            for field, reader in kind.readers.items()
        }

    def snapshot(self) -> Snapshot:
        if self._scheduler_reads_keys:  # A cluster is upgraded under us, but never downgraded to 1.31.
            self._scheduler_reads_keys = scheduler_reads_keys(self._api)
        fields: dict[str, Any] = {field: view.copy() for (_, field), view in self._views.items()}
        view_of_kind = {kind: view for (kind, _), view in self._views.items()}
        fields["misfits"] = {
            f"{kind}/{key}": message for kind, view in view_of_kind.items() for key, message in view.misfits().items()
        }
        unmeasured = (node for node in fields["nodes"].values() if not node.has_report)
        if types := frozenset(node.machine_type for node in unmeasured if node.machine_type):
            fields["machines"] = self._look_up_machines(types)
        return replace(self.settings, scheduler_reads_keys=self._scheduler_reads_keys, taken_at=time.time(), **fields)

    def _changed(self, key: str, old: object, new: object) -> None:
        for listener in self.listeners:
            listener(key, old, new)
