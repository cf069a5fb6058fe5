"""What would keep a new pod from its volumes, on whichever node."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.fleet.manifests.changes import Change
from nodeagent.fleet.manifests.storage import Applied
from nodeagent.fleet.manifests.workloads import DEPLOYMENT
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.storage import NO_PROVISIONER, Claim, PodVolume, StorageClass
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Access
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy
from nodeagent.fleet.problems.waits.claims import ClaimOfPod
from nodeagent.fleet.problems.waits.held import hanging_rollout
from nodeagent.fleet.problems.waits.wait import START_THE_PLUGIN, WantedVolume
from nodeagent.fleet.scheduling.needs import PodInfo
from nodeagent.fleet.scheduling.node_sets import NodeSet
from nodeagent.fleet.scheduling.placement import Placement
from nodeagent.fleet.scheduling.sharing import may_be_parted
from nodeagent.rules.attach_errors import well_known_drivers
from nodeagent.rules.wait_errors import ClaimCause

RECREATE = Remedy("Give the Deployment `strategy: {type: Recreate}`", risk="Each update then has downtime")
_NAME_A_CLASS = Remedy("Give the claim a storageClassName, or mark a StorageClass as the default")
_OWN_CLAIMS = Remedy(
    "Give each replica its own claim, as a StatefulSet's volumeClaimTemplates do. Or run one replica, or use a "
    "shared file system with ReadWriteMany"
)


class NewPodsClaims:
    def __init__(self, fleet: Fleet, applied: Applied) -> None:
        self._fleet, self._snapshot, self._applied = fleet, fleet.snapshot, applied
        self._static_volumes: dict[str, bool] = {}  # By claim, whether a PersistentVolume may be left for it.
        self._is_running = functools.cache(self._runs_on_some_node)
        self._is_zonal = functools.cache(self._makes_zonal_volumes)

    def problem_of(self, pod: Pod) -> Problem | None:
        """Ask once for each pod, in the order in which they are made."""
        of_volumes = {volume.driver for volume in self._fleet.volumes_of(pod)}
        known = of_volumes & {*self._snapshot.csidrivers, *well_known_drivers()}
        for driver in sorted(known.union(pod.startup.inline_drivers)):
            if not self._is_running(driver):
                return Problem(Kind.DRIVER_MISSING, f"No node runs the CSI driver {driver}", START_THE_PLUGIN, driver)
        return next(filter(None, (self._problem_of_claim(pod, entry) for entry in pod.volumes if entry.claim)), None)

    def _problem_of_claim(self, pod: Pod, entry: PodVolume) -> Problem | None:
        new = self._applied.new_claims.get(entry.claim)
        if new and (volume := new.spec.volume_name) and (other := self._claims_by_volume.get(volume)):
            cause = "The pod's claim names a PersistentVolume that another claim has"
            detail = f"The claim is {entry.claim_name}, and {volume} is bound to {other}"
            remedy = Remedy("Name another PersistentVolume, or use that claim")
            return Problem(Kind.CLAIM_UNBOUND, cause, remedy, detail=detail, cause_name=ClaimCause.OTHER)
        if self._may_get_a_static_volume(entry):
            return None
        problem = ClaimOfPod(self._fleet, pod, entry).foreseen()
        if problem and new and problem.cause_name is ClaimCause.NO_DEFAULT_CLASS:
            return replace(problem, remedy=_NAME_A_CLASS)
        return problem

    def not_judged(self, pod: Pod) -> Iterator[str]:
        for entry, claim, storage_class in self._unbound(pod):
            if self._static_volumes.get(entry.claim):
                yield "whether a free PersistentVolume suits the claim, and where that volume is"
            elif storage_class and storage_class.driver != NO_PROVISIONER:
                yield from self._of_provisioning(entry.claim, claim, storage_class.driver)
        if len([entry for entry, _ in self._made_at_once(pod) if not entry.claim.endswith(f"-{pod.name}")]) > 1:
            yield "whether a pod's new volumes are made in one zone. WaitForFirstConsumer sees to that"

    def _of_provisioning(self, key: str, claim: Claim, driver: str) -> Iterator[str]:
        """A claim that is like one that has got a volume is taken to get one too."""
        new, csidriver = self._applied.new_claims.get(key), self._snapshot.csidrivers.get(driver)
        class_name, access = claim.storage_class or "", self._snapshot.wanted_access.get(key)
        if csidriver and csidriver.reports_capacity:
            yield "whether the storage has space for the new volumes"
        if not self._is_running(driver) and class_name not in self._snapshot.classes_of_volumes:
            yield f"whether the provisioner {driver} exists. No node runs it, and the class {class_name} has no volume"
        if access is Access.MANY_NODES and driver in well_known_drivers() and class_name not in self._shared_classes:
            yield f"whether the class {class_name} makes a volume for many nodes, which most disks of {driver} are not"
        for name in claim.attributes_classes - self._attributes_classes_in_use:
            yield f"whether the VolumeAttributesClass {name} exists. No bound claim has it"
        if new and (new.spec.data_source or new.spec.data_source_ref):
            yield "the snapshot or the claim from which a new volume is filled"
        if new and new.spec.selector:
            yield "whether a free PersistentVolume matches the claim's selector, for which no provisioner makes one"

    def zones_for(self, placement: Placement, pod: Pod) -> list[NodeSet]:
        """The zones among which a provisioner would choose for the pod's volumes, with no regard for the pod."""
        for _, storage_class in self._made_at_once(pod):
            allowed = placement.eligibility.selected([storage_class.topology] if storage_class.topology else [])
            allowed &= placement.eligibility.running([storage_class.driver])
            zones = [nodes for nodes in placement.nodes.domains(names.ZONE_LABEL).nodes.values() if nodes & allowed]
            if len(zones) > 1:
                return zones
        return []

    def rollout_warning(self, change: Change) -> Problem | None:
        """The warning that `status` would give for the Deployment."""
        strategy, storage = change.workload.spec.strategy, self._snapshot.storage
        if change.workload.kind != DEPLOYMENT or not strategy.keeps_an_old_pod(change.replicas):
            return None
        wanted = []
        for entry in change.sample.volumes:
            volume, access = storage.volume_of(entry), self._fleet.exclusive_access(entry.claim)
            if volume is None or access is None or entry.template:
                continue
            if access is Access.ONE_POD or self._is_running(volume.driver):
                wanted.append(WantedVolume(change.sample, entry, volume, access))
        warning = hanging_rollout(self._fleet, wanted)
        return replace(warning, remedy=RECREATE) if warning else None

    def _runs_on_some_node(self, driver: str) -> bool:
        return any(not (usage.lacks_driver(driver) or usage.node.is_virtual) for usage in self._fleet.nodes.values())

    @functools.cached_property
    def _claims_by_volume(self) -> dict[str, str]:
        claims = self._snapshot.claims.items()
        return {claim.volume_name: key for key, claim in claims if key not in self._applied.new_claims}

    @functools.cached_property
    def _shared_classes(self) -> set[str]:
        return {
            volume.storage_class for volume in self._snapshot.volumes.values() if volume.access is Access.MANY_NODES
        }

    @functools.cached_property
    def _attributes_classes_in_use(self) -> set[str]:
        return {
            name for claim in self._snapshot.claims.values() if claim.volume_name for name in claim.attributes_classes
        }

    def _unbound(self, pod: Pod) -> Iterator[tuple[PodVolume, Claim, StorageClass | None]]:
        for entry in pod.volumes:
            if (claim := self._snapshot.claims.get(entry.claim)) and not claim.volume_name:
                yield entry, claim, self._snapshot.storage.class_of(claim)

    def _made_at_once(self, pod: Pod) -> list[tuple[PodVolume, StorageClass]]:
        """Its claims whose volumes are made in some zone before the pod has a node."""
        classes = ((entry, own) for entry, _, own in self._unbound(pod) if own and not own.waits_for_a_node)
        return [(entry, own) for entry, own in classes if own.topology or self._is_zonal(own.driver)]

    def _makes_zonal_volumes(self, driver: str) -> bool:
        """A driver that has made no volume yet is taken to."""
        own = [each for each in self._snapshot.volumes.values() if each.volume and each.volume.driver == driver]
        return driver != NO_PROVISIONER and (not own or any(each.topology or each.zones for each in own))

    def _may_get_a_static_volume(self, entry: PodVolume) -> bool:
        claim = self._snapshot.claims.get(entry.claim)
        if claim is None or claim.volume_name:
            return False
        storage_class = self._snapshot.storage.class_of(claim)
        if storage_class and storage_class.driver != NO_PROVISIONER:
            return False
        if entry.claim not in self._static_volumes:
            name = claim.storage_class or ""
            self._static_volumes[entry.claim] = self._free_volumes[name] > 0
            self._free_volumes[name] -= 1
        return self._static_volumes[entry.claim]

    @functools.cached_property
    def _free_volumes(self) -> Counter[str]:
        """By StorageClass, the PersistentVolumes that no claim names."""
        taken = {claim.volume_name for claim in self._snapshot.claims.values()}
        return Counter(volume.storage_class for name, volume in self._snapshot.volumes.items() if name not in taken)


def replicas_share_a_claim(placement: Placement, change: Change, pods: Sequence[PodInfo]) -> Problem | None:
    """For a workload whose replicas have one claim that is for one node or one pod. `pods` are its new ones."""
    if change.replicas < 2 or not pods:
        return None
    parted = may_be_parted(placement, pods)
    for entry in change.sample.volumes:
        access = placement.claims.shared.get(entry.claim)
        if entry.claim in parted or (access is Access.ONE_POD and entry.claim in pods[0].shared_claims):
            volume = placement.fleet.snapshot.storage.volume_of(entry)
            who = "one pod" if access is Access.ONE_POD else "one node, and nothing keeps the replicas together"
            cause = "The replicas of one workload share a claim, so all that cannot have it will hang"
            detail = f"Claim {entry.claim_name} is for {who}"
            return Problem(
                Kind.VOLUME_HELD_BY_POD, cause, _OWN_CLAIMS, volume.driver if volume else None, detail=detail
            )
    return None
