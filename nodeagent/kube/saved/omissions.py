"""The objects that kubectl's files lack of a kind that they do have, as other objects give them away."""

from collections.abc import Iterator, Mapping, Set

from nodeagent.base.text import some_of
from nodeagent.fleet.model.pods import ENDED_PHASES
from nodeagent.kube.saved import kinds
from nodeagent.kube.saved.store import Store

MOST_NAMED = 5
_SAVED_BY_DEFAULT = {"default", "kube-system"}  # By `kubectl cluster-info dump`.


class Omissions:
    def __init__(self, store: Store, namespaces: Mapping[str, Set[str]]) -> None:
        """`namespaces` has those of each kind that is there."""
        self._store = store
        self._namespaces = namespaces
        self.namespaces = frozenset(map(str, self._namespaces_without_pods()))
        self.nodes = self._nodes_without_objects()

    def causes(self, is_must_gather: bool) -> Iterator[tuple[str, str]]:
        """Each omission, as a subject and its cause."""
        with_all = "Add `oc adm inspect ns/NAME` for each" if is_must_gather else "Save them with -A, and no selector"
        for subject, lacking, words, remedy in (
            ("namespaces", self.namespaces, "the pods of these namespaces, which have volumes or workloads", with_all),
            ("nodes", self.nodes, "these Nodes, whose pods and volumes are left out too", "Save all Nodes"),
            ("claims", self._claims_without_objects(), "these claims of running pods", with_all),
            ("volumes", self._volumes_without_objects(), "these PersistentVolumes of bound claims", "Save them all"),
        ):
            if lacking:
                yield subject, f"the files lack {words}: {some_of(sorted(lacking), MOST_NAMED)}. {remedy}"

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
