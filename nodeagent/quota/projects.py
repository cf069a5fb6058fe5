"""A ProjectQuota: how its budget is shared, its status, and what a namespace would get by joining it."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, Decimal

import msgspec
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.names import VOLUMES_PREFIX
from nodeagent.base.objects import Json, timestamp
from nodeagent.base.quantities import quantity
from nodeagent.base.records import Record
from nodeagent.base.schema import reader_of
from nodeagent.base.text import brief
from nodeagent.fleet.model.nodes import NodeObject, read_node
from nodeagent.fleet.model.storage import Storage
from nodeagent.limits.report import key_values
from nodeagent.quota.objects import MemberStatus, NamespaceObject, ProjectQuota
from nodeagent.quota.slots import SLOT_PREFIX, PodUse, SlotCounter, SlotQuota, short_key

Amounts = dict[str, Decimal]
ZERO, LARGEST = Decimal(0), Decimal(2**63 - 1)
ASKS = f"the annotation {names.QUOTA_ANNOTATION}"
_SUFFIXES = {"": 1, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "M": 10**6, "G": 10**9, "T": 10**12}

CONDITION = "WithinBudget"


def read_amounts(given: Mapping[str, object]) -> Amounts:
    """Parses each key's quantity, rounded up to a thousandth as Kubernetes does."""
    return {
        key: (min(quantity(text), LARGEST) * 1000).to_integral_value(ROUND_CEILING) / 1000
        for key, text in given.items()
    }


def _read_typed(given: Mapping[str, object], where: str) -> Amounts:
    """Parses amounts that someone has typed, or raises a ValueError that names the key."""
    for key, text in given.items():
        try:
            amount = quantity(text)
        except (ValueError, ArithmeticError):
            raise ValueError(f"{where}: {key}: {text!r} is not a quantity such as 3, 500m or 2Gi") from None
        if not 0 <= amount <= LARGEST:
            raise ValueError(f"{where}: {key}: {text} is {'negative' if amount < 0 else 'too large'}")
    return read_amounts(given)


def amount_text(amount: Decimal) -> str:
    if amount % 1:
        return f"{int(amount * 1000)}m"
    forms = [f"{int(amount) // size}{suffix}" for suffix, size in _SUFFIXES.items() if amount % size == 0]
    return min(forms, key=len)


def amount_texts(amounts: Amounts) -> dict[str, str]:
    return {key: amount_text(amounts[key]) for key in sorted(amounts)}


