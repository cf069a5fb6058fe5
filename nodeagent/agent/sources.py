"""Runs each installed driver in a thread of its own, so that one that raises or hangs stops no other."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points

from nodeagent.findings import ENTRY_POINT_GROUP, Driver, Failure, Finding, NodeView, Reading
from nodeagent.kube.api import ApiError
from nodeagent.ownership import Ownership, Volumes

log = logging.getLogger(__name__)

HasAttachment = Callable[[str, str], bool]  # Takes the CSI driver and the volume handle.
ListedVolumes = Mapping[str, Volumes]


class Source:
    """One driver. A hung call keeps its one thread, and no new call starts until it returns."""

    def __init__(
        self, entry: EntryPoint, grace: float, has_attachment: HasAttachment, on_answer: Callable[[], None]
    ) -> None:
        self.name = entry.name
        self.duration = 0.0
        self.all_devices: tuple[Finding, ...] = ()  # The latest findings, with Kubernetes's disks still in them.
        self.next_change: float | None = None
        self.deadline: float | None = None  # Of the call under way.
        self._entry = entry
        self._grace = grace
        self._has_attachment = has_attachment
        self._on_answer = on_answer
        self._driver: Driver | None = None
        self._ownership: dict[tuple[str, str], Ownership] = {}
        self._readings: tuple[Reading, ...] = ()
        self._last_error: BaseException | None = None
        self._request: tuple[NodeView, ListedVolumes] | None = None
        self._timeout = 0.0
        self._changed = threading.Condition()
        threading.Thread(target=self._serve, name=f"driver-{self.name}", daemon=True).start()

    def ask(self, node: NodeView, volumes: ListedVolumes) -> None:
        with self._changed:
            self._request, self._timeout = (node, volumes), node.timeout
            self.deadline = self.deadline or time.monotonic() + node.timeout
            self._changed.notify_all()

    def wait(self, until: float) -> None:
        with self._changed:
            if self.deadline is not None:
                self._changed.wait_for(lambda: self.deadline is None, min(until, self.deadline) - time.monotonic())

    def readings(self) -> tuple[Reading, ...]:
        with self._changed:
            if self.deadline is not None and time.monotonic() >= self.deadline:
                return (Failure(f"the driver did not answer within {self._timeout:g} s"),)
            return self._readings

    def _serve(self) -> None:
        while True:
            with self._changed:
                while self._request is None:
                    self._changed.wait()
                (node, volumes), self._request = self._request, None
            started = time.monotonic()
            readings = self._look_safely(node, volumes)
            with self._changed:
                self.duration = time.monotonic() - started
                is_news = readings != self._readings or self.duration >= node.timeout or self.next_change is not None
                self._readings = readings
                self.deadline = time.monotonic() + node.timeout if self._request else None
                self._changed.notify_all()
            if is_news:
                self._on_answer()

    def _look_safely(self, node: NodeView, volumes: ListedVolumes) -> tuple[Reading, ...]:
        try:
            readings = self._look(node, volumes)
        except BaseException as error:  # Even sys.exit() in a driver must not end its thread.
            self.next_change = None
            # The first wording is kept: one that holds a time or a counter would rewrite the report at each scan.
            if type(error) is not type(self._last_error):
                self._last_error = error.with_traceback(None)
                log.debug("Driver %s failed", self.name, exc_info=error)
            failed_to = "load" if self._driver is None else "inspect the node"
            return (Failure(f"the driver failed to {failed_to}: {type(error).__name__}: {self._last_error}"),)
        self._last_error = None
        return readings

    def _look(self, node: NodeView, volumes: ListedVolumes) -> tuple[Reading, ...]:
        readings = self._inspect(node)
        try:
            # A disk with no VolumeAttachment may have just been detached: it counts only if it is still there.
            while self._look_up_new_disks(readings, volumes):
                readings = self._inspect(node)
        except ApiError as error:
            readings.append(Failure(f"a new disk counts as foreign for now: {error}", part="attachments"))

        self.all_devices = tuple(reading for reading in readings if isinstance(reading, Finding))
        found = tuple(self._foreign_only(item, volumes) if isinstance(item, Finding) else item for item in readings)
        self.next_change = min(filter(None, (self._owner(item).next_change for item in self.all_devices)), default=None)
        return found

    def _inspect(self, node: NodeView) -> list[Reading]:
        self._driver = driver = self._driver or self._entry.load()()
        readings = list(driver.inspect(node))
        for reading in readings:
            if not isinstance(reading, Reading):
                raise TypeError(f"inspect returned a {type(reading).__name__}, not a Finding or a Failure")
        return readings

    def _look_up_new_disks(self, readings: list[Reading], volumes: ListedVolumes) -> bool:
        return any(
            self._owner(found).look_up(
                found.devices,
                volumes.get(found.driver, Volumes()),
                functools.partial(self._has_attachment, found.driver),
            )
            for found in readings
            if isinstance(found, Finding)
        )

    def _foreign_only(self, finding: Finding, volumes: ListedVolumes) -> Finding:
        listed = volumes.get(finding.driver, Volumes())
        return replace(finding, devices=self._owner(finding).foreign(finding.devices, listed, time.monotonic()))

    def _owner(self, finding: Finding) -> Ownership:
        return self._ownership.setdefault((finding.part, finding.driver), Ownership(self._grace))


def installed_sources(grace: float, has_attachment: HasAttachment, on_answer: Callable[[], None]) -> list[Source]:
    by_name = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return [Source(by_name[name], grace, has_attachment, on_answer) for name in sorted(by_name)]
