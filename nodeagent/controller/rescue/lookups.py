"""Reads pods' owners beside the planning, so that a slow or a failing request holds up only that owner's pods."""

from collections.abc import Callable
from dataclasses import dataclass

from nodeagent.base.clock import Clock
from nodeagent.base.objects import Json
from nodeagent.controller.rescue import holds
from nodeagent.controller.rescue.cluster import Cluster, Task
from nodeagent.controller.rescue.holds import Hold
from nodeagent.controller.rescue.owners import OWNER_PATHS, objection_of_owner
from nodeagent.fleet.model.owners import Owner
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.kube.api import ApiError

READ_AGAIN_AFTER, FORGET_AFTER = 30, 300
MOST_AT_ONCE = 16


@dataclass(frozen=True)
class _Lookup:
    at: float
    owner: Json | None = None
    error: ApiError | None = None


class OwnerLookups:
    def __init__(self, cluster: Cluster, clock: Clock, wake: Callable[[], None]) -> None:
        self._cluster = cluster
        self._clock = clock
        self._wake = wake
        self._lookups: dict[tuple[str, Owner], _Lookup] = {}  # By the pod's namespace, and its reference.
        self._under_way: set[tuple[str, Owner]] = set()

    def objection(self, fleet: Fleet, pod: Pod) -> Hold | None:
        """Why the pod's owner stands in the way of an eviction, or None.

        It goes by the last lookup, which may be old: the owner is read again before an eviction.
        """
        if pod.owner is None or pod.owner.kind not in OWNER_PATHS:
            return None
        lookup = self._lookup(pod.namespace, pod.owner)
        if lookup is None:
            return holds.OWNER_UNREAD
        if lookup.error:
            return holds.failed(lookup.error)
        return objection_of_owner(pod, pod.owner, lookup.owner, fleet.pods_of(pod.owner.uid))

    def is_gone(self, namespace: str, owner: Owner) -> bool | None:
        """Whether the owner is gone, or None until it has been read.

        A kind that cannot be read is taken to be there.
        """
        if owner.kind not in OWNER_PATHS:
            return False
        lookup = self._lookup(namespace, owner)
        if lookup is None:
            return None
        return not lookup.error and (lookup.owner is None or lookup.owner["metadata"]["uid"] != owner.uid)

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
            self._cluster.start(self._read(namespace, owner, is_first=lookup is None))
        return lookup

    def _read(self, namespace: str, owner: Owner, is_first: bool) -> Task:
        yield 0
        try:
            self._lookups[namespace, owner] = _Lookup(self._clock.monotonic(), self._cluster.owner(namespace, owner))
        except ApiError as error:
            self._lookups[namespace, owner] = _Lookup(self._clock.monotonic(), error=error)
        finally:
            self._under_way.discard((namespace, owner))
        if is_first:
            self._wake()
