"""What each namespace's pods are charged, and which of a batch of new pods fit in its slot quotas."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from nodeagent.base.records import Record, T
from nodeagent.base.text import some_of
from nodeagent.fleet.model.pods import Owner
from nodeagent.fleet.model.storage import Storage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.quota.slots import PodUse, SlotCounter, SlotQuota

POD, CLAIM, VOLUME, CLASS = "pod", "claim", "volume", "class"
Fact = tuple[str, str]  # One of the kinds above, and an object's key.

NAMES_SHOWN = 5


class SeenPod(Record):
    key: str
    version: int
    use: PodUse


class NamespaceUsage(Record):
    volumes: Mapping[SlotQuota, set[Volume]]
    versions: Mapping[str, int]  # Each counted pod's resourceVersion, by uid.


def usage_of(counter: SlotCounter, pods: Sequence[SeenPod]) -> NamespaceUsage:
    return NamespaceUsage(counter.charges(pod.use for pod in pods), {pod.use.uid: pod.version for pod in pods})


class _Counted(Record):
    uid: str
    charges: tuple[tuple[SlotQuota, Volume], ...]
    facts: tuple[Fact, ...]  # The claims, volumes and classes that the charges rest on.


class _Tally(msgspec.Struct):
    counter: SlotCounter
    stale: set[str]  # The keys of the pods to count again.
    counted: dict[str, _Counted] = {}
    users: defaultdict[SlotQuota, Counter[Volume]] = msgspec.field(default_factory=lambda: defaultdict(Counter))
    versions: dict[str, int] = {}


class Tallies:
    """Keeps each namespace's usage. After a change, it counts again only the pods that the change concerns."""

    def __init__(self, pod: Callable[[str], SeenPod | None], pods_in: Callable[[str], Iterable[SeenPod]]) -> None:
        self._pod = pod
        self._pods_in = pods_in
        self._tallies: dict[str, _Tally] = {}
        self._pods_resting_on: dict[Fact, set[str]] = {}
        self._lock = threading.Lock()

    def changed(self, kind: str, key: str) -> None:
        """Marks the pods that rest on a changed object, to be counted again.

        Call it after the cache has taken the change.
        """
        with self._lock:
            for pod_key in [key] if kind == POD else self._pods_resting_on.get((kind, key), ()):
                if tally := self._tallies.get(pod_key.partition("/")[0]):
                    tally.stale.add(pod_key)

    def forget(self, namespace: str) -> None:
        with self._lock:
            self._forget(namespace)

    def usage(self, namespace: str, counter: SlotCounter) -> NamespaceUsage:
        """What the namespace's pods are charged. The counter must read only the cache."""
        with self._lock:
            if namespace not in self._tallies or self._tallies[namespace].counter != counter:
                self._forget(namespace)
                self._tallies[namespace] = _Tally(counter, {pod.key for pod in self._pods_in(namespace)})
            tally = self._tallies[namespace]
            while tally.stale:
                key = tally.stale.pop()
                self._remove(tally, key)
                if pod := self._pod(key):
                    self._add(tally, pod)
            return NamespaceUsage({quota: set(tally.users[quota]) for quota in counter.quotas}, dict(tally.versions))

    def _forget(self, namespace: str) -> None:
        if tally := self._tallies.pop(namespace, None):
            for key in list(tally.counted):
                self._remove(tally, key)

    def _add(self, tally: _Tally, pod: SeenPod) -> None:
        facts: set[Fact] = set()

        def noting(kind: str, find: Callable[[str], T]) -> Callable[[str], T]:
            def find_and_note(key: str) -> T:
                facts.add((kind, key))
                return find(key)

            return find_and_note

        storage = tally.counter.storage
        noted = Storage(
            noting(CLAIM, storage.claim),
            noting(VOLUME, storage.persistent_volume),
            noting(CLASS, storage.storage_class),
        )
        charged = replace(tally.counter, storage=noted).charges([pod.use])
        charges = tuple((quota, volume) for quota, volumes in charged.items() for volume in volumes)
        tally.counted[pod.key], tally.versions[pod.use.uid] = _Counted(pod.use.uid, charges, tuple(facts)), pod.version
        for quota, volume in charges:
            tally.users[quota][volume] += 1
        for fact in facts:
            self._pods_resting_on.setdefault(fact, set()).add(pod.key)

    def _remove(self, tally: _Tally, key: str) -> None:
        if (counted := tally.counted.pop(key, None)) is None:
            return
        del tally.versions[counted.uid]
        for quota, volume in counted.charges:
            tally.users[quota][volume] -= 1
            if not tally.users[quota][volume]:
                del tally.users[quota][volume]
        for fact in counted.facts:
            self._pods_resting_on[fact].remove(key)
            if not self._pods_resting_on[fact]:
                del self._pods_resting_on[fact]


class PodAdmission(Record):
    """A request to create a pod."""

    pod: PodUse
    dry_run: bool
    owner: Owner | None = None  # Given only where this may be that owner's retry.


class QuotaVerdict(Record):
    denial: str | None = None
    warnings: Mapping[str, str] = {}  # By the name of a quota that only warns.


def judge(
    counter: SlotCounter,
    in_use: Mapping[SlotQuota, set[Volume]],
    pending: Iterable[PodUse],
    admissions: Sequence[PodAdmission],
) -> tuple[list[QuotaVerdict], list[PodAdmission]]:
    """Returns each pod's verdict, and the pods to reserve slots for."""
    used = {quota: set(in_use[quota]) for quota in counter.quotas}
    reserving: dict[SlotQuota, list[str]] = {quota: [] for quota in counter.quotas}

    def reserve(pod: PodUse) -> None:
        for quota, volumes in counter.charges([pod]).items():
            used[quota] |= volumes
            if not volumes <= in_use[quota]:
                reserving[quota].append(pod.name)

    for pod in pending:
        reserve(pod)
    verdicts, admitted = [], []
    for admission in admissions:
        charges = counter.charges([admission.pod])
        requested = {quota: volumes - used[quota] for quota, volumes in charges.items()}
        exceeded = [quota for quota, new in requested.items() if new and len(used[quota]) + len(new) > quota.hard]
        texts = {quota.name: _excess(quota.name, exceeded, requested, used, reserving) for quota in exceeded}
        if denying := [quota.name for quota in exceeded if not quota.only_warns]:
            verdicts.append(QuotaVerdict(denial=texts[min(denying)]))
            continue
        verdicts.append(QuotaVerdict(warnings=texts))
        # Also a pod that adds no volume: those it shares them with may end before it is seen.
        if charges and not admission.dry_run:
            reserve(admission.pod)
            admitted.append(admission)
    return verdicts, admitted


def _excess(
    name: str,
    exceeded: Sequence[SlotQuota],
    requested: dict[SlotQuota, set[Volume]],
    used: dict[SlotQuota, set[Volume]],
    reserving: dict[SlotQuota, list[str]],
) -> str:
    quotas = sorted((quota for quota in exceeded if quota.name == name), key=lambda quota: quota.key)
    amounts = {
        "requested": [len(requested[quota]) for quota in quotas],
        "used": [len(used[quota]) for quota in quotas],
        "limited": [quota.hard for quota in quotas],
    }
    text = f"exceeded quota: {name}" + "".join(
        f", {title}: " + ",".join(f"{quota.key}={amount}" for quota, amount in zip(quotas, own, strict=True))
        for title, own in amounts.items()
    )
    if pods := sorted({pod for quota in quotas for pod in reserving[quota]}):
        text += f"; used includes pending reservations for {some_of(pods, NAMES_SHOWN)}"
    return text
