"""Answers the reports' requests from saved objects, as the API server would have. It opens no connection."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.names import is_dns_name
from nodeagent.base.objects import Json
from nodeagent.base.schema import ApiObject, Schema, typed
from nodeagent.fleet.model.selectors import parse_selector
from nodeagent.kube.api import ForbiddenError
from nodeagent.kube.errors import ClusterError, NotSavedError
from nodeagent.kube.lists import Decode, decode_plain
from nodeagent.kube.saved.gaps import inventory_of
from nodeagent.kube.saved.kinds import BY_RESOURCE, list_name
from nodeagent.kube.saved.store import Store

_PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+)(?=/))?(?:/([^/]+))?(?:/([^/]+))?")


def _request_in(path: str) -> tuple[str, ...]:
    """Returns the namespace, the resource and the name. No resource asks which resources are served."""
    return found.groups("") if (found := _PATH.fullmatch(path)) else ("", "", "")


class SavedCluster:
    default_namespace = "default"

    def __init__(self, store: Store) -> None:
        self._store = store
        self._inventory = inventory_of(store)
        self.gaps = self._inventory.gaps

    def now(self) -> float:
        return self._inventory.taken_at

    def get(self, path: str) -> Json:
        if (found := self.find(path)) is None:
            _, resource, name = _request_in(path)
            raise ClusterError(f'{resource} "{name}" not found in the files')
        return found

    def find(self, path: str) -> Json | None:
        if path == "/version":
            return dict(msgspec.to_builtins(self._inventory.server))
        namespace, resource, name = _request_in(path)
        served = [kind.resource for kind in BY_RESOURCE.values() if kind.kind not in self._inventory.not_served]
        if not resource:
            return {"resources": [{"name": served_name} for served_name in served]}
        if not name:
            return {"items": list(self.items(path))} if resource in served else None
        return self._store.find(self._readable_kind(resource, namespace), f"{namespace}/{name}".removeprefix("/"))

    def find_named(self, collection: str, name: str) -> Json | None:
        return self.find(f"{collection}/{name}") if is_dns_name(name) else None

    def items(self, path: str, decode: Decode[Any] = decode_plain, /, **query: str) -> Iterator[Any]:
        namespace, resource, _ = _request_in(path)
        fields = dict(term.partition("=")[::2] for term in query.get("fieldSelector", "").split(",") if term)
        try:
            expressions = parse_selector(query.get("labelSelector", ""))
        except ValueError as error:
            raise ClusterError(str(error)) from None
        for page in self._store.pages(self._readable_kind(resource, namespace), namespace, fields):
            for item in decode(page).items or ():
                labels = typed(item, ApiObject).metadata.labels if expressions else {}
                if all(expression.accepts(labels.get(expression.key)) for expression in expressions):
                    yield item

    def recent_items(self, path: str, decode: Decode[Schema]) -> Iterator[tuple[str, Schema]]:
        return ((item.metadata.key, item) for item in self.items(path, decode))

    def recent_selection(self, path: str, decode: Decode[Schema], field_selector: str) -> list[Schema]:
        return list(self.items(path, decode, fieldSelector=field_selector))

    def is_lease_held(self, path: str) -> bool:
        if path not in self._inventory.leases:
            raise NotSavedError(Gap(Missing.DETAILS, "the files do not say whether the controller is running"))
        return self._inventory.leases[path]

    def _readable_kind(self, resource: str, namespace: str) -> str:
        """The resource's kind. Fails as a forbidden request does, unless its list was saved."""
        if resource not in BY_RESOURCE:
            raise ClusterError("the files have an object whose namespace is empty or has a slash")
        kind = BY_RESOURCE[resource].kind
        name = list_name(kind, namespace)
        if name in self._inventory.lists:
            return kind
        if name in self._inventory.forbidden:
            raise ForbiddenError(403, self._inventory.forbidden[name])
        raise NotSavedError(self._inventory.gap_without(kind, namespace))
