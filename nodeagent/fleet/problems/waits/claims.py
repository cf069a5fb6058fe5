"""The waits for a claim that has no volume, does not exist, or is being deleted."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodeagent.base.gaps import Missing
from nodeagent.base.text import brief, some_of
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.snapshot import ReportedEvent
from nodeagent.fleet.model.storage import NO_PROVISIONER, SELECTED_NODE, Claim, PodVolume, default_class_among
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import (
    USUAL_MOVE_SECONDS,
    Problem,
    Remedy,
    delete_pod,
    describe,
    kubectl,
    patch,
    sentences,
)
from nodeagent.fleet.problems.waits.symptom import blames_a_volume, provisioning_began_at, quoted_verdict
from nodeagent.fleet.problems.waits.wait import delayed, waiting_since, workload_of
from nodeagent.rules.attach_errors import AttachCause, cause_in
from nodeagent.rules.wait_errors import ClaimCause, claim_cause_in

_IN_USE_FINALIZER = "kubernetes.io/pvc-protection"
NOT_BOUND = ("FailedBinding", "VolumeMismatch", "ClaimMisbound", "ClaimLost")  # The first may have the type Normal.
_FREE_CAPACITY = "custom-columns=CLASS:.storageClassName,FREE:.capacity,WHERE:.nodeTopology.matchLabels"

_CAUSES = {
    ClaimCause.NO_DEFAULT_CLASS: "The pod's claim names no StorageClass, and the cluster has no default one",
    ClaimCause.CLASS_MISSING: "The pod's claim names a StorageClass that does not exist",
    ClaimCause.NO_CAPACITY: "The storage has too little free space for the pod's claim",
    ClaimCause.NO_VOLUME_LEFT: "No free PersistentVolume suits the pod's claim on a node that can take the pod",
    ClaimCause.SNAPSHOT_NOT_READY: "The pod's claim is to be restored from a snapshot that is not ready",
    ClaimCause.ACCOUNT_QUOTA: "The pod's claim gets no volume, because the cloud account's quota is used up",
    ClaimCause.NODE_GONE: "The pod's claim waits for provisioning on a node that is gone",
    ClaimCause.DELETING: "The pod's claim is being deleted",
    ClaimCause.OTHER: "The pod's claim gets no volume",
}


class ClaimOfPod:
    """Works out why one claim keeps one pod waiting. The objects come first, since an Event may be out of date."""

    def __init__(self, fleet: Fleet, pod: Pod, entry: PodVolume) -> None:
        self._fleet, self._snapshot, self._pod, self._entry = fleet, fleet.snapshot, pod, entry
        self._key = entry.claim

    def wait(self) -> Problem | None:
        claim = self._snapshot.claims.get(self._key)
        if (problem := self._by_the_objects(claim)) or claim is None:
            return problem
        if not claim.volume_name:
            return self._unprovisioned(claim)
        return self._mismatched(claim) if is_refused_as_unbound(self._pod) else None

    def foreseen(self) -> Problem | None:
        """The wait of a pod that does not exist yet, given that no PersistentVolume is left for its claim."""
        claim = self._snapshot.claims.get(self._key)
        if (problem := self._by_the_objects(claim)) or claim is None or claim.volume_name or self._driver:
            return problem
        return self._problem(ClaimCause.NO_VOLUME_LEFT, f"Its class is {claim.storage_class}")

    def _by_the_objects(self, claim: Claim | None) -> Problem | None:
        may_be_unsaved = self._snapshot.lacks(Missing.STORAGE, Missing.SOME_OBJECTS)
        if claim is None:
            is_said_to_be_missing = f'"{self._entry.claim_name}" not found' in self._pod.startup.scheduler_says
            return self._missing() if is_said_to_be_missing or not may_be_unsaved else None
        if self._key in self._snapshot.deleted_claims:
            return self._problem(ClaimCause.DELETING, deletion_of(self._snapshot.deleted_claims[self._key]))
        if self._snapshot.is_anothers_claim(self._pod, self._entry):
            lack = "It has the name that the pod's ephemeral volume needs, but the pod does not own it"
            return self._other(lack, Remedy("Rename the pod or its volume. Or delete the claim, if its data can go"))
        if not claim.volume_name:
            return self._without_a_class(claim)
        if claim.volume_name not in self._snapshot.volumes and not may_be_unsaved:
            remedy = Remedy("Restore the PersistentVolume under that name, or make a new claim")
            return self._other(f"Its PersistentVolume {claim.volume_name} does not exist", remedy)
        return None

    @property
    def _sees_the_cluster(self) -> bool:
        return not self._snapshot.lacks(Missing.CLUSTER, Missing.NODES, Missing.CLASSES, Missing.SOME_OBJECTS)

    @property
    def _events(self) -> Sequence[ReportedEvent]:
        return self._snapshot.events.get(self._key, ())

    def _mismatched(self, claim: Claim) -> Problem | None:
        """For a claim that names a PersistentVolume, to which Kubernetes will not bind it."""
        refusals = [event for event in self._events if event.reason in NOT_BOUND and event.is_warning]
        remedy = Remedy("Correct the PersistentVolume that the claim names", (describe("pv", claim.volume_name),))
        return self._other(f"Its latest warning is {refusals[-1]}", remedy) if refusals else None

    def _missing(self) -> Problem:
        if self._entry.template is None:
            return self._other("It does not exist", Remedy("Create the claim, or correct its name in the workload"))
        failures = [event for event in self._snapshot.events.get(self._pod.uid, ()) if event.reason in NOT_BOUND]
        lack = "Kubernetes has not created it for the pod's ephemeral volume"
        remedy = Remedy("Fix what refuses the claim, which is most often a quota", (describe("pod", self._pod.key),))
        return self._other(sentences(lack, *(f"The latest warning is {event}" for event in failures[-1:])), remedy)

    def _without_a_class(self, claim: Claim) -> Problem | None:
        classes, name = self._snapshot.classes, claim.storage_class
        if name == "":
            return self._problem(ClaimCause.NO_VOLUME_LEFT, "It asks for a PersistentVolume with no StorageClass")
        if not self._sees_the_cluster:
            return None
        if name is None:
            return None if default_class_among(classes) else self._problem(ClaimCause.NO_DEFAULT_CLASS)
        if name not in classes and name in self._snapshot.classes_of_volumes:  # Volumes made by hand need no object.
            return self._problem(ClaimCause.NO_VOLUME_LEFT, f"Its class is {name}, which has no StorageClass")
        if name not in classes:
            others = f"The cluster has {some_of(sorted(classes), 5)}" if classes else "The cluster has none"
            return self._problem(ClaimCause.CLASS_MISSING, f"Its class is {name}. {others}")
        if classes[name].driver == NO_PROVISIONER and not classes[name].waits_for_a_node:
            return self._problem(ClaimCause.NO_VOLUME_LEFT, f"Its class is {name}")
        return None

    def _unprovisioned(self, claim: Claim) -> Problem | None:
        pod, node = self._pod, self._snapshot.selected_nodes.get(self._key)
        if node and self._sees_the_cluster:
            if node not in self._fleet.nodes:
                return self._problem(ClaimCause.NODE_GONE, f"That node is {node}")
            if not pod.node and pod.key not in self._fleet.provisioning:  # That node has no slot for it.
                return None
        if not node and self._waits_for_a_node(claim):
            return self._before_a_node_is_chosen(claim)
        return self._failed() or self._without_an_error(node)

    def _waits_for_a_node(self, claim: Claim) -> bool:
        if storage_class := self._snapshot.storage.class_of(claim):
            return storage_class.waits_for_a_node
        return not self._sees_the_cluster and not self._pod.node and not is_refused_as_unbound(self._pod)

    def _before_a_node_is_chosen(self, claim: Claim) -> Problem | None:
        verdict = self._pod.startup.scheduler_says
        if self._pod.node:
            lack = "It gets a volume only when a scheduler places its pod, and this pod names its node itself"
            return self._other(lack, Remedy("Select the node with a nodeSelector, and not with nodeName"))
        if verdict and not blames_a_volume(verdict):
            return None
        cause, storage_class = claim_cause_in(verdict), self._snapshot.storage.class_of(claim)
        # The verdict names no claim. Only a class with no provisioner runs out of volumes, and only another of space.
        is_static = storage_class is not None and storage_class.driver == NO_PROVISIONER
        possible = ClaimCause.NO_VOLUME_LEFT if is_static else ClaimCause.NO_CAPACITY
        if cause is possible or (storage_class is None and cause is not ClaimCause.OTHER):
            facts = f"Its class is {claim.storage_class}", quoted_verdict(self._pod), self._other_suspects()
            return self._problem(cause, sentences(*facts))
        return self._failed()  # A provisioner that fails may take its claim off the chosen node.

    def _other_suspects(self) -> str:
        claims = (
            (entry, self._snapshot.claims.get(entry.claim)) for entry in self._pod.volumes if entry != self._entry
        )
        others = [entry.claim_name for entry, claim in claims if claim and not claim.volume_name]
        return f"It may mean the claim {' or '.join(others)} instead" if others else ""

    def _failed(self) -> Problem | None:
        for event in reversed(self._events):
            if not (event.is_warning or event.reason in NOT_BOUND):
                continue
            cause = claim_cause_in(event.message)
            if cause in (ClaimCause.NO_DEFAULT_CLASS, ClaimCause.CLASS_MISSING) and self._sees_the_cluster:
                continue  # The class has come since.
            if cause_in(self._driver or "", event.message) is AttachCause.ACCOUNT_QUOTA:
                cause = ClaimCause.ACCOUNT_QUOTA
            if event.message:  # Dumps of 0.2 have the messages of warnings alone.
                return self._problem(cause, f"Its latest Event is {event}")
        return None

    def _without_an_error(self, node: str | None) -> Problem:
        # The pod may have waited for a node until just now, and only the claim's Events say when it got one.
        pod, now = self._pod, self._snapshot.taken_at
        has_events = self._key in self._snapshot.events
        begun_at = (provisioning_began_at(self._fleet, self._key) or pod.created) if has_events else now
        if node and now < begun_at + USUAL_MOVE_SECONDS:
            step = f"The volume of claim {self._entry.claim_name} is being provisioned for {node}"
            return delayed(step, self._driver, due_after=begun_at + USUAL_MOVE_SECONDS - waiting_since(pod))
        where = f" for {node}" if node else ""
        lack = f"It waits for provisioning{where}, and no provisioner has reported an error"
        advice = "Unless the volume is being filled from a snapshot or a clone, check that the class's provisioner runs"
        return self._other(lack, Remedy(advice, (describe("pvc", self._key),)))

    @property
    def _driver(self) -> str | None:
        claim = self._snapshot.claims.get(self._key)
        storage_class = self._snapshot.storage.class_of(claim) if claim else None
        return storage_class.driver if storage_class and storage_class.driver != NO_PROVISIONER else None

    def _other(self, fact: str, remedy: Remedy) -> Problem:
        return self._problem(ClaimCause.OTHER, fact, remedy)

    def _problem(self, cause: ClaimCause, fact: str = "", remedy: Remedy | None = None) -> Problem:
        detail = sentences(brief(f"The claim is {self._entry.claim_name}"), fact)
        remedy = remedy or self._remedy(cause)
        return Problem(Kind.CLAIM_UNBOUND, _CAUSES[cause], remedy, self._driver, detail=detail, cause_name=cause)

    def _remedy(self, cause: ClaimCause) -> Remedy:
        namespace = self._pod.namespace
        match cause:
            case ClaimCause.NO_DEFAULT_CLASS:
                return self._give_it_a_class()
            case ClaimCause.CLASS_MISSING:
                return Remedy("Create the StorageClass. If its name is wrong, correct the name and recreate the claim")
            case ClaimCause.NO_CAPACITY:
                advice = "Add or free space in the storage, or recreate the claim smaller. To see what is free, run"
                return Remedy(advice, (kubectl("get", "csistoragecapacities", "-A", "-o", _FREE_CAPACITY),))
            case ClaimCause.NO_VOLUME_LEFT:
                advice = "Add a PersistentVolume of the claim's class, size and access mode where the pod can run"
                afterwards = "The scheduler may take five minutes to notice the volume, unless you recreate the pod"
                return Remedy(f"{advice}. To see the present ones, run", (kubectl("get", "pv"),), "", afterwards)
            case ClaimCause.SNAPSHOT_NOT_READY:
                advice = "Wait if the snapshot is still being taken. If it is missing or has failed, take another"
                return Remedy(advice, (kubectl("describe", "volumesnapshots", "-n", namespace),))
            case ClaimCause.ACCOUNT_QUOTA:
                return Remedy("Have the quota raised, or delete unused volumes. Another node will not help")
            case ClaimCause.NODE_GONE:
                let_go = kubectl("annotate", "pvc", "-n", namespace, self._entry.claim_name, f"{SELECTED_NODE}-")
                return self._with_a_retry(Remedy("Let the scheduler choose another node", (let_go,)))
            case ClaimCause.DELETING:
                return Remedy(
                    "Save the data, and delete the scheduled pods that use the claim. Then create the claim again",
                    risk="A deletion cannot be undone, and the data goes too unless the reclaim policy is Retain",
                )
        return Remedy("Fix what the Event names. The provisioner's log says more", (describe("pvc", self._key),))

    def _give_it_a_class(self) -> Remedy:
        """Kubernetes lets a claim's class be set once, if it was left out."""
        classes = sorted(name for name, each in self._snapshot.classes.items() if each.driver != NO_PROVISIONER)
        in_the_workload = "name a class in the workload, or mark a StorageClass as the default"
        described = [f"{name} ({self._snapshot.classes[name].driver})" for name in classes]
        choice = f". The cluster has {some_of(described, 5)}" if classes else ""
        if self._entry.template:  # The claim goes with its pod.
            return Remedy(f"Recreate the pod after you {in_the_workload}{choice}")
        risk, afterwards = "A claim's class cannot be changed again", f"For later claims, {in_the_workload}"
        if len(classes) != 1:  # Only its owner knows which suits it.
            advice = f"Set the claim's storageClassName to a class that suits it{choice}"
            return Remedy(
                advice, (kubectl("edit", "pvc", "-n", self._pod.namespace, self._entry.claim_name),), risk, afterwards
            )
        command = patch("pvc", self._pod.namespace, self._entry.claim_name, {"spec": {"storageClassName": classes[0]}})
        return self._with_a_retry(Remedy(f"Give the claim the only class, {classes[0]}", (command,), risk, afterwards))

    def _with_a_retry(self, remedy: Remedy) -> Remedy:
        """The scheduler can miss a change to a claim, and then tries the pod again only after five minutes."""
        if workload_of(self._pod) is None:
            return replace(remedy, afterwards=sentences("Wait up to five minutes for the scheduler", remedy.afterwards))
        advice = f"{remedy.advice}, and recreate the pod so that it is scheduled at once"
        return replace(remedy, advice=advice, commands=(*remedy.commands, delete_pod(self._pod)))


def is_refused_as_unbound(pod: Pod) -> bool:
    """Whether the scheduler waits for one of the pod's claims to be bound before it looks at any node."""
    return "unbound immediate" in pod.startup.scheduler_says


def deletion_of(finalizers: Sequence[str]) -> str:
    """Says what keeps a claim that is being deleted."""
    if not finalizers:
        return ""
    if list(finalizers) == [_IN_USE_FINALIZER]:
        return f"The finalizer {_IN_USE_FINALIZER} keeps it until no pod on a node uses it"
    others = [finalizer for finalizer in finalizers if finalizer != _IN_USE_FINALIZER]
    return brief(f"The finalizer {' and '.join(others)} keeps it until the controller that set the finalizer is done")
