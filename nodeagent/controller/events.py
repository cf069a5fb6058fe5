"""Events about a lasting state. Each is told once, and again before it expires if its cause lasts."""

import logging
import math
import time
from collections.abc import Container, Hashable, Mapping

from nodeagent.base.objects import Json
from nodeagent.fleet.model.pods import Pod
from nodeagent.kube.api import Api, ApiError
from nodeagent.kube.node import Event, post_event

log = logging.getLogger(__name__)

REPEAT_AFTER_SECONDS = 1500  # Kubernetes keeps an Event for an hour.


def reference_to(pod: Pod) -> Json:
    return {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}


class EventRecorder:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._told: dict[str, dict[Hashable, float]] = {}

    def record_in_namespace(self, namespace: str, events: Mapping[Hashable, Event]) -> None:
        about = {"apiVersion": "v1", "kind": "Namespace", "name": namespace, "namespace": namespace}
        self.record_lasting(namespace, about, events)

    def record_lasting(self, key: str, about: Json, events: Mapping[Hashable, Event]) -> None:
        """Posts the object's Events that are new or due again.

        `events` is all that holds of the object now, by cause.
        """
        now, earlier = time.monotonic(), self._told.pop(key, {})
        told = {cause: at for cause, at in earlier.items() if cause in events and now - at < REPEAT_AFTER_SECONDS}
        for cause in events.keys() - told:
            if self.record(about, events[cause]):
                told[cause] = now
        if told:
            self._told[key] = told

    def due_at(self, key: str, cause: Hashable) -> float:
        """When the object is next told of that cause, by the monotonic clock."""
        return self._told.get(key, {}).get(cause, -math.inf) + REPEAT_AFTER_SECONDS

    def forget_all_but(self, keys: Container[str]) -> None:
        self._told = {key: told for key, told in self._told.items() if key in keys}

    def record(self, about: Json, event: Event) -> bool:
        name = about["name"] if about["kind"] == "Namespace" else f"{about['namespace']}/{about['name']}"
        log.info("%s %s: %s", about["kind"], name, event.message)
        try:
            post_event(self._api, about, event)
        except ApiError as error:
            log.warning("Cannot post an Event in %s: %s", about["namespace"], error)
            return False
        return True
