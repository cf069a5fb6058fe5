"""Owns what the controller's features share: the cache, the Lease, the work queues, health and metrics.

A feature is a function that takes the manager and registers its parts. Every replica answers webhooks, and as
a rule only the leader runs workers. Nothing connects to the API server until a feature asks for it.
"""

import functools
import heapq
import logging
import math
import socket
import threading
import time
import uuid
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.serving import by_label, gauge
from nodeagent.base.timing import Backoff
from nodeagent.controller.admission import AdmissionMetrics, Request, Response, SecretCheck, Webhook
from nodeagent.controller.cache import Cache
from nodeagent.kube.api import RENEWALS_IN_A_LEASE, Api, ApiError
from nodeagent.kube.installed import leases_in
from nodeagent.kube.watch import Watch

log = logging.getLogger(__name__)

RESYNC_EVERY = 1800


class Lease:
    def __init__(
        self, api: Api, namespace: str, duration: int, is_ready: Callable[[], bool], resync: Callable[[], None]
    ) -> None:
        self._api = api
        self._path = leases_in(namespace)
        self._is_ready = is_ready
        self._duration = duration
        self._resync = resync
        self._identity = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
        self._held_until = 0.0
        self._next_resync = 0.0
        self._last_change: tuple[Json | None, float] = (None, 0.0)
        self._stopping = threading.Event()
        self.thread = threading.Thread(target=self._run, name="lease", daemon=True)

    def is_held(self) -> bool:
        return time.monotonic() < self._held_until

    def release(self) -> None:
        """Lets another replica take over at once."""
        self._stopping.set()
        self.thread.join(timeout=5)

    def _run(self) -> None:
        while not self._is_ready():
            if self._stopping.wait(0.1):
                return
        is_last = False
        while not is_last:
            is_last = self._stopping.is_set()
            try:
                # A replica with a stale cache makes way, which also tells `status` where there is no other.
                self._campaign(self._identity if self._is_ready() and not is_last else "")
            except ApiError as error:
                log.log(logging.DEBUG if error.status == 409 else logging.WARNING, "Cannot hold the Lease: %s", error)
            self._stopping.wait(self._duration / RENEWALS_IN_A_LEASE)

    def _campaign(self, holder: str) -> None:
        started = time.monotonic()
        lease = self._api.find(f"{self._path}/{names.CONTROLLER_LEASE}")
        if lease and not self._is_available(lease["spec"]):
            self._held_until = 0
            return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": self._duration, "renewTime": now}
        self._api.save(self._path, (lease or {"metadata": {"name": names.CONTROLLER_LEASE}}) | {"spec": spec})
        was_held, self._held_until = self.is_held(), (started + self._duration * 2 / 3 if holder else 0)
        if holder and not was_held:
            log.info("This replica is now the leader")
            self._next_resync = 0
        if holder and started >= self._next_resync:
            self._next_resync = started + RESYNC_EVERY
            self._resync()

    def _is_available(self, spec: Json) -> bool:
        if spec != self._last_change[0]:  # Timed on our own clock, since the holder's may differ.
            self._last_change = (spec, time.monotonic())
        has_lapsed = time.monotonic() - self._last_change[1] > spec.get("leaseDurationSeconds", 0)
        return has_lapsed or spec.get("holderIdentity", "") in ("", self._identity)


class Worker:
    def __init__(self, kind: str, reconcile: Callable[[str], None], may_run: Callable[[], bool], rest: float) -> None:
        """Makes a worker that calls `reconcile` for each name that falls due.

        After each run, a name rests for `rest` seconds. What falls due while the worker may not run is dropped.
        """
        self._kind = kind
        self._reconcile = reconcile
        self._may_run = may_run
        self._rest = rest
        self._due: dict[str, float] = {}
        self._queue: list[tuple[float, str]] = []  # A heap. An entry that differs from `_due` was brought forward.
        self._rests_until: OrderedDict[str, float] = OrderedDict()  # The earliest first.
        self._backoffs: defaultdict[str, Backoff] = defaultdict(lambda: Backoff(first=0.2))
        self._changed = threading.Condition()
        self.thread = threading.Thread(target=self._run, name=f"worker-{kind}", daemon=True)

    def add(self, name: str, delay: float = 0) -> None:
        with self._changed:
            due = max(time.monotonic() + delay, self._rests_until.get(name, 0))
            if due < self._due.get(name, math.inf):
                self._due[name] = due
                heapq.heappush(self._queue, (due, name))
                self._changed.notify()

    def _take(self) -> str:
        with self._changed:
            while True:
                now = time.monotonic()
                if not self._queue or self._queue[0][0] > now:
                    self._changed.wait(self._queue[0][0] - now if self._queue else None)
                    continue
                due, name = heapq.heappop(self._queue)
                if self._due.get(name) == due:
                    del self._due[name]
                    self._start_rest(name, now)
                    return name

    def _start_rest(self, name: str, now: float) -> None:
        while self._rests_until and next(iter(self._rests_until.values())) <= now:
            self._rests_until.popitem(last=False)
        self._rests_until[name] = now + self._rest

    def _run(self) -> None:
        while True:
            name = self._take()
            try:
                if self._may_run():
                    self._reconcile(name)
            except Exception as error:  # One odd object must not stop the work on the others.
                is_routine = isinstance(error, ApiError) and error.status == 409
                level = logging.DEBUG if is_routine else logging.WARNING
                log.log(level, "%s %s: %s", self._kind, name, error, exc_info=not isinstance(error, ApiError))
                self.add(name, self._backoffs[name].next_delay())
            else:
                self._backoffs.pop(name, None)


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

    def add_resync(self, resync: Callable[[], None]) -> None:
        """Registers a function that runs when this replica becomes the leader, and every half hour after that."""
        self._resyncs.append(resync)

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
        yield gauge("controller_watch_up", "1 if the cache of the resource is current.", ["resource"], watches_up)
        for collect in self._collectors:
            yield from collect()

    @property
    def _watches(self) -> list[Watch[Any]]:
        return self._cache.watches if self._cache else []

    @property
    def _required_watches(self) -> list[Watch[Any]]:
        return self._cache.required_watches if self._cache else []

    def _is_current(self) -> bool:
        return all(watch.synced and not watch.error for watch in self._required_watches)

    def _resync(self) -> None:
        for resync in self._resyncs:
            resync()
