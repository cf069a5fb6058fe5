"""The slot keys and scopes of a quota, and which volumes a pod is charged for under it."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec

from nodeagent.base import names
from nodeagent.base.names import IN_TREE_SUFFIXES, VOLUMES_PREFIX, is_dns_name, volume_keys
from nodeagent.base.objects import Json, annotations_of, dig, name_of
from nodeagent.base.quantities import quantity
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, reader_of, typed
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.storage import PodVolume, Storage
from nodeagent.fleet.model.volumes import Volume

SLOT_PREFIX = names.QUOTA_PREFIX + VOLUMES_PREFIX

PRIORITY_CLASS = "PriorityClass"
ATTRIBUTES_CLASS = "VolumeAttributesClass"

ANY_DRIVER = "*"  # Of a claim that may yet turn out to be any driver's.
NO_PROVISIONER = "kubernetes.io/no-provisioner"


def hard_of(quota: Json | None) -> dict[str, str]:
    return dig(quota, "spec", "hard") or {}


def used_of(quota: Json | None) -> dict[str, str]:
    return dig(quota, "status", "used") or {}


def slot_keys(quota: Json | None) -> list[str]:
    return sorted(key for key in hard_of(quota) if key.startswith(SLOT_PREFIX))


def short_key(key: str) -> str:
    return key.removeprefix(names.QUOTA_PREFIX)


def mode_of(quota: Json | None) -> str:
    return annotations_of(quota).get(names.MODE_ANNOTATION, "").strip().lower()


def only_warns(quota: Json | None) -> bool:
    return mode_of(quota) == names.WARN


class _QuotaSpec(Fields):
    hard: dict[str, str] = {}


class _QuotaStatus(Fields):
    used: dict[str, str] = {}


class QuotaObject(ApiObject):
    spec: _QuotaSpec = _QuotaSpec()
    status: _QuotaStatus = _QuotaStatus()


@reader_of(QuotaObject)
def read_slot_quota(quota: QuotaObject) -> bool | None:
    """Whether the ResourceQuota only warns. None where it has no slot key."""
    plain = msgspec.to_builtins(quota)
    return only_warns(plain) if slot_keys(plain) else None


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


class Scope(Record):
    name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def matches(self, names_held: Collection[str]) -> bool:
        """Whether a pod or a claim is in this scope.

        `names_held` holds what the pod or claim has under this scope's name. Any one of the names may match.
        """
        if self.operator in ("Exists", "DoesNotExist"):
            return bool(names_held) == (self.operator == "Exists")
        return any((name in self.values) == (self.operator == "In") for name in names_held or [""])


def scopes_of(quota: Json | None) -> list[Scope]:
    expressions = dig(quota, "spec", "scopeSelector", "matchExpressions") or ()
    return [
        *map(Scope, dig(quota, "spec", "scopes") or ()),
        *(Scope(term["scopeName"], term["operator"], tuple(term.get("values") or ())) for term in expressions),
    ]


def priority_classes_of(quota: Json | None) -> set[str]:
    return {name for scope in scopes_of(quota) if scope.name == PRIORITY_CLASS for name in scope.values}


def pod_scopes(pod: Json) -> dict[str, str]:
    """The scopes that the pod is in, each with its value."""
    spec = pod["spec"]
    scopes = {
        "BestEffort" if dig(pod, "status", "qosClass") == "BestEffort" else "NotBestEffort": "true",
        "NotTerminating" if spec.get("activeDeadlineSeconds") is None else "Terminating": "true",
    }
    if priority_class := spec.get("priorityClassName"):
        scopes[PRIORITY_CLASS] = priority_class
    if _has_cross_namespace_affinity(spec):
        scopes["CrossNamespacePodAffinity"] = "true"
    return scopes


def _has_cross_namespace_affinity(spec: Json) -> bool:
    terms = [
        term.get("podAffinityTerm", term)
        for kind in ("podAffinity", "podAntiAffinity")
        for strength in ("required", "preferred")
        for term in dig(spec, "affinity", kind, f"{strength}DuringSchedulingIgnoredDuringExecution") or ()
    ]
    return any(term.get("namespaces") or term.get("namespaceSelector") is not None for term in terms)


class PodUse(Record):
    """All that quota needs of a pod."""

    uid: str
    name: str
    scopes: Mapping[str, str]
    volumes: tuple[PodVolume, ...]


def read_use(pod: Json) -> PodUse | None:
    entries = typed(pod, PodObject).volumes()
    volumes = tuple(entry for entry in entries if entry.inline is None or entry.inline.is_counted)
    return PodUse(pod["metadata"]["uid"], name_of(pod), pod_scopes(pod), volumes) if volumes else None


class SlotQuota(Record):
    """One slot key of one ResourceQuota."""

    name: str
    key: str
    hard: int
    scopes: tuple[Scope, ...]
    only_warns: bool = False


def slot_quotas_in(quotas: Iterable[Json]) -> list[SlotQuota]:
    return [
        SlotQuota(name_of(quota), key, int(quantity(hard_of(quota)[key])), tuple(scopes_of(quota)), only_warns(quota))
        for quota in sorted(quotas, key=name_of)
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
