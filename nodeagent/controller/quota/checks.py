"""The webhook that catches slips in quotas, projects and their annotations. It fails open."""

import asyncio
import difflib
from collections.abc import Iterable

from nodeagent import names
from nodeagent.controller.admission import Answer, Request
from nodeagent.controller.quota.budget import read_asks, read_terms
from nodeagent.controller.quota.cache import Cache
from nodeagent.controller.quota.scopes import priority_classes_of
from nodeagent.controller.quota.slots import hard_of, slot_keys
from nodeagent.kube.api import PRIORITY_CLASSES, RESOURCE_QUOTAS, Api
from nodeagent.kube.watch import key_of
from nodeagent.values import brief


class Checks:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api = api
        self._cache = cache

    async def check(self, request: Request) -> Answer:
        checks = {
            "ResourceQuota": self._quota,
            "PriorityClass": self._class_deletion,
            "Namespace": self._namespace,
            "ProjectQuota": self._project,
        }
        return await asyncio.to_thread(checks[request.kind["kind"]], request)

    def _quota(self, request: Request) -> Answer:
        new, old = (priority_classes_of(q) if slot_keys(q) else set() for q in (request.object, request.old_object))
        for name in sorted(new - old):
            if self._api.find(f"{PRIORITY_CLASSES}/{name}") is None:
                return Answer(f"the quota names the PriorityClass {name!r}, which does not exist")
        return Answer(warnings=self._unpublished(hard_of(request.object)))

    def _class_deletion(self, request: Request) -> Answer:
        name = (request.old_object or {})["metadata"]["name"]
        quotas = self._api.items(RESOURCE_QUOTAS)
        users = [key_of(quota) for quota in quotas if slot_keys(quota) and name in priority_classes_of(quota)]
        return Answer(brief(f"slot quotas name the PriorityClass {name}: {', '.join(users)}") if users else None)

    def _namespace(self, request: Request) -> Answer:
        try:
            return Answer(warnings=self._unpublished(read_asks(request.object)))
        except ValueError as error:
            return Answer(brief(str(error)))

    def _project(self, request: Request) -> Answer:
        try:
            terms = read_terms(request.object or {}, {})
        except ValueError as error:
            return Answer(brief(str(error)))
        idle = [f"namespaceDefault: {key} has no effect without hard" for key in terms.default.keys() - terms.budget]
        return Answer(warnings=[*idle, *self._unpublished(terms.budget)])

    def _unpublished(self, keys: Iterable[str]) -> list[str]:
        published = [key for key, slots in self._cache.published.items() if slots]
        return [
            f"no node publishes {key.removeprefix(names.QUOTA_PREFIX)}"
            + "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(key, published, 1, 0.85))
            for key in keys
            if key.startswith(names.QUOTA_PREFIX) and key not in published
        ]
