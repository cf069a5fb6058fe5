"""The slot keys and scopes of a quota, and which volumes a pod is charged for under it."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nodeagent.base import names
from nodeagent.base.names import IN_TREE_SUFFIXES, VOLUMES_PREFIX, is_dns_name, volume_keys
from nodeagent.base.quantities import bounded_quantity
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, reader_of
from nodeagent.fleet.model.storage import PodVolume, PodVolumeFields, Storage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.quota.objects import ResourceQuota, Scope, UnscopedQuota, VersionedMetadata, only_warns

SLOT_PREFIX = names.QUOTA_PREFIX + VOLUMES_PREFIX

PRIORITY_CLASS = "PriorityClass"
ATTRIBUTES_CLASS = "VolumeAttributesClass"

ANY_DRIVER = "*"  # The CSI driver of a claim that may yet turn out to have any.
NO_PROVISIONER = "kubernetes.io/no-provisioner"


def slot_keys(quota: UnscopedQuota) -> list[str]:
    return sorted(key for key in quota.spec.hard if key.startswith(SLOT_PREFIX))


def short_key(key: str) -> str:
    return key.removeprefix(names.QUOTA_PREFIX)


@reader_of(UnscopedQuota)
def read_slot_quota(quota: UnscopedQuota) -> bool | None:
    """Whether the ResourceQuota only warns. None where it has no slot key."""
    return only_warns(quota) if slot_keys(quota) else None


def misspelling_hint(key: str) -> str | None:
    """What is wrong with a key that was meant for slots, and is not one of ours."""
    if key.startswith(SLOT_PREFIX):
        return None
    if VOLUMES_PREFIX in key:
        return f"{key} limits nothing; write {SLOT_PREFIX}{key.partition(VOLUMES_PREFIX)[2]}"
    if not key.startswith(names.QUOTA_PREFIX):
        return None
    rest = short_key(key)
    driver = rest.rpartition("csi-")[2] if "-csi-" in f"-{rest}" else rest
    if rest in IN_TREE_SUFFIXES.values():
        return f"{key} limits nothing; write {SLOT_PREFIX}{rest}"
    meant = volume_keys(driver)[0] if "." in driver and is_dns_name(driver) else f"{VOLUMES_PREFIX}csi-DRIVER"
    return f"{key} limits nothing; write {names.QUOTA_PREFIX}{meant}"


def priority_classes_of(quota: ResourceQuota) -> set[str]:
    """The PriorityClasses that a slot quota's scopes name. Empty for any other quota."""
    scopes = quota.scopes if slot_keys(quota) else ()
    return {name for scope in scopes if scope.name == PRIORITY_CLASS for name in scope.values}


class _AffinityTerm(Fields):
    namespaces: tuple[str, ...] = ()
    namespace_selector: Fields | None = None


class _WeightedTerm(Fields):
    pod_affinity_term: _AffinityTerm = _AffinityTerm()


