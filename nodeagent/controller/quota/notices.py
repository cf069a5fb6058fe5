"""Events about a namespace's quota, each told once while its cause lasts."""

import logging
from collections.abc import Hashable, Mapping

from nodeagent.kube.api import Api, ApiError
from nodeagent.kube.events import Event, post_event

log = logging.getLogger(__name__)


class Notices:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._told: dict[str, set[Hashable]] = {}

    def tell(self, namespace: str, events: Mapping[Hashable, Event]) -> None:
        """`events` is all that holds of the namespace now, by cause."""
        told = self._told.pop(namespace, set()) & events.keys()
        about = {"apiVersion": "v1", "kind": "Namespace", "name": namespace, "namespace": namespace}
        for cause in events.keys() - told:
            log.info("Namespace %s: %s", namespace, events[cause].message)
            try:
                post_event(self._api, about, events[cause])
                told.add(cause)
            except ApiError as error:
                log.warning("Cannot post an Event in %s: %s", namespace, error)
        if told:
            self._told[namespace] = told
