"""Grants each member of a project its ResourceQuota.

A grant is first recorded in the ProjectQuota's status, in a write that fails if anyone else wrote in between.
So two leaders cannot give away the same room.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import msgspec

from nodeagent.base import names
from nodeagent.base.objects import Json, name_of
from nodeagent.controller.events import EventRecorder
from nodeagent.controller.quota.checks import Validity
from nodeagent.controller.quota.objects import QuotaObjects
from nodeagent.kube.api import NAMESPACES, PROJECT_QUOTAS, Api, ApiError, in_namespace
from nodeagent.kube.node import Event
from nodeagent.quota import projects
from nodeagent.quota.companions import is_class_key
from nodeagent.quota.objects import (
    MemberStatus,
    NamespaceObject,
    ProjectQuota,
    ResourceQuota,
    only_warns,
    project_of,
    read_namespace,
    read_project,
    read_quota,
)
from nodeagent.quota.projects import (
    ASKS,
    ZERO,
    Amounts,
    Grant,
    Member,
    Terms,
    amount_text,
    amount_texts,
    read_amounts,
    read_asks,
    read_terms,
    share,
)

QUOTA_NAME = "project"


class Tenant(msgspec.Struct):
    """A namespace that belongs to the project, or still holds its quota."""

    name: str
    namespace: NamespaceObject  # Empty once it has been deleted.
    quota: ResourceQuota | None
    events: dict[Hashable, Event] = {}

    @property
    def used(self) -> dict[str, str]:
        return self.quota.status.used if self.quota else {}

    def warn(self, reason: str, message: str, cause: Hashable = None) -> None:
        self.events[cause or message] = Event("Warning", reason, message)

    def is_active_in(self, project: str) -> bool:
        return project_of(self.namespace) == project and not self.namespace.metadata.deletion_timestamp


class Projects:
    def __init__(self, api: Api, objects: QuotaObjects, validity: Validity) -> None:
        self._api = api
        self._objects = objects
        self._validity = validity
        self._recorder = EventRecorder(api)

    def reconcile(self, name: str) -> None:
        # The quotas are read before the project, so that writing them fails if a later leader has done so.
        known = self._cached_tenants(name)
        stored = self._api.find(f"{PROJECT_QUOTAS}/{name}") or {}
        project = read_project(stored)  # A project that does not exist sets no limits.
        entries = project.members
        tenants = list(self._tenants(name, known, entries))
        try:
            terms = self._validity.check_terms(read_terms(project, self._objects.published))
        except ValueError as error:
            self._report_invalid(stored, project, tenants, f"{error}. No grant is made or changed")
            return

        members = [
            self._member(name, terms, tenant, project, entries.get(tenant.name, MemberStatus())) for tenant in tenants
        ]
        grants = share(terms, members)
        if stored:
            recorded = [
                MemberStatus(tenant.name, amount_texts(member.wants), amount_texts(grant.amounts), tenant.used)
                for tenant, member, grant in zip(tenants, members, grants, strict=True)
            ]
            self._write_status(stored, projects.status_for(project, terms.budget, recorded))

        failures = []
        for tenant, member, grant in zip(tenants, members, grants, strict=True):
            if tenant.is_active_in(name):
                if not stored:
                    tenant.warn("UnknownProject", f"There is no ProjectQuota named {name}, so it sets no limits here")
                _explain(name, terms, tenant, member, grant)
                failures.append(self._write_quota(name, tenant, grant.amounts, only_warns(project)))
                self._recorder.record_in_namespace(tenant.name, tenant.events)
        if failure := next(filter(None, failures), None):
            raise failure

    def _cached_tenants(self, project: str) -> dict[str, Tenant]:
        objects = self._objects
        members = (namespace.metadata.name for namespace in objects.members_of(project))
        with_its_quota = (quota.metadata.namespace for quota in objects.quotas_of_project.get(project))
        tenants = {}
        for name in (*members, *with_its_quota):
            namespace = objects.namespaces.get(name) or NamespaceObject()
            tenants[name] = Tenant(name, namespace, objects.quotas.get(f"{name}/{QUOTA_NAME}"))
        return tenants

    def _tenants(
        self, project: str, known: Mapping[str, Tenant], entries: Mapping[str, MemberStatus]
    ) -> Iterator[Tenant]:
        """The project's tenants, oldest first.

        A namespace gives up its place only when the API server itself says that it has left.
        """
        for name in dict.fromkeys([*entries, *known]):
            tenant = known.get(name)
            if tenant is None or project_of(tenant.namespace) != project:
                path = in_namespace(name, "resourcequotas", QUOTA_NAME)
                namespace, quota = self._api.find(f"{NAMESPACES}/{name}"), self._api.find(path)
                tenant = Tenant(name, read_namespace(namespace or {}), read_quota(quota) if quota else None)
                if not project_of(tenant.namespace) and project_of(tenant.quota) == project:
                    self._api.delete(path)
                    tenant.quota = None
            if project_of(tenant.namespace) != project:
                if project_of(tenant.quota) == project:  # It is moving, and its new project has yet to write its quota.
                    yield tenant
                elif not project_of(tenant.namespace):
                    self._recorder.record_in_namespace(name, {})
            elif tenant.quota and not project_of(tenant.quota) and name not in entries:
                tenant.warn(
                    "QuotaNameTaken", f"Rename the ResourceQuota {QUOTA_NAME}: project {project} needs that name"
                )
                self._recorder.record_in_namespace(name, tenant.events)
            else:
                yield tenant

    def _member(self, name: str, terms: Terms, tenant: Tenant, project: ProjectQuota, entry: MemberStatus) -> Member:
        quota = tenant.quota if tenant.quota and project_of(tenant.quota) == name else ResourceQuota()
        hard, enforced = read_amounts(quota.spec.hard), read_amounts(quota.status.hard)
        # A ProjectQuota that is restored from a backup has no status. Otherwise a quota may have been copied here.
        granted = hard if project.status.budget is None else projects.recorded_grant(project, entry)
        allowed = {key: max(hard.get(key, ZERO), enforced.get(key, ZERO)) for key in granted}
        occupied = terms.occupied(read_amounts(tenant.used), allowed)
        if not tenant.is_active_in(name):
            return Member(granted, granted, occupied)
        try:
            asks = self._validity.check(read_asks(tenant.namespace), ASKS)
        except ValueError as error:
            tenant.warn("QuotaRequestInvalid", f"Ignoring a change: {error}")
            asks = read_amounts(entry.asked)
        return Member(terms.wants(asks), granted, occupied)

    def _report_invalid(self, stored: Json, project: ProjectQuota, tenants: Sequence[Tenant], message: str) -> None:
        conditions = projects.conditions(project, "Unknown", "InvalidSpec", message)
        self._write_status(stored, (stored.get("status") or {}) | {"conditions": conditions})
        for tenant in tenants:
            tenant.warn("ProjectInvalid", f"Project {project.metadata.name}: {message}")
            self._recorder.record_in_namespace(tenant.name, tenant.events)

    def _write_status(self, stored: Json, status: Json) -> None:
        if status != stored.get("status"):
            self._api.replace(f"{PROJECT_QUOTAS}/{name_of(stored)}/status", stored | {"status": status})

    def _write_quota(self, project: str, tenant: Tenant, amounts: Amounts, warns: bool) -> ApiError | None:
        """Writes the tenant's ResourceQuota, if it must change.

        An error that is worth another try is returned, so that it holds up no other namespace.
        """
        quota = tenant.quota or ResourceQuota()
        before = read_amounts(quota.spec.hard)
        if project_of(quota) == project and before == amounts and only_warns(quota) == warns:
            return None
        annotations = {key: text for key, text in quota.metadata.annotations.items() if key != names.MODE_ANNOTATION}
        if warns:
            annotations[names.MODE_ANNOTATION] = names.WARN
        marks = {"labels": quota.metadata.labels | {names.PROJECT_LABEL: project}, "annotations": annotations}
        lowered = [key for key in amounts if is_class_key(key) and amounts[key] < before.get(key, ZERO)]
        try:
            metadata = self._prepare_to_replace(tenant.quota, lowered) if tenant.quota else {"name": QUOTA_NAME}
            body = {"metadata": metadata | marks, "spec": {"hard": amount_texts(amounts)}}
            self._api.save(in_namespace(tenant.name, "resourcequotas"), body)
        except ApiError as error:
            if error.status != 422:
                return error
            tenant.warn("QuotaInvalid", f"Project {project} cannot write its ResourceQuota: {error}")
        return None

    def _prepare_to_replace(self, quota: ResourceQuota, lowered_class_keys: Sequence[str]) -> Json:
        """Returns the quota's whole metadata, with a version that fails the write if the cached quota is outdated."""
        path = in_namespace(quota.metadata.namespace, "resourcequotas", QUOTA_NAME)
        version = {"resourceVersion": quota.metadata.resource_version}
        if not lowered_class_keys:
            return {**self._api.get(path)["metadata"], **version}
        # With no `used`, the chart's policy holds claims back until the companion has followed.
        cleared = {"metadata": version, "status": {"used": dict.fromkeys(lowered_class_keys)}}
        return dict(self._api.patch(f"{path}/status", cleared)["metadata"])


def _explain(project: str, terms: Terms, tenant: Tenant, member: Member, grant: Grant) -> None:
    for key, room in grant.room.items():
        asked, given = amount_text(member.wants[key]), amount_text(grant.amounts[key])
        left = f"project {project} has {amount_text(room)} left of {amount_text(terms.budget[key])}"
        tenant.warn(
            "QuotaShort", f"{key} is {given} and not {asked}, because {left}", cause=(project, key, asked, given)
        )
    for key in terms.budget.keys() - terms.default.keys():
        if not member.wants[key]:
            why = f"project {project} budgets it, has no default for it, and this namespace asks for none"
            tenant.warn("QuotaShort", f"{key} is 0, because {why}")
