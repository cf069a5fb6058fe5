"""Registers rescue with the manager, and says when it runs."""

import time

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, has_taint
from nodeagent.base.values import T
from nodeagent.controller.cache import Listener
from nodeagent.controller.index import Index
from nodeagent.controller.manager import Manager
from nodeagent.controller.rescue.plan import Caps
from nodeagent.controller.rescue.rescuer import Rescuer
from nodeagent.controller.snapshots import WatchedFleet
from nodeagent.fleet.pods import refuses_rescue
from nodeagent.fleet.usage import Fleet
from nodeagent.kube.api import NAMESPACES, NODES, VOLUME_ATTACHMENTS, ApiError
from nodeagent.limits.attachments import HUNG_AFTER_SECONDS, Attachment, read_attachment
from nodeagent.rules.refusals import Refusals

WORK = "stuck pods"
REST = 0.2
LOOK_AGAIN_AFTER, LOOK_AGAIN_BEHIND_A_TAINT = 5.0, 0.3
MOST_CPU_SHARE = 0.2  # A look reads the whole fleet, which takes long in a large one.


def add_rescue(manager: Manager, refusals: Refusals, caps: Caps, dry_run: bool) -> None:
    _Schedule(manager, refusals, caps, dry_run)


def _read_pending(attachment: Json) -> Attachment | None:
    return None if dig(attachment, "status", "attached") else read_attachment(attachment)


def _read_tainted(node: Json) -> bool | None:
    return has_taint(node, names.RESCUE_TAINT) or None


class _Schedule:
    """The fleet is read only while an attach is refused or overdue, or a node has our taint."""

    def __init__(self, manager: Manager, refusals: Refusals, caps: Caps, dry_run: bool) -> None:
        cache = manager.cache
        self._manager = manager
        self._refusals = refusals
        self._is_busy = False
        self._not_before = 0.0
        self._pending: Index[Attachment] = Index(lambda _: WORK)
        self._tainted: Index[bool] = Index(lambda _: WORK)
        self._worker = manager.add_worker("Rescue", lambda _: self._run(), REST)
        self._fleet = WatchedFleet(manager.api, cache, refusals, self._fleet_changed)
        namespaces = cache.view(NAMESPACES, refuses_rescue)
        self._rescuer = Rescuer(manager.api, manager.namespace, caps, dry_run, namespaces.get)
        cache.view(VOLUME_ATTACHMENTS, _read_pending, self._noting_in(self._pending))
        cache.view(NODES, _read_tainted, self._noting_in(self._tainted))
        manager.add_resync(self._wake)
        manager.add_metrics(lambda: self._rescuer.metrics(manager.is_leader()))

    def _noting_in(self, index: Index[T]) -> Listener[T]:
        def note(key: str, old: T | None, new: T | None) -> None:
            index.update(key, old, new)
            self._wake()

        return note

    def _fleet_changed(self) -> None:
        if self._is_busy:
            self._wake()

    def _wake(self, delay: float = 0) -> None:
        self._worker.add(WORK, max(delay, self._not_before - time.monotonic()))

    def _run(self) -> None:
        pending = self._pending.get(WORK)
        was_busy = self._is_busy
        self._is_busy = any(map(self._is_suspect, pending)) or bool(self._tainted.get(WORK)) or self._rescuer.has_taints
        if self._is_busy or was_busy:
            if problem := self._manager.stale():
                raise ApiError(0, problem)
            started = time.thread_time()
            self._rescuer.act(Fleet(self._fleet.snapshot()))
            self._not_before = time.monotonic() + (time.thread_time() - started) * (1 / MOST_CPU_SHARE - 1)
        if self._rescuer.has_taints:
            self._wake(LOOK_AGAIN_BEHIND_A_TAINT)
        elif pending or self._is_busy:
            self._wake(LOOK_AGAIN_AFTER)

    def _is_suspect(self, attachment: Attachment) -> bool:
        return attachment.is_refused_as_full(self._refusals) or time.time() >= attachment.created + HUNG_AFTER_SECONDS
