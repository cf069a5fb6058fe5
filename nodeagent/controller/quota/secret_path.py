"""Keeps a secret in the paths of quota's webhooks, so that only the API server can call them.

A path is all that the API server sends to a webhook with no change to its own flags. The chart leaves the paths out,
since its renderings must not differ. The API server quotes the path when a call fails, so each leader replaces it.
"""

import asyncio
import hmac
import logging
import math
import re
import secrets
import threading
import time
from collections.abc import Sequence

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, name_of, version_of
from nodeagent.base.schema import Reader
from nodeagent.controller.manager import Manager
from nodeagent.fleet.model.pods import PodObject
from nodeagent.kube.api import PODS, STRATEGIC, VALIDATING_WEBHOOKS, ApiError, in_namespace
from nodeagent.kube.installed import QUOTA_WEBHOOK_MARKER

log = logging.getLogger(__name__)

SLOTS_PATH, CHECK_PATH = "/slots", "/check"
NO_SECRET = ""  # The bare paths, which are all that a replica of release 0.2 serves.
OLD_SECRET_LASTS = 10.0  # Each API server takes a moment to see a new path.
RECONCILE_EVERY = 60.0
_FLAG = "--quota-webhook-configuration"
_CONTROLLER_LABELS = {"app.kubernetes.io/name": names.PRODUCT, "app.kubernetes.io/component": "controller"}


def without_secret(message: str) -> str:
    return re.sub(rf"({SLOTS_PATH}|{CHECK_PATH})/[0-9a-f]{{32}}", r"\1/SECRET", message)


def _secrets_in(configuration: Json | None) -> set[str | None]:
    """None stands for a webhook that has no path."""
    paths = (dig(webhook, "clientConfig", "service", "path") for webhook in dig(configuration, "webhooks") or ())
    return {path.removeprefix("/").partition("/")[2] if path else None for path in paths}


def _paths_with(secret: str, webhooks: Sequence[Json]) -> list[Json]:
    def path_of(name: str) -> str:
        return f"{CHECK_PATH if name.startswith('checks.') else SLOTS_PATH}/{secret}".removesuffix("/")

    return [
        {"name": webhook["name"], "clientConfig": {"service": {"path": path_of(webhook["name"])}}}
        for webhook in webhooks
    ]


