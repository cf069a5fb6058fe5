"""The webhook that denies a pod over its slot quota, and the ledger of the pods that it has admitted.

Requests that wait for one namespace are judged together and recorded in one conditional write to its ledger,
which keeps the count exact across replicas. A namespace's use is the volumes of the pods that this replica has seen,
plus the ledger's reservations. Only a pod's creation is judged: a later change to a pod or a claim is only counted.
"""

import asyncio
import contextlib
import functools
import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.objects import dig
from nodeagent.base.records import Record
from nodeagent.controller.admission import Request, Response
from nodeagent.controller.cache import LIVE_PODS
from nodeagent.controller.manager import Manager
from nodeagent.controller.quota.objects import QuotaObjects, list_quotas, read_seen_pod
from nodeagent.controller.workloads import Workload, find_workload, read_metadata
from nodeagent.fleet.model.pods import JOB, REPLICA_SET, Owner, read_pod
from nodeagent.kube.api import Api, ApiError, ForbiddenError, in_namespace, selector_of
from nodeagent.kube.lookups import storage_on_demand
from nodeagent.quota.objects import NamespaceObject, reference_to_owner
from nodeagent.quota.slots import PodUse, SlotCounter, read_use, slot_quotas_in
from nodeagent.quota.verdicts import NamespaceUsage, PodAdmission, QuotaVerdict, SeenPod, judge, usage_of

log = logging.getLogger(__name__)

VERSION = 1
KEY = "ledger.json"

CONTROLLER_MANAGER = "kube-controller-manager"
_CONTROLLER_USERS = (
    f"system:{CONTROLLER_MANAGER}",
    "system:serviceaccount:kube-system:replicaset-controller",
    "system:serviceaccount:kube-system:job-controller",
)

GIVE_UP_AFTER_SECONDS = 8  # Within the webhook's timeout.

# The webhook's answer to the leader's dry run, of which the API server passes on only a status and this message.
# Replicas of 0.2 send it and look for it during a rolling upgrade, so it must not be reworded.
DRY_RUN_DENIAL = "the slot quota is in force"


class Reservation(Record, omit_defaults=True):
    pod: PodUse
    expires: float  # Unix time. Nothing goes by it, but a replica of 0.2 discards a ledger that lacks it.
    owner: str = ""  # The uid of a workload that retries.


class Ledger(Record):
    version: int
    reservations: tuple[Reservation, ...]
    # Reservations were dropped because their pods were seen. A copy of the pods older than this may lack those.
    pods_version: int


EMPTY = Ledger(VERSION, (), 0)
LOST = Ledger(VERSION, (), 2**63)  # No copy of the pods is new enough.


def decode(text: str) -> Ledger:
    ledger = msgspec.json.decode(text, type=Ledger)
    if ledger.version != VERSION:
        raise ValueError(f"it has version {ledger.version}, and this release reads {VERSION}")
    return ledger


def encode(ledger: Ledger) -> str:
    return msgspec.json.encode(ledger, order="sorted").decode()


class LedgerStore:
    def __init__(self, api: Api, own_namespace: str, namespace: str) -> None:
        self._api = api
        self._path = in_namespace(own_namespace, "configmaps")
        self._name = f"ledger-{namespace}"
        self._version: str | None = None

    def load(self) -> Ledger:
        config_map = self._api.find(f"{self._path}/{self._name}")
        self._version = dig(config_map, "metadata", "resourceVersion")
        try:
            return decode(dig(config_map, "data", KEY) or "") if config_map else EMPTY
        except ValueError as error:
            log.warning("Resetting the ConfigMap %s, since it is unreadable: %s", self._name, error)
            return LOST

    def save(self, ledger: Ledger, owner: NamespaceObject | None) -> None:
        """Writes the ledger, which goes when its Namespace does.

        Fails with 409 or 404 if the ledger has changed since it was loaded or saved.
        """
        metadata = {
            "name": self._name,
            "labels": {names.LEDGER_LABEL: "true"},
            "resourceVersion": self._version,
            "ownerReferences": [reference_to_owner("Namespace", owner.metadata)] if owner else None,
        }
        saved = self._api.save(self._path, {"metadata": metadata, "data": {KEY: encode(ledger)}})
        self._version = saved["metadata"]["resourceVersion"]


def retrying_owner(request: Request, pod: PodUse) -> Owner | None:
    """The ReplicaSet or Job that may be retrying this pod with an ephemeral volume, or None.

    Anyone can write an owner into a pod, so only Kubernetes's own controllers are believed.
    """
    if not any(entry.template for entry in pod.volumes):
        return None
    metadata, user = read_metadata(request.object or {}), request.user_info
    if metadata.owner is None or metadata.owner.kind not in (REPLICA_SET, JOB):
        return None
    managers = (entry.manager for entry in metadata.managed_fields)
    runs_as_admin = "system:masters" in user.groups and CONTROLLER_MANAGER in managers
    return metadata.owner if user.username in _CONTROLLER_USERS or runs_as_admin else None


