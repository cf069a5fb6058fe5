"""What a set of saved objects has, and what it lacks. A dump says so itself, and other files only give clues."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Set

from nodeagent.base import names
from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.records import Record
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.nodes import read_node
from nodeagent.fleet.model.pod_status import ENDED_PHASES
from nodeagent.kube.saved import kinds
from nodeagent.kube.saved.files import Contents, Store
from nodeagent.kube.saved.kinds import OPTIONAL_KINDS, SAVED_KINDS, DumpRecord, ServerVersion, list_name

MOST_NAMED = 5
_SAVED_BY_DEFAULT = {"default", "kube-system"}  # By `kubectl cluster-info dump`.

SERVES_POLICIES_FROM = (1, 36)
# Where nothing tells. Its scheduler counts every VolumeAttachment, and its counts are immutable.
ASSUMED_SERVER = ServerVersion("1", "32", "")
_RELEASE = re.compile(r"v(\d+)\.(\d+)")


class Omissions:
    def __init__(self, store: Store, namespaces: Mapping[str, Set[str]]) -> None:
        """`namespaces` has those of each kind that is there."""
        self._store = store
        self._namespaces = namespaces
        self.namespaces = frozenset(map(str, self._namespaces_without_pods()))
        self.nodes = self._nodes_without_objects()

    def gaps(self, is_must_gather: bool) -> Iterator[Gap]:
        def cause(words: str, lacking: Set[str], remedy: str) -> str:
            return f"the files lack {words}: {some_of(sorted(lacking), MOST_NAMED)}. {remedy}"

        with_all = "Add `oc adm inspect ns/NAME` for each" if is_must_gather else "Save them with -A, and no selector"
        if self.namespaces:
            lack = cause("the pods of these namespaces, which have volumes or workloads", self.namespaces, with_all)
            yield Gap(Missing.OTHER_NAMESPACES, lack, "namespaces", namespaces=self.namespaces)
        for subject, lacking, words, remedy in (
            ("nodes", self.nodes, "these Nodes, whose pods and volumes are left out too", "Save all Nodes"),
            ("claims", self._claims_without_objects(), "these claims of running pods", with_all),
            ("volumes", self._volumes_without_objects(), "these PersistentVolumes of bound claims", "Save them all"),
        ):
            if lacking:
                yield Gap(Missing.SOME_OBJECTS, cause(words, lacking, remedy), subject)

    def leave_out_unseen_nodes(self) -> None:
        """Otherwise those nodes would seem to be gone, and a report would offer to force their live volumes off."""
        for kind in (kinds.POD, kinds.ATTACHMENT):
            self._store.remove(kind, "spec.nodeName", self.nodes)

    def _names(self, kind: str, field: str = "metadata.name") -> set[str]:
        return {str(name) for (name,) in self._store.values_of(kind, field) if name}

    def _namespaces_without_pods(self) -> set[object]:
        with_pods, with_claims = self._namespaces.get(kinds.POD), set(self._namespaces.get(kinds.CLAIM, ()))
        if not with_pods:
            return set()
        attached = self._names(kinds.ATTACHMENT, "spec.source.persistentVolumeName")
        volumes = self._store.values_of(kinds.VOLUME, "metadata.name", "spec.claimRef.namespace", "status.phase")
        bound = {name: namespace for name, namespace, phase in volumes if namespace and phase == "Bound"}
        deployments = self._store.values_of(kinds.DEPLOYMENT, "metadata.namespace", "status.replicas")
        busy = {bound[name] for name in attached & bound.keys()} | {name for name, pods in deployments if pods}
        if len(with_pods) == 1 or with_pods <= _SAVED_BY_DEFAULT:
            busy |= with_claims
        return (set(bound.values()) - with_claims) | (busy - with_pods)

    def _nodes_without_objects(self) -> set[str]:
        """Kubernetes deletes a deleted Node's CSINode at once, and ends its pods within a minute or two."""
        pods = self._store.values_of(kinds.POD, "spec.nodeName", "status.phase")
        named = self._names(kinds.CSI_NODE) | {str(node) for node, phase in pods if node and phase not in ENDED_PHASES}
        return named - self._names(kinds.NODE) if kinds.NODE in self._namespaces else set()

    def _claims_without_objects(self) -> set[str]:
        if kinds.CLAIM not in self._namespaces:
            return set()
        saved = self._store.values_of(kinds.CLAIM, "metadata.namespace", "metadata.name")
        return {f"{namespace}/{name}" for namespace, name in self._store.claims_of_running_pods() - saved}

    def _volumes_without_objects(self) -> set[str]:
        if kinds.VOLUME not in self._namespaces:
            return set()
        claims = self._store.values_of(kinds.CLAIM, "spec.volumeName", "status.phase")
        return {str(volume) for volume, phase in claims if phase == "Bound"} - self._names(kinds.VOLUME)


