"""Counts the pods that `status` reports as waiting for a volume, and if asked tells each of them why in an Event."""

import functools
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from prometheus_client.core import Metric

from nodeagent.base.metrics import gauge
from nodeagent.controller.manager import Manager
from nodeagent.controller.pod_events import PodEvents
from nodeagent.controller.snapshots import WatchedFleet
from nodeagent.findings import MachineLimit
from nodeagent.fleet.model.events import ReportedEvent
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.volumes import pods_that_wait
from nodeagent.fleet.problems.waits.event_subjects import subjects_in
from nodeagent.kube.api import ApiError
from nodeagent.kube.event_lists import read_events
from nodeagent.rules.owners import Owners
from nodeagent.rules.refusals import Refusals

log = logging.getLogger(__name__)

WORK = "of the fleet"
# A wait falls due with no change to any object, so looks come by the clock: as often as this share of a core allows.
MOST_CPU, SHORTEST_PAUSE, LONGEST_PAUSE = 0.004, 5.0, 60.0
EVENTS_ARE_KEPT_FOR = 30

LookUpMachines = Callable[[Iterable[str]], Mapping[str, MachineLimit]]


def add_blocked_pods(
    manager: Manager, refusals: Refusals, owners: Owners, look_up_machines: LookUpMachines, posts_events: bool
) -> None:
    _BlockedPods(manager, refusals, owners, look_up_machines, PodEvents(manager.api) if posts_events else None)


class _BlockedPods:
    def __init__(
        self,
        manager: Manager,
        refusals: Refusals,
        owners: Owners,
        look_up_machines: LookUpMachines,
        pod_events: PodEvents | None,
    ) -> None:
        self._manager = manager
        self._look_up_machines = functools.lru_cache(maxsize=1)(look_up_machines)
        self._pod_events = pod_events
        self._counts: Counter[tuple[str, ...]] = Counter()
        self._events: Mapping[str, Sequence[ReportedEvent]] = {}
        self._events_expire_at = 0.0
        self._watched = WatchedFleet(manager.api, manager.cache, refusals, owners, on_change=lambda *_: None)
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
        snapshot = self._watched.snapshot()
        unmeasured = (node for node in snapshot.nodes.values() if not node.has_report)
        if types := frozenset(node.machine_type for node in unmeasured if node.machine_type):
            snapshot = replace(snapshot, machines=self._look_up_machines(types))
        fleet = Fleet(snapshot)
        self._renew_events(fleet)
        fleet.add_events(self._events, unread={})
        return fleet

    def _renew_events(self, fleet: Fleet) -> None:
        """Where Events cannot be read, the last ones stand, and all other causes are still found."""
        if time.monotonic() < self._events_expire_at:
            return
        try:
            self._events, unread = read_events(self._manager.api, subjects_in(fleet))
        except ApiError as error:
            unread = {"Events": str(error)}
        for what, cause in unread.items():
            log.warning("Not checked: %s: %s", what, cause)
        if self._events or unread:
            self._events_expire_at = time.monotonic() + EVENTS_ARE_KEPT_FOR
