"""Delays between retries."""

import random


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
