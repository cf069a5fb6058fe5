"""The pods and claims that a workload's controller would make and delete, once its manifest is applied.

Running pods are taken to be ready. A template that another tool has edited in the cluster counts as changed, except for
the marks that digest.py knows. A workload that the manifests no longer have is not noticed.
"""

import enum
import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from nodeagent.base.objects import Json, labels_of
from nodeagent.base.records import Record, T
from nodeagent.base.schema import Metadata
from nodeagent.fleet.manifests.admission import Admission, SubmittedPod
from nodeagent.fleet.manifests.workloads import (
    CRON_JOB,
    DAEMON_SET,
    DEPLOYMENT,
    POD,
    REVISION_LABELS,
    Present,
    Workload,
)
from nodeagent.fleet.model.constraints import larger_of
from nodeagent.fleet.model.pods import (
    JOB,
    POD_INDEX_LABEL,
    POD_NAME_LABEL,
    STATEFUL_SET,
    Pod,
    PodObject,
    read_other_pod,
    read_pod,
)
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.storage import ClaimObject, PodVolume
from nodeagent.rules.rule import NAME_FIELD, Expression

MOST_PODS = 5000  # That are made on paper for all the workloads together.
FEWEST_PODS = 100  # That are made for any one that wants them.


class ChangeKind(enum.StrEnum):
    NEW = "new"
    SCALED = "scaled"
    CHANGED = "changed"  # Its pod template is another.
    UNCHANGED = "unchanged"


class Change(Record, eq=False):
    workload: Workload
    kind: ChangeKind
    replicas: int
    pod: Json  # Its template, as the API server would admit it.
    sample: Pod
    arriving: Sequence[Pod] = ()  # In the order in which its controller makes them.
    claims: Mapping[str, ClaimObject] = {}  # By key, the claims that Kubernetes makes for those, unless they exist.
    not_made: int = 0  # The pods that would arrive beyond MOST_PODS.
    leaving: Sequence[Pod] = ()
    rolling: Sequence[Pod] = ()  # The leaving pods that stop only as new ones start. The last goes first.
    at_once: int = 0  # In a rollout, the old and new pods that must have nodes together for it to go on.
    staying: Sequence[Pod] = ()
    outdated: Sequence[Pod] = ()  # A StatefulSet's pods that have no node, and have the old template.
    may_have_changed: bool = False  # It looks unchanged, but its present template is not known.

    @property
    def is_ordered(self) -> bool:
        """Whether each pod is made only once those before it run."""
        is_parallel = self.workload.spec.pod_management_policy == "Parallel"
        return self.workload.kind == STATEFUL_SET and not is_parallel

    @property
    def surplus(self) -> int:
        """How many of the staying pods go after all. Their controller chooses which."""
        return max(0, len(self.staying) - self.replicas)

    def without_any_pods(self) -> "Change":
        """As if every one of its pods went in a scale-down."""
        return replace(self, leaving=[*self.leaving, *self.staying], staying=())

    def surge(self) -> list[Pod]:
        """A stand-in for the one pod more than its replicas that a rollout may need."""
        if not self.rolling or self.at_once <= self.replicas:
            return []
        return [replace(self.arriving[0], key=f"{self.arriving[0].key}-surge")]

    @property
    def gone_in_the_end(self) -> list[Pod]:
        return [*self.leaving, *self.staying[: self.surplus]]

    def has_gaps(self, waiting: Container[str]) -> bool:
        """Whether a new pod that does not wait comes after one that does."""
        pairs = itertools.pairwise(pod.key in waiting for pod in self.arriving)
        return any(earlier and not later for earlier, later in pairs)

    def read_pod_as(self, schema: type[T]) -> T:
        return self.workload.manifest.read_part(self.pod, schema, self.workload.template_path)