def failed_attempts(
    api: Api, namespace: str, pending: Sequence[Reservation], admissions: Sequence[PodAdmission]
) -> Iterator[Reservation]:
    """The reservations of the attempts that have failed. `pending` comes oldest first.

    Each attempt at a pod with an ephemeral volume names a new claim, so attempts that something else denies would each
    hold a slot. But a workload's controller never has more pods under way than it lacks, and waits for those before it
    tries again. So beyond that number, the oldest attempts have failed.

    A tenant who adds pods to a ReplicaSet just as it scales up can make its new pods look like retries. The namespace
    then exceeds its quota until the ReplicaSet has removed the surplus.
    """
    asking = Counter(admission.owner for admission in admissions if admission.owner and not admission.dry_run)
    for owner, count in asking.items():
        if attempts := [reservation for reservation in pending if reservation.owner == owner.uid]:
            with contextlib.suppress(ForbiddenError):
                yield from _beyond_need(api, namespace, owner, attempts, count)


def _beyond_need(api: Api, namespace: str, owner: Owner, attempts: list[Reservation], asking: int) -> list[Reservation]:
    workload = find_workload(api, namespace, owner)
    if workload is None or workload.metadata.uid != owner.uid or not _is_settled(workload):
        return []
    spec, status = workload.spec, workload.status
    wanted, existing = (spec.parallelism, status.active) if owner.kind == JOB else (spec.replicas, status.replicas)
    if spec.completions:
        wanted = min(wanted, spec.completions - status.succeeded)
    if len(attempts) + asking + existing <= wanted:
        return []
    selector = selector_of(spec.selector.match_labels)
    listed = map(read_metadata, api.items(in_namespace(namespace, "pods"), labelSelector=selector, **LIVE_PODS))
    is_active = {pod.uid: not pod.deletion_timestamp for pod in listed if pod.owner == owner}
    unseen = [reservation for reservation in attempts if reservation.pod.uid not in is_active]
    surplus = len(unseen) + asking + sum(is_active.values()) - wanted
    return unseen[: max(0, surplus)]


def _is_settled(workload: Workload) -> bool:
    """Whether the workload's controller has caught up with its spec.

    Just after a workload was scaled down, its controller may still be making pods for the old number.
    """
    return workload.metadata.generation in (1, workload.status.observed_generation)


class Account:
    """One namespace's ledger, as this replica judges pods against it."""

    def __init__(
        self, api: Api, objects: QuotaObjects, namespace: str, store: LedgerStore, reservation_timeout: float
    ) -> None:
        self._api = api
        self._objects = objects
        self._namespace = namespace
        self._store = store
        self._timeout = reservation_timeout
        self._last_saved: Ledger | None = None
        self._first_seen: dict[str, float] = {}  # By a pod's uid. A reservation is timed on our own clock alone.
        self._lock = threading.Lock()

    def settle(self, admissions: Sequence[PodAdmission]) -> list[QuotaVerdict]:
        counter = self._counter(admissions)
        deadline = time.monotonic() + GIVE_UP_AFTER_SECONDS
        with self._lock:
            while time.monotonic() < deadline:
                if (verdicts := self._attempt(counter, admissions)) is not None:
                    return verdicts
        raise ApiError(0, f"cannot write the ledger of {self._namespace}: it keeps changing")

    def tidy(self) -> bool:
        """Drops the reservations that are no longer needed, and returns whether any remain.

        To a replica that has not seen them, old reservations would look new.
        """
        with self._lock:
            self._last_saved, stored = None, self._store.load()
            if not stored.reservations:
                return False
            _, ledger = self._review(stored, self._counter([]))
            if ledger != stored:
                self._save(ledger)
            return bool(ledger.reservations)

    def _attempt(self, counter: SlotCounter, admissions: Sequence[PodAdmission]) -> list[QuotaVerdict] | None:
        """Tries once to judge the pods and to reserve their slots. None where the ledger was not current."""
        remembered, self._last_saved = self._last_saved, None
        usage, ledger = self._review(remembered or self._store.load(), counter)
        failed = {
            reservation.pod.uid
            for reservation in failed_attempts(self._api, self._namespace, ledger.reservations, admissions)
        }
        pending = [reservation for reservation in ledger.reservations if reservation.pod.uid not in failed]
        verdicts, admitted = judge(counter, usage.volumes, (reservation.pod for reservation in pending), admissions)
        if not admitted:
            return None if remembered else verdicts  # Only a write would have proved the remembered ledger current.
        expires = time.time() + self._timeout
        added = (
            Reservation(admission.pod, expires, admission.owner.uid if admission.owner else "")
            for admission in admitted
        )
        try:
            self._save(replace(ledger, reservations=(*pending, *added)))
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            time.sleep(0 if remembered else random.uniform(0, 0.02))
            return None
        return verdicts

    def _save(self, ledger: Ledger) -> None:
        self._store.save(ledger, self._objects.namespaces.get(self._namespace))
        self._last_saved = ledger
        self._note_times(ledger)

    def _note_times(self, ledger: Ledger) -> None:
        now, uids = time.monotonic(), (reservation.pod.uid for reservation in ledger.reservations)
        self._first_seen = {uid: self._first_seen.get(uid, now) for uid in uids}

    def _counter(self, admissions: Sequence[PodAdmission]) -> SlotCounter:
        """A counter for the namespace's slot quotas.

        It reads live whatever may have been created just before these pods.
        """
        cached, live = self._objects.storage, storage_on_demand(self._api)
        quotas = slot_quotas_in(self._objects.quotas_in.get(self._namespace))
        quotas = quotas or slot_quotas_in(list_quotas(self._api, self._namespace))
        asked = {entry.claim for admission in admissions for entry in admission.pod.volumes if not entry.template}
        storage = replace(
            cached,
            claim=lambda name: cached.claim(name) or (live.claim(name) if name in asked else None),
            persistent_volume=lambda name: cached.persistent_volume(name) or live.persistent_volume(name),
        )
        return SlotCounter(quotas, storage, self._objects.default_class)

    def _review(self, ledger: Ledger, counter: SlotCounter) -> tuple[NamespaceUsage, Ledger]:
        """What the live pods use, and the ledger without the reservations that are no longer needed."""
        self._note_times(ledger)
        pods_version, usage = self._usage_as_new_as(ledger.pods_version, counter)
        versions = usage.versions
        seen = [versions[reservation.pod.uid] for reservation in ledger.reservations if reservation.pod.uid in versions]
        pending = tuple(
            reservation
            for reservation in ledger.reservations
            if reservation.pod.uid not in versions and self._is_pending(reservation)
        )
        return usage, Ledger(VERSION, pending, max([pods_version, *seen]))

    def _usage_as_new_as(self, version: int, counter: SlotCounter) -> tuple[int, NamespaceUsage]:
        if self._objects.pods.watch.version >= version:
            return version, self._objects.usage(self._namespace, counter.quotas)
        pods: list[SeenPod] = []
        for page in self._api.pages(in_namespace(self._namespace, "pods"), **LIVE_PODS):
            pods += filter(None, map(read_seen_pod, page.items or ()))
            version = min(version, int(page.metadata.version))  # Versions go back when etcd is restored.
        return version, usage_of(counter, pods)

    def _is_pending(self, reservation: Reservation) -> bool:
        if reservation.pod.uid in self._objects.departed:
            return False
        if time.monotonic() < self._first_seen[reservation.pod.uid] + self._timeout:
            return True
        # Our copy of the pods may be behind for longer than that.
        item = self._api.find(in_namespace(self._namespace, "pods", reservation.pod.name))
        live_pod = read_pod(item) if item else None
        return live_pod is not None and live_pod.uid == reservation.pod.uid


