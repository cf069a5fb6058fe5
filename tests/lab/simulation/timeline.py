"""A clock that jumps from one event to the next."""

import heapq
import itertools
import math

START = 1_700_000_000


class Timeline:
    def __init__(self):
        self.now = START
        self._events = []
        self._order = itertools.count()
        self._earliest = {}  # For `once`.

    def time(self):
        return self.now

    def monotonic(self):
        return self.now

    def after(self, seconds, work, *arguments):
        heapq.heappush(self._events, (self.now + max(seconds, 0), next(self._order), work, arguments))

    def once(self, seconds, work, *arguments):
        """As `after`, unless the same work is already due by then."""
        key, due = (work, arguments), self.now + max(seconds, 0)
        if due < self._earliest.get(key, math.inf):
            self._earliest[key] = due
            self.after(seconds, self._run_once, key, due)

    def run_until(self, seconds):
        """Seconds from the start."""
        while self._events and self._events[0][0] <= START + seconds:
            self.now, _, work, arguments = heapq.heappop(self._events)
            work(*arguments)
        self.now = START + seconds

    def _run_once(self, key, due):
        if self._earliest.get(key) == due:
            del self._earliest[key]
            key[0](*key[1])
