"""Run by the first release's Python, this puts its ownership through the disk model and prints each cloud's fault."""

import contextlib
import sys
from pathlib import Path

from nodeagent.ownership import Ownership, Volumes

import drivers  # noqa: F401  Imported before this repository's own can be found.

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.lab import disk_model


class ReleasedAgent:
    """Calls it as that commit's agent/sources.py does."""

    def __init__(self, grace, _remembered):
        self._ownership = Ownership(grace)

    @property
    def next_look(self):
        return self._ownership.next_change

    def look(self, machine):
        volumes = Volumes(machine.listed("attached"), machine.listed("in use"))
        with contextlib.suppress(disk_model.LookupFailedError):
            self._ownership.look_up(machine.devices(), volumes, lambda handle: bool(machine.attachment(handle)))
        return self._ownership.foreign(machine.devices(), volumes, machine.now)


for cloud in disk_model.CLOUDS:
    try:
        disk_model.explore(cloud, ReleasedAgent, examples=100, shrink=False)
    except AssertionError as fault:
        print(f"{cloud.__name__}: {fault}")
