"""The webhook that gives a new pod its slot requests. It never refuses one."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import Metric

from nodeagent.base.keys import slot_resource
from nodeagent.base.metrics import by_label, gauge
from nodeagent.base.objects import Json
from nodeagent.base.schema import typed
from nodeagent.base.text import printable
from nodeagent.base.values import T
from nodeagent.controller.admission import Request, Response
from nodeagent.controller.cache import View
from nodeagent.controller.karpenter.objects import KarpenterObjects, why_stale
from nodeagent.controller.manager import Manager
from nodeagent.fleet.karpenter.pauses import pauses_in
from nodeagent.fleet.karpenter.requests import (
    ClaimAndAccess,
    VolumeCounter,
    is_bound_for_agentless_nodes,
    is_passed_over,
    read_claim_and_access,
)
from nodeagent.fleet.model.claims import default_class_among, read_class
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.volumes import read_volume
from nodeagent.kube.api import CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES
from nodeagent.kube.node_snapshot import claims_in

log = logging.getLogger(__name__)

LOOK_EVERY = 10.0
FindNamed = Callable[[str, str], Json | None]  # Takes a collection's path and a name.


class _NotInCacheError(Exception):
    pass


def _give_up(_collection: str, _name: str) -> None:
    raise _NotInCacheError


class SlotRequests:
    def __init__(self, manager: Manager, objects: KarpenterObjects) -> None:
        self._api = manager.api
        self._objects = objects
        self._claims = manager.cache.view(CLAIMS, read_claim_and_access)
        self._volumes = manager.cache.view(PERSISTENT_VOLUMES, read_volume)
        self._classes = manager.cache.view(STORAGE_CLASSES, read_class)
        self._pauses: Mapping[str, str | None] = {}  # By CSI driver, why its requests are paused, if they are.
        self._looked_at = 0.0
        self._agentless_nodes: list[Node] = []
        self._other_nodes: list[Node] = []

    def look(self) -> None:
        """Works out which CSI drivers' requests are safe to add, until the next look."""
        snapshot = self._objects.snapshot(time.time() + LOOK_EVERY)
        self._agentless_nodes = [node for node in snapshot.nodes.values() if not node.expects_agent]
        self._other_nodes = [node for node in snapshot.nodes.values() if node.expects_agent]
        old, self._pauses = self._pauses, pauses_in(snapshot)
        self._looked_at = time.monotonic()
        for driver, why in self._pauses.items():
            if driver not in old or why != old[driver]:
                log.info("Slot requests for %s are %s", driver, printable(f"paused: {why}") if why else "on")

    def metrics(self) -> Iterator[Metric]:
        is_paused = {driver: not self._may_request(driver) for driver in self._pauses}
        yield gauge("slot_requests_paused", "1 while new pods get no slot request.", ["driver"], by_label(is_paused))

    async def admit(self, request: Request) -> Response:
        item = request.object or {}
        pod = typed(item, PodObject)
        if not any(map(self._may_request, self._pauses)) or not pod.spec.containers or is_passed_over(pod):
            return Response()
        if is_bound_for_agentless_nodes(pod, self._agentless_nodes, self._other_nodes):
            return Response()
        try:
            volumes = self._counter(_give_up).by_driver(pod)
        except _NotInCacheError:  # A StatefulSet makes a pod within milliseconds of its claims.
            volumes = await asyncio.to_thread(self._counter(self._api.find_named).by_driver, pod)

        # After a second call or a restore from a backup, it has the request, perhaps behind an injected sidecar.
        amounts = {slot_resource(driver): str(count) for driver, count in volumes.items() if self._may_request(driver)}
        missing = {name: amount for name, amount in amounts.items() if name not in pod.constraints().slot_resources}
        return Response(patch=[_added_to_first_container(item, missing)]) if missing else Response()

    def _may_request(self, driver: str) -> bool:
        is_current = time.monotonic() - self._looked_at < 2 * LOOK_EVERY and not why_stale([self._objects.overlays])
        return is_current and driver in self._pauses and not self._pauses[driver]

    def _counter(self, find_named: FindNamed) -> VolumeCounter:
        """A counter that reads the cache, and calls `find_named` for what that lacks."""

        def find(view: View[T], key: str, collection: str, read: Callable[[Json], T]) -> T | None:
            if (cached := view.get(key)) is not None:
                return cached
            item = find_named(collection, key.rpartition("/")[2])
            return read(item) if item else None

        def claim(key: str) -> ClaimAndAccess | None:
            return find(self._claims, key, claims_in(key.partition("/")[0]), read_claim_and_access)

        return VolumeCounter(
            claim,
            lambda name: find(self._volumes, name, PERSISTENT_VOLUMES, read_volume),
            lambda name: find(self._classes, name, STORAGE_CLASSES, read_class),
            default_class_among(self._classes.copy()),
        )


def _added_to_first_container(pod: Json, amounts: Mapping[str, str]) -> Json:
    """The patch. An extended resource needs a limit that equals its request, and has no part in the QoS class."""
    resources = pod["spec"]["containers"][0].get("resources") or {}
    sides = {side: {**(resources.get(side) or {}), **amounts} for side in ("requests", "limits")}
    return {"op": "add", "path": "/spec/containers/0/resources", "value": resources | sides}
