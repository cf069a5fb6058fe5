"""Events about a namespace's quota. Each is told once, and again before it expires if its cause lasts."""

import logging
import time
from collections.abc import Hashable, Mapping

from nodeagent.kube.api import Api, ApiError
from nodeagent.kube.events import Event, post_event

log = logging.getLogger(__name__)

REPEAT_AFTER_SECONDS = 1500  # Kubernetes keeps an Event for an hour.


class Notices:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._told: dict[str, dict[Hashable, float]] = {}

    def tell(self, namespace: str, events: Mapping[Hashable, Event]) -> None:
        """`events` is all that holds of the namespace now, by cause."""
        now, earlier = time.monotonic(), self._told.pop(namespace, {})
        told = {cause: at for cause, at in earlier.items() if cause in events and now - at < REPEAT_AFTER_SECONDS}
        about = {"apiVersion": "v1", "kind": "Namespace", "name": namespace, "namespace": namespace}
        for cause in events.keys() - told:
            log.info("Namespace %s: %s", namespace, events[cause].message)
            try:
                post_event(self._api, about, events[cause])
                told[cause] = now
            except ApiError as error:
                log.warning("Cannot post an Event in %s: %s", namespace, error)
        if told:
            self._told[namespace] = told
