"""Wires quota together. Every replica answers webhooks; the leader also does the writing in the background."""

from collections.abc import Callable

from nodeagent.controller.admission import Request, Response, Webhook
from nodeagent.controller.lease import Lease
from nodeagent.controller.quota.cache import Cache
from nodeagent.controller.quota.checks import Checks
from nodeagent.controller.quota.gate import Gate
from nodeagent.controller.quota.namespaces import Namespaces
from nodeagent.controller.quota.projects import Projects
from nodeagent.controller.quota.validity import Validity
from nodeagent.controller.worker import Worker
from nodeagent.kube.api import Api, ApiError

USED_REST = 1.0  # More frequent writes of `used` make native admission fail with conflicts.
PROJECT_REST = 0.2


class QuotaService:
    def __init__(self, api: Api, own_namespace: str, reservation_timeout: float, lease_duration: int) -> None:
        def worker(kind: str, reconcile: Callable[[str], None], rest: float) -> Worker:
            return Worker(kind, reconcile, lambda: self._lease.is_held(), rest)

        def namespace_changed(name: str) -> None:
            labels.add(name)
            usage.add(name)

        self._cache = Cache(api, namespace_changed, lambda name: projects.add(name))
        namespaces, validity = Namespaces(api, self._cache), Validity(api, own_namespace)
        labels = worker("Namespace", namespaces.put_in_force, rest=0)
        usage = worker("Usage", namespaces.show_used, USED_REST)
        projects = worker("Project", Projects(api, self._cache, validity).reconcile, PROJECT_REST)
        self._lease: Lease = Lease(api, own_namespace, lease_duration, self._is_synced, self._cache.announce_all)
        self._threads = [part.thread for part in self._cache.watches]
        self._threads += [labels.thread, usage.thread, projects.thread, self._lease.thread]
        self.webhooks = {
            "/slots": self._when_ready(Gate(api, self._cache, own_namespace, reservation_timeout).admit),
            "/check": self._when_ready(Checks(api, self._cache, validity).check),
        }

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._lease.release()

    def unhealthy(self) -> str | None:
        return next((f"the thread {thread.name} has ended" for thread in self._threads if not thread.is_alive()), None)

    def unready(self) -> str | None:
        waiting = (f"{w.resource} not read yet: {w.error or 'loading'}" for w in self._cache.watches if not w.synced)
        return self.unhealthy() or next(waiting, None)

    def _is_synced(self) -> bool:
        return all(watch.synced for watch in self._cache.watches)

    def _when_ready(self, webhook: Webhook) -> Webhook:
        async def guarded(request: Request) -> Response:
            if problem := self.unready():
                raise ApiError(0, problem)
            return await webhook(request)

        return guarded
