"""A namespace's pods that were admitted and may not be visible yet, in a ConfigMap that tenants cannot write."""

import json
import logging

from pydantic import Field

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, owner_reference
from nodeagent.base.values import adapter, to_json, value
from nodeagent.kube.api import Api, in_namespace
from nodeagent.quota.slots import PodUse

log = logging.getLogger(__name__)

VERSION = 1
KEY = "ledger.json"


@value
class Reservation:
    pod: PodUse
    expires: float  # Unix time. Nothing goes by it, but a replica of 0.2 discards a ledger that lacks it.
    owner: str = Field(default="", exclude_if=lambda uid: not uid)  # The uid of a workload that retries.


@value
class Ledger:
    version: int
    reservations: tuple[Reservation, ...]
    # Reservations were dropped because their pods were seen. A copy of the pods older than this may lack those.
    pods_version: int


EMPTY = Ledger(VERSION, (), 0)
LOST = Ledger(VERSION, (), 2**63)  # No copy of the pods is new enough.


def decode(text: str) -> Ledger:
    ledger: Ledger = adapter(Ledger).validate_json(text)
    if ledger.version != VERSION:
        raise ValueError(f"it has version {ledger.version}, and this release reads {VERSION}")
    return ledger


def encode(ledger: Ledger) -> str:
    return json.dumps(to_json(ledger), separators=(",", ":"), sort_keys=True)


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
            log.warning("Starting ConfigMap %s afresh, since it is unreadable: %s", self._name, error)
            return LOST

    def save(self, ledger: Ledger, owner: Json | None) -> None:
        """Writes the ledger, which goes when its Namespace does.

        Fails with 409 or 404 if the ledger has changed since it was loaded or saved.
        """
        metadata = {
            "name": self._name,
            "labels": {names.LEDGER_LABEL: "true"},
            "resourceVersion": self._version,
            "ownerReferences": [owner_reference("Namespace", owner)] if owner else None,
        }
        saved = self._api.save(self._path, {"metadata": metadata, "data": {KEY: encode(ledger)}})
        self._version = saved["metadata"]["resourceVersion"]
