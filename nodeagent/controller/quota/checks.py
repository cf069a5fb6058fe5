"""The webhook that catches mistakes in quotas, projects and their annotations. It fails open."""

import asyncio
import contextlib
import difflib
import functools
from collections.abc import Iterable, Iterator
from decimal import Decimal

from nodeagent.base import names
from nodeagent.base.objects import name_of
from nodeagent.base.schema import ApiObject
from nodeagent.base.text import brief
from nodeagent.controller.admission import Request, Response
from nodeagent.controller.cache import LIVE_PODS
from nodeagent.controller.quota.objects import QuotaObjects
from nodeagent.kube.api import PRIORITY_CLASSES, PROJECT_QUOTAS, RESOURCE_QUOTAS, Api, ApiError, in_namespace
from nodeagent.kube.lists import decoder_of
from nodeagent.quota.native import POD_KEYS, use_of_pods
from nodeagent.quota.objects import (
    NamespaceObject,
    ProjectQuota,
    ResourceQuota,
    mode_of,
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
    Terms,
    amount_text,
    grants_for,
    prospects,
    read_asks,
    read_terms,
    slots_in_use,
)
from nodeagent.quota.slots import SLOT_PREFIX, PodUse, misspelling_hint, priority_classes_of, short_key, slot_quotas_in


class Validity:
    """Asks the API server, in dry runs, whether a ResourceQuota can hold a key."""

    def __init__(self, api: Api, own_namespace: str) -> None:
        @functools.lru_cache(maxsize=4096)
        def validation_error(key: str, is_whole: bool) -> str | None:
            quota = {"metadata": {"name": "dry-run"}, "spec": {"hard": {key: "1" if is_whole else "0.5"}}}
            try:
                api.create(in_namespace(own_namespace, "resourcequotas"), quota, dry_run=True)
            except ApiError as error:
                if error.status == 422:
                    return str(error).rpartition(": ")[2].rstrip("]")
                if error.status not in (403, 409):  # These errors come only after validation has passed.
                    raise
            return None

        self._validation_error = validation_error

    def check(self, amounts: Amounts, where: str) -> Amounts:
        """Returns the amounts if a ResourceQuota can hold them, or raises a ValueError that names the key."""
        for key, amount in amounts.items():
            if validation_error := self._validation_error(key, amount % 1 == 0):
                raise ValueError(f"{where}: {key}: {validation_error}")
        return amounts

    def check_terms(self, terms: Terms) -> Terms:
        self.check(terms.budget, "spec.hard")
        self.check(terms.default, "spec.namespaceDefault")
        return terms


