"""A queue of names to reconcile, each at a bounded rate, with retries."""

import heapq
import logging
import math
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable

from nodeagent.base.backoff import Backoff
from nodeagent.kube.api import ApiError

log = logging.getLogger(__name__)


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
