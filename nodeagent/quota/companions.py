"""`<class>.volumeattributesclass.storage.k8s.io/…` keys, which Kubernetes accepts and ignores.

Each gets a companion: a native quota with the same amount, scoped to that class. The cluster must serve that scope,
and the companion counts against a quota on `resourcequotas`.
"""

import hashlib
import re
from collections.abc import Iterator

import msgspec

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.quota.objects import QuotaSpec, ResourceQuota, Scope, ScopeSelector, reference_to_owner
from nodeagent.quota.slots import ATTRIBUTES_CLASS

_KEY = re.compile(r"(.+)\.volumeattributesclass\.storage\.k8s\.io/(persistentvolumeclaims|requests\.storage)")


class Companion(Record):
    name: str
    key: str  # In the original.
    resource: str  # In the companion.
    spec: QuotaSpec
    owner: Json  # The reference to the original.

    def manifest(self, version: str | None) -> Json:
        metadata = {
            "name": self.name,
            "resourceVersion": version,
            "labels": {names.COMPANION_LABEL: "true"},
            "ownerReferences": [self.owner],
        }
        return {"metadata": metadata, "spec": msgspec.to_builtins(self.spec)}

    def used_in(self, existing: ResourceQuota | None) -> str | None:
        """The use that the companion's status shows, or None until the companion is enforced."""
        if existing is None or existing.spec != self.spec or existing.status.hard != self.spec.hard:
            return None
        return existing.status.used.get(self.resource)


def is_class_key(key: str) -> bool:
    return bool(_KEY.fullmatch(key))


def companions_of(quota: ResourceQuota) -> Iterator[Companion]:
    own_scopes = [scope for scope in quota.scopes if scope.name == ATTRIBUTES_CLASS]
    for key, amount in quota.spec.hard.items():
        if match := _KEY.fullmatch(key):
            class_name, resource = match.groups()
            stem = f"{quota.metadata.name}-{class_name}"[:240].rstrip(".-")
            digest = hashlib.sha256(f"{quota.metadata.name}/{key}".encode()).hexdigest()[:8]
            selector = ScopeSelector((Scope(ATTRIBUTES_CLASS, "In", (class_name,)), *own_scopes))
            spec = QuotaSpec({resource: amount}, scope_selector=selector)
            owner = reference_to_owner("ResourceQuota", quota.metadata)
            yield Companion(f"{stem}-{digest}", key, resource, spec, owner)