class Gate:
    def __init__(self, manager: Manager, objects: QuotaObjects, reservation_timeout: float) -> None:
        self.would_have_denied: Counter[tuple[str, ...]] = Counter()  # Pods, by namespace and quota.
        self.tidying = manager.add_worker("Ledger", self._tidy, rest=0, on_every_replica=True)
        self._timeout = reservation_timeout
        self._waiting: dict[str, list[tuple[PodAdmission, asyncio.Future[QuotaVerdict]]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

        @functools.lru_cache(maxsize=4096)
        def account(namespace: str) -> Account:
            store = LedgerStore(manager.api, manager.namespace, namespace)
            return Account(manager.api, objects, namespace, store, reservation_timeout)

        self._account = account

    async def admit(self, request: Request) -> Response:
        if request.kind["kind"] == "ResourceQuota":  # The leader's dry run, to learn that requests get this far.
            return Response(denial=DRY_RUN_DENIAL)
        if (pod := read_use(request.object or {})) is None:
            return Response()
        admission = PodAdmission(pod, request.dry_run, retrying_owner(request, pod))
        if request.namespace not in self._waiting:
            self._waiting[request.namespace] = []
            task = asyncio.create_task(self._serve(request.namespace))
            self._tasks.add(task)  # The loop itself keeps only a weak reference.
            task.add_done_callback(self._tasks.discard)
        future: asyncio.Future[QuotaVerdict] = asyncio.Future()
        self._waiting[request.namespace].append((admission, future))
        verdict = await asyncio.shield(future)
        if not request.dry_run:
            self.would_have_denied.update((request.namespace, quota) for quota in verdict.warnings)
        warnings = [f"admitted only because the mode is warn: {text}" for text in verdict.warnings.values()]
        return Response(verdict.denial, warnings)

    async def _serve(self, namespace: str) -> None:
        while batch := self._waiting[namespace]:
            self._waiting[namespace] = []
            admissions, futures = zip(*batch, strict=True)
            try:
                verdicts = await asyncio.to_thread(self._account(namespace).settle, admissions)
            except Exception as error:
                for future in futures:
                    future.set_exception(error)
            else:
                for future, verdict in zip(futures, verdicts, strict=True):
                    future.set_result(verdict)
        del self._waiting[namespace]
        self.tidying.add(namespace, self._timeout)

    def _tidy(self, namespace: str) -> None:
        if self._account(namespace).tidy():
            self.tidying.add(namespace, self._timeout / 4)
