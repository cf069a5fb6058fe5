"""When the agent's loop wakes, and how fast it may repeat itself."""

import logging
import math
import threading
from collections.abc import Callable

from nodeagent.base.records import T
from nodeagent.base.timing import Backoff, Clock
from nodeagent.kube.api import ApiError

log = logging.getLogger(__name__)


class Wakeup:
    """The loop's alarm clock. Any thread may call `now`; only the loop calls `at` and `wait`."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.deadline = math.inf
        self._event = threading.Event()

    def now(self) -> None:
        self._event.set()

    def at(self, when: float | None) -> None:
        if when is not None:
            self.deadline = min(self.deadline, when)

    def reached(self, when: float) -> bool:
        """True if that time has come. Otherwise the loop wakes then."""
        if self.clock.monotonic() >= when:
            return True
        self.at(when)
        return False

    def wait(self, longest: float) -> None:
        self._event.wait(max(0, min(longest, self.deadline - self.clock.monotonic())))
        self._event.clear()
        self.deadline = math.inf


class ApiWork:
    """One kind of API work, which backs off alone so that a failure of one kind does not hold up the others."""

    def __init__(self, name: str, wakeup: Wakeup) -> None:
        self.name = name
        self.error: ApiError | None = None
        self._wakeup = wakeup
        self._backoff = Backoff()
        self._not_before = 0.0

    @property
    def conflicted(self) -> bool:
        return self.error is not None and self.error.status == 409

    def run(self, work: Callable[[], T]) -> T | None:
        """Runs the work and returns its result. None where the work has failed, or must still wait."""
        # After a conflict the watch brings the newer object within moments, and that is the time to retry.
        if not self.conflicted and not self._wakeup.reached(self._not_before):
            return None
        try:
            result = work()
        except ApiError as error:
            self.error = error
            self._not_before = self._wakeup.clock.monotonic() + error.retry_after + self._backoff.next_delay()
            self._wakeup.at(self._not_before)
            log.log(logging.DEBUG if self.conflicted else logging.WARNING, "Cannot %s: %s", self.name, error)
            return None
        self.error = None
        self._backoff.reset()
        return result


class WriteLimiter:
    """Keeps the agent out of a write fight, with a second agent during a rollout or with anyone else."""

    MOST_REPEATS = 5
    WINDOW = 60.0

    def __init__(self, wakeup: Wakeup) -> None:
        self._wakeup = wakeup
        self._last: object = None
        self._written_at: list[float] = []

    def allows(self, wanted: object) -> bool:
        if wanted != self._last or len(self._written_at) < self.MOST_REPEATS:
            return True
        return self._wakeup.reached(self._written_at[0] + self.WINDOW)

    def wrote(self, wanted: object) -> None:
        earlier = self._written_at if wanted == self._last else []
        self._last, self._written_at = wanted, [*earlier, self._wakeup.clock.monotonic()][-self.MOST_REPEATS :]
