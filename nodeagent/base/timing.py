"""Clocks, delays between retries, and work in the background."""

import random
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

from nodeagent.base.records import T


class Clock(Protocol):
    def time(self) -> float:
        """Unix time, for what is stored or compared with an object's timestamps."""

    def monotonic(self) -> float:
        """Seconds that never go back, for pauses."""


class Backoff:
    """A delay that doubles after each failure, with jitter so that a fleet does not return in step."""

    def __init__(self, first: float = 0.5, longest: float = 30.0) -> None:
        self._first = first
        self._longest = longest
        self.failures = 0

    def next_delay(self) -> float:
        longest = min(self._longest, self._first * 2.0 ** min(self.failures, 30))
        self.failures += 1
        return random.uniform(longest / 2, longest)

    def reset(self) -> None:
        self.failures = 0


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Starts it, and returns a function that waits for its result or raises its error."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result
