"""What a namespace would be granted in a project, beside what it uses now."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from nodeagent.base.objects import Json, dig
from nodeagent.base.schema import typed
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.resources import CPU, MEMORY, Container, Resources, amounts_of, peak_of, requests_of
from nodeagent.fleet.model.storage import Storage
from nodeagent.quota.budget import ZERO, Amounts, Member, Terms, read_amounts, share
from nodeagent.quota.keys import SLOT_PREFIX
from nodeagent.quota.project_status import members_of, recorded_grant
from nodeagent.quota.slots import PodUse, SlotCounter, SlotQuota

POD_KEYS = {"pods", "cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"}


class Prospect(NamedTuple):
    key: str
    asked: Decimal
    granted: Decimal
    used: Decimal | None  # None for a key whose use only Kubernetes can count.

    @property
    def falls_short(self) -> bool:
        return self.used is not None and self.used > self.granted


def grants_for(project: Json, terms: Terms, asks: Mapping[str, Amounts]) -> dict[str, Amounts]:
    """What the project would grant, by namespace.

    Members without asks here stand as in the project's status, and newcomers come last.
    """
    members = {}
    for name, entry in members_of(project).items():
        granted = recorded_grant(project, entry)
        members[name] = Member(read_amounts(entry.asked), granted, terms.occupied(read_amounts(entry.used), granted))
    for name, own in asks.items():
        members[name] = members.get(name, Member({}, {}, {}))._replace(wants=terms.wants(own))
    return {name: grant.amounts for name, grant in zip(members, share(terms, list(members.values())), strict=True)}


def prospects(wants: Amounts, granted: Amounts, used: Amounts) -> list[Prospect]:
    return [Prospect(key, wants[key], granted[key], used.get(key)) for key in sorted(wants)]


def slots_in_use(keys: Iterable[str], pods: Iterable[PodUse], storage: Storage, default_class: str | None) -> Amounts:
    quotas = [SlotQuota("", key, 0, ()) for key in keys if key.startswith(SLOT_PREFIX)]
    charges = SlotCounter(quotas, storage, default_class).charges(pods)
    return {quota.key: Decimal(len(charges[quota])) for quota in quotas}


def use_of_pods(pods: Sequence[Json]) -> Amounts:
    """An estimate of what the pods use. Kubernetes counts these amounts only once a quota has the key."""
    used = {"pods": Decimal(len(pods))}
    requests = [dict(typed(pod, PodObject).constraints().requests) for pod in pods]
    limits = [_limits_of(pod["spec"]) for pod in pods]
    for side, by_pod in (("requests", requests), ("limits", limits)):
        used[f"{side}.cpu"] = Decimal(sum(amounts.get(CPU, 0) for amounts in by_pod)) / 1000
        used[f"{side}.memory"] = Decimal(sum(amounts.get(MEMORY, 0) for amounts in by_pod))
    return used | {"cpu": used["requests.cpu"], "memory": used["requests.memory"]}


def _limits_of(spec: Json) -> dict[str, int]:
    """A pod's limits. They add up as requests do, except that overhead is added only where there is a limit."""

    def limits_in(part: Json) -> Resources:
        return Resources(requests=dig(part, "resources", "limits") or {})

    def containers(field: str) -> list[Container]:
        return [
            Container(resources=limits_in(container), restart_policy=container.get("restartPolicy", ""))
            for container in spec.get(field) or ()
        ]

    limits = dict(requests_of(peak_of(containers("initContainers"), containers("containers")), limits_in(spec), {}))
    overhead = amounts_of(spec.get("overhead") or {})
    return {resource: amount + overhead.get(resource, 0) for resource, amount in limits.items()}


def use_of_claims(claims: Sequence[Json]) -> Amounts:
    sizes = (read_amounts(dig(claim, "spec", "resources", "requests")).get("storage", ZERO) for claim in claims)
    return {"persistentvolumeclaims": Decimal(len(claims)), "requests.storage": sum(sizes, ZERO)}
