"""The recent evictions, for the caps and the back-off. They are stored, so that a new leader keeps to them."""

import logging
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from nodeagent.base.objects import Json, dig
from nodeagent.base.records import Record
from nodeagent.base.text import mark_of
from nodeagent.fleet.model.attaches import FailedAttach
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.storage import PodVolume
from nodeagent.fleet.model.usage import Fleet
from nodeagent.kube.api import Api, in_namespace

log = logging.getLogger(__name__)

NAME, KEY, VERSION = "volume-limits-rescues", "rescues.json", 1
CAP_SECONDS = 60
FIRST_BACKOFF, LONGEST_BACKOFF = 30, 2 * 3600
EVICTED_WITHIN_SECONDS, MISSING_AFTER_SECONDS = 30, 120
FORGET_AFTER_SECONDS = 6 * 3600
MOST_CLAIMS, MOST_AWAITED = 2400, 100  # With the longest names, a ConfigMap holds little more.


class Attempts(Record):
    count: int
    last: float  # Unix time.
    node: str = ""  # The mark of the node of the last eviction.

    @property
    def next_allowed(self) -> float:
        return self.last + min(FIRST_BACKOFF * 4.0 ** min(self.count - 1, 10), LONGEST_BACKOFF)


class Eviction(Record):
    node: str
    time: float


class Awaited(Record):
    """The replacements that one owner has yet to make."""

    namespace: str
    kind: str
    name: str
    evicted: tuple[str, ...]  # The pods' uids.
    since: float
    created_from: float  # Its pods from then on are replacements.

    def is_missing(self, now: float) -> bool:
        return now >= self.since + MISSING_AFTER_SECONDS

    def without(self, uids: Container[str]) -> "Awaited":
        return replace(self, evicted=tuple(uid for uid in self.evicted if uid not in uids))

    def is_over(self, pods: Sequence[Pod], now: float) -> bool:
        """Whether the wait is over: the replacements have come, or are given up.

        `pods` are the owner's. A pod that is still there was never evicted, as when a leader has died.
        """
        is_late = now >= self.since + EVICTED_WITHIN_SECONDS
        stayed = {pod.uid for pod in pods if is_late and not pod.is_terminating}
        replacements = sum(pod.created >= self.created_from for pod in pods)
        return replacements >= len(self.without(stayed).evicted) or now >= self.since + FORGET_AFTER_SECONDS


class History(Record):
    version: int = VERSION
    claims: Mapping[str, Attempts] = {}
    evictions: tuple[Eviction, ...] = ()
    awaited: Mapping[str, Awaited] = {}  # By the owner's uid.

    def is_backing_off(self, stuck: FailedAttach, now: float, longest: float = LONGEST_BACKOFF) -> bool:
        attempts = (self.claims[claim] for claim in _claims_of([stuck]) if claim in self.claims)
        return any(now < min(attempt.next_allowed, attempt.last + longest) for attempt in attempts)

    def has_come_back(self, stuck: FailedAttach) -> bool:
        """Whether the pod is on the node from which it was last evicted."""
        nodes = {self.claims[claim].node for claim in _claims_of([stuck]) if claim in self.claims}
        return nodes == {mark_of(stuck.usage.node.name)}

    def recent(self, now: float) -> tuple[Eviction, ...]:
        return tuple(eviction for eviction in self.evictions if now < eviction.time + CAP_SECONDS)

    def after(self, fleet: Fleet, evicted: Sequence[FailedAttach]) -> "History":
        now = fleet.snapshot.taken_at
        claims = {
            claim: attempts for claim, attempts in self.claims.items() if now < attempts.last + FORGET_AFTER_SECONDS
        }
        nodes = {claim: stuck.usage.node.name for stuck in evicted for claim in sorted(_claims_of([stuck]))}
        for claim, node in nodes.items():
            claims[claim] = Attempts(claims[claim].count + 1 if claim in claims else 1, now, mark_of(node))
        newest = sorted(claims, key=lambda claim: claims[claim].last)[-MOST_CLAIMS:]
        evictions = (*self.recent(now), *(Eviction(stuck.usage.node.name, now) for stuck in evicted))
        awaited = list((dict(self.awaited) | _awaited_after(fleet, evicted)).items())[-MOST_AWAITED:]
        return History(VERSION, {claim: claims[claim] for claim in newest}, evictions, dict(awaited))

    def without(self, not_evicted: Sequence[FailedAttach]) -> "History":
        """Takes back the record of evictions that did not happen after all."""
        claims, evictions = dict(self.claims), list(self.evictions)
        awaited = {uid: owner.without({stuck.pod.uid for stuck in not_evicted}) for uid, owner in self.awaited.items()}
        for claim in _claims_of(not_evicted) & claims.keys():
            # The earlier eviction's time is lost, but its back-off was over.
            claims[claim] = Attempts(claims[claim].count - 1, claims[claim].last - LONGEST_BACKOFF)
        for stuck in not_evicted:
            if own := [eviction for eviction in evictions if eviction.node == stuck.usage.node.name]:
                evictions.remove(own[-1])
        return History(
            VERSION,
            {claim: attempts for claim, attempts in claims.items() if attempts.count > 0},
            tuple(evictions),
            {uid: owner for uid, owner in awaited.items() if owner.evicted},
        )

    def as_of(self, fleet: Fleet) -> "History":
        """The history without the back-off of rescues that worked, and without the replacements that came.

        No time in it is in the future.
        """
        now = fleet.snapshot.taken_at
        claims = {claim: replace(attempts, last=min(attempts.last, now)) for claim, attempts in self.claims.items()}
        worked = _claims_that_run(fleet, claims)
        return History(
            self.version,
            {claim: attempts for claim, attempts in claims.items() if claim not in worked},
            tuple(Eviction(eviction.node, min(eviction.time, now)) for eviction in self.evictions),
            {
                uid: replace(owner, since=min(owner.since, now), created_from=min(owner.created_from, now))
                for uid, owner in self.awaited.items()
                if not owner.is_over(fleet.pods_of(uid), now)
            },
        )


