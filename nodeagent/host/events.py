"""Kernel device events. They carry no model or serial, so each is only a reason to rescan."""

import logging
import threading
import time
from collections.abc import Callable

import pyudev

log = logging.getLogger(__name__)

SHORTEST_PAUSE, LONGEST_PAUSE = 0.25, 2.0


class DeviceEvents:
    """The kernel's events of disks and PCI devices. Raises ImportError or OSError where the host offers none."""

    def __init__(self) -> None:
        # The default source, udev, stays silent in a pod.
        self._monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
        for subsystem in ("block", "nvme", "pci"):
            self._monitor.filter_by(subsystem)
        self._monitor.start()

    def receive(self, timeout: float | None) -> bool:
        """Waits for a device event, and returns whether any came.

        False also when an event of another kind ends the wait, as each pod's network interface does.
        """
        try:
            return self._monitor.poll(timeout) is not None
        except OSError as error:  # The kernel's queue overflowed, which a rescan makes good.
            log.debug("Device events were lost: %s", error)
            return True

    def any_during(self, seconds: float) -> bool:
        came, deadline = False, time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            came |= self.receive(left)
        return came


def watch_devices(on_event: Callable[[], None]) -> bool:
    """Calls `on_event` from a thread of its own. False where the host offers no events."""
    try:
        events = DeviceEvents()
    except (ImportError, OSError) as error:
        log.warning("No device events (%s); changes are found by the timer alone", error)
        return False
    threading.Thread(target=_forward, args=(events, on_event), name="device-events", daemon=True).start()
    return True


def _forward(events: DeviceEvents, on_event: Callable[[], None]) -> None:
    """Calls `on_event` as device events come, for ever.

    The first event of a storm is passed on at once, and the rest after pauses that grow.
    """
    while True:
        came, pause = events.receive(None), SHORTEST_PAUSE
        while came:
            on_event()
            came, pause = events.any_during(pause), min(2 * pause, LONGEST_PAUSE)
