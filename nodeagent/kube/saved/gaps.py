"""What a set of saved objects has, and what it lacks. A dump says so itself, and other files only give clues.

Some omissions leave no clue. A single pod or VolumeAttachment that was left out looks like one that has gone. Override
rules are missed if no agent runs, and neither their ConfigMaps nor their Namespace was saved.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Set
from pathlib import PurePath

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.gaps import Gap, Missing, Weight, not_saved
from nodeagent.base.records import Record
from nodeagent.base.schema import with_decode_errors
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.nodes import NodeObject, read_node
from nodeagent.fleet.model.pod_status import ENDED_PHASES
from nodeagent.kube.saved import kinds
from nodeagent.kube.saved.kinds import OPTIONAL_KINDS, SAVED_KINDS, DumpRecord, ServerVersion, list_name
from nodeagent.kube.saved.store import Store

SERVES_POLICIES_FROM = (1, 36)
# Where nothing tells. Its scheduler counts every VolumeAttachment, and its counts are immutable.
ASSUMED_SERVER = ServerVersion("1", "32", "")
_RELEASE = re.compile(r"v([0-9]{1,4})\.([0-9]{1,4})")

# A kubelet sets the first on its Node, and the second once a CSI driver has registered.
_OF_A_KUBELET = "volumes.kubernetes.io/controller-managed-attach-detach"
_OF_CSI_DRIVERS = "csi.volume.kubernetes.io/nodeid"
_OF_OUR_PODS = kinds.POD, f'"app.kubernetes.io/name":"{names.PRODUCT}"'
_OF_SLOT_QUOTAS = (kinds.NAMESPACE, names.SLOT_QUOTA_LABEL), (kinds.QUOTA, names.QUOTA_PREFIX)

# By kind, the signs that the reports need its objects: another kind, and what one object of that kind says.
# kubectl writes nothing for a kind with no objects, so an absent kind with no such sign is taken to have none.
_SIGNS: dict[str, list[tuple[str, ...]]] = {
    kinds.CLAIM: [(kinds.POD, '"claimName"'), (kinds.POD, '"ephemeral"')],
    kinds.VOLUME: [(kinds.CLAIM, '"volumeName"'), (kinds.ATTACHMENT,)],
    kinds.CLASS: [(kinds.POD, '"ephemeral"'), (kinds.VOLUME, names.GCE)],
    kinds.ATTACHMENT: [(kinds.NODE, '"kubernetes.io/csi/'), (kinds.POD, '"phase":"Pending"', '"claimName"')],
    kinds.CONFIG_MAP: [(kinds.NODE, names.REPORT_ANNOTATION), _OF_OUR_PODS, (kinds.NAMESPACE, f'"{names.PRODUCT}"')],
    kinds.NAMESPACE: [(kinds.POD, '"namespaceSelector":{"')],
    kinds.OVERLAY: [(kinds.POD, names.SLOT_RESOURCE_PREFIX)],
}
_ALWAYS_NEEDED = (kinds.NODE, kinds.CSI_NODE, kinds.POD, kinds.EVENT)  # Events are asked for only of pods that wait.
_STORAGE = (kinds.CLAIM, kinds.VOLUME, kinds.CLASS, kinds.ATTACHMENT)
_COMPANIONS = {kinds.NODE: ["csinodes"], kinds.POD: ["events"]}  # Their need shows only once that kind is there.
_READ_BY_EVERY_REPORT = [kind for kind in SAVED_KINDS.values() if kind not in kinds.FOR_MANIFESTS]
_BY_NAME = {name: kind for kind in _READ_BY_EVERY_REPORT for name in (kind.resource, kind.kind.lower())}
_BY_NAME |= {"pvs": SAVED_KINDS[kinds.VOLUME], "pvcs": SAVED_KINDS[kinds.CLAIM]}


class Inventory(Record):
    taken_at: float
    server: ServerVersion
    lists: Set[str]  # The names of those that can be read. Some may be empty.
    not_served: Set[str]
    gaps: tuple[Gap, ...]
    harmless: Set[str] = frozenset()  # The kinds whose absence hides no problem.
    forbidden: Mapping[str, str] = {}
    leases: Mapping[str, bool] = {}

    def gap_without(self, kind: str, namespace: str) -> Gap:
        weight, resource = Weight.NOTE if kind in self.harmless else Weight.PROBLEM, SAVED_KINDS[kind].resource
        if kind == kinds.CONFIG_MAP:
            return not_saved(Missing.DETAILS, f"no {kind} of {namespace}", f"{resource} -n {namespace}", weight=weight)
        return not_saved(Missing.DETAILS, f"no {kind}", resource, *_COMPANIONS.get(kind, ()), weight=weight)


def inventory_of(store: Store) -> Inventory:
    counts: Counter[str] = Counter()
    namespaces = defaultdict(set)
    for kind, namespace, count in store.counts():
        counts[list_name(kind, namespace)] += count
        namespaces[kind].add(namespace)
    return _of_a_dump(store.record, counts) if store.record else _Clues(store, namespaces).inventory(counts.keys())


def _of_a_dump(record: DumpRecord, counts: Counter[str]) -> Inventory:
    """Someone may have taken objects out of the dump, or added a kind that its author could not read."""
    lists = counts.keys() | {name for name, count in record.counts.items() if count == 0}
    gaps = tuple(
        Gap(Missing.SOME_OBJECTS, f"the dump had {plural(count, 'object')} of this kind, and has {counts[name]}", name)
        for name, count in record.counts.items()
        if 0 < counts[name] < count
    )
    taken_at, not_served = record.taken_at.timestamp(), set(record.not_served)
    return Inventory(taken_at, record.server, lists, not_served, gaps, set(), record.forbidden, record.leases)


class _Clues:
    def __init__(self, store: Store, namespaces: Mapping[str, Set[str]]) -> None:
        self._store = store
        self._namespaces = dict(namespaces)  # By each kind that has objects.
        self._saved = namespaces.keys() | store.listed

    def inventory(self, lists: Set[str]) -> Inventory:
        store, server, unseen_nodes = self._store, self._server(), self._nodes_without_objects()
        absent = SAVED_KINDS.keys() - self._saved | {kinds.CONFIG_MAP}  # ConfigMaps are listed by namespace.
        harmless = {kind for kind in absent if not self._is_needed(kind)}
        gaps = (*self._broken_files(), *self._omissions(unseen_nodes), *self._missing_details(server))
        # Otherwise those nodes would seem to be gone, and a report would offer to force their live volumes off.
        store.remove_objects_on(unseen_nodes)
        # CSINodes have a gap of their own, which is by node.
        readable = {*lists, *store.listed, *harmless.intersection(_STORAGE), kinds.CSI_NODE}
        server = server or ASSUMED_SERVER
        return Inventory(store.newest_time, server, readable, self._not_served(server), gaps, harmless)

    def _is_needed(self, kind: str) -> bool:
        if kind in _ALWAYS_NEEDED or (kind in _STORAGE and kinds.POD not in self._saved):
            return True
        if kind in _STORAGE[1:] and kinds.CLAIM not in self._saved and self._is_needed(kinds.CLAIM):
            return True  # The claims would have had the signs.
        if kind == kinds.CLASS and (None,) in self._store.values_of(kinds.CLAIM, "spec.volumeName"):
            return True
        return any(self._store.mentions(*sign) for sign in _SIGNS.get(kind, ()))

    def _names(self, kind: str, field: str = "metadata.name") -> set[str]:
        return {str(name) for (name,) in self._store.values_of(kind, field) if name}

    def _server(self) -> ServerVersion | None:
        """The version of the newest kubelet. The control plane is at least as new."""
        texts = self._names(kinds.NODE, "status.nodeInfo.kubeletVersion")
        releases = [(int(found[1]), int(found[2]), text) for text in texts if (found := _RELEASE.match(text))]
        return ServerVersion(*map(str, max(releases))) if releases else None

    def _not_served(self, server: ServerVersion) -> set[str]:
        served, karpenter = set(self._saved), {kinds.NODE_POOL, kinds.OVERLAY}
        if served & karpenter or self._store.mentions(kinds.NODE, f'"{names.NODE_POOL_LABEL}"'):
            served |= karpenter
        if (int(server.major), int(server.minor)) >= SERVES_POLICIES_FROM:
            served |= {kinds.POLICY, kinds.BINDING}
        return set(OPTIONAL_KINDS) - served

    def _broken_files(self) -> Iterator[Gap]:
        by_kind = defaultdict(list)
        for within, name in self._store.broken:
            if kind := _kind_named_by(PurePath(f"{within.name}/{name}".lower())):
                by_kind[kind].append(name)
        for kind, files in by_kind.items():
            weight = Weight.PROBLEM if kind.kind in _ALWAYS_NEEDED + _STORAGE else Weight.WARNING
            missing = Missing.SOME_OBJECTS if weight is Weight.PROBLEM else Missing.DETAILS
            lack = f"broken {kind.resource} ({some_of(files)})"
            yield not_saved(missing, lack, kind.resource, subject=kind.resource, weight=weight)

    def _omissions(self, unseen_nodes: Set[str]) -> Iterator[Gap]:
        """The objects that are absent, though others name them."""
        store, saved = self._store, self._saved
        if nodes := sorted(filter(self._may_run_csi_drivers, self._names(kinds.NODE) - self._names(kinds.CSI_NODE))):
            which = f" for some nodes ({some_of(nodes)})" if kinds.CSI_NODE in self._namespaces else ""
            yield not_saved(Missing.CSI_NODES, f"no CSINode{which}", "csinodes")
        if namespaces := self._namespaces_without_pods():
            lack = f"no pods of some namespaces with volumes or workloads ({some_of(sorted(namespaces), 5)})"
            gap = not_saved(Missing.OTHER_NAMESPACES, lack, "pods", "persistentvolumeclaims", subject="namespaces")
            yield replace(gap, namespaces=frozenset(namespaces))
        saved_claims = store.values_of(kinds.CLAIM, "metadata.namespace", "metadata.name")
        owners = store.values_of(kinds.VOLUME, "spec.claimRef.namespace", "spec.claimRef.name", "status.phase")
        claims = {
            f"{namespace}/{name}"
            for namespace, name, phase in store.claims_of_pods()
            if (namespace, name) not in saved_claims and (phase == "Running" or (namespace, name, "Bound") in owners)
        }
        bindings = store.values_of(kinds.CLAIM, "spec.volumeName", "status.phase")
        volumes = {str(volume) for volume, phase in bindings if phase == "Bound"} - self._names(kinds.VOLUME)
        for kind, subject, lacking, lack in (
            (kinds.NODE, "nodes", unseen_nodes, "no Node for some pods or CSINodes, which were left out"),
            (kinds.CLAIM, "claims", claims, "no claim for some pods that run or have a volume"),
            (kinds.VOLUME, "volumes", volumes, "no PersistentVolume for some bound claims"),
        ):
            if lacking and kind in saved:
                named = f"{lack} ({some_of(sorted(lacking), 5)})"
                yield not_saved(Missing.SOME_OBJECTS, named, SAVED_KINDS[kind].resource, subject=subject)

    def _may_run_csi_drivers(self, node_name: str) -> bool:
        node, _ = with_decode_errors(self._store.find(kinds.NODE, node_name), NodeObject)
        annotations = node.metadata.annotations
        return _OF_CSI_DRIVERS in annotations or not (_OF_A_KUBELET in annotations or read_node.read(node).is_virtual)

    def _namespaces_without_pods(self) -> set[str]:
        with_pods, with_claims = self._namespaces.get(kinds.POD, set()), self._namespaces.get(kinds.CLAIM, set())
        attached = self._names(kinds.ATTACHMENT, "spec.source.persistentVolumeName")
        volumes = self._store.values_of(kinds.VOLUME, "metadata.name", "spec.claimRef.namespace", "status.phase")
        bound = {name: namespace for name, namespace, phase in volumes if namespace and phase == "Bound"}
        deployments = self._store.values_of(kinds.DEPLOYMENT, "metadata.namespace", "status.replicas")
        busy = {bound[name] for name in attached & bound.keys()} | {name for name, pods in deployments if pods}
        busy |= {*bound.values(), *with_claims} if len(with_pods) == 1 else set(bound.values()) - with_claims
        return set(map(str, busy)) - with_pods if kinds.POD in self._saved else set()

    def _nodes_without_objects(self) -> set[str]:
        """Kubernetes deletes a deleted Node's CSINode at once, and ends its pods within a minute or two."""
        pods = self._store.values_of(kinds.POD, "spec.nodeName", "status.phase")
        named = self._names(kinds.CSI_NODE) | {str(node) for node, phase in pods if node and phase not in ENDED_PHASES}
        return named - self._names(kinds.NODE) if kinds.NODE in self._saved else set()

    def _missing_details(self, server: ServerVersion | None) -> Iterator[Gap]:
        store, with_pods = self._store, sorted(self._namespaces.get(kinds.POD, ()))
        if len(with_pods) == 1 or (with_pods and not store.spans_namespaces):
            cause = f"the files have the pods of {some_of(with_pods)}, and do not show whether there are more"
            lacks_agents = store.mentions(kinds.NODE, names.REPORT_ANNOTATION) and not store.mentions(*_OF_OUR_PODS)
            of_agents = not_saved(Missing.OTHER_NAMESPACES, "no pods of the agents that wrote the reports", "pods")
            yield of_agents if lacks_agents else Gap(Missing.OTHER_NAMESPACES, cause, weight=Weight.NOTE)
        if with_pods and not store.mentions(kinds.POD, '"managedFields"'):
            subject = "when volumes were attached, and which pods name their own node"
            yield Gap(Missing.DETAILS, "the files were saved without --show-managed-fields", subject, Weight.NOTE)
        if server is None:
            yield Gap(Missing.DETAILS, "no Node tells it, so 1.32 is assumed", "the version of Kubernetes", Weight.NOTE)

        only_a_dump = "only `volume-limits dump` records that"
        has_holder = any(store.mentions(kind, names.PIN_PREFIX) for kind in (kinds.POLICY, kinds.MUTATING_WEBHOOKS))
        if store.mentions(kinds.CSI_NODE, names.PIN_PREFIX) and not has_holder:
            yield Gap(Missing.DETAILS, only_a_dump, "what protects pinned counts", Weight.WARNING)
        if any(store.mentions(*sign) for sign in _OF_SLOT_QUOTAS):
            yield Gap(Missing.DETAILS, only_a_dump, "whether the controller is running", Weight.WARNING)


def _kind_named_by(path: PurePath) -> kinds.SavedKind | None:
    """The kind in a path such as pods/shop.json or core_v1_pods.json. A folder `namespaces` names none."""
    parts = (path.stem, *(part for part in reversed(path.parent.parts) if part != "namespaces"))
    # Three words with dots are a custom resource, as in nodes.longhorn.io.
    words = re.split("[-_ .]" if path.stem.count(".") == 1 else "[-_ ]", path.stem)
    candidates = (*(re.sub("[-_]", "", part) for part in parts), *(word for word in words if word.endswith("s")))
    return next(filter(None, map(_BY_NAME.get, candidates)), None)
