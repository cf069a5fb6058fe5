"""Counts the pods that `status` reports as waiting for a volume, and if asked tells each of them why in an Event."""

import logging
import math
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

from prometheus_client.core import Metric

from nodeagent.base.serving import gauge
from nodeagent.base.text import MAX_MESSAGE_LENGTH
from nodeagent.controller.cache import WatchedFleet
from nodeagent.controller.events import EventRecorder, reference_to
from nodeagent.controller.manager import Manager
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.snapshot import ReportedEvent
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.ignoring import is_ignored
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, explain_command, quoted
from nodeagent.fleet.problems.waits.diagnosis import Waits, subjects_in
from nodeagent.kube.api import Api, ApiError
from nodeagent.kube.lookups import lingering_pods_on
from nodeagent.kube.node import Event
from nodeagent.kube.snapshots import read_events

EVENTS_A_SECOND, MOST_AT_ONCE = 1, 60  # One dead zone can block thousands of pods, while the API server is busiest.
PAUSE_FOR_ONE_POD = 30  # Also after a failure: a namespace that is being deleted takes no Events.

log = logging.getLogger(__name__)

WORK = "of the fleet"
# A wait falls due with no change to any object, so looks come by the clock: as often as this share of a core allows.
MOST_CPU, SHORTEST_PAUSE, LONGEST_PAUSE = 0.004, 5.0, 60.0
READINGS_ARE_KEPT_FOR = 30


class PodEvents:
    def __init__(self, api: Api) -> None:
        self._recorder = EventRecorder(api)
        self._allowance = float(MOST_AT_ONCE)
        self._counted_at = time.monotonic()
        self._tried_at: dict[str, float] = {}  # By uid.

    def record(self, blocked: Sequence[tuple[Pod, Problem]]) -> None:
        """Posts as many Events as the rate allows, first for the pods that have had none."""
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._counted_at) * EVENTS_A_SECOND, MOST_AT_ONCE)
        self._counted_at = now
        uids = {pod.uid for pod, _ in blocked}
        self._recorder.forget_all_but(uids)
        self._tried_at = {uid: at for uid, at in self._tried_at.items() if uid in uids}

        def due_at(pod_and_wait: tuple[Pod, Problem]) -> float:
            pod, wait = pod_and_wait
            rested_at = self._tried_at.get(pod.uid, -math.inf) + PAUSE_FOR_ONE_POD
            return max(self._recorder.due_at(pod.uid, _cause_of(wait)), rested_at)

        due = sorted((each for each in blocked if due_at(each) <= now), key=due_at)
        for pod, wait in due[: int(self._allowance)]:
            self._allowance -= 1
            self._tried_at[pod.uid] = now
            event = Event("Warning", wait.kind.value, message_for(pod, wait))
            self._recorder.record_lasting(pod.uid, reference_to(pod), {_cause_of(wait): event})


def _cause_of(wait: Problem) -> Hashable:
    return wait.kind, wait.held_by, wait.ends_by_itself, wait.cause_name


def message_for(pod: Pod, wait: Problem) -> str:
    """What the pod's owner is told. It names no pod of another namespace, and has its advice whole or not at all."""
    cause, holder = wait.explanation, wait.held_by.pod
    is_foreign = holder is not None and not holder.startswith(f"{pod.namespace}/")
    if holder and is_foreign:
        cause = cause.replace(holder, "of another namespace")
    # The remedy for a dead node is an admin's, and may name any of the node's pods.
    may_advise = bool(wait.remedy.advice) and not is_foreign and wait.kind is not Kind.VOLUME_HELD_BY_DEAD_NODE
    if may_advise and len(message := f"{cause}. {wait.remedy}") <= MAX_MESSAGE_LENGTH:
        return message
    return f"{cause}. {quoted(explain_command(pod))} says what to do"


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
        fleet = self._read_fleet()
        blocked = [
            (pod, wait)
            for pod, wait in Waits(fleet).reported()
            if not wait.only_warns and not is_ignored(fleet.snapshot, wait.kind, f"pod/{pod.key}")
        ]
        self._counts = Counter((wait.kind.value, pod.namespace) for pod, wait in blocked)
        pause = (time.thread_time() - started) / MOST_CPU
        if self._pod_events:
            self._pod_events.record(blocked)
        self._worker.add(WORK, min(max(pause, SHORTEST_PAUSE), LONGEST_PAUSE))

    def _read_fleet(self) -> Fleet:
        fleet = Fleet(self._watched.snapshot())
        if time.monotonic() >= self._next_reading:
            self._read_what_watches_lack(fleet)
        fleet.add_events(self._events)
        fleet.add_lingering_pods(self._lingering_pods)
        return fleet

    def _read_what_watches_lack(self, fleet: Fleet) -> None:
        """Where a request fails, the last reading stands, and all other causes are still found."""
        api, subjects = self._manager.api, list(subjects_in(fleet, READINGS_ARE_KEPT_FOR))
        nodes = _nodes_that_keep_a_mount(fleet) | {pod.node or "" for pod in self._lingering_pods.values()}
        if subjects or nodes:
            self._next_reading = time.monotonic() + READINGS_ARE_KEPT_FOR
        try:
            self._lingering_pods = {key: pod for node in nodes for key, pod in lingering_pods_on(api, node).items()}
            self._events, gaps = read_events(api, subjects)
        except ApiError as error:
            log.warning("Not checked: Events and ended pods: %s", error)
            return
        for gap in gaps:
            log.warning("Not checked: %s: %s", gap.subject, gap.cause)


def _nodes_that_keep_a_mount(fleet: Fleet) -> set[str]:
    """The nodes that list a volume as in use for no live pod. A pod that has ended may be Terminating there."""
    return {
        name
        for name, usage in fleet.nodes.items()
        if any(not usage.is_shared(volume) and usage.node.lists_as_in_use(volume) for volume in usage.attachments)
    }
