"""The webhook that catches slips in quotas, projects and their annotations. It fails open."""

import asyncio
import difflib
from collections.abc import Iterable, Iterator

from nodeagent.base import names
from nodeagent.base.keys import VOLUMES_PREFIX
from nodeagent.base.objects import Json, annotations_of, dig, key_of
from nodeagent.base.text import brief
from nodeagent.controller.admission import Request, Response
from nodeagent.controller.quota.budget import ASKS, Terms, read_asks, read_terms
from nodeagent.controller.quota.objects import QuotaObjects, project_of
from nodeagent.controller.quota.scopes import priority_classes_of
from nodeagent.controller.quota.slots import SLOT_PREFIX, hard_of, slot_keys
from nodeagent.controller.quota.validity import Validity
from nodeagent.kube.api import PRIORITY_CLASSES, PROJECT_QUOTAS, RESOURCE_QUOTAS, Api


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
        new, old = (priority_classes_of(q) if slot_keys(q) else set() for q in (request.object, request.old_object))
        for name in sorted(new - old):
            if self._api.find_named(PRIORITY_CLASSES, name) is None:
                return Response(f"the quota names the PriorityClass {name!r}, which does not exist")
        return Response(warnings=list(self._key_warnings(hard_of(request.object))))

    def _class_deletion(self, request: Request) -> Response:
        name = (request.old_object or {})["metadata"]["name"]
        quotas = self._api.items(RESOURCE_QUOTAS)
        users = [key_of(quota) for quota in quotas if slot_keys(quota) and name in priority_classes_of(quota)]
        return Response(brief(f"slot quotas name the PriorityClass {name}: {', '.join(users)}") if users else None)

    def _namespace(self, request: Request) -> Response:
        new, old = (annotations_of(item).get(names.QUOTA_ANNOTATION) for item in (request.object, request.old_object))
        try:
            asks = self._validity.check(read_asks(request.object), ASKS) if new != old else {}
        except ValueError as error:
            return Response(brief(str(error)))
        warnings = list(self._key_warnings(asks))
        if (project := project_of(request.object)) and not self._api.find_named(PROJECT_QUOTAS, project):
            warnings.append(f"there is no ProjectQuota named {project}, so it sets no limits")
        return Response(warnings=warnings)

    def _project(self, request: Request) -> Response:
        project = request.object or {}
        try:
            terms = self._validity.check_terms(read_terms(project, self._objects.published))
        except ValueError as error:
            return Response(brief(str(error)))
        return Response(warnings=[*_idle_fields(project, terms), *self._key_warnings(terms.budget)])

    def _key_warnings(self, keys: Iterable[str]) -> Iterator[str]:
        published = [key for key, slots in self._objects.published.items() if slots]
        for key in keys:
            if VOLUMES_PREFIX in key and not key.startswith(SLOT_PREFIX):
                yield f"{key} limits nothing; write {SLOT_PREFIX}{key.partition(VOLUMES_PREFIX)[2]}"
            elif key.startswith(names.QUOTA_PREFIX) and key not in published:
                nearest = (f"; did you mean {near}?" for near in difflib.get_close_matches(key, published, 1, 0.85))
                yield f"no node publishes {key.removeprefix(names.QUOTA_PREFIX)}{''.join(nearest)}"


def _idle_fields(project: Json, terms: Terms) -> Iterator[str]:
    for key, amount in terms.default.items():
        if key not in terms.budget:
            yield f"namespaceDefault: {key} has no effect, since hard lacks it"
        elif amount > terms.budget[key]:
            yield f"namespaceDefault: {key} is more than the whole budget"
    for key in dig(project, "spec", "minimum") or ():
        if not str(hard_of(project).get(key)).endswith("%"):
            yield f"minimum: {key} has no effect, since hard has no percentage for it"
