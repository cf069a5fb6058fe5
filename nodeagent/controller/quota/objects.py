"""What quota reads from the cache, and which namespaces and projects each change concerns."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from nodeagent.base import names
from nodeagent.base.schema import ApiObject, reader_of
from nodeagent.controller.cache import Cache, Index
from nodeagent.fleet.model.storage import Storage, StorageClass, default_class_among, read_claim, read_class
from nodeagent.fleet.model.volumes import PersistentVolume, read_volume
from nodeagent.kube.api import (
    CLAIMS,
    NAMESPACES,
    NODES,
    PERSISTENT_VOLUMES,
    PODS,
    PROJECT_QUOTAS,
    RESOURCE_QUOTAS,
    STORAGE_CLASSES,
    Api,
    in_namespace,
)
from nodeagent.kube.lists import decoder_of
from nodeagent.quota.objects import NamespaceObject, ResourceQuota, project_of, read_namespace, read_project, read_quota
from nodeagent.quota.projects import read_published
from nodeagent.quota.slots import ScopedPod, SlotCounter, SlotQuota, read_use, slot_keys
from nodeagent.quota.verdicts import CLAIM, CLASS, POD, VOLUME, NamespaceUsage, SeenPod, Tallies

REMEMBER_DEPARTED_SECONDS = 300


@reader_of(ScopedPod)
def read_seen_pod(pod: ScopedPod) -> SeenPod | None:
    use = read_use.read(pod)
    return SeenPod(pod.metadata.key, int(pod.metadata.resource_version), use) if use else None


def list_quotas(api: Api, namespace: str) -> Iterator[ResourceQuota]:
    """The namespace's quotas from the API server, for when the cache may be behind."""
    return api.items(in_namespace(namespace, "resourcequotas"), decoder_of(ResourceQuota))


def _namespace_in(key: str) -> str:
    return key.partition("/")[0]


class QuotaObjects:
    def __init__(self, cache: Cache, on_namespace: Callable[[str], None], on_project: Callable[[str], None]) -> None:
        self._on_namespace = on_namespace
        self._on_project = on_project
        self.pods_in: Index[SeenPod] = Index(lambda pod: _namespace_in(pod.key))
        self.quotas_in: Index[ResourceQuota] = Index(lambda quota: quota.metadata.namespace)
        self.quotas_of_project: Index[ResourceQuota] = Index(project_of)
        self.members: Index[NamespaceObject] = Index(project_of)
        self.departed: dict[str, float] = {}  # When each pod with volumes ended, by uid, oldest first.
        self.published: Counter[str] = Counter()  # The fleet's slots, by quota key.
        self.default_class: str | None = None

        self.pods = cache.view(PODS, read_seen_pod, self._pod_changed)
        claims = cache.view(CLAIMS, read_claim, lambda key, *_: self._claim_changed(key))
        volumes = cache.view(PERSISTENT_VOLUMES, read_volume, self._volume_changed)
        self._classes = cache.view(STORAGE_CLASSES, read_class, self._class_changed)
        cache.view(NODES, read_published, self._node_changed)
        self.namespaces = cache.view(NAMESPACES, read_namespace, self._namespace_changed)
        self.quotas = cache.view(RESOURCE_QUOTAS, read_quota, self._quota_changed)
        self.projects = cache.view(PROJECT_QUOTAS, read_project, lambda name, *_: on_project(name))
        self.storage = Storage(claims.get, volumes.get, self._classes.get)
        self._tallies = Tallies(self.pods.get, self.pods_in.get)

    def counter(self, quotas: Sequence[SlotQuota]) -> SlotCounter:
        return SlotCounter(quotas, self.storage, self.default_class)

    def usage(self, namespace: str, quotas: Sequence[SlotQuota]) -> NamespaceUsage:
        return self._tallies.usage(namespace, self.counter(quotas))

    def members_of(self, project: str) -> list[NamespaceObject]:
        """The namespaces with the project's label, oldest first."""
        return sorted(self.members.get(project), key=NamespaceObject.age)

    def announce_all(self) -> None:
        for namespace in self.namespaces.copy():
            self._on_namespace(namespace)
        for project in {*self.projects.copy(), *self.members.groups(), *self.quotas_of_project.groups()}:
            self._on_project(project)

    def _usage_changed(self, name: str) -> None:
        namespace = self.namespaces.get(name)
        if namespace and names.SLOT_QUOTA_LABEL in namespace.metadata.labels:
            self._on_namespace(name)

    def _usage_changed_anywhere(self) -> None:
        for namespace in self.quotas_in.groups():
            self._usage_changed(namespace)

    def _pod_changed(self, key: str, old: SeenPod | None, new: SeenPod | None) -> None:
        before, after = old.use if old else None, new.use if new else None
        self.pods_in.update(key, old, new)
        if before and (not after or after.uid != before.uid):
            self.departed[before.uid] = now = time.monotonic()
            while now - self.departed[oldest := next(iter(self.departed))] > REMEMBER_DEPARTED_SECONDS:
                del self.departed[oldest]
        if before != after:
            self._tallies.changed(POD, key)
            self._usage_changed(_namespace_in(key))

    def _claim_changed(self, key: str) -> None:
        self._tallies.changed(CLAIM, key)
        self._usage_changed(_namespace_in(key))

    def _volume_changed(self, name: str, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        self._tallies.changed(VOLUME, name)
        volume = new or old
        if volume and volume.claim_namespace:
            self._usage_changed(volume.claim_namespace)
        else:  # Any claim may name it.
            self._usage_changed_anywhere()

    def _class_changed(self, name: str, _old: StorageClass | None, _new: StorageClass | None) -> None:
        self._tallies.changed(CLASS, name)
        self.default_class = default_class_among(self._classes.copy())
        self._usage_changed_anywhere()

    def _node_changed(self, _name: str, old: dict[str, int] | None, new: dict[str, int] | None) -> None:
        if not old and not new:
            return
        published = self.published.copy()  # Other threads read it.
        published.subtract(old or {})
        published.update(new or {})
        self.published = published
        for project in self.projects.copy():
            self._on_project(project)

    def _namespace_changed(self, name: str, old: NamespaceObject | None, new: NamespaceObject | None) -> None:
        self.members.update(name, old, new)
        self._announce(name, old, new)

    def _quota_changed(self, key: str, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        self.quotas_in.update(key, old, new)
        self.quotas_of_project.update(key, old, new)
        namespace = _namespace_in(key)
        if not any(map(slot_keys, self.quotas_in.get(namespace))):
            self._tallies.forget(namespace)
        self._announce(namespace, old, new, self.namespaces.get(namespace))

    def _announce(self, namespace: str, *labelled: ApiObject | None) -> None:
        self._on_namespace(namespace)
        for project in filter(None, map(project_of, labelled)):
            self._on_project(project)
