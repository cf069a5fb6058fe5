"""Counts the pods that `status` reports as waiting for a volume, and if asked tells each of them why in an Event."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import Metric

from nodeagent.base.metrics import gauge
from nodeagent.controller.manager import Manager
from nodeagent.controller.pod_events import PodEvents
from nodeagent.controller.snapshots import WatchedFleet
from nodeagent.fleet.model.events import ReportedEvent
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.volumes import pods_that_wait
from nodeagent.fleet.problems.waits.event_subjects import subjects_in
from nodeagent.kube.api import ApiError
from nodeagent.kube.event_lists import read_events
from nodeagent.kube.node_snapshot import lingering_pods_on

log = logging.getLogger(__name__)

WORK = "of the fleet"
# A wait falls due with no change to any object, so looks come by the clock: as often as this share of a core allows.
MOST_CPU, SHORTEST_PAUSE, LONGEST_PAUSE = 0.004, 5.0, 60.0
READINGS_ARE_KEPT_FOR = 30


def add_blocked_pods(manager: Manager, watched: WatchedFleet, posts_events: bool) -> None:
    _BlockedPods(manager, watched, PodEvents(manager.api) if posts_events else None)


class _BlockedPods:
    def __init__(self, manager: Manager, watched: WatchedFleet, pod_events: PodEvents | None) -> None:
        self._manager = manager
        self._watched = watched
        self._pod_events = pod_events
        self._counts: Counter[tuple[str, ...]] = Counter()
        self._events: Mapping[str, Sequence[ReportedEvent]] = {}
        self._lingering_pods: Mapping[str, Pod] = {}
        self._next_reading = 0.0
        self._worker = manager.add_worker("Blocked pods", lambda _: self._look(), rest=0)
        manager.add_resync(lambda: self._worker.add(WORK))
        manager.add_metrics(self._metrics)

    def _metrics(self) -> Iterator[Metric]:
        if self._manager.is_leader() and not self._manager.stale():
            yield gauge("fleet_pods_blocked", "Pods that wait for a volume.", ["kind", "namespace"], self._counts)

    def _look(self) -> None:
        if problem := self._manager.stale():
            raise ApiError(0, problem)
        started = time.thread_time()
        blocked = [(pod, wait) for pod, wait in pods_that_wait(self._read_fleet()) if not wait.only_warns]
        self._counts = Counter((wait.kind.value, pod.namespace) for pod, wait in blocked)
        pause = (time.thread_time() - started) / MOST_CPU
        if self._pod_events:
            self._pod_events.tell(blocked)
        self._worker.add(WORK, min(max(pause, SHORTEST_PAUSE), LONGEST_PAUSE))

    def _read_fleet(self) -> Fleet:
        fleet = Fleet(self._watched.snapshot())
        if time.monotonic() >= self._next_reading:
            self._read_what_watches_lack(fleet)
        fleet.add_events(self._events, unread={})
        fleet.add_lingering_pods(self._lingering_pods)
        return fleet

    def _read_what_watches_lack(self, fleet: Fleet) -> None:
        """Where a request fails, the last reading stands, and all other causes are still found."""
        api, subjects = self._manager.api, list(subjects_in(fleet))
        nodes = _nodes_that_keep_a_mount(fleet) | {pod.node or "" for pod in self._lingering_pods.values()}
        if subjects or nodes:
            self._next_reading = time.monotonic() + READINGS_ARE_KEPT_FOR
        try:
            self._lingering_pods = {key: pod for node in nodes for key, pod in lingering_pods_on(api, node).items()}
            self._events, unread = read_events(api, subjects)
        except ApiError as error:
            unread = {"Events and ended pods": str(error)}
        for what, cause in unread.items():
            log.warning("Not checked: %s: %s", what, cause)


def _nodes_that_keep_a_mount(fleet: Fleet) -> set[str]:
    """The nodes that list a volume as in use for no live pod. A pod that has ended may be Terminating there."""
    return {
        name
        for name, usage in fleet.nodes.items()
        if any(not usage.is_shared(volume) and usage.node.lists_as_in_use(volume) for volume in usage.attachments)
    }
