"""When each node last had a slot come free. No object keeps that, since the VolumeAttachment is then gone."""

import threading

from nodeagent.base.clock import Clock
from nodeagent.limits.volume_attachment import Attachment
from nodeagent.rules.refusals import Refusals

REMEMBERED_FOR = 600  # An attacher tries again within five minutes.


def frees_a_slot(gone: Attachment, refusals: Refusals) -> bool:
    """Whether a VolumeAttachment that has gone leaves room on its node.

    A volume that was never attached still leaves more room for the rest of its batch.
    """
    return gone.is_attached or refusals.attaches_in_batches(gone.driver)


class FreedSlots:
    """When each node last had a slot come free. Any thread may use this."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._times: dict[str, float] = {}  # The oldest first.
        self._lock = threading.Lock()

    def note(self, node: str) -> None:
        now = self._clock.time()
        with self._lock:
            self._times.pop(node, None)
            self._times[node] = now
            while now >= self._times[oldest := next(iter(self._times))] + REMEMBERED_FOR:
                del self._times[oldest]

    def by_node(self) -> dict[str, float]:
        """When a slot last came free, by node, in Unix time."""
        with self._lock:
            return self._times.copy()
