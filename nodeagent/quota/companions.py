"""`<class>.volumeattributesclass.storage.k8s.io/…` keys, which Kubernetes accepts and ignores.

Each gets a companion: a native quota with the same amount, scoped to that class.
"""

import hashlib
import re
from collections.abc import Iterator

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, name_of, owner_reference
from nodeagent.base.records import Record
from nodeagent.quota.slots import ATTRIBUTES_CLASS, Scope, hard_of, scopes_of

_KEY = re.compile(r"(.+)\.volumeattributesclass\.storage\.k8s\.io/(persistentvolumeclaims|requests\.storage)")


class Companion(Record):
    key: str  # In the original.
    resource: str  # In the companion.
    quota: Json

    def used_in(self, existing: Json | None) -> str | None:
        """The use that the companion's status shows, or None until the companion is enforced."""
        is_current = existing and existing["spec"] == self.quota["spec"]
        in_force = is_current and dig(existing, "status", "hard") == hard_of(existing)
        return dig(existing, "status", "used", self.resource) if in_force else None


def is_class_key(key: str) -> bool:
    return bool(_KEY.fullmatch(key))


def companions_of(quota: Json) -> Iterator[Companion]:
    own_scopes = [scope for scope in scopes_of(quota) if scope.name == ATTRIBUTES_CLASS]
    for key, amount in hard_of(quota).items():
        if match := _KEY.fullmatch(key):
            class_name, resource = match.groups()
            digest = hashlib.sha256(f"{name_of(quota)}/{key}".encode()).hexdigest()[:8]
            metadata = {
                "name": f"{f'{name_of(quota)}-{class_name}'[:240].rstrip('.-')}-{digest}",
                "labels": {names.COMPANION_LABEL: "true"},
                "ownerReferences": [owner_reference("ResourceQuota", quota)],
            }
            expressions = [_expression(scope) for scope in (Scope(ATTRIBUTES_CLASS, "In", (class_name,)), *own_scopes)]
            spec = {"hard": {resource: amount}, "scopeSelector": {"matchExpressions": expressions}}
            yield Companion(key, resource, {"metadata": metadata, "spec": spec})


def _expression(scope: Scope) -> Json:
    values = {"values": list(scope.values)} if scope.values else {}
    return {"scopeName": scope.name, "operator": scope.operator, **values}
