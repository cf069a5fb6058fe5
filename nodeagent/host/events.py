"""Kernel device events. They carry no model or serial, so each is only a reason to rescan."""

import logging
import threading
from collections.abc import Callable

import pyudev

log = logging.getLogger(__name__)


def watch_devices(on_event: Callable[[], None]) -> bool:
    """Calls `on_event` from a thread of its own. False where the host offers no events."""
    try:
        # The default source, udev, stays silent in a pod.
        monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
        for subsystem in ("block", "nvme", "pci"):
            monitor.filter_by(subsystem)
        monitor.start()
    except (ImportError, OSError) as error:
        log.warning("No device events (%s); changes are found by the timer alone", error)
        return False
    threading.Thread(target=_forward, args=(monitor, on_event), name="device-events", daemon=True).start()
    return True


def _forward(monitor: pyudev.Monitor, on_event: Callable[[], None]) -> None:
    while True:
        try:
            monitor.poll()
        except OSError as error:  # The kernel's queue overflowed, which a rescan makes good.
            log.debug("Device events were lost: %s", error)
        on_event()
