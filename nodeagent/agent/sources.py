"""Runs each installed driver in a thread of its own, so that one that raises or hangs stops no other."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from nodeagent.agent.loading import InstalledDriver, installed_drivers
from nodeagent.findings import NodeView, Reading
from nodeagent.host.landmarks import Landmarks

WAIT_FOR_FRESH_ANSWER = 1.0  # Nobody waits longer for a rescan, so a slower one wakes the loop when it ends.


class Scan(NamedTuple):
    readings: tuple[Reading, ...] = ()  # With every device, Kubernetes's too.
    started_at: float = 0.0


class Source:
    """One driver. A hung call keeps its one thread, and no new call starts until it returns."""

    def __init__(self, driver: InstalledDriver, on_answer: Callable[[], None]) -> None:
        self.name = driver.name
        self.duration = 0.0
        self.deadline: float | None = None  # Of the call under way.
        self._on_answer = on_answer
        self._driver = driver
        self._scan = Scan()
        self._request: tuple[NodeView, Landmarks] | None = None
        self._timeout = 0.0
        self._changed = threading.Condition()
        threading.Thread(target=self._serve, name=f"driver-{self.name}", daemon=True).start()

    @property
    def may_lower_a_limit(self) -> bool:
        return self._driver.may_lower_a_limit

    def ask(self, node: NodeView, landmarks: Landmarks) -> None:
        with self._changed:
            self._request, self._timeout = (node, landmarks), node.timeout
            self.deadline = self.deadline or time.monotonic() + node.timeout
            self._changed.notify_all()

    def wait(self, until: float) -> None:
        with self._changed:
            if self.deadline is not None:
                self._changed.wait_for(lambda: self.deadline is None, min(until, self.deadline) - time.monotonic())

    def latest_scan(self) -> Scan:
        with self._changed:
            if self.deadline is not None and time.monotonic() >= self.deadline:
                return Scan((self._driver.failure(f"the driver did not answer within {self._timeout:g} s"),))
            return self._scan

    def _serve(self) -> None:
        while True:
            with self._changed:
                while self._request is None:
                    self._changed.wait()
                (node, landmarks), self._request = self._request, None
            started = time.monotonic()
            readings = self._driver.inspect(node, landmarks)
            with self._changed:
                self.duration = time.monotonic() - started
                is_news = readings != self._scan.readings or self.duration >= min(node.timeout, WAIT_FOR_FRESH_ANSWER)
                self._scan = Scan(readings, started)
                self.deadline = time.monotonic() + node.timeout if self._request else None
                self._changed.notify_all()
            if is_news:
                self._on_answer()


def installed_sources(on_answer: Callable[[], None]) -> list[Source]:
    return [Source(driver, on_answer) for driver in installed_drivers()]
