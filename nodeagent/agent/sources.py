"""Finds the installed drivers, and runs each in its own thread, so that one that raises or hangs stops no other."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from importlib.metadata import EntryPoint, entry_points

from nodeagent.base.records import Record
from nodeagent.findings import ENTRY_POINT_GROUP, Catalogue, Driver, Failure, MachineLimit, NodeView, Reading
from nodeagent.host.sysfs import Landmarks

log = logging.getLogger(__name__)

WAIT_FOR_FRESH_ANSWER = 1.0  # Nobody waits longer for a rescan, so a slower one wakes the loop when it ends.


class InstalledDriver:
    """A driver that an entry point names. It is imported at its first use, and again after an import has failed."""

    def __init__(self, entry: EntryPoint) -> None:
        self.name = entry.name
        self._entry = entry
        self._driver: Driver | None = None
        self._last_error: BaseException | None = None
        self._checked: tuple[Reading, ...] | None = None

    def load(self) -> Driver:
        self._driver = driver = self._driver or self._entry.load()()
        return driver

    @property
    def may_lower_a_limit(self) -> bool:
        return getattr(self._driver, "may_lower_a_limit", True)

    def failure(self, message: str) -> Failure:
        return Failure(message, may_lower_a_limit=self.may_lower_a_limit)

    def inspect(self, node: NodeView, landmarks: Landmarks) -> tuple[Reading, ...]:
        try:
            readings = self._inspect(node, landmarks)
        except BaseException as error:  # Even sys.exit() in a driver must not end its thread.
            # The first wording is kept: one that holds a time or a counter would rewrite the report at each scan.
            if type(error) is not type(self._last_error):
                self._last_error = error.with_traceback(None)
                log.debug("Driver %s failed", self.name, exc_info=error)
            failed_to = "load" if self._driver is None else "inspect the node"
            return (self.failure(f"the driver failed to {failed_to}: {type(error).__name__}: {self._last_error}"),)
        self._last_error = None
        return readings

    def _inspect(self, node: NodeView, landmarks: Landmarks) -> tuple[Reading, ...]:
        driver = self.load()
        if getattr(driver, "reads_sysfs", True):
            readings = self._inspect_sysfs(driver, node, landmarks)
        else:
            readings = tuple(driver.inspect(node))
        for reading in readings:
            if not isinstance(reading, Reading):
                raise TypeError(f"inspect returned a {type(reading).__name__}, not a Finding or a Failure")
        return readings

    def _inspect_sysfs(self, driver: Driver, node: NodeView, landmarks: Landmarks) -> tuple[Reading, ...]:
        if self._checked == () and not tuple(driver.inspect(node)):  # Another platform's driver has nothing to lose.
            return ()
        landmarks.check()
        readings = tuple(driver.inspect(node))
        if readings != self._checked:  # sysfs may have gone in mid-scan.
            landmarks.check()
            self._checked = readings
        return readings


def installed_drivers() -> list[InstalledDriver]:
    by_name = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return [InstalledDriver(by_name[name]) for name in sorted(by_name)]


def installed_catalogues() -> list[Catalogue]:
    catalogues: list[Catalogue] = []
    for installed in installed_drivers():
        try:
            driver = installed.load()
        except Exception as error:  # The other drivers' tables are still good.
            log.warning("Cannot load the driver %s: %r", installed.name, error)
            continue
        if isinstance(driver, Catalogue):
            catalogues.append(driver)
    return catalogues


def machine_limits(machine_types: Iterable[str]) -> dict[str, MachineLimit]:
    """The limit of each of the machine types that a table knows."""
    catalogues, limits = installed_catalogues(), {}
    for name in machine_types:
        for catalogue in catalogues:
            with contextlib.suppress(LookupError):
                if name and (limit := catalogue.lookup(name)):
                    limits[name] = limit
    return limits


def machine_limits_like(globs: Iterable[str]) -> dict[str, MachineLimit]:
    """The limit of each machine type that is named, or that the tables list for one of the globs."""
    catalogues, patterns = installed_catalogues(), set(globs)
    listed = {name for catalogue in catalogues for like in patterns for name in catalogue.machine_types(like)}
    return machine_limits(listed | patterns)


class Scan(Record):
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
                return Scan((self._driver.failure(f"the driver did not respond within {self._timeout:g} s"),))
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