class Inventory(Record):
    taken_at: float
    server: ServerVersion
    lists: Set[str]  # The names of those that can be read. Some may be empty.
    not_served: Set[str]
    forbidden: Mapping[str, str]
    leases: Mapping[str, bool]
    gaps: tuple[Gap, ...]


def inventory_of(store: Store, contents: Contents) -> Inventory:
    counts: Counter[str] = Counter()
    namespaces = defaultdict(set)
    for kind, namespace, count in store.counts():
        counts[list_name(kind, namespace)] += count
        namespaces[kind].add(namespace)
    if contents.record:
        return _of_a_dump(contents.record, counts)
    return _Clues(store, contents, namespaces).inventory(counts.keys())


def none_saved(name: str) -> str:
    """Says that the files lack the list of that name."""
    kind, _, namespace = name.partition("/")
    resource = SAVED_KINDS[kind].resource
    if namespace:
        return f"the files have no {kind} of {namespace}. Add `kubectl get {resource} -n {namespace} -o json`"
    return f"the files have no {kind}. If the cluster has any, add `kubectl get {resource} -A -o json`"


def _of_a_dump(record: DumpRecord, counts: Counter[str]) -> Inventory:
    """Someone may have taken objects out of the dump, or added a kind that its author could not read."""
    lists = counts.keys() | {name for name, count in record.counts.items() if count == 0}
    gaps = []
    for name, count in record.counts.items():
        if counts[name] < count:
            cause = f"the dump had {plural(count, 'object')} of this kind, and only {counts[name]} are left in it"
            gaps.append(Gap(Missing.SOME_OBJECTS, cause, name))
    not_served = set(record.not_served)
    return Inventory(
        record.taken_at.timestamp(), record.server, lists, not_served, record.forbidden, record.leases, tuple(gaps)
    )


