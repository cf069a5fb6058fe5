"""Runs each installed driver in a thread of its own, so that one that raises or hangs stops no other."""

import logging
import threading
import time
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points

from nodeagent.agent.scans import Scan
from nodeagent.findings import ENTRY_POINT_GROUP, Driver, Failure, NodeView, Reading
from nodeagent.host.landmarks import Landmarks

log = logging.getLogger(__name__)

WAIT_FOR_FRESH_ANSWER = 1.0  # Nobody waits longer for a rescan, so a slower one wakes the loop when it ends.


class Source:
    """One driver. A hung call keeps its one thread, and no new call starts until it returns."""

    def __init__(self, entry: EntryPoint, on_answer: Callable[[], None]) -> None:
        self.name = entry.name
        self.duration = 0.0
        self.deadline: float | None = None  # Of the call under way.
        self._entry = entry
        self._on_answer = on_answer
        self._driver: Driver | None = None
        self._scan = Scan()
        self._last_error: BaseException | None = None
        self._request: tuple[NodeView, Landmarks] | None = None
        self._timeout = 0.0
        self._changed = threading.Condition()
        threading.Thread(target=self._serve, name=f"driver-{self.name}", daemon=True).start()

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
                return Scan((Failure(f"the driver did not answer within {self._timeout:g} s"),))
            return self._scan

    def _serve(self) -> None:
        while True:
            with self._changed:
                while self._request is None:
                    self._changed.wait()
                (node, landmarks), self._request = self._request, None
            started = time.monotonic()
            readings = self._inspect_safely(node, landmarks)
            with self._changed:
                self.duration = time.monotonic() - started
                is_news = readings != self._scan.readings or self.duration >= min(node.timeout, WAIT_FOR_FRESH_ANSWER)
                self._scan = Scan(readings, started)
                self.deadline = time.monotonic() + node.timeout if self._request else None
                self._changed.notify_all()
            if is_news:
                self._on_answer()

    def _inspect_safely(self, node: NodeView, landmarks: Landmarks) -> tuple[Reading, ...]:
        try:
            readings = self._inspect(node, landmarks)
        except BaseException as error:  # Even sys.exit() in a driver must not end its thread.
            # The first wording is kept: one that holds a time or a counter would rewrite the report at each scan.
            if type(error) is not type(self._last_error):
                self._last_error = error.with_traceback(None)
                log.debug("Driver %s failed", self.name, exc_info=error)
            failed_to = "load" if self._driver is None else "inspect the node"
            return (Failure(f"the driver failed to {failed_to}: {type(error).__name__}: {self._last_error}"),)
        self._last_error = None
        return readings

    def _inspect(self, node: NodeView, landmarks: Landmarks) -> tuple[Reading, ...]:
        self._driver = driver = self._driver or self._entry.load()()
        if getattr(driver, "reads_sysfs", True):
            # On both sides, since sysfs may go or come back in mid-scan.
            landmarks.check()
            readings = tuple(driver.inspect(node))
            landmarks.check()
        else:
            readings = tuple(driver.inspect(node))
        for reading in readings:
            if not isinstance(reading, Reading):
                raise TypeError(f"inspect returned a {type(reading).__name__}, not a Finding or a Failure")
        return readings


def installed_sources(on_answer: Callable[[], None]) -> list[Source]:
    by_name = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return [Source(by_name[name], on_answer) for name in sorted(by_name)]
