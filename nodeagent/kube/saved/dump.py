"""Reads all that any report may ask of a cluster, for a dump that is safe to hand on."""

import contextlib
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from nodeagent.base.names import is_slot_resource
from nodeagent.base.objects import Json, dig
from nodeagent.kube.api import Api, ForbiddenError, in_namespace, is_served
from nodeagent.kube.installed import ADMISSION, controller_lease
from nodeagent.kube.saved import kinds
from nodeagent.kube.saved.kinds import (
    FORMAT_VERSION,
    OPTIONAL_KINDS,
    SAVED_KINDS,
    DumpRecord,
    SavedKind,
    ServerVersion,
    list_name,
)
from nodeagent.kube.saved.masks import Masks
from nodeagent.kube.saved.redaction import Redactor
from nodeagent.kube.snapshots import AUTOSCALER_STATUS
from nodeagent.quota.slots import read_slot_quota

_REQUIRED = (kinds.NODE, kinds.CSI_NODE)
_USER = re.compile(r'(?<=User ")[^"]+')  # In the API server's refusal.


class Dump:
    """One reading of a cluster. Take all its `lines` first, and then its `record`."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._taken_at = datetime.fromtimestamp(api.now(), UTC)
        self._server = msgspec.convert(api.get("/version"), ServerVersion)
        self._redactor = Redactor()
        self._masks = Masks()
        self._counts: Counter[str] = Counter()
        self._forbidden: dict[str, str] = {}
        self._not_served: list[str] = []
        self._controller_namespaces = {namespace}
        self._needs_controller = False

    def lines(self) -> Iterator[str]:
        """Each object as a line of JSON. It is all ASCII, which no shell's code page can spoil."""
        self._masks.notice(self._api.cluster_name or "")
        with tempfile.TemporaryFile("w+") as unmasked:  # No id can be masked until all are known.
            for item in self._objects():
                line = msgspec.json.encode(item).decode()
                self._masks.notice(line)
                print(line if line.isascii() else json.dumps(item, separators=(",", ":")), file=unmasked)
            unmasked.seek(0)
            for line in unmasked:
                yield self._masks.in_object(line.removesuffix("\n"))

    def _objects(self) -> Iterator[Json]:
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
        record = DumpRecord(
            version=FORMAT_VERSION,
            taken_at=self._taken_at,
            namespace=self._namespace,
            server=self._server,
            counts=dict(self._counts),
            forbidden=self._forbidden,
            not_served=self._not_served,
            leases=leases,
            cluster=self._api.cluster_name,
        )
        return msgspec.json.decode(self._masks.in_text(msgspec.json.encode(record).decode()), type=DumpRecord)

    def _as_served(self, kind: SavedKind) -> SavedKind | None:
        if kind.kind not in OPTIONAL_KINDS:
            return kind
        paths = dict.fromkeys([kind.path, kind.path.replace(f"{ADMISSION}/v1/", f"{ADMISSION}/v1beta1/")])
        return next((replace(kind, path=path) for path in paths if is_served(self._api, path)), None)

    def _autoscaler_status(self) -> Iterator[Json]:
        if status := self._api.find(in_namespace(*AUTOSCALER_STATUS)):
            yield status

    def _list(self, kind: SavedKind, namespace: str, items: Iterable[Json]) -> Iterator[Json]:
        name = list_name(kind.kind, namespace)
        with self._noting_forbidden(name):
            for item in items:
                if kind.kind == kinds.NODE:  # The dump leaves this out, but it tells which project the cluster is in.
                    self._masks.notice(dig(item, "spec", "providerID") or "")
                if kept := self._redactor.redacted(kind, item):
                    self._note_controller(kept)
                    self._counts[name] += 1
                    yield kept
            self._counts.setdefault(name, 0)

    def _note_controller(self, item: Json) -> None:
        """Reading a Lease can take seconds, so that is done only where a report would."""
        self._needs_controller |= item["kind"] in (kinds.OVERLAY, kinds.MUTATING_WEBHOOKS)
        self._needs_controller |= item["kind"] == kinds.QUOTA and read_slot_quota(item) is not None
        self._needs_controller |= any(map(is_slot_resource, dig(item, "status", "allocatable") or ()))
        for webhook in item.get("webhooks", ()):
            self._controller_namespaces.add(dig(webhook, "clientConfig", "service", "namespace") or self._namespace)

    @contextlib.contextmanager
    def _noting_forbidden(self, name: str) -> Iterator[None]:
        try:
            yield
        except ForbiddenError as error:
            if name in _REQUIRED:
                raise
            self._forbidden[name] = _USER.sub(lambda user: self._masks.mask_of(user[0]), error.message)
