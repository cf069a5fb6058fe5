"""All that rescue reads from the cluster beyond a snapshot, and all that it does to it."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.timing import Clock
from nodeagent.controller.events import EventRecorder
from nodeagent.controller.manager import Manager
from nodeagent.controller.rescue import guards
from nodeagent.controller.rescue.guards import SkipReason, read_namespace_policy, skip_reason_from_owner
from nodeagent.controller.rescue.history import HistoryStore
from nodeagent.controller.workloads import WORKLOAD_PATHS, Workload, find_workload
from nodeagent.fleet.model.pods import Owner, Pod, read_pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.kube.api import NAMESPACES, PODS, VOLUME_ATTACHMENTS, ApiError, in_namespace
from nodeagent.kube.node import Event, set_taint
from nodeagent.limits.volume_attachment import Attachment, read_attachment
from nodeagent.rules.attach_errors import Refusals

Task = Iterator[float]  # Work that runs beside the reconciles. It yields the seconds of each of its pauses.
LastingEvent = tuple[Json, str, Event]  # An object's reference, the cause that lasts, and what to say.

REMEMBERED_FOR = 600  # A freed slot. An attacher tries again within five minutes.
READ_AGAIN_AFTER, FORGET_AFTER = 30, 300  # An owner.
MOST_AT_ONCE = 16  # Requests for owners.


class RescueClient:
    """Rescue's requests and threads. The simulation puts a model in its place."""

    def __init__(self, manager: Manager) -> None:
        self.history = HistoryStore(manager.api, manager.namespace)
        self.namespace = manager.cache.view(NAMESPACES, read_namespace_policy).get
        self.pod = manager.cache.view(PODS, read_pod).get  # By namespace/name, as it is now.
        self._manager = manager
        self._api = manager.api
        self._recorder = EventRecorder(manager.api)
        self._recording = threading.Lock()

    def start(self, task: Task) -> None:
        def run() -> None:
            for seconds in task:
                time.sleep(seconds)

        threading.Thread(target=run, name="rescue", daemon=True).start()

    def may_evict(self) -> bool:
        return self._manager.is_leader() and not self._manager.stale()

    def owner(self, namespace: str, owner: Owner) -> Workload | None:
        return find_workload(self._api, namespace, owner)

    def attachment(self, name: str) -> Attachment | None:
        item = self._api.find(f"{VOLUME_ATTACHMENTS}/{name}")
        return None if item is None else read_attachment(item)

    def set_taint(self, node: str, present: bool) -> None:
        set_taint(self._api, node, names.RESCUE_TAINT, present)

    def evict(self, pod: Pod) -> bool:
        """Evicts the pod. Returns False where the pod has changed or gone since it was read."""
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
        return True

    def record_event(self, about: Json, event: Event) -> None:
        self._recorder.record(about, event)

    def record_lasting_events(self, events: Sequence[LastingEvent]) -> None:
        """Posts the Events that are new, in the background. While earlier ones are being posted, it does nothing."""

        def run() -> None:
            try:
                self._recorder.forget_all_but({about["uid"] for about, _, _ in events})
                for about, cause, event in events:
                    self._recorder.record_lasting(about["uid"], about, {cause: event})
            finally:
                self._recording.release()

        if self._recording.acquire(blocking=False):
            threading.Thread(target=run, name="rescue-events", daemon=True).start()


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


class _Lookup(Record):
    at: float
    owner: Workload | None = None
    error: ApiError | None = None


class OwnerLookups:
    """The stuck pods' owners, which are read in the background so that a slow request holds up no plan."""

    def __init__(self, client: RescueClient, clock: Clock, wake: Callable[[], None]) -> None:
        self._client = client
        self._clock = clock
        self._wake = wake
        self._lookups: dict[tuple[str, Owner], _Lookup] = {}  # By the pod's namespace, and its reference.
        self._under_way: set[tuple[str, Owner]] = set()

    def skip_reason(self, fleet: Fleet, pod: Pod) -> SkipReason | None:
        """Why the pod's owner stands in the way of an eviction, or None.

        It goes by the last lookup, which may be old: the owner is read again before an eviction.
        An operator's own object is not read, so nothing shows whether its replacement would be a new revision.
        """
        if pod.owner is None or pod.owner.kind not in WORKLOAD_PATHS:
            return None
        lookup = self._lookup(pod.namespace, pod.owner)
        if lookup is None:
            return guards.OWNER_UNREAD
        if lookup.error:
            return guards.failed(lookup.error)
        return skip_reason_from_owner(pod, pod.owner, lookup.owner, fleet.pods_of(pod.owner.uid))

    def is_gone(self, namespace: str, owner: Owner) -> bool | None:
        """Whether the owner is gone, or None until it has been read.

        A kind that cannot be read is taken to be there.
        """
        if owner.kind not in WORKLOAD_PATHS:
            return False
        lookup = self._lookup(namespace, owner)
        if lookup is None:
            return None
        return not lookup.error and (lookup.owner is None or lookup.owner.metadata.uid != owner.uid)

    def forget(self, pod: Pod) -> None:
        if pod.owner:
            self._lookups.pop((pod.namespace, pod.owner), None)

    def forget_old(self) -> None:
        for key, lookup in self._lookups.copy().items():
            if self._clock.monotonic() >= lookup.at + FORGET_AFTER:
                self._lookups.pop(key, None)

    def _lookup(self, namespace: str, owner: Owner) -> _Lookup | None:
        key = (namespace, owner)
        lookup = self._lookups.get(key)
        is_due = lookup is None or self._clock.monotonic() >= lookup.at + READ_AGAIN_AFTER
        if is_due and key not in self._under_way and len(self._under_way) < MOST_AT_ONCE:
            self._under_way.add(key)
            self._client.start(self._read(namespace, owner, is_first=lookup is None))
        return lookup

    def _read(self, namespace: str, owner: Owner, is_first: bool) -> Task:
        yield 0
        try:
            self._lookups[namespace, owner] = _Lookup(self._clock.monotonic(), self._client.owner(namespace, owner))
        except ApiError as error:
            self._lookups[namespace, owner] = _Lookup(self._clock.monotonic(), error=error)
        finally:
            self._under_way.discard((namespace, owner))
        if is_first:
            self._wake()
