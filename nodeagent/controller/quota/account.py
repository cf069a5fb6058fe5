"""One namespace's quotas, pods and ledger."""

import random
import threading
import time
from collections.abc import Sequence
from dataclasses import replace

from nodeagent.controller.cache import LIVE_PODS
from nodeagent.controller.quota.ledger import VERSION, Ledger, LedgerStore, Reservation
from nodeagent.controller.quota.objects import QuotaObjects, read_seen_pod
from nodeagent.controller.quota.retries import failed_attempts
from nodeagent.fleet.model.pods import is_live
from nodeagent.kube.api import Api, ApiError, in_namespace
from nodeagent.kube.node_snapshot import storage_on_demand
from nodeagent.quota.slots import SlotCounter, slot_quotas_in
from nodeagent.quota.tally import SeenPod, Usage, usage_of
from nodeagent.quota.verdicts import Applicant, QuotaVerdict, judge

GIVE_UP_AFTER_SECONDS = 8  # Within the webhook's timeout.


class Account:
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

    def settle(self, applicants: Sequence[Applicant]) -> list[QuotaVerdict]:
        counter = self._counter(applicants)
        deadline = time.monotonic() + GIVE_UP_AFTER_SECONDS
        with self._lock:
            while time.monotonic() < deadline:
                if (verdicts := self._attempt(counter, applicants)) is not None:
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

    def _attempt(self, counter: SlotCounter, applicants: Sequence[Applicant]) -> list[QuotaVerdict] | None:
        """Tries once to judge the applicants and to reserve their slots. None where the ledger was not current."""
        remembered, self._last_saved = self._last_saved, None
        usage, ledger = self._review(remembered or self._store.load(), counter)
        failed = {held.pod.uid for held in failed_attempts(self._api, self._namespace, ledger.reservations, applicants)}
        pending = [held for held in ledger.reservations if held.pod.uid not in failed]
        verdicts, admitted = judge(counter, usage.volumes, (held.pod for held in pending), applicants)
        if not admitted:
            return None if remembered else verdicts  # Only a write would have proved the remembered ledger current.
        expires = time.time() + self._timeout
        added = (Reservation(each.pod, expires, each.owner.uid if each.owner else "") for each in admitted)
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
        now, uids = time.monotonic(), (held.pod.uid for held in ledger.reservations)
        self._first_seen = {uid: self._first_seen.get(uid, now) for uid in uids}

    def _counter(self, applicants: Sequence[Applicant]) -> SlotCounter:
        """A counter for the namespace's slot quotas.

        It reads live whatever may have been created just before these pods.
        """
        cached, live = self._objects.storage, storage_on_demand(self._api)
        quotas = slot_quotas_in(self._objects.quotas_in.get(self._namespace))
        quotas = quotas or slot_quotas_in(self._api.items(in_namespace(self._namespace, "resourcequotas")))
        asked = {entry.claim for each in applicants for entry in each.pod.volumes if not entry.template}
        storage = replace(
            cached,
            claim=lambda name: cached.claim(name) or (live.claim(name) if name in asked else None),
            persistent_volume=lambda name: cached.persistent_volume(name) or live.persistent_volume(name),
        )
        return SlotCounter(quotas, storage, self._objects.default_class)

    def _review(self, ledger: Ledger, counter: SlotCounter) -> tuple[Usage, Ledger]:
        """What the live pods use, and the ledger without the reservations that are no longer needed."""
        self._note_times(ledger)
        pods_version, usage = self._usage_as_new_as(ledger.pods_version, counter)
        versions = usage.versions
        seen = [versions[held.pod.uid] for held in ledger.reservations if held.pod.uid in versions]
        pending = tuple(held for held in ledger.reservations if held.pod.uid not in versions and self._is_pending(held))
        return usage, Ledger(VERSION, pending, max([pods_version, *seen]))

    def _usage_as_new_as(self, version: int, counter: SlotCounter) -> tuple[int, Usage]:
        if self._objects.pods.watch.version >= version:
            return version, self._objects.usage(self._namespace, counter.quotas)
        pods: list[SeenPod] = []
        for page in self._api.pages(in_namespace(self._namespace, "pods"), **LIVE_PODS):
            pods += filter(None, map(read_seen_pod, page.items or ()))
            version = min(version, int(page.metadata.version))  # Versions go back when etcd is restored.
        return version, usage_of(counter, pods)

    def _is_pending(self, held: Reservation) -> bool:
        if held.pod.uid in self._objects.departed:
            return False
        if time.monotonic() < self._first_seen[held.pod.uid] + self._timeout:
            return True
        # Our copy of the pods may be behind for longer than that.
        pod = self._api.find(in_namespace(self._namespace, "pods", held.pod.name))
        return pod is not None and pod["metadata"]["uid"] == held.pod.uid and is_live(pod)