class _PodAffinity(Fields):
    required_during_scheduling_ignored_during_execution: tuple[_AffinityTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[_WeightedTerm, ...] = ()

    def crosses_namespaces(self) -> bool:
        preferred = (term.pod_affinity_term for term in self.preferred_during_scheduling_ignored_during_execution)
        terms = (*self.required_during_scheduling_ignored_during_execution, *preferred)
        return any(term.namespaces or term.namespace_selector is not None for term in terms)


class _Affinity(Fields):
    pod_affinity: _PodAffinity = _PodAffinity()
    pod_anti_affinity: _PodAffinity = _PodAffinity()


class _PodSpec(Fields):
    volumes: tuple[PodVolumeFields, ...] = ()
    active_deadline_seconds: int | None = None
    priority_class_name: str = ""
    affinity: _Affinity = _Affinity()


class _PodStatus(Fields):
    qos_class: str = ""


class ScopedPod(ApiObject):
    """The schema of a pod's volumes, and of the fields that a quota's scopes select."""

    metadata: VersionedMetadata = VersionedMetadata()
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()

    def scopes(self) -> dict[str, str]:
        """The scopes that the pod is in, each with its value."""
        spec = self.spec
        scopes = {
            "BestEffort" if self.status.qos_class == "BestEffort" else "NotBestEffort": "true",
            "NotTerminating" if spec.active_deadline_seconds is None else "Terminating": "true",
        }
        if spec.priority_class_name:
            scopes[PRIORITY_CLASS] = spec.priority_class_name
        if spec.affinity.pod_affinity.crosses_namespaces() or spec.affinity.pod_anti_affinity.crosses_namespaces():
            scopes["CrossNamespacePodAffinity"] = "true"
        return scopes


class PodUse(Record):
    """All that quota needs of a pod."""

    uid: str
    name: str
    scopes: Mapping[str, str]
    volumes: tuple[PodVolume, ...]


def counted_volumes(entries: Iterable[PodVolume]) -> tuple[PodVolume, ...]:
    return tuple(entry for entry in entries if entry.inline is None or entry.inline.is_counted)


@reader_of(ScopedPod)
def read_use(pod: ScopedPod) -> PodUse | None:
    """What quota needs of the pod. None for a pod with no volume that may take a slot."""
    volumes = counted_volumes(filter(None, (source.read(pod.metadata) for source in pod.spec.volumes)))
    return PodUse(pod.metadata.uid, pod.metadata.name, pod.scopes(), volumes) if volumes else None


class SlotQuota(Record):
    """One slot key of one ResourceQuota."""

    name: str
    key: str
    hard: int
    scopes: tuple[Scope, ...]
    only_warns: bool = False


def slot_quotas_in(quotas: Iterable[ResourceQuota]) -> list[SlotQuota]:
    return [
        SlotQuota(
            quota.metadata.name, key, int(bounded_quantity(quota.spec.hard[key])), quota.scopes, only_warns(quota)
        )
        for quota in sorted(quotas, key=lambda quota: quota.metadata.name)
        for key in slot_keys(quota)
    ]


class Charge(Record):
    volume: Volume
    attributes_classes: frozenset[str] | None  # None until the claim exists.


class SlotCounter(Record):
    quotas: Sequence[SlotQuota]
    storage: Storage
    default_class: str | None

    def charges(self, pods: Iterable[PodUse]) -> defaultdict[SlotQuota, set[Volume]]:
        charged = defaultdict(set)
        for pod in pods:
            for charge in self._charges_of(pod):
                for quota in self.quotas:
                    if _applies(quota, pod, charge):
                        charged[quota].add(charge.volume)
        return charged

    def _charges_of(self, pod: PodUse) -> Iterator[Charge]:
        for entry in pod.volumes:
            unknown = Volume(ANY_DRIVER, entry.claim)
            if entry.inline:
                yield Charge(entry.inline, frozenset())
            elif (claim := self.storage.claim(entry.claim) or entry.template) is None:
                yield Charge(unknown, None)
            else:
                volume = self.storage.resolve(entry.claim, claim.with_default_class(self.default_class))
                if volume and volume.is_counted and volume.driver != NO_PROVISIONER:
                    yield Charge(volume, claim.attributes_classes)
                elif not self.storage.bound_to(claim):
                    yield Charge(unknown, claim.attributes_classes)


@functools.lru_cache
def _keys_of(driver: str) -> list[str]:
    return [names.QUOTA_PREFIX + key for key in volume_keys(driver)]


def _applies(quota: SlotQuota, pod: PodUse, charge: Charge) -> bool:
    def is_in(scope: Scope) -> bool:
        if scope.name == ATTRIBUTES_CLASS:
            return charge.attributes_classes is None or scope.matches(charge.attributes_classes)
        return scope.matches([pod.scopes[scope.name]] if scope.name in pod.scopes else [])

    driver = charge.volume.driver
    return (driver == ANY_DRIVER or quota.key in _keys_of(driver)) and all(map(is_in, quota.scopes))
