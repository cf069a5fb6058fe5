"""The pure sharing of a project's budget among its namespaces."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Decimal
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.base.keys import VOLUMES_PREFIX
from nodeagent.base.objects import Json, annotations_of, dig
from nodeagent.base.quantities import quantity
from nodeagent.limits.report import EMPTY_REPORT, key_values
from nodeagent.limits.report_format import readable_report
from nodeagent.quota.keys import SLOT_PREFIX

Amounts = dict[str, Decimal]
ZERO, LARGEST = Decimal(0), Decimal(2**63 - 1)
ASKS = f"the annotation {names.QUOTA_ANNOTATION}"
_SUFFIXES = {"": 1, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "M": 10**6, "G": 10**9, "T": 10**12}


def read_amounts(given: Mapping[str, object] | None) -> Amounts:
    """Parses each key's quantity, rounded up to a thousandth as Kubernetes does."""
    return {
        key: (min(quantity(text), LARGEST) * 1000).to_integral_value(ROUND_CEILING) / 1000
        for key, text in (given or {}).items()
    }


def _read_typed(given: Mapping[str, object] | None, where: str) -> Amounts:
    """Parses amounts that someone has typed, or raises a ValueError that names the key."""
    for key, text in (given or {}).items():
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


def read_asks(namespace: Json | None) -> Amounts:
    try:
        asks = json.loads(annotations_of(namespace).get(names.QUOTA_ANNOTATION, "").strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{ASKS} is not JSON: {error}") from None
    if not isinstance(asks, dict):
        raise ValueError(f'{ASKS} must be an object such as {{"limits.cpu": "100m"}}')
    return _read_typed(asks, ASKS)


@dataclass(frozen=True)
class Terms:
    """A ProjectQuota's spec, with percentages worked out."""

    budget: Amounts = field(default_factory=dict)
    default: Amounts = field(default_factory=dict)
    takes_remainder: bool = False

    def wants(self, asks: Amounts) -> Amounts:
        """What a namespace wants: its asks, over the project's defaults.

        A project with no limits sets none. Otherwise a namespace may also limit itself in what is not budgeted.
        """
        return {key: self.default.get(key, ZERO) for key in self.budget} | asks if self.budget else {}

    def occupied(self, used: Amounts, allowed: Amounts) -> Amounts:
        """How much of the budget a namespace occupies: what it uses, or what its quota allows if that is more."""
        return {key: max(used.get(key, ZERO), allowed.get(key, ZERO)) for key in self.budget}


def read_terms(project: Json, published: Mapping[str, int]) -> Terms:
    spec = project.get("spec") or {}
    hard = spec.get("hard") or {}
    percentages = {key: text[:-1] for key, text in hard.items() if isinstance(text, str) and text.endswith("%")}
    budget = _read_typed(hard | percentages, "spec.hard")
    minimum = _read_typed(spec.get("minimum"), "spec.minimum")
    for key in percentages:
        if not key.startswith(SLOT_PREFIX):
            raise ValueError(f"spec.hard: {key}: only a {SLOT_PREFIX}* key can be a percentage")
        budget[key] = max(Decimal(math.floor(budget[key] * published.get(key, 0) / 100)), minimum.get(key, ZERO))
    default = _read_typed(spec.get("namespaceDefault"), "spec.namespaceDefault")
    return Terms(budget, default, spec.get("whenShort") == "Remainder")


class Member(NamedTuple):
    wants: Amounts
    granted: Amounts
    occupied: Amounts  # What it uses, or its quota still lets it use. No one else can have that yet.


class Grant(NamedTuple):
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


def read_published(node: Json) -> dict[str, int]:
    """The slots that a Node publishes, by quota key. A percentage is of their sum."""
    allocatable = dig(node, "status", "allocatable") or {}
    idle = key_values(decision for decision in (readable_report(node) or EMPTY_REPORT).drivers if decision.is_idle)
    keys = (key for key in allocatable if key.startswith(VOLUMES_PREFIX) and key not in idle)
    return {names.QUOTA_PREFIX + key: int(quantity(allocatable[key])) for key in keys}
