"""Keeps replacements off one node while its stuck pods are evicted.

The taint is *new* for a second, which the scheduler needs to see it. Then it is *open*, and pods may be evicted behind
it. Then it is *closed*: too little time is left for another replacement. It goes when it is no longer needed, and at
the latest just before the node's agent would lift it.
"""

import logging
import math
from collections.abc import Callable

from nodeagent.base.clock import Clock
from nodeagent.controller.rescue.cluster import Cluster, Task
from nodeagent.kube.api import ApiError

log = logging.getLogger(__name__)

OPENS_AFTER, CLOSES_AFTER, LIFTED_AFTER = 1.0, 10.0, 25.0
PAUSE = 0.1


class NodeTaint:
    def __init__(self, node: str, cluster: Cluster, clock: Clock, is_ours: bool) -> None:
        """Makes a taint of our own, or takes over a taint that another leader left.

        Of another leader's taint we know neither the age nor the replacements, so it never opens.
        """
        self.node = node
        self.is_ours = is_ours
        self.is_needed = True  # The planning clears this, and never sets it again.
        self.has_ended = False
        self.error: ApiError | None = None
        self._cluster = cluster
        self._clock = clock
        self._since = clock.monotonic()
        self._opens_at = math.inf

    @property
    def is_closed(self) -> bool:
        is_usable = self.is_ours and self.is_needed and self.error is None
        return not is_usable or self._clock.monotonic() >= self._since + CLOSES_AFTER

    def until_open(self) -> Task:
        """Waits until the taint is open, or has closed."""
        while self._opens_at == math.inf and not self.is_closed:
            yield PAUSE
        if not self.is_closed:
            yield max(0, self._opens_at - self._clock.monotonic())

    def run(self, wake: Callable[[], None]) -> Task:
        try:
            if self.is_ours:
                self._cluster.set_taint(self.node, True)
                self._opens_at = self._clock.monotonic() + OPENS_AFTER
            while self.is_needed and self._clock.monotonic() < self._since + LIFTED_AFTER:
                yield PAUSE
            self._cluster.set_taint(self.node, False)
        except ApiError as error:  # If the taint is there, the next look finds it, and so does the node's agent.
            self.error = error
            log.log(logging.DEBUG if error.status == 404 else logging.WARNING, "The taint of %s: %s", self.node, error)
        finally:
            self.has_ended = True
            wake()
