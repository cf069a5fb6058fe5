"""Elects one replica to do the background work. Nothing relies on it for safety: every write is conditional."""

import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.kube.api import Api, ApiError
from nodeagent.kube.controller import leases_in
from nodeagent.kube.lease import RENEWALS_IN_A_LEASE

log = logging.getLogger(__name__)

LOOK_AT_ALL_EVERY = 1800


class Lease:
    def __init__(
        self, api: Api, namespace: str, duration: int, is_ready: Callable[[], bool], look_at_all: Callable[[], None]
    ) -> None:
        self._api = api
        self._path = leases_in(namespace)
        self._is_ready = is_ready
        self._duration = duration
        self._look_at_all = look_at_all
        self._identity = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
        self._held_until = 0.0
        self._next_look = 0.0
        self._last_change: tuple[Json | None, float] = (None, 0.0)
        self._stopping = threading.Event()
        self.thread = threading.Thread(target=self._run, name="lease", daemon=True)

    def is_held(self) -> bool:
        return time.monotonic() < self._held_until

    def release(self) -> None:
        """Lets another replica take over at once."""
        self._stopping.set()
        self.thread.join(timeout=5)

    def _run(self) -> None:
        while not self._is_ready():
            if self._stopping.wait(0.1):
                return
        is_last = False
        while not is_last:
            is_last = self._stopping.is_set()
            try:
                # A replica with a stale cache makes way, which also tells `status` where there is no other.
                self._campaign(self._identity if self._is_ready() and not is_last else "")
            except ApiError as error:
                log.log(logging.DEBUG if error.status == 409 else logging.WARNING, "Cannot hold the Lease: %s", error)
            self._stopping.wait(self._duration / RENEWALS_IN_A_LEASE)

    def _campaign(self, holder: str) -> None:
        started = time.monotonic()
        lease = self._api.find(f"{self._path}/{names.CONTROLLER_LEASE}")
        if lease and not self._is_available(lease["spec"]):
            self._held_until = 0
            return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": self._duration, "renewTime": now}
        self._api.save(self._path, (lease or {"metadata": {"name": names.CONTROLLER_LEASE}}) | {"spec": spec})
        was_held, self._held_until = self.is_held(), (started + self._duration * 2 / 3 if holder else 0)
        if holder and not was_held:
            log.info("This replica is now the leader")
            self._next_look = 0
        if holder and started >= self._next_look:
            self._next_look = started + LOOK_AT_ALL_EVERY
            self._look_at_all()

    def _is_available(self, spec: Json) -> bool:
        if spec != self._last_change[0]:  # Timed on our own clock, since the holder's may differ.
            self._last_change = (spec, time.monotonic())
        has_lapsed = time.monotonic() - self._last_change[1] > spec.get("leaseDurationSeconds", 0)
        return has_lapsed or spec.get("holderIdentity", "") in ("", self._identity)
