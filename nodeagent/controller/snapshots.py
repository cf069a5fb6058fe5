"""Fills a snapshot from the controller's watches."""

from collections.abc import Callable

from nodeagent.base.values import T
from nodeagent.controller.cache import Cache, Reader, View
from nodeagent.fleet.nodes import read_csinode, read_node
from nodeagent.fleet.pods import read_pod
from nodeagent.fleet.snapshot import Snapshot
from nodeagent.fleet.storage import read_claim, read_class, read_volume
from nodeagent.kube.api import CLAIMS, CSI_NODES, NODES, PERSISTENT_VOLUMES, PODS, STORAGE_CLASSES, VOLUME_ATTACHMENTS
from nodeagent.limits.attachments import read_attachment


class WatchedFleet:
    def __init__(self, cache: Cache, on_change: Callable[[], None]) -> None:
        def view(path: str, read: Reader[T]) -> View[T]:
            return cache.view(path, read, lambda *_: on_change())

        self.nodes = view(NODES, read_node)
        self.csinodes = view(CSI_NODES, read_csinode)
        self.pods = view(PODS, read_pod)
        self.claims = view(CLAIMS, read_claim)
        self.volumes = view(PERSISTENT_VOLUMES, read_volume)
        self.classes = view(STORAGE_CLASSES, read_class)
        self.attachments = view(VOLUME_ATTACHMENTS, read_attachment)

    def snapshot(self, scheduler_reads_keys: bool) -> Snapshot:
        return Snapshot(
            scheduler_reads_keys,
            nodes=self.nodes.copy(),
            csinodes=self.csinodes.copy(),
            pods=self.pods.copy(),
            claims=self.claims.copy(),
            volumes=self.volumes.copy(),
            classes=self.classes.copy(),
            attachments=self.attachments.copy(),
        )
