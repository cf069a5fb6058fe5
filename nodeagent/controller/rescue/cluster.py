"""All that rescue reads from the cluster beyond a snapshot, and all that it does to it."""

import threading
import time
from collections.abc import Iterator, Sequence

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.controller.manager import Manager
from nodeagent.controller.notices import Notices
from nodeagent.controller.rescue.history import HistoryStore
from nodeagent.controller.rescue.owners import OWNER_PATHS, read_namespace
from nodeagent.fleet.model.owners import Owner
from nodeagent.fleet.model.pods import Pod, read_pod
from nodeagent.kube.api import NAMESPACES, PODS, VOLUME_ATTACHMENTS, ApiError, in_namespace
from nodeagent.kube.events import Event
from nodeagent.kube.node import set_taint
from nodeagent.limits.volume_attachment import Attachment, read_attachment

Task = Iterator[float]  # Work that runs beside the planning. It yields the seconds of each of its pauses.
Notice = tuple[Json, str, Event]  # An object's reference, the cause that lasts, and what to say.


class Cluster:
    def __init__(self, manager: Manager) -> None:
        self.history = HistoryStore(manager.api, manager.namespace)
        self.namespace = manager.cache.view(NAMESPACES, read_namespace).get
        self.pod = manager.cache.view(PODS, read_pod).get  # By namespace/name, as it is now.
        self._manager = manager
        self._api = manager.api
        self._notices = Notices(manager.api)
        self._telling = threading.Lock()

    def start(self, task: Task) -> None:
        def run() -> None:
            for seconds in task:
                time.sleep(seconds)

        threading.Thread(target=run, name="rescue", daemon=True).start()

    def may_evict(self) -> bool:
        return self._manager.is_leader() and not self._manager.stale()

    def owner(self, namespace: str, owner: Owner) -> Json | None:
        return self._api.find(OWNER_PATHS[owner.kind].format(namespace, owner.name))

    def attachment(self, name: str) -> Attachment | None:
        item = self._api.find(f"{VOLUME_ATTACHMENTS}/{name}")
        return None if item is None else read_attachment(item)

    def set_taint(self, node: str, present: bool) -> None:
        set_taint(self._api, node, names.RESCUE_TAINT, present)

    def evict(self, pod: Pod) -> bool:
        """Evicts the pod. Returns False where the pod has changed or gone since it was read."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid, "resourceVersion": pod.version}},
        }
        try:
            self._api.create(in_namespace(pod.namespace, "pods", f"{pod.name}/eviction"), eviction)
        except ApiError as error:
            if error.status in (404, 409):
                return False
            raise
        return True

    def post(self, about: Json, event: Event) -> None:
        self._notices.post(about, event)

    def tell(self, notices: Sequence[Notice]) -> None:
        """Posts the Events that are new, in the background. While earlier ones are being posted, it does nothing."""

        def run() -> None:
            try:
                self._notices.forget_all_but({about["uid"] for about, _, _ in notices})
                for about, cause, event in notices:
                    self._notices.tell_of(about["uid"], about, {cause: event})
            finally:
                self._telling.release()

        if self._telling.acquire(blocking=False):
            threading.Thread(target=run, name="rescue-events", daemon=True).start()
