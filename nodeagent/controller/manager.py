"""Owns what the controller's features share: the cache, the Lease, health and metrics.

A feature is a function that takes the manager and registers its parts. Every replica answers webhooks, and as
a rule only the leader runs workers. Nothing connects to the API server until a feature asks for it.
"""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nodeagent.base.metrics import by_label, gauge
from nodeagent.controller.admission import Request, Response, SecretCheck, Webhook
from nodeagent.controller.admission_metrics import AdmissionMetrics
from nodeagent.controller.cache import Cache
from nodeagent.controller.lease import Lease
from nodeagent.controller.worker import Worker
from nodeagent.kube.api import Api, ApiError
from nodeagent.kube.watch import Watch


class Manager(Collector):
    def __init__(self, connect: Callable[[], Api], namespace: str, lease_duration: int) -> None:
        self.namespace = namespace  # The product's own.
        self.webhooks: dict[str, Webhook] = {}
        self.secret_checks: dict[str, SecretCheck] = {}  # By path, for the webhooks that only the API server may call.
        self._connect = connect
        self._lease_duration = lease_duration
        self._cache: Cache | None = None
        self._lease: Lease | None = None
        self._workers: list[Worker] = []
        self._resyncs: list[Callable[[], None]] = []
        self._admissions = AdmissionMetrics()
        self._collectors: list[Callable[[], Iterable[Metric]]] = [self._admissions.collect]
        self._threads: list[threading.Thread] = []

    @functools.cached_property
    def api(self) -> Api:
        return self._connect()

    @property
    def cache(self) -> Cache:
        self._cache = self._cache or Cache(self.api)
        return self._cache

    def add_webhook(
        self, path: str, webhook: Webhook, *, needs_cache: bool, check_secret: SecretCheck | None = None
    ) -> None:
        async def when_ready(request: Request) -> Response:
            if problem := self.unready():
                raise ApiError(0, problem)
            return await webhook(request)

        self.webhooks[path] = self._admissions.measured(path.strip("/"), when_ready if needs_cache else webhook)
        if check_secret:
            self.secret_checks[path] = check_secret

    def add_worker(
        self, kind: str, reconcile: Callable[[str], None], rest: float, on_every_replica: bool = False
    ) -> Worker:
        self._workers.append(Worker(kind, reconcile, lambda: on_every_replica or self.is_leader(), rest))
        return self._workers[-1]

    def add_resync(self, look_at_all: Callable[[], None]) -> None:
        """Registers a function that runs when this replica becomes the leader, and every half hour after that."""
        self._resyncs.append(look_at_all)

    def add_metrics(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collectors.append(collect)

    def start(self) -> None:
        self._threads = [watch.thread for watch in self._watches] + [worker.thread for worker in self._workers]
        if self._cache:
            self._lease = Lease(self.api, self.namespace, self._lease_duration, self._is_current, self._resync)
            self._threads.append(self._lease.thread)
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        if self._lease:
            self._lease.release()

    def is_leader(self) -> bool:
        return self._lease is not None and self._lease.is_held()

    def unhealthy(self) -> str | None:
        return next((f"the thread {thread.name} has ended" for thread in self._threads if not thread.is_alive()), None)

    def unready(self) -> str | None:
        for watch in self._required_watches:
            if not watch.synced:
                return f"{watch.resource} not read yet: {watch.error or 'loading'}"
        return self.stale() or self.unhealthy()

    def stale(self) -> str | None:
        """Why the cache may be out of date, if it may."""
        failing = (watch for watch in self._required_watches if watch.error)
        return next((f"cannot watch {watch.resource}: {watch.error}" for watch in failing), None)

    def collect(self) -> Iterator[Metric]:
        watches_up = by_label({watch.resource: watch.synced and not watch.error for watch in self._watches})
        yield gauge("controller_leader", "1 on the replica that does the background work.", [], {(): self.is_leader()})
        yield gauge("controller_watch_up", "1 if the copy of that kind is current.", ["resource"], watches_up)
        for collect in self._collectors:
            yield from collect()

    @property
    def _watches(self) -> list[Watch]:
        return self._cache.watches if self._cache else []

    @property
    def _required_watches(self) -> list[Watch]:
        return self._cache.required_watches if self._cache else []

    def _is_current(self) -> bool:
        return all(watch.synced and not watch.error for watch in self._required_watches)

    def _resync(self) -> None:
        for look_at_all in self._resyncs:
            look_at_all()
