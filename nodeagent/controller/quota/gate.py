"""The webhook that refuses a pod over its slot quota.

Requests that wait for one namespace are judged together and recorded in one conditional write to its ledger,
which keeps the count exact across replicas.
"""

import asyncio
import functools
import random
import time
from collections.abc import Sequence
from dataclasses import replace

from nodeagent.base.objects import version_of
from nodeagent.controller.admission import Request, Response
from nodeagent.controller.cache import LIVE_PODS
from nodeagent.controller.quota.ledger import VERSION, Ledger, LedgerStore, Reservation
from nodeagent.controller.quota.objects import QuotaObjects, SeenPod, read_seen_pod
from nodeagent.controller.quota.slots import PodUse, SlotCounter, read_use, slot_quotas_in
from nodeagent.controller.quota.verdicts import Applicant, judge
from nodeagent.fleet.storage import is_live
from nodeagent.kube.api import Api, ApiError, in_namespace
from nodeagent.kube.snapshots import storage_on_demand

PROOF = "the slot quota is in force"
GIVE_UP_AFTER_SECONDS = 8  # Within the webhook's timeout.


class Gate:
    def __init__(self, api: Api, objects: QuotaObjects, own_namespace: str, reservation_timeout: float) -> None:
        self._waiting: dict[str, list[tuple[Applicant, asyncio.Future[str | None]]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

        @functools.lru_cache(maxsize=4096)
        def account(namespace: str) -> Account:
            return Account(api, objects, namespace, LedgerStore(api, own_namespace, namespace), reservation_timeout)

        self._account = account

    async def admit(self, request: Request) -> Response:
        if request.kind["kind"] == "ResourceQuota":  # The leader's dry run, to learn that requests get this far.
            return Response(refusal=PROOF)
        if (pod := read_use(request.object or {})) is None:
            return Response()
        if request.namespace not in self._waiting:
            self._waiting[request.namespace] = []
            task = asyncio.create_task(self._serve(request.namespace))
            self._tasks.add(task)  # The loop itself keeps only a weak reference.
            task.add_done_callback(self._tasks.discard)
        refusal: asyncio.Future[str | None] = asyncio.Future()
        self._waiting[request.namespace].append((Applicant(pod, request.dry_run), refusal))
        return Response(refusal=await asyncio.shield(refusal))

    async def _serve(self, namespace: str) -> None:
        while batch := self._waiting[namespace]:
            self._waiting[namespace] = []
            applicants, futures = zip(*batch, strict=True)
            try:
                refusals = await asyncio.to_thread(self._account(namespace).settle, applicants)
            except Exception as error:
                for future in futures:
                    future.set_exception(error)
            else:
                for future, refusal in zip(futures, refusals, strict=True):
                    future.set_result(refusal)
        del self._waiting[namespace]


class Account:
    """One namespace's quotas, pods and ledger."""

    def __init__(
        self, api: Api, objects: QuotaObjects, namespace: str, store: LedgerStore, reservation_timeout: float
    ) -> None:
        self._api = api
        self._objects = objects
        self._namespace = namespace
        self._store = store
        self._timeout = reservation_timeout
        self._last_saved: Ledger | None = None

    def settle(self, applicants: Sequence[Applicant]) -> list[str | None]:
        counter = self._counter(applicants)
        deadline = time.monotonic() + GIVE_UP_AFTER_SECONDS
        while time.monotonic() < deadline:
            remembered, self._last_saved = self._last_saved, None
            live, ledger = self._review(remembered or self._store.load())
            refusals, admitted = judge(counter, live, (held.pod for held in ledger.reservations), applicants)
            if not admitted:
                if remembered is None:
                    return refusals
                continue  # Only a write would have proved the remembered ledger current.
            added = (Reservation(pod, time.time() + self._timeout) for pod in admitted)
            ledger = replace(ledger, reservations=(*ledger.reservations, *added))
            try:
                self._store.save(ledger, self._objects.namespaces.get(self._namespace))
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                time.sleep(0 if remembered else random.uniform(0, 0.02))
            else:
                self._last_saved = ledger
                return refusals
        raise ApiError(0, f"cannot write the ledger of {self._namespace}: it keeps changing")

    def _counter(self, applicants: Sequence[Applicant]) -> SlotCounter:
        """Reads live whatever may have been created just before these pods."""
        cached, live = self._objects.storage, storage_on_demand(self._api)
        quotas = slot_quotas_in(self._objects.quotas_in.get(self._namespace))
        quotas = quotas or slot_quotas_in(self._api.items(in_namespace(self._namespace, "resourcequotas")))
        asked = {entry.claim for pod, _ in applicants for entry in pod.volumes if not entry.template}
        storage = replace(
            cached,
            claim=lambda name: cached.claim(name) or (live.claim(name) if name in asked else None),
            persistent_volume=lambda name: cached.persistent_volume(name) or live.persistent_volume(name),
        )
        return SlotCounter(quotas, storage, self._objects.default_class)

    def _review(self, ledger: Ledger) -> tuple[list[PodUse], Ledger]:
        """The live pods, and the ledger without the reservations that are no longer needed."""
        pods_version, pods = self._pods_as_new_as(ledger.pods_version)
        versions = {pod.use.uid: pod.version for pod in pods}
        seen = [versions[held.pod.uid] for held in ledger.reservations if held.pod.uid in versions]
        pending = tuple(held for held in ledger.reservations if held.pod.uid not in versions and self._is_pending(held))
        return [pod.use for pod in pods], Ledger(VERSION, pending, max([pods_version, *seen]))

    def _pods_as_new_as(self, version: int) -> tuple[int, list[SeenPod]]:
        if self._objects.pods.watch.version >= version:
            return version, self._objects.pods_in.get(self._namespace)
        pods: list[SeenPod] = []
        for page in self._api.pages(in_namespace(self._namespace, "pods"), **LIVE_PODS):
            pods += filter(None, map(read_seen_pod, page["items"] or ()))
            version = min(version, version_of(page))  # Versions go back when etcd is restored.
        return version, pods

    def _is_pending(self, held: Reservation) -> bool:
        if held.pod.uid in self._objects.departed:
            return False
        if time.time() < held.expires:
            return True
        # Our copy of the pods may be behind for longer than that.
        pod = self._api.find(in_namespace(self._namespace, "pods", held.pod.name))
        return pod is not None and pod["metadata"]["uid"] == held.pod.uid and is_live(pod)
