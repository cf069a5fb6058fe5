"""Which volumes a pod is charged for, under which quota."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.base.keys import volume_keys
from nodeagent.base.objects import Json, name_of
from nodeagent.base.quantities import quantity
from nodeagent.base.schema import typed
from nodeagent.base.values import value
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.storage import PodVolume, Storage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.quota.keys import hard_of, only_warns, slot_keys
from nodeagent.quota.scopes import ATTRIBUTES_CLASS, Scope, pod_scopes, scopes_of

ANY_DRIVER = "*"  # Of a claim that may yet turn out to be any driver's.
NO_PROVISIONER = "kubernetes.io/no-provisioner"


@value
class PodUse:
    """All that quota needs of a pod."""

    uid: str
    name: str
    scopes: Mapping[str, str]
    volumes: tuple[PodVolume, ...]


def read_use(pod: Json) -> PodUse | None:
    entries = typed(pod, PodObject).volumes()
    volumes = tuple(entry for entry in entries if entry.inline is None or entry.inline.is_counted)
    return PodUse(pod["metadata"]["uid"], name_of(pod), pod_scopes(pod), volumes) if volumes else None


class SlotQuota(NamedTuple):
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


class Charge(NamedTuple):
    volume: Volume
    attributes_classes: frozenset[str] | None  # None until the claim exists.


@dataclass(frozen=True)
class SlotCounter:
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