class Checks:
    def __init__(self, api: Api, objects: QuotaObjects, validity: Validity) -> None:
        self._api = api
        self._objects = objects
        self._validity = validity

    async def check(self, request: Request) -> Response:
        checks = {
            "ResourceQuota": self._quota,
            "PriorityClass": self._class_deletion,
            "Namespace": self._namespace,
            "ProjectQuota": self._project,
        }
        return await asyncio.to_thread(checks[request.kind["kind"]], request)

    def _quota(self, request: Request) -> Response:
        quota, old = read_quota(request.object or {}), read_quota(request.old_object or {})
        for name in sorted(priority_classes_of(quota) - priority_classes_of(old)):
            if self._api.find_named(PRIORITY_CLASSES, name) is None:
                return Response(f"the quota names the PriorityClass {name!r}, which does not exist")
        hints = [*_mode_warnings(quota), *self._key_warnings(quota.spec.hard)]
        return Response(warnings=[*hints, *self._lowering_warnings(request.namespace, quota, old)])

    def _lowering_warnings(self, namespace: str, quota: ResourceQuota, old: ResourceQuota) -> Iterator[str]:
        """A warning for each slot key that is lowered below its use.

        A quota that is new, or has stopped only warning, counts as lowered.
        """
        earlier = {slots.key: slots for slots in slot_quotas_in([old])}
        lowered = [
            slots
            for slots in slot_quotas_in([quota])
            if slots.key not in earlier or slots.hard < earlier[slots.key].hard or earlier[slots.key].only_warns
        ]
        charges = self._objects.counter(lowered).charges(self._pods_in(namespace) if lowered else ())
        for slots in lowered:
            if (used := len(charges[slots])) > slots.hard:
                yield _below_use(namespace, slots.key, Decimal(slots.hard), Decimal(used), slots.only_warns)

    def _pods_in(self, namespace: str) -> list[PodUse]:
        return [pod.use for pod in self._objects.pods_in.get(namespace)]

    def _class_deletion(self, request: Request) -> Response:
        name = name_of(request.old_object or {})
        quotas = self._api.items(RESOURCE_QUOTAS, decoder_of(ResourceQuota))
        users = [quota.metadata.key for quota in quotas if name in priority_classes_of(quota)]
        return Response(brief(f"slot quotas name the PriorityClass {name}: {', '.join(users)}") if users else None)

    def _namespace(self, request: Request) -> Response:
        namespace, old = read_namespace(request.object or {}), read_namespace(request.old_object or {})
        new_text, old_text = (item.metadata.annotations.get(names.QUOTA_ANNOTATION) for item in (namespace, old))
        try:
            asks = self._validity.check(read_asks(namespace), ASKS) if new_text != old_text else {}
        except ValueError as error:
            return Response(brief(str(error)))
        warnings = list(self._key_warnings(asks))
        if name := project_of(namespace):
            project = self._api.find_named(PROJECT_QUOTAS, name)
            if project is None:
                warnings.append(f"there is no ProjectQuota named {name}, so it sets no limits")
            elif request.old_object:  # A new namespace uses nothing.
                warnings += self._grant_warnings(read_project(project), namespace)
        return Response(warnings=warnings)

    def _grant_warnings(self, project: ProjectQuota, changing: NamespaceObject | None = None) -> Iterator[str]:
        """A warning for each grant that falls short of use, in the namespace that is changing or else in every member.

        Only for a single namespace is there time to list its pods.
        """
        objects, asks = self._objects, {}
        try:
            terms = read_terms(project, objects.published)
        except ValueError:  # An Event reports the invalid spec.
            return
        members = objects.members_of(project.metadata.name)
        for namespace in [*members, changing] if changing else members:
            with contextlib.suppress(ValueError):
                asks[namespace.metadata.name] = read_asks(namespace)
        grants = grants_for(project, terms, asks)
        for name in sorted(asks.keys() & {changing.metadata.name} if changing else asks):
            wants = terms.wants(asks[name])
            used = slots_in_use(wants, self._pods_in(name), objects.storage, objects.default_class)
            if changing and wants.keys() & POD_KEYS:
                used |= use_of_pods(list(self._api.items(in_namespace(name, "pods"), **LIVE_PODS)))
            for prospect in prospects(wants, grants[name], used):
                if prospect.falls_short:
                    warns = only_warns(project) and prospect.key.startswith(SLOT_PREFIX)
                    yield _below_use(name, prospect.key, prospect.granted, prospect.used or ZERO, warns)

    def _project(self, request: Request) -> Response:
        project = read_project(request.object or {})
        try:
            terms = self._validity.check_terms(read_terms(project, self._objects.published))
        except ValueError as error:
            return Response(brief(str(error)))
        warnings = [*_mode_warnings(project), *_idle_fields(project, terms), *self._key_warnings(terms.budget)]
        return Response(warnings=[*warnings, *self._grant_warnings(project)])

    def _key_warnings(self, keys: Iterable[str]) -> Iterator[str]:
        published = [key for key, slots in self._objects.published.items() if slots]
        for key in keys:
            if hint := misspelling_hint(key):
                yield hint
            elif key.startswith(SLOT_PREFIX) and key not in published:
                nearest = (f"; did you mean {near}?" for near in difflib.get_close_matches(key, published, 1, 0.85))
                yield f"no node publishes {short_key(key)}{''.join(nearest)}"


def _below_use(namespace: str, key: str, allowed: Decimal, used: Decimal, warns: bool) -> str:
    outcome = "would be refused if the mode were not warn" if warns else "will be refused"
    figures = f"uses {amount_text(used)} of {short_key(key)} and gets {amount_text(allowed)}"
    return f"{namespace} {figures}: restarted pods {outcome}"


def _mode_warnings(quota: ApiObject) -> Iterator[str]:
    if mode_of(quota) not in ("", "enforce", names.WARN):
        yield f"{names.MODE_ANNOTATION} is neither warn nor enforce, so the quota is enforced"


def _idle_fields(project: ProjectQuota, terms: Terms) -> Iterator[str]:
    for key, amount in terms.default.items():
        if key not in terms.budget:
            yield f"namespaceDefault: {key} has no effect, since hard lacks it"
        elif amount > terms.budget[key]:
            yield f"namespaceDefault: {key} is more than the whole budget"
    for key in project.spec.minimum:
        if not str(project.spec.hard.get(key)).endswith("%"):
            yield f"minimum: {key} has no effect, since hard has no percentage for it"