def _claims_of(stuck_pods: Iterable[FailedAttach]) -> set[str]:
    return {_claim_of(stuck.pod, entry) for stuck in stuck_pods for entry in stuck.entries}


def _claim_of(pod: Pod, entry: PodVolume) -> str:
    """The name under which the history keeps a pod's claim.

    A replacement has new ephemeral claims, so its owner stands for them.
    """
    if entry.claim and not entry.template:
        return entry.claim
    return pod.owner.uid if pod.owner else pod.uid


def _claims_that_run(fleet: Fleet, claims: Mapping[str, Attempts]) -> set[str]:
    """The claims that have had new pods since their last eviction, all of which have started."""
    oldest = math.floor(min((attempts.last for attempts in claims.values()), default=fleet.snapshot.taken_at))
    new_pods: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in (pod for pod in (fleet.snapshot.pods or {}).values() if pod.created >= oldest):
        for claim in {_claim_of(pod, entry) for entry in pod.volumes} & claims.keys():
            if pod.created >= math.floor(claims[claim].last):
                new_pods[claim].append(pod)
    return {claim for claim, pods in new_pods.items() if all(pod.has_started for pod in pods)}


def _awaited_after(fleet: Fleet, evicted: Sequence[FailedAttach]) -> dict[str, Awaited]:
    now, awaited = fleet.snapshot.taken_at, dict[str, Awaited]()
    for pod in (stuck.pod for stuck in evicted):
        if pod.owner:
            uid = pod.owner.uid
            # By the API server's own clock where that is possible. Its timestamps are in whole seconds.
            created_from = min(max(sibling.created for sibling in fleet.pods_of(uid)) + 1, math.floor(now))
            pods = (*awaited[uid].evicted, pod.uid) if uid in awaited else (pod.uid,)
            awaited[uid] = Awaited(pod.namespace, pod.owner.kind, pod.owner.name[:253], pods, now, created_from)
    return awaited


def decode(text: str) -> History:
    return msgspec.json.decode(text, type=History, strict=False)


def encode(history: History) -> str:
    return msgspec.json.encode(history).decode()


class HistoryStore:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._path = in_namespace(namespace, "configmaps")
        self._stored: Json = {}

    def load(self) -> History:
        self._stored = self._api.find(f"{self._path}/{NAME}") or {"metadata": {"name": NAME}}
        try:
            return decode(dig(self._stored, "data", KEY) or "{}")
        except (ValueError, RecursionError) as error:
            log.warning("Resetting the ConfigMap %s, since it is unreadable: %s", NAME, error)
            return History()

    def save(self, history: History) -> None:
        """Writes the history.

        Fails with 409 if the history has changed since it was loaded, so that two leaders cannot both evict.
        """
        self._stored = self._api.save(self._path, self._stored | {"data": {KEY: encode(history)}})
