"""What Kubernetes's own quota charges for a pod and for a claim."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal

import msgspec

from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, typed
from nodeagent.fleet.model.constraints import (
    CPU,
    MEMORY,
    POD_COUNT,
    Container,
    Quantity,
    Requests,
    Resources,
    amounts_of,
    peak_of,
    requested_in,
    requests_of,
)
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.storage import ClaimObject, read_claim
from nodeagent.quota.objects import Scope
from nodeagent.quota.slots import ATTRIBUTES_CLASS

POD_KEYS = {"pods", "cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"}
WHOLE = 1000
CLAIM_COUNT, STORAGE = "persistentvolumeclaims", "requests.storage"


class _Limits(Resources):
    """Reads a container's limits in the place of its requests, since they add up in the same way."""

    requests: dict[str, Quantity] = msgspec.field(default={}, name="limits")


class _LimitedContainer(Container):
    resources: _Limits | None = None


class _LimitedPodSpec(Fields):
    init_containers: tuple[_LimitedContainer, ...] = ()
    containers: tuple[_LimitedContainer, ...] = ()
    resources: _Limits | None = None
    overhead: dict[str, Quantity] = {}


class LimitedPod(ApiObject):
    spec: _LimitedPodSpec = _LimitedPodSpec()

    def limits(self) -> dict[str, int]:
        """Overhead is added only where there is a limit."""
        spec, overhead = self.spec, amounts_of(self.spec.overhead)
        limits = requests_of(peak_of(spec.init_containers, spec.containers), requested_in(spec.resources), {})
        return {resource: amount + overhead.get(resource, 0) for resource, amount in limits if resource != POD_COUNT}


class Charge(Record):
    amounts: Mapping[str, int]  # By a quota's key, in thousandths.
    scopes: Mapping[str, Iterable[str]]  # What the object has under each scope's name.
    is_of_a_claim: bool = False

    def is_in(self, scopes: Sequence[Scope]) -> bool:
        """A claim can be only in the scope of VolumeAttributesClasses, and a pod only in the others."""
        is_of_its_kind = all((scope.name == ATTRIBUTES_CLASS) == self.is_of_a_claim for scope in scopes)
        return is_of_its_kind and all(scope.matches(list(self.scopes.get(scope.name, ()))) for scope in scopes)


def charge_of_pod(requests: Requests, limits: Mapping[str, int], scopes: Mapping[str, str]) -> Charge:
    amounts = {"count/pods": WHOLE}
    for prefix, own in (("", dict(requests)), ("requests.", dict(requests)), ("limits.", limits)):
        amounts |= {prefix + name: amount * (1 if name == CPU else WHOLE) for name, amount in own.items()}
    return Charge(amounts, {name: [value] for name, value in scopes.items()})


def charge_of_claim(item: ClaimObject, default_class: str | None = None) -> Charge:
    claim = read_claim.read(item).with_default_class(default_class)
    amounts = {CLAIM_COUNT: WHOLE, STORAGE: WHOLE * requested_in(item.spec.resources).get("storage", 0)}
    of_its_class = {f"{claim.storage_class}.storageclass.storage.k8s.io/{key}": amounts[key] for key in amounts}
    amounts |= of_its_class | {f"count/{CLAIM_COUNT}": WHOLE}
    return Charge(amounts, {ATTRIBUTES_CLASS: claim.attributes_classes}, is_of_a_claim=True)


def keys_left_unset(pod: PodObject, limited: LimitedPod) -> Iterator[str]:
    """A quota with one of these keys refuses the pod, since a container does not say how much it takes."""
    if requested_in(pod.spec.resources) or requested_in(limited.spec.resources):
        return
    for prefixes, spec in ((("", "requests."), pod.spec), (("limits.",), limited.spec)):
        for resource in (CPU, MEMORY):
            if any(resource not in requested_in(each.resources) for each in (*spec.init_containers, *spec.containers)):
                yield from (prefix + resource for prefix in prefixes)


def _total(charges: Sequence[Charge], keys: Iterable[str]) -> dict[str, Decimal]:
    return {key: Decimal(sum(charge.amounts.get(key, 0) for charge in charges)) / WHOLE for key in keys}


def use_of_pods(pods: Sequence[Json]) -> dict[str, Decimal]:
    """An estimate of what the pods use. Kubernetes counts these amounts only once a quota has the key."""
    sizes = ((typed(pod, PodObject).constraints().requests, typed(pod, LimitedPod).limits()) for pod in pods)
    return _total([charge_of_pod(requests, limits, {}) for requests, limits in sizes], POD_KEYS)


def use_of_claims(claims: Iterable[ClaimObject]) -> dict[str, Decimal]:
    return _total(list(map(charge_of_claim, claims)), (CLAIM_COUNT, STORAGE))
