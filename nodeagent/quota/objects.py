"""The schemas of the objects that set quotas: ResourceQuotas, ProjectQuotas and Namespaces."""

from collections.abc import Collection

import msgspec

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.schema import ApiObject, Fields, Metadata, Reader, unix_time
from nodeagent.fleet.model.constraints import Quantity


class VersionedMetadata(Metadata):
    uid: str = ""
    resource_version: str = ""
    generation: int = 0


def mode_of(item: ApiObject) -> str:
    return item.metadata.annotations.get(names.MODE_ANNOTATION, "").strip().lower()


def only_warns(item: ApiObject) -> bool:
    return mode_of(item) == names.WARN


def project_of(item: ApiObject | None) -> str | None:
    return item.metadata.labels.get(names.PROJECT_LABEL) if item else None


class NamespaceObject(ApiObject):
    metadata: VersionedMetadata = VersionedMetadata()

    def age(self) -> tuple[float, int]:
        """A key that sorts the oldest first. Timestamps are in whole seconds, so the version breaks a tie."""
        return unix_time(self.metadata.creation_timestamp), int(self.metadata.resource_version)


class Scope(Fields):
    name: str = msgspec.field(default="", name="scopeName")
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def matches(self, names_held: Collection[str]) -> bool:
        """Whether a pod or a claim is in this scope.

        `names_held` holds what the pod or claim has under this scope's name. Any one of the names may match.
        """
        if self.operator in ("Exists", "DoesNotExist"):
            return bool(names_held) == (self.operator == "Exists")
        return any((name in self.values) == (self.operator == "In") for name in names_held or [""])


class ScopeSelector(Fields):
    match_expressions: tuple[Scope, ...] = ()


class _Hard(Fields):
    hard: dict[str, Quantity] = {}


class _Used(Fields):
    used: dict[str, Quantity] = {}


class UnscopedQuota(ApiObject):
    """As much of a ResourceQuota as the fleet's reports read."""

    spec: _Hard = _Hard()
    status: _Used = _Used()


class QuotaSpec(_Hard):
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class _QuotaStatus(_Used):
    hard: dict[str, str] = {}


class ResourceQuota(UnscopedQuota):
    metadata: VersionedMetadata = VersionedMetadata()
    spec: QuotaSpec = QuotaSpec()
    status: _QuotaStatus = _QuotaStatus()

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return (*map(Scope, self.spec.scopes), *self.spec.scope_selector.match_expressions)


class _ProjectSpec(Fields):
    # The CRD gives an amount no type. `read_terms` checks each, and names the key that is wrong.
    hard: dict[str, object] = {}
    namespace_default: dict[str, object] = {}
    minimum: dict[str, object] = {}
    when_short: str = ""


class MemberStatus(Fields):
    name: str = ""
    asked: dict[str, str] = {}
    granted: dict[str, str] = {}
    used: dict[str, str] = {}


class _ProjectStatus(Fields):
    budget: dict[str, str] | None = None  # None until the controller has recorded any grants.
    granted: dict[str, str] = {}
    used: dict[str, str] = {}
    namespaces: tuple[MemberStatus, ...] = ()  # In the order in which they joined.
    conditions: list[Json] = []  # The CRD gives their fields no types, and `quota -o json` shows them whole.


class ProjectQuota(ApiObject):
    metadata: VersionedMetadata = VersionedMetadata()
    spec: _ProjectSpec = _ProjectSpec()
    status: _ProjectStatus = _ProjectStatus()

    @property
    def members(self) -> dict[str, MemberStatus]:
        return {member.name: member for member in self.status.namespaces}


read_namespace = Reader(NamespaceObject, lambda namespace: namespace)
read_quota = Reader(ResourceQuota, lambda quota: quota)
read_project = Reader(ProjectQuota, lambda project: project)


def reference_to_owner(kind: str, owner: VersionedMetadata) -> Json:
    return {"apiVersion": "v1", "kind": kind, "name": owner.name, "uid": owner.uid}
