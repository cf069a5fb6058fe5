"""Carries out the plan: taints, the record of each eviction, the eviction, and the Events."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from prometheus_client.core import Metric

from nodeagent.base.metrics import by_label, counter, gauge
from nodeagent.base.objects import Json
from nodeagent.base.text import plural
from nodeagent.base.values import T
from nodeagent.controller.notices import Notices
from nodeagent.controller.rescue.history import History, HistoryStore
from nodeagent.controller.rescue.holds import DRY_RUN, Hold
from nodeagent.controller.rescue.owners import OWNER_PATHS
from nodeagent.controller.rescue.plan import Caps, Planner, Rescue, RescuePlan
from nodeagent.controller.rescue.taints import RescueTaints
from nodeagent.fleet.advice import cause_of
from nodeagent.fleet.attaching import FailedAttach, failed_attaches
from nodeagent.fleet.pods import Owner, Pod
from nodeagent.fleet.usage import Fleet
from nodeagent.kube.api import VOLUME_ATTACHMENTS, Api, ApiError, in_namespace
from nodeagent.kube.events import Event
from nodeagent.limits.attachments import read_attachment

log = logging.getLogger(__name__)

Key = TypeVar("Key")

OWNER_IS_READ_AGAIN_AFTER = 30
ROOM_IS_KEPT_FOR = 30  # For a replacement that is yet to be placed.
FAILURE_IS_RETRIED_AFTER = 60


class Rescuer:
    def __init__(
        self, api: Api, namespace: str, caps: Caps, dry_run: bool, namespace_refuses: Callable[[str], bool | None]
    ) -> None:
        self._api = api
        self._caps = caps
        self._dry_run = dry_run
        self._namespace_refuses = namespace_refuses
        self._store = HistoryStore(api, namespace)
        self._taints = RescueTaints(api)
        self._notices = Notices(api)
        self._owners: dict[Owner, tuple[float, Json | None]] = {}
        self._evicted: dict[str, tuple[float, Pod]] = {}  # By uid. The cache may still show them as they were.
        self._failures: dict[str, tuple[float, Hold]] = {}  # By uid.
        self._evictions: Counter[str] = Counter({"evicted": 0, "failed": 0})
        self._held: Counter[str] = Counter()

    @property
    def has_taints(self) -> bool:
        return bool(self._taints)

    def act(self, fleet: Fleet) -> None:
        self._owners = _newer_than(OWNER_IS_READ_AGAIN_AFTER, self._owners)
        self._evicted = _newer_than(ROOM_IS_KEPT_FOR, self._evicted)
        self._failures = _newer_than(FAILURE_IS_RETRIED_AFTER, self._failures)
        stuck_pods = [each for each in failed_attaches(fleet) if each.is_stuck and each.pod.uid not in self._evicted]
        candidates = [stuck for stuck in stuck_pods if stuck.pod.uid not in self._failures]
        history, plan = History(), RescuePlan()
        with self._failing(candidates):
            if candidates and not self._dry_run:
                history = self._store.load()
            planner = Planner(fleet, history, self._caps, self._namespace_refuses, self._find_owner)
            plan = planner.plan(candidates, [pod for _, pod in self._evicted.values()])

        if self._dry_run:
            plan.holds += [(rescue.stuck, DRY_RUN) for rescue in plan.rescues]
        else:
            self._carry_out(fleet, plan.rescues, history)
        failed = [(stuck, self._failures[stuck.pod.uid][1]) for stuck in stuck_pods if stuck.pod.uid in self._failures]
        self._report([*plan.holds, *failed])

    def metrics(self, is_leader: bool) -> Iterator[Metric]:
        held = by_label(self._held) if is_leader else {}
        yield counter("rescue_evictions", "Evictions of stuck pods.", ["result"], by_label(self._evictions))
        yield gauge("rescue_pods_left_alone", "Stuck pods that are not evicted.", ["reason"], held)

    def _carry_out(self, fleet: Fleet, rescues: Sequence[Rescue], history: History) -> None:
        behind_a_taint = [rescue.stuck for rescue in rescues if rescue.needs_taint]
        for name in {stuck.usage.node.name for stuck in behind_a_taint}:
            with self._failing([stuck for stuck in behind_a_taint if stuck.usage.node.name == name]):
                self._taints.put_on(fleet.snapshot.nodes[name])
        ready = [stuck for stuck, needs_taint in rescues if not needs_taint or self._taints.is_open(stuck.usage.node)]
        if ready:
            with self._failing(ready):
                self._evict_all(fleet, ready, history)
        self._taints.lift_those_done(fleet, {stuck.usage.node.name for stuck in behind_a_taint})

    def _evict_all(self, fleet: Fleet, ready: Sequence[FailedAttach], history: History) -> None:
        # Recorded first: a leader that dies in between costs a back-off, and never an eviction too many.
        now = fleet.snapshot.taken_at
        self._store.save(history.after(ready, now))
        for stuck in ready:
            with self._failing([stuck]):
                self._evict(fleet, stuck)
        evicted = [stuck for stuck in ready if stuck.pod.uid in self._evicted]
        if len(evicted) < len(ready):
            self._store.save(history.after(evicted, now))

    @contextlib.contextmanager
    def _failing(self, stuck_pods: Sequence[FailedAttach]) -> Iterator[None]:
        """A request that fails holds up those pods for a while, and no others."""
        try:
            yield
        except ApiError as error:
            if error.status == 409:  # The next look has the newer object.
                return
            log.warning("Cannot rescue %s: %s", plural(len(stuck_pods), "pod"), error)
            self._evictions["failed"] += len(stuck_pods)
            hold = Hold("EvictionFailed", str(error))
            self._failures |= {stuck.pod.uid: (time.monotonic(), hold) for stuck in stuck_pods}

    def _evict(self, fleet: Fleet, stuck: FailedAttach) -> None:
        """Does nothing where the pod or its attach has changed since the snapshot."""
        pod = stuck.pod
        attachment = self._api.find(f"{VOLUME_ATTACHMENTS}/{stuck.attachment.name}")
        if attachment is None or read_attachment(attachment).is_attached:
            return
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid, "resourceVersion": pod.version}},
        }
        try:
            self._api.create(in_namespace(pod.namespace, "pods", f"{pod.name}/eviction"), eviction)
        except ApiError as error:
            if error.status in (404, 409):
                return
            raise
        self._evicted[pod.uid] = (time.monotonic(), pod)
        self._evictions["evicted"] += 1
        self._taints.await_replacement(fleet, pod)
        self._notices.post(_reference(pod), Event("Normal", "Rescued", f"Evicted, since {cause_of(stuck)}"))

    def _report(self, holds: Sequence[tuple[FailedAttach, Hold]]) -> None:
        self._held = Counter(hold.reason for _, hold in holds)
        self._notices.forget_all_but({stuck.pod.uid for stuck, _ in holds})
        for stuck, hold in holds:
            event = Event(
                "Warning", "NotRescued", f"Stuck on the full node {stuck.pod.node}, and left alone: {hold.message}"
            )
            self._notices.tell_of(stuck.pod.uid, _reference(stuck.pod), {hold.reason: event})

    def _find_owner(self, namespace: str, owner: Owner) -> Json | None:
        if owner not in self._owners:
            self._owners[owner] = (
                time.monotonic(),
                self._api.find(OWNER_PATHS[owner.kind].format(namespace, owner.name)),
            )
        return self._owners[owner][1]


def _newer_than(seconds: float, timed: Mapping[Key, tuple[float, T]]) -> dict[Key, tuple[float, T]]:
    return {key: entry for key, entry in timed.items() if time.monotonic() < entry[0] + seconds}


def _reference(pod: Pod) -> Json:
    return {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
