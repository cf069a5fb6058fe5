"""Carries out the plan: taints, the record of each eviction, the eviction, and the Events."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from prometheus_client.core import Metric

from nodeagent.base.metrics import by_label, counter, gauge
from nodeagent.base.objects import Json
from nodeagent.controller.notices import Notices
from nodeagent.controller.rescue.history import History, HistoryStore
from nodeagent.controller.rescue.holds import DRY_RUN, Hold
from nodeagent.controller.rescue.owners import OWNER_PATHS
from nodeagent.controller.rescue.plan import Caps, Planner
from nodeagent.controller.rescue.taints import RescueTaints
from nodeagent.fleet.advice import cause_of
from nodeagent.fleet.attaching import FailedAttach, failed_attaches
from nodeagent.fleet.pods import Owner, Pod
from nodeagent.fleet.usage import Fleet
from nodeagent.kube.api import VOLUME_ATTACHMENTS, Api, ApiError, in_namespace
from nodeagent.kube.events import Event
from nodeagent.limits.attachments import read_attachment

log = logging.getLogger(__name__)

OWNER_IS_READ_AGAIN_AFTER = 30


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
        self._evicted: set[str] = set()  # The uids of pods that the cache may still show as they were.
        self._evictions: Counter[str] = Counter({"evicted": 0, "failed": 0})
        self._held: Counter[str] = Counter()

    @property
    def has_taints(self) -> bool:
        return bool(self._taints)

    def act(self, fleet: Fleet) -> None:
        stuck_pods = [failed for failed in failed_attaches(fleet) if failed.is_stuck]
        self._evicted &= {stuck.pod.uid for stuck in stuck_pods}
        stuck_pods = [stuck for stuck in stuck_pods if stuck.pod.uid not in self._evicted]
        history = self._store.load() if stuck_pods and not self._dry_run else History()
        self._forget_old_owners()
        plan = Planner(fleet, history, self._caps, self._namespace_refuses, self._find_owner).plan(stuck_pods)
        if self._dry_run:
            self._report([*plan.holds, *((rescue.stuck, DRY_RUN) for rescue in plan.rescues)])
            return
        self._taints.update(fleet, {rescue.stuck.usage.node.name for rescue in plan.rescues if rescue.needs_taint})
        ready = [
            stuck for stuck, needs_taint in plan.rescues if not needs_taint or self._taints.is_open(stuck.usage.node)
        ]
        failures = self._evict_all(fleet, ready, history) if ready else []
        self._report([*plan.holds, *failures])

    def metrics(self, is_leader: bool) -> Iterator[Metric]:
        held = by_label(self._held) if is_leader else {}
        yield counter("rescue_evictions", "Evictions of stuck pods.", ["result"], by_label(self._evictions))
        yield gauge("rescue_pods_left_alone", "Stuck pods that are not evicted.", ["reason"], held)

    def _evict_all(
        self, fleet: Fleet, ready: Sequence[FailedAttach], history: History
    ) -> list[tuple[FailedAttach, Hold]]:
        # Recorded first: a leader that dies in between costs a back-off, and never an eviction too many.
        now = fleet.snapshot.taken_at
        self._store.save(history.after([stuck.pod for stuck in ready], now))
        tried, failures = [], []
        for stuck in ready:
            try:
                if not self._evict(fleet, stuck):
                    continue
            except ApiError as error:
                self._evictions["failed"] += 1
                failures.append((stuck, Hold("EvictionFailed", str(error))))
            tried.append(stuck.pod)
        if len(tried) < len(ready):
            self._store.save(history.after(tried, now))
        return failures

    def _evict(self, fleet: Fleet, stuck: FailedAttach) -> bool:
        """False where the pod or its attach has changed since the snapshot."""
        pod = stuck.pod
        attachment = self._api.find(f"{VOLUME_ATTACHMENTS}/{stuck.attachment.name}")
        if attachment is None or read_attachment(attachment).is_attached:
            return False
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
                return False
            raise
        self._evicted.add(pod.uid)
        self._evictions["evicted"] += 1
        self._taints.await_replacement(fleet, pod)
        self._notices.post(_reference(pod), Event("Normal", "Rescued", f"Evicted, since {cause_of(stuck)}"))
        return True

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

    def _forget_old_owners(self) -> None:
        oldest = time.monotonic() - OWNER_IS_READ_AGAIN_AFTER
        self._owners = {owner: read for owner, read in self._owners.items() if read[0] > oldest}


def _reference(pod: Pod) -> Json:
    return {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