def read_asks(namespace: NamespaceObject) -> Amounts:
    """What the namespace's annotation asks for. Raises ValueError."""
    try:
        asks = json.loads(namespace.metadata.annotations.get(names.QUOTA_ANNOTATION, "").strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{ASKS} is not JSON: {error}") from None
    if not isinstance(asks, dict):
        raise ValueError(f'{ASKS} must be an object such as {{"limits.cpu": "100m"}}')
    return _read_typed(asks, ASKS)


class Terms(Record):
    """A ProjectQuota's spec, with percentages worked out."""

    budget: Amounts = {}
    default: Amounts = {}
    takes_remainder: bool = False

    def wants(self, asks: Amounts) -> Amounts:
        """What a namespace wants: its asks, over the project's defaults.

        A project with no limits sets none. Otherwise a namespace may also limit itself in what is not budgeted.
        """
        return {key: self.default.get(key, ZERO) for key in self.budget} | asks if self.budget else {}

    def occupied(self, used: Amounts, allowed: Amounts) -> Amounts:
        """How much of the budget a namespace occupies: what it uses, or what its quota allows if that is more."""
        return {key: max(used.get(key, ZERO), allowed.get(key, ZERO)) for key in self.budget}


def read_terms(project: ProjectQuota, published: Mapping[str, int]) -> Terms:
    spec, hard = project.spec, project.spec.hard
    percentages = {key: text[:-1] for key, text in hard.items() if isinstance(text, str) and text.endswith("%")}
    budget = _read_typed(hard | percentages, "spec.hard")
    minimum = _read_typed(spec.minimum, "spec.minimum")
    for key in percentages:
        if not key.startswith(SLOT_PREFIX):
            raise ValueError(f"spec.hard: {key}: only a {SLOT_PREFIX}* key can be a percentage")
        budget[key] = max(Decimal(math.floor(budget[key] * published.get(key, 0) / 100)), minimum.get(key, ZERO))
    default = _read_typed(spec.namespace_default, "spec.namespaceDefault")
    return Terms(budget, default, spec.when_short == "Remainder")


class Member(Record):
    wants: Amounts
    granted: Amounts
    occupied: Amounts  # What it uses, or its quota still lets it use. No one else can have that yet.


class Grant(Record):
    amounts: Amounts
    room: Amounts  # For each key that is short, the most that it could have had.


def share(terms: Terms, members: Sequence[Member]) -> list[Grant]:
    """Shares the budget out, and returns each member's grant.

    Members come oldest first. A grant falls only when its own namespace wants less.
    """
    grants = [Grant(dict(member.wants), {}) for member in members]
    for key, budget in terms.budget.items():
        kept = [min(member.granted.get(key, ZERO), member.wants.get(key, ZERO)) for member in members]
        held = [max(amount, member.occupied.get(key, ZERO)) for amount, member in zip(kept, members, strict=True)]
        total = sum(held, ZERO)
        for index, member in enumerate(members):
            room = max(ZERO, budget - (total - held[index]))
            if member.wants.get(key, ZERO) > max(room, kept[index]):
                grants[index].amounts[key] = max(room, kept[index]) if terms.takes_remainder else kept[index]
                grants[index].room[key] = room
            total += max(ZERO, grants[index].amounts.get(key, ZERO) - held[index])
    return grants


@reader_of(NodeObject)
def read_published(node: NodeObject) -> dict[str, int]:
    """The slots that a Node publishes, by quota key. A percentage is of their sum."""
    allocatable = node.status.allocatable
    idle = key_values(decision for decision in read_node.read(node).decisions.values() if decision.is_idle)
    keys = (key for key in allocatable if key.startswith(VOLUMES_PREFIX) and key not in idle)
    return {names.QUOTA_PREFIX + key: int(quantity(allocatable[key])) for key in keys}


def recorded_grant(project: ProjectQuota, entry: MemberStatus) -> Amounts:
    """What the project has granted a member. A limit that the member set itself, outside the budget, is no grant."""
    budget = project.status.budget or {}
    return {key: amount for key, amount in read_amounts(entry.granted).items() if key in budget}


def _total(keys: Iterable[str], parts: Iterable[Mapping[str, str]]) -> Amounts:
    amounts = [read_amounts(part) for part in parts]
    return {key: sum((part.get(key, ZERO) for part in amounts), ZERO) for key in keys}


def status_for(project: ProjectQuota, budget: Amounts, entries: Sequence[MemberStatus]) -> Json:
    granted = _total(budget, (entry.granted for entry in entries))
    used = _total(budget, (entry.used for entry in entries))
    totals = {"budget": budget, "granted": granted, "used": used}
    verdict = ("True", CONDITION, "")
    if excess := _excess(granted, "granted", budget):
        verdict = ("False", "Overcommitted", f"{excess}. No grant is cut")
    elif excess := _excess(used, "used", budget):
        verdict = ("False", "OverBudget", f"{excess}. A namespace above its grant cannot restart its pods")
    return {
        **{title: amount_texts(amounts) for title, amounts in totals.items()},
        "summary": {title: _summary(amounts) for title, amounts in totals.items()},
        "namespaces": msgspec.to_builtins(list(entries)),
        "conditions": conditions(project, *verdict),
    }


def _excess(amounts: Amounts, verb: str, budget: Amounts) -> str:
    return "; ".join(
        f"{key}: {amount_text(amounts[key])} is {verb}, of a budget of {amount_text(budget[key])}"
        for key in sorted(budget)
        if amounts[key] > budget[key]
    )


def _summary(amounts: Amounts) -> str:
    return ", ".join(f"{short_key(key)}: {text}" for key, text in amount_texts(amounts).items())


def conditions(project: ProjectQuota, status: str, reason: str, message: str) -> list[Json]:
    old: Json = next(iter(project.status.conditions), {})
    since = old["lastTransitionTime"] if old.get("status") == status else timestamp()
    condition = {"type": CONDITION, "status": status, "reason": reason, "message": brief(message)}
    return [condition | {"lastTransitionTime": since, "observedGeneration": project.metadata.generation}]


class Prospect(Record):
    key: str
    asked: Decimal
    granted: Decimal
    used: Decimal | None  # None for a key whose use only Kubernetes can count.

    @property
    def falls_short(self) -> bool:
        return self.used is not None and self.used > self.granted


def grants_for(project: ProjectQuota, terms: Terms, asks: Mapping[str, Amounts]) -> dict[str, Amounts]:
    """What the project would grant, by namespace.

    Members without asks here stand as in the project's status, and newcomers come last.
    """
    members = {}
    for name, entry in project.members.items():
        granted = recorded_grant(project, entry)
        members[name] = Member(read_amounts(entry.asked), granted, terms.occupied(read_amounts(entry.used), granted))
    for name, own in asks.items():
        members[name] = replace(members.get(name, Member({}, {}, {})), wants=terms.wants(own))
    return {name: grant.amounts for name, grant in zip(members, share(terms, list(members.values())), strict=True)}


def prospects(wants: Amounts, granted: Amounts, used: Amounts) -> list[Prospect]:
    return [Prospect(key, wants[key], granted[key], used.get(key)) for key in sorted(wants)]


def slots_in_use(keys: Iterable[str], pods: Iterable[PodUse], storage: Storage, default_class: str | None) -> Amounts:
    quotas = [SlotQuota("", key, 0, ()) for key in keys if key.startswith(SLOT_PREFIX)]
    charges = SlotCounter(quotas, storage, default_class).charges(pods)
    return {quota.key: Decimal(len(charges[quota])) for quota in quotas}
