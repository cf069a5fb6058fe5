"""The controller's copy of the cluster, cut down to what quota reads."""

import threading
import time
from collections import Counter
from collections.abc import Callable

from nodeagent.base import names
from nodeagent.base.keys import VOLUMES_PREFIX
from nodeagent.base.objects import Json, annotations_of, dig, key_of, labels_of, namespace_of
from nodeagent.base.quantities import quantity
from nodeagent.controller.quota.slots import read_use
from nodeagent.fleet.storage import Storage, read_claim
from nodeagent.kube import api as paths
from nodeagent.kube.api import Api
from nodeagent.kube.storage import volume_source
from nodeagent.kube.watch import OnChange, Watch

LIVE_PODS = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
REMEMBER_DEPARTED_SECONDS = 300


def project_of(item: Json | None) -> str | None:
    return labels_of(item).get(names.PROJECT_LABEL)


def _keep(item: Json, **fields: object) -> Json:
    kept = ("name", "namespace", "resourceVersion")
    return {"metadata": {key: item["metadata"][key] for key in kept if key in item["metadata"]}, **fields}


def trim_pod(pod: Json) -> Json:
    return _keep(pod, use=read_use(pod))


def _trim_claim(claim: Json) -> Json:
    return _keep(claim, claim=read_claim(claim))


def _trim_volume(volume: Json) -> Json:
    return _keep(volume, **volume_source(volume), user=dig(volume, "spec", "claimRef", "namespace"))


def _trim_node(node: Json) -> Json:
    allocatable = dig(node, "status", "allocatable") or {}
    keys = (key for key in allocatable if key.startswith(VOLUMES_PREFIX))
    return _keep(node, slots={names.QUOTA_PREFIX + key: int(quantity(allocatable[key])) for key in keys})


class Index:
    """Objects by group, so that the cost of a look at one group does not grow with the cluster."""

    def __init__(self, group_of: Callable[[Json], str | None]) -> None:
        self._group_of = group_of
        self._groups: dict[str, dict[str, Json]] = {}
        self._lock = threading.Lock()

    def update(self, old: Json | None, new: Json | None) -> None:
        with self._lock:
            if old and (group := self._group_of(old)) in self._groups:
                self._groups[group].pop(key_of(old), None)
                if not self._groups[group]:
                    del self._groups[group]
            if new and (group := self._group_of(new)):
                self._groups.setdefault(group, {})[key_of(new)] = new

    def get(self, group: str) -> list[Json]:
        with self._lock:
            return list(self._groups.get(group, {}).values())

    def groups(self) -> list[str]:
        with self._lock:
            return list(self._groups)


class Cache:
    """Tells `on_namespace` and `on_project` the name of each one that a change may concern."""

    def __init__(self, api: Api, on_namespace: Callable[[str], None], on_project: Callable[[str], None]) -> None:
        def watch(path: str, changed: OnChange, trim: Callable[[Json], Json] = dict, **selectors: str) -> Watch:
            return Watch(api, path, lambda old, new: changed(old, new) if old or new else None, selectors, trim=trim)

        self._on_namespace = on_namespace
        self._on_project = on_project
        self.pods_in = Index(lambda pod: pod["use"] and namespace_of(pod))
        self.quotas_in = Index(namespace_of)
        self.quotas_of_project = Index(project_of)
        self.members = Index(project_of)
        self.departed: dict[str, float] = {}  # When each pod with volumes ended, by uid, oldest first.
        self.published: Counter[str] = Counter()  # The fleet's slots, by quota key.
        self.default_class: str | None = None

        self.pods = watch(paths.PODS, self._pod_changed, trim_pod, **LIVE_PODS)
        self.claims = watch(paths.CLAIMS, self._claim_changed, _trim_claim)
        self.volumes = watch(paths.PERSISTENT_VOLUMES, self._volume_changed, _trim_volume)
        self.classes = watch(paths.STORAGE_CLASSES, self._class_changed)
        self.nodes = watch(paths.NODES, self._node_changed, _trim_node)
        self.namespaces = watch(paths.NAMESPACES, self._namespace_changed)
        self.quotas = watch(paths.RESOURCE_QUOTAS, self._quota_changed)
        self.projects = watch(paths.PROJECT_QUOTAS, lambda old, new: on_project(key_of(new or old or {})))
        self.watches = [found for found in vars(self).values() if isinstance(found, Watch)]
        self.storage = Storage(lambda name: dig(self.claims.get(name), "claim"), self.volumes.get, self.classes.get)

    def announce_all(self) -> None:
        for namespace in self.namespaces.items():
            self._on_namespace(key_of(namespace))
        for project in {*map(key_of, self.projects.items()), *self.members.groups(), *self.quotas_of_project.groups()}:
            self._on_project(project)

    def _usage_changed(self, namespace: str | None) -> None:
        if namespace and names.SLOT_QUOTA_LABEL in labels_of(self.namespaces.get(namespace)):
            self._on_namespace(namespace)

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        before, after = dig(old, "use"), dig(new, "use")
        self.pods_in.update(old, new)
        if before and (not after or after.uid != before.uid):
            self.departed[before.uid] = now = time.monotonic()
            while now - self.departed[oldest := next(iter(self.departed))] > REMEMBER_DEPARTED_SECONDS:
                del self.departed[oldest]
        if before != after:
            self._usage_changed(namespace_of(new or old or {}))

    def _claim_changed(self, old: Json | None, new: Json | None) -> None:
        self._usage_changed(namespace_of(new or old or {}))

    def _volume_changed(self, old: Json | None, new: Json | None) -> None:
        if user := dig(new or old, "user"):
            self._usage_changed(user)
        else:  # Any claim may name it.
            for namespace in self.quotas_in.groups():
                self._usage_changed(namespace)

    def _class_changed(self, _old: Json | None, _new: Json | None) -> None:
        defaults = [found for found in self.classes.items() if annotations_of(found).get(DEFAULT_CLASS) == "true"]
        newest = max(sorted(defaults, key=key_of), key=lambda c: c["metadata"]["creationTimestamp"], default=None)
        self.default_class = key_of(newest) if newest else None
        for namespace in self.quotas_in.groups():
            self._usage_changed(namespace)

    def _node_changed(self, old: Json | None, new: Json | None) -> None:
        before, after = dig(old, "slots") or {}, dig(new, "slots") or {}
        if before != after:
            published = self.published.copy()  # Other threads read it.
            published.subtract(before)
            published.update(after)
            self.published = published
            for project in self.projects.items():
                self._on_project(key_of(project))

    def _namespace_changed(self, old: Json | None, new: Json | None) -> None:
        self.members.update(old, new)
        self._announce(key_of(new or old or {}), old, new)

    def _quota_changed(self, old: Json | None, new: Json | None) -> None:
        self.quotas_in.update(old, new)
        self.quotas_of_project.update(old, new)
        namespace = namespace_of(new or old or {}) or ""
        self._announce(namespace, old, new, self.namespaces.get(namespace))

    def _announce(self, namespace: str, *labelled: Json | None) -> None:
        self._on_namespace(namespace)
        for project in filter(None, map(project_of, labelled)):
            self._on_project(project)