class SecretPath:
    def __init__(self, manager: Manager, configuration_name: str) -> None:
        self._manager = manager
        self._name = configuration_name
        self._path = f"{VALIDATING_WEBHOOKS}/{configuration_name}"
        self._valid_until: dict[str, float] = {}  # By secret.
        self._read_at = -math.inf
        self._reading = threading.Lock()
        self._catching_up = asyncio.Lock()
        self._old_replicas: set[str] = set()
        self._must_replace = False
        self._worker = manager.add_worker("Webhook paths of", self._keep, rest=0, on_every_replica=True)
        selector = f"metadata.name={configuration_name}"
        manager.cache.optional_view(VALIDATING_WEBHOOKS, version_of, self._changed, fieldSelector=selector)
        manager.cache.view(PODS, Reader(PodObject, self._read_old_replica), self._old_replica_changed)
        manager.add_resync(self._replace)
        self._changed()

    async def accepts(self, secret: str) -> bool:
        """Whether the webhook configuration has this secret, or had it a moment ago."""
        arrived_at = time.monotonic()
        if self._knows(secret):
            return True
        async with self._catching_up:  # The API server may be ahead of us. Calls that wait here share one reading.
            if self._read_at < arrived_at:
                await asyncio.to_thread(self._read)
        return self._knows(secret)

    def _knows(self, secret: str) -> bool:
        valid = (known for known, until in self._valid_until.items() if time.monotonic() < until)
        return any(hmac.compare_digest(known.encode(), secret.encode(errors="replace")) for known in valid)

    def _read(self) -> Json | None:
        """Returns the webhook configuration, and notes its secrets."""
        with self._reading:
            now = time.monotonic()
            old = {
                secret: min(until, now + OLD_SECRET_LASTS) for secret, until in self._valid_until.items() if now < until
            }
            try:
                configuration = self._manager.api.find(self._path)
                current = _secrets_in(configuration)
            except ApiError as error:
                if error.status != 403:
                    raise
                # Only a chart that has the bare paths withholds this permission, and its pods must not be refused.
                log.warning("Anyone can call quota's webhooks, since their configuration cannot be read: %s", error)
                configuration, current = None, {NO_SECRET, *old}
            self._valid_until = old | {secret: math.inf for secret in current if secret is not None}
            self._read_at = now
        return configuration

    def _read_old_replica(self, pod: PodObject) -> bool | None:
        """True for a pod of the controller that serves only the bare paths."""
        is_controller = _CONTROLLER_LABELS.items() <= pod.metadata.labels.items()
        if pod.metadata.namespace != self._manager.namespace or not is_controller:
            return None
        words = (word for container in pod.spec.containers for word in container.args)
        return None if any(word.startswith(_FLAG) for word in words) else True

    def _old_replica_changed(self, key: str, _old: bool | None, is_old: bool | None) -> None:
        if is_old:
            self._old_replicas.add(key)
        else:
            self._old_replicas.discard(key)
        self._changed()

    def _replace(self) -> None:
        self._must_replace = True
        self._changed()

    def _changed(self, *_: object) -> None:
        self._worker.add(self._name)

    def _keep(self, name: str) -> None:
        is_ready = not self._manager.unready()
        self._worker.add(name, RECONCILE_EVERY if is_ready else 0.1)
        if not is_ready or (configuration := self._read()) is None:
            return
        if (secret := self._next_secret(_secrets_in(configuration))) is not None:
            configuration = self._patch(configuration, webhooks=_paths_with(secret, configuration["webhooks"]))
            self._must_replace = False
            log.info("Gave quota's webhooks %s", "a new secret path" if secret else "the paths that release 0.2 serves")
        self._disown_paths(configuration)
        if self._manager.is_leader():
            self._keep_marker(configuration)

    def _next_secret(self, current: set[str | None]) -> str | None:
        """The secret to write, or None to write nothing. Any replica fills in missing paths, since pods wait."""
        if self._old_replicas:
            return None if current == {NO_SECRET} else NO_SECRET
        is_due = self._manager.is_leader() and (self._must_replace or NO_SECRET in current)
        return secrets.token_hex(16) if is_due or None in current else None

    def _disown_paths(self, configuration: Json) -> None:
        """A field that has no manager is kept by a server-side apply that omits it, and yields to one that sets it."""
        records = configuration["metadata"].get("managedFields") or []
        others = [record for record in records if record.get("manager") != self._manager.api.field_manager]
        if others and others != records:
            self._patch(configuration, metadata={"managedFields": others})

    def _patch(self, configuration: Json, **fields: object) -> Json:
        patch: Json = {"metadata": {}, **fields}
        patch["metadata"]["resourceVersion"] = configuration["metadata"]["resourceVersion"]
        return self._manager.api.patch(self._path, patch, STRATEGIC)

    def _keep_marker(self, configuration: Json) -> None:
        """Kubernetes deletes the marker with the configuration, for those who may not read the configuration."""
        api, config_maps = self._manager.api, in_namespace(self._manager.namespace, "configmaps")
        owner = {field: configuration[field] for field in ("apiVersion", "kind")}
        owners = [owner | {"name": name_of(configuration), "uid": configuration["metadata"]["uid"]}]
        marker = api.find(f"{config_maps}/{QUOTA_WEBHOOK_MARKER}")
        if dig(marker, "metadata", "ownerReferences") != owners:
            metadata = {"name": QUOTA_WEBHOOK_MARKER, "resourceVersion": dig(marker, "metadata", "resourceVersion")}
            api.save(config_maps, {"metadata": metadata | {"ownerReferences": owners}})