class _Clues:
    """Works out what kubectl's files lack. A kind with no objects leaves no trace, just as one that was not saved."""

    def __init__(self, store: Store, contents: Contents, namespaces: Mapping[str, Set[str]]) -> None:
        self._store = store
        self._contents = contents
        self._namespaces = dict(namespaces)  # By each kind that is there.

    def inventory(self, lists: Set[str]) -> Inventory:
        server = self._server()
        unnamed = set(self._absent_and_unnamed())
        absent = [Gap(Missing.DETAILS, none_saved(kind), SAVED_KINDS[kind].resource) for kind in sorted(unnamed)]
        details = (Gap(Missing.DETAILS, cause, what, only_warns=True) for what, cause in self._missing_details(server))
        possible = [*self._other_namespaces(), *details]
        omissions = Omissions(self._store, self._namespaces)
        gaps = (*absent, *omissions.gaps(self._contents.is_must_gather), *possible)
        omissions.leave_out_unseen_nodes()
        server = server or ASSUMED_SERVER
        return Inventory(self._contents.newest_time, server, lists | unnamed, self._not_served(server), {}, {}, gaps)

    def _server(self) -> ServerVersion | None:
        """The version of the newest kubelet. The control plane is at least as new."""
        texts = (str(text) for (text,) in self._store.values_of(kinds.NODE, "status.nodeInfo.kubeletVersion"))
        releases = [(int(found[1]), int(found[2]), text) for text in texts if (found := _RELEASE.match(text))]
        return ServerVersion(*map(str, max(releases))) if releases else None

    def _not_served(self, server: ServerVersion) -> set[str]:
        served = set(self._namespaces)
        if served & {kinds.NODE_POOL, kinds.OVERLAY} or self._store.mentions(kinds.NODE, f'"{names.NODE_POOL_LABEL}"'):
            served |= {kinds.NODE_POOL, kinds.OVERLAY}
        if (int(server.major), int(server.minor)) >= SERVES_POLICIES_FROM:
            served |= {kinds.POLICY, kinds.BINDING}
        return set(OPTIONAL_KINDS) - served

    def _absent_and_unnamed(self) -> Iterator[str]:
        """The storage kinds that are absent, and that no other object names. The reports can do without those."""
        store, there = self._store, self._namespaces
        is_named: dict[str, Callable[[], bool]] = {
            kinds.CLAIM: lambda: any(store.mentions(kinds.POD, words) for words in ('"claimName"', '"ephemeral"')),
            kinds.VOLUME: lambda: store.mentions(kinds.CLAIM, '"volumeName"') or kinds.ATTACHMENT in there,
            kinds.CLASS: self._waits_for_a_class,
            kinds.ATTACHMENT: lambda: store.mentions(kinds.NODE, '"volumesAttached":[{'),
        }
        return (kind for kind in is_named if kind not in there and kinds.POD in there and not is_named[kind]())

    def _is_virtual(self, node_name: str) -> bool:
        """Such a node has no CSINode."""
        return read_node(json.loads(self._store.find(kinds.NODE, node_name) or "{}")).is_virtual

    def _waits_for_a_class(self) -> bool:
        claims = self._store.values_of(kinds.CLAIM, "spec.volumeName", "spec.storageClassName")
        return any(storage_class and not volume for volume, storage_class in claims)

    def _other_namespaces(self) -> Iterator[Gap]:
        with_pods = self._namespaces.get(kinds.POD, set())
        if self._contents.is_must_gather:
            yield Gap(Missing.OTHER_NAMESPACES, "a must-gather has the pods of only some namespaces", only_warns=True)
        elif len(with_pods) == 1:
            cause = f"the files have pods of {min(with_pods)} alone. Save pods and claims with -A"
            yield Gap(Missing.OTHER_NAMESPACES, cause, only_warns=True)

    def _missing_details(self, server: ServerVersion | None) -> Iterator[tuple[str, str]]:
        """Yields the subject and the cause of each."""
        store, with_pods = self._store, self._namespaces.get(kinds.POD, set())
        if with_pods and not store.mentions(kinds.POD, '"managedFields"'):
            cause = "the files lack managedFields. Add --show-managed-fields"
            yield "when volumes were attached, and which pods name their own node", cause
        nodes, csinodes = (store.values_of(kind, "metadata.name") for kind in (kinds.NODE, kinds.CSI_NODE))
        if csinodes and (bare := sorted(str(name) for (name,) in nodes - csinodes if not self._is_virtual(str(name)))):
            yield "the counts of some nodes", f"the files have no CSINode for {some_of(bare)}"

        holders = (kinds.POLICY, kinds.MUTATING_WEBHOOKS)
        if store.mentions(kinds.CSI_NODE, names.PIN_PREFIX) and not any(
            store.mentions(kind, names.PIN_PREFIX) for kind in holders
        ):
            yield "what protects pinned counts", "the files have no admission policy or webhook for them"
        if kinds.QUOTA not in self._namespaces and store.mentions(kinds.NAMESPACE, f'"{names.SLOT_QUOTA_LABEL}"'):
            yield "slot quotas", none_saved(kinds.QUOTA)
        if store.mentions(kinds.QUOTA, f'"{names.QUOTA_PREFIX}') or store.mentions(kinds.OVERLAY, names.PRODUCT):
            yield "whether the controller is running", "only `volume-limits dump` records that"
        if server is None:
            yield "the version of Kubernetes", "no Node tells it, so 1.32 is assumed"
