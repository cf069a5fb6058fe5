"""A queue of names to reconcile, each at a bounded rate, with retries."""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable

from nodeagent.base.backoff import Backoff
from nodeagent.kube.api import ApiError

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, kind: str, reconcile: Callable[[str], None], may_run: Callable[[], bool], rest: float) -> None:
        """After each run, a name rests for `rest` seconds. What falls due while it may not run is dropped."""
        self._kind = kind
        self._reconcile = reconcile
        self._may_run = may_run
        self._rest = rest
        self._due: dict[str, float] = {}
        self._rests_until: dict[str, float] = {}
        self._backoffs: defaultdict[str, Backoff] = defaultdict(lambda: Backoff(first=0.2))
        self._changed = threading.Condition()
        self.thread = threading.Thread(target=self._run, name=f"worker-{kind}", daemon=True)

    def add(self, name: str, delay: float = 0) -> None:
        with self._changed:
            due = max(time.monotonic() + delay, self._rests_until.get(name, 0))
            self._due[name] = min(due, self._due.get(name, math.inf))
            self._changed.notify()

    def _take(self) -> str:
        with self._changed:
            while True:
                now = time.monotonic()
                name = min(self._due, key=self._due.__getitem__, default=None)
                if name is not None and self._due[name] <= now:
                    del self._due[name]
                    self._rests_until = {other: until for other, until in self._rests_until.items() if until > now}
                    self._rests_until[name] = now + self._rest
                    return name
                self._changed.wait(None if name is None else self._due[name] - now)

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
