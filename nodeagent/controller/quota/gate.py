"""The webhook that denies a pod over its slot quota.

Requests that wait for one namespace are judged together and recorded in one conditional write to its ledger,
which keeps the count exact across replicas.
"""

import asyncio
import functools
from collections import Counter

from nodeagent.controller.admission import Request, Response
from nodeagent.controller.manager import Manager
from nodeagent.controller.quota.account import Account
from nodeagent.controller.quota.ledger import LedgerStore
from nodeagent.controller.quota.objects import QuotaObjects
from nodeagent.controller.quota.retries import retrying_owner
from nodeagent.quota.slots import read_use
from nodeagent.quota.verdicts import Applicant, QuotaVerdict

PROOF = "the slot quota is in force"


class Gate:
    def __init__(self, manager: Manager, objects: QuotaObjects, reservation_timeout: float) -> None:
        self.would_have_denied: Counter[tuple[str, ...]] = Counter()  # Pods, by namespace and quota.
        self.tidying = manager.add_worker("Ledger", self._tidy, rest=0, on_every_replica=True)
        self._timeout = reservation_timeout
        self._waiting: dict[str, list[tuple[Applicant, asyncio.Future[QuotaVerdict]]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

        @functools.lru_cache(maxsize=4096)
        def account(namespace: str) -> Account:
            store = LedgerStore(manager.api, manager.namespace, namespace)
            return Account(manager.api, objects, namespace, store, reservation_timeout)

        self._account = account

    async def admit(self, request: Request) -> Response:
        if request.kind["kind"] == "ResourceQuota":  # The leader's dry run, to learn that requests get this far.
            return Response(denial=PROOF)
        if (pod := read_use(request.object or {})) is None:
            return Response()
        applicant = Applicant(pod, request.dry_run, retrying_owner(request, pod))
        if request.namespace not in self._waiting:
            self._waiting[request.namespace] = []
            task = asyncio.create_task(self._serve(request.namespace))
            self._tasks.add(task)  # The loop itself keeps only a weak reference.
            task.add_done_callback(self._tasks.discard)
        future: asyncio.Future[QuotaVerdict] = asyncio.Future()
        self._waiting[request.namespace].append((applicant, future))
        denial, warnings = await asyncio.shield(future)
        if not request.dry_run:
            self.would_have_denied.update((request.namespace, quota) for quota in warnings)
        return Response(denial, [f"admitted only because the mode is warn: {text}" for text in warnings.values()])

    async def _serve(self, namespace: str) -> None:
        while batch := self._waiting[namespace]:
            self._waiting[namespace] = []
            applicants, futures = zip(*batch, strict=True)
            try:
                verdicts = await asyncio.to_thread(self._account(namespace).settle, applicants)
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
