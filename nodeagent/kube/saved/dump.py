"""Reads all that any report may ask of a cluster."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

import msgspec

from nodeagent.base.keys import is_slot_resource
from nodeagent.base.objects import Json, dig
from nodeagent.kube.api import Api, ApiError, in_namespace
from nodeagent.kube.controller import controller_lease
from nodeagent.kube.holder import ADMISSION
from nodeagent.kube.saved import kinds
from nodeagent.kube.saved.kinds import OPTIONAL_KINDS, SAVED_KINDS, SavedKind
from nodeagent.kube.saved.record import FORMAT_VERSION, DumpRecord, ServerVersion, list_name
from nodeagent.kube.saved.redaction import Redactor
from nodeagent.kube.server import is_served
from nodeagent.kube.surroundings import AUTOSCALER_STATUS

_REQUIRED = (kinds.NODE, kinds.CSI_NODE)


class Dump:
    """One reading of a cluster. Take all its `objects` first, and then its `record`."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._taken_at = datetime.fromtimestamp(api.now(), UTC)
        self._server = msgspec.convert(api.get("/version"), ServerVersion)
        self._redactor = Redactor()
        self._counts: Counter[str] = Counter()
        self._forbidden: dict[str, str] = {}
        self._not_served: list[str] = []
        self._controller_namespaces = {namespace}
        self._needs_controller = False

    def objects(self) -> Iterator[Json]:
        for kind in SAVED_KINDS.values():
            if served := self._as_served(kind):
                yield from self._list(served, self._namespace, self._api.items(served.path.format(self._namespace)))
            else:
                self._not_served.append(kind.kind)
        if (status_namespace := AUTOSCALER_STATUS[0]) != self._namespace:
            yield from self._list(SAVED_KINDS[kinds.CONFIG_MAP], status_namespace, self._autoscaler_status())

    def record(self) -> DumpRecord:
        leases = {}
        for namespace in sorted(self._controller_namespaces) if self._needs_controller else ():
            with self._noting_forbidden("Lease"):
                leases[controller_lease(namespace)] = self._api.is_lease_held(controller_lease(namespace))
        return DumpRecord(
            version=FORMAT_VERSION,
            taken_at=self._taken_at,
            namespace=self._namespace,
            server=self._server,
            counts=dict(self._counts),
            forbidden=self._forbidden,
            not_served=self._not_served,
            leases=leases,
        )

    def _as_served(self, kind: SavedKind) -> SavedKind | None:
        if kind.kind not in OPTIONAL_KINDS:
            return kind
        paths = dict.fromkeys([kind.path, kind.path.replace(f"{ADMISSION}/v1/", f"{ADMISSION}/v1beta1/")])
        return next((kind._replace(path=path) for path in paths if is_served(self._api, path)), None)

    def _autoscaler_status(self) -> Iterator[Json]:
        if status := self._api.find(in_namespace(*AUTOSCALER_STATUS)):
            yield status

    def _list(self, kind: SavedKind, namespace: str, items: Iterable[Json]) -> Iterator[Json]:
        name = list_name(kind.kind, namespace)
        with self._noting_forbidden(name):
            for item in items:
                if kept := self._redactor.redacted(kind, item):
                    self._note_controller(kept)
                    self._counts[name] += 1
                    yield kept
            self._counts.setdefault(name, 0)

    def _note_controller(self, item: Json) -> None:
        """Reading a Lease can take seconds, so that is done only where a report would."""
        self._needs_controller |= item["kind"] in (kinds.QUOTA, kinds.OVERLAY, kinds.MUTATING_WEBHOOKS)
        self._needs_controller |= any(map(is_slot_resource, dig(item, "status", "allocatable") or ()))
        for webhook in item.get("webhooks", ()):
            self._controller_namespaces.add(dig(webhook, "clientConfig", "service", "namespace") or self._namespace)

    @contextlib.contextmanager
    def _noting_forbidden(self, name: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if error.status != 403 or name in _REQUIRED:
                raise
            self._forbidden[name] = error.message