class Controllers:
    """Stands for the controllers of all the kinds of workload."""

    def __init__(
        self, snapshot: Snapshot, workloads: Sequence[Workload], present: Mapping[str, Present], admission: Admission
    ) -> None:
        """`present` has the workloads that the cluster is known to have, by subject."""
        self._workloads = workloads
        self._present = present
        self._admission = admission
        self._pods: defaultdict[tuple[str, str, str], list[Pod]] = defaultdict(list)  # By kind, namespace and name.
        names = {workload.name for workload in workloads}
        for pod in snapshot.every_pod():
            if pod.name in names:
                self._pods[POD, pod.namespace, pod.name].append(pod)
            if pod.owner and (name := pod.deployment or pod.owner.name) in names:
                self._pods[DEPLOYMENT if pod.deployment else pod.owner.kind, pod.namespace, name].append(pod)

    def changes(self, taken_as_changed: Container[Workload] = ()) -> list[Change]:
        changes, most = [], MOST_PODS
        numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        for workload in (workload for workload in self._workloads if workload.kind != DAEMON_SET):
            pods, present = (
                ([], None) if workload.hooks else (self.pods_of(workload), self._present.get(workload.subject))
            )
            change = self._compared(workload, present, pods)
            if workload in taken_as_changed:
                change = Change(workload, ChangeKind.CHANGED, change.replicas, *self.template_of(workload))
            if workload.kind == STATEFUL_SET:
                change = _of_a_stateful_set(change, pods, max(most, FEWEST_PODS))
            else:
                change = _of_replicas(change, pods, max(most, FEWEST_PODS), numbers[workload.name])
            changes.append(change)
            most -= len(change.arriving)
        return changes

    def pods_of(self, workload: Workload) -> list[Pod]:
        return self._pods[workload.kind, workload.namespace, workload.name]

    def _compared(self, workload: Workload, present: Present | None, pods: Sequence[Pod]) -> Change:
        """The change as far as it shows how the manifest differs from the cluster."""
        if not (present or pods):
            return Change(workload, ChangeKind.NEW, workload.pods_wanted(None), *self.template_of(workload))
        live, label = [pod for pod in pods if not pod.is_terminating], REVISION_LABELS.get(workload.kind, "")
        present = present or Present(size=None, digest=None, has_old_pods=False)
        before = len(live) if present.size is None else present.size
        replicas = workload.pods_wanted(before)
        revisions = {dict(pod.passing_labels).get(label, "") for pod in live}
        pod, sample = self.template_of(workload, min(revisions, default="new"))
        if present.digest:
            is_same = present.digest == workload.digest()
        else:
            is_same = workload.kind == POD or all(_is_like(sample, each) for each in live)
        if not is_same or present.has_old_pods or len(revisions) > 1:
            return Change(workload, ChangeKind.CHANGED, replicas, *self.template_of(workload))

        if workload.kind in (JOB, CRON_JOB) and replicas <= before:  # Applying it again starts nothing.
            replicas = before = min(replicas, max(len(live), present.pods_due))
        if live:  # A webhook may have added a sidecar, and will again.
            requests = larger_of(dict(sample.constraints.requests), dict(live[0].constraints.requests))
            sample = replace(sample, constraints=replace(sample.constraints, requests=tuple(sorted(requests.items()))))
        kind = ChangeKind.UNCHANGED if replicas == before else ChangeKind.SCALED
        return Change(
            workload, kind, replicas, pod, sample, may_have_changed=bool(label and live and not present.digest)
        )

    def template_of(self, workload: Workload, revision: str = "new") -> tuple[Json, Pod]:
        """A pod of the workload as the API server would admit it, whole and as the model keeps it."""
        manifest, path, labels = workload.manifest, workload.template_path, dict(labels_of(workload.template))
        if workload.kind in REVISION_LABELS:
            labels[REVISION_LABELS[workload.kind]] = revision
        if workload.kind == JOB:
            labels |= dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), workload.name)
        metadata = {"name": workload.name, "namespace": workload.namespace, "labels": labels}
        submitted = {"metadata": metadata, "spec": workload.template["spec"]}
        pod = self._admission.admitted(submitted, manifest.read_part(submitted, SubmittedPod, path))
        item = manifest.read_part(pod, PodObject, path)
        sample = read_pod.read(item) or read_other_pod.read(item)
        assert sample is not None
        if sample.node:  # No scheduler has a say, and the kubelet minds no cordon and few taints.
            selectors = (*sample.constraints.selectors, ((Expression(NAME_FIELD, "In", (sample.node,)),),))
            tolerations = (*sample.constraints.tolerations, Toleration("", None, "NoSchedule"))
            constraints = replace(sample.constraints, selectors=selectors, tolerations=tolerations)
            sample = replace(sample, node=None, constraints=constraints, names_its_node=True)
        return pod, sample.with_unknown_fields(tuple(workload.unknown_fields()))


