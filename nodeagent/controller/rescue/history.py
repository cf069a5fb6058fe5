"""The recent evictions, for the caps and the back-off. They are stored, so that a new leader keeps to them."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import field

from nodeagent.base.objects import Json, dig
from nodeagent.base.values import adapter, to_json, value
from nodeagent.fleet.attaching import FailedAttach
from nodeagent.kube.api import Api, in_namespace

log = logging.getLogger(__name__)

NAME, KEY, VERSION = "volume-limits-rescues", "rescues.json", 1
CAP_SECONDS = 60
FIRST_BACKOFF, LONGEST_BACKOFF = 30, 2 * 3600
FORGET_AFTER_SECONDS = 6 * 3600
MOST_CLAIMS = 2500  # With the longest names, a ConfigMap holds about 3,000.


@value
class Attempts:
    count: int
    last: float  # Unix time.

    @property
    def next_allowed(self) -> float:
        return self.last + min(FIRST_BACKOFF * 4.0 ** min(self.count - 1, 10), LONGEST_BACKOFF)


@value
class Eviction:
    node: str
    time: float


@value
class History:
    version: int = VERSION
    claims: Mapping[str, Attempts] = field(default_factory=dict)
    evictions: tuple[Eviction, ...] = ()

    def is_backing_off(self, stuck: FailedAttach, now: float) -> bool:
        return any(now < self.claims[claim].next_allowed for claim in _claims_of(stuck) if claim in self.claims)

    def recent(self, now: float) -> tuple[Eviction, ...]:
        return tuple(eviction for eviction in self.evictions if now < eviction.time + CAP_SECONDS)

    def after(self, evicted: Sequence[FailedAttach], now: float) -> "History":
        claims = {claim: each for claim, each in self.claims.items() if now < each.last + FORGET_AFTER_SECONDS}
        for claim in {claim for stuck in evicted for claim in _claims_of(stuck)}:
            claims[claim] = Attempts(claims[claim].count + 1 if claim in claims else 1, now)
        newest = sorted(claims, key=lambda claim: claims[claim].last)[-MOST_CLAIMS:]
        evictions = (*self.recent(now), *(Eviction(stuck.usage.node.name, now) for stuck in evicted))
        return History(VERSION, {claim: claims[claim] for claim in newest}, evictions)


def _claims_of(stuck: FailedAttach) -> set[str]:
    """A replacement has new ephemeral claims, so its owner stands for those."""
    owner = stuck.pod.owner.uid if stuck.pod.owner else stuck.pod.uid
    return {entry.claim if entry.claim and not entry.template else owner for entry in stuck.entries}


class HistoryStore:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._path = in_namespace(namespace, "configmaps")
        self._stored: Json = {}

    def load(self) -> History:
        self._stored = self._api.find(f"{self._path}/{NAME}") or {"metadata": {"name": NAME}}
        try:
            history: History = adapter(History).validate_json(dig(self._stored, "data", KEY) or "{}")
        except ValueError as error:
            log.warning("Starting ConfigMap %s afresh, since it is unreadable: %s", NAME, error)
            return History()
        return history

    def save(self, history: History) -> None:
        """Fails with 409 if it has changed since it was loaded, so that two leaders cannot both evict."""
        data = {KEY: json.dumps(to_json(history), separators=(",", ":"))}
        self._stored = self._api.save(self._path, self._stored | {"data": data})
