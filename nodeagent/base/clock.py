"""The time, as something that is passed in. The module `time` is the real clock."""

from typing import Protocol


class Clock(Protocol):
    def time(self) -> float:
        """Unix time, for what is stored or compared with an object's timestamps."""

    def monotonic(self) -> float:
        """Seconds that never go back, for pauses."""