def _is_like(sample: Pod, pod: Pod) -> bool:
    """Whether the pod could have come from the sample's template. The API server adds tolerations to every pod."""
    tolerations = sample.constraints.tolerations
    shared_claims = {entry for entry in sample.volumes if not entry.template}
    is_within = set(tolerations) <= set(pod.constraints.tolerations) and set(sample.labels) <= set(pod.labels)
    as_written = replace(pod.constraints, tolerations=tolerations, unknown_fields=sample.constraints.unknown_fields)
    return is_within and shared_claims <= set(pod.volumes) and as_written == sample.constraints


def _of_a_stateful_set(change: Change, pods: Sequence[Pod], most: int) -> Change:
    """It makes the pods that it lacks from the lowest ordinal up, and then replaces the rest from the highest down."""
    spec = change.workload.spec
    ordinals = range(spec.ordinals.start, spec.ordinals.start + change.replicas)
    placed = {pod.ordinal: pod for pod in pods if pod.node and not pod.is_terminating and pod.ordinal in ordinals}
    rolls = change.kind is ChangeKind.CHANGED and spec.update_strategy.type == "RollingUpdate"
    first_replaced = spec.ordinals.start + spec.update_strategy.rolling_update.partition
    replaced = [ordinal for ordinal in sorted(placed) if rolls and ordinal >= first_replaced]
    lacking = list(itertools.islice((ordinal for ordinal in ordinals if ordinal not in placed), most))
    unplaced = [pod for pod in pods if not pod.node and pod.ordinal in ordinals]
    staying = {placed[ordinal].key: placed[ordinal] for ordinal in placed.keys() - set(replaced)}
    change = replace(
        change,
        not_made=change.replicas - len(placed) - len(lacking),
        leaving=[pod for pod in pods if pod.key not in staying],
        rolling=[placed[ordinal] for ordinal in replaced],
        at_once=len(lacking) + len(replaced),
        staying=list(staying.values()),
        outdated=unplaced if change.kind is ChangeKind.CHANGED else (),
    )
    return _with_pods(change, [f"{change.workload.name}-{ordinal}" for ordinal in (*lacking, *reversed(replaced))])


def _of_replicas(change: Change, pods: Sequence[Pod], most: int, numbers: Iterator[int]) -> Change:
    """For the kinds whose pods are all alike. A new template replaces the pods only of a Deployment."""
    workload, replicas = change.workload, change.replicas
    placed = [pod for pod in pods if pod.node and not pod.is_terminating]
    unplaced = [pod for pod in pods if not pod.node]
    if workload.kind == DEPLOYMENT and workload.spec.paused and change.kind is ChangeKind.NEW:
        replicas = 0
    rolls = workload.kind == DEPLOYMENT and change.kind is ChangeKind.CHANGED and not workload.spec.paused
    replaced, staying = (placed, []) if rolls or not replicas else ([], placed)
    wanted = max(0, replicas - len(staying))
    if rolls and workload.spec.strategy.type == "RollingUpdate":
        at_once = replicas - workload.spec.strategy.rolling_update.most_unavailable(replicas) + 1
        change = replace(change, rolling=replaced if at_once > 1 and replicas else (), at_once=at_once)
    change = replace(change, not_made=max(0, wanted - most), leaving=[*replaced, *unplaced], staying=staying)
    if workload.kind == POD:
        return _with_pods(change, [workload.name] * wanted)
    return _with_pods(change, [f"{workload.name}-new{next(numbers)}" for _ in range(min(wanted, most))])


def _with_pods(change: Change, names: Iterable[str]) -> Change:
    workload, sample = change.workload, change.sample
    templates = {template.metadata.name: template for template in workload.spec.volume_claim_templates}
    sources = [source for source in change.read_pod_as(PodObject).spec.volumes if source.name not in templates]
    arriving, claims = [], dict[str, ClaimObject]()
    for name in names:
        metadata = Metadata(name, workload.namespace)
        own = {f"{workload.namespace}/{prefix}-{name}": template for prefix, template in templates.items()}
        volumes = [PodVolume(key) for key in own]
        for source in sources:
            if entry := source.read(metadata):
                volumes.append(entry)
                if source.ephemeral.volume_claim_template:
                    own[entry.claim] = source.ephemeral.volume_claim_template
        labels = sample.passing_labels
        if workload.kind == STATEFUL_SET:
            labels += ((POD_NAME_LABEL, name), (POD_INDEX_LABEL, name.rpartition("-")[2]))
        arriving.append(replace(sample, key=metadata.key, volumes=tuple(volumes), passing_labels=labels))
        claims |= own
    return replace(change, arriving=arriving, claims=claims)
