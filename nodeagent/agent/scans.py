"""What a driver saw at one time."""

from typing import NamedTuple

from nodeagent.findings import Reading


class Scan(NamedTuple):
    readings: tuple[Reading, ...] = ()  # With every device, Kubernetes's too.
    started_at: float = 0.0
