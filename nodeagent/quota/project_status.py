"""A ProjectQuota's status: the record of its grants, and what `kubectl get` shows."""

from collections.abc import Iterable, Mapping, Sequence

from nodeagent.base.objects import Json, dig, timestamp
from nodeagent.base.text import brief
from nodeagent.base.values import value
from nodeagent.quota.budget import ZERO, Amounts, amount_text, amount_texts, read_amounts
from nodeagent.quota.keys import short_key

CONDITION = "WithinBudget"


@value
class MemberStatus:
    """One namespace. Entries stand in the order in which they joined."""

    name: str
    asked: Mapping[str, str]
    granted: Mapping[str, str]
    used: Mapping[str, str]


def members_of(project: Json | None) -> dict[str, MemberStatus]:
    return {
        member["name"]: MemberStatus(
            member["name"], member.get("asked", {}), member.get("granted", {}), member.get("used", {})
        )
        for member in dig(project, "status", "namespaces") or ()
    }


def recorded_grant(project: Json | None, entry: MemberStatus | None) -> Amounts:
    """What the project has granted a member. A limit that the member set itself, outside the budget, is no grant."""
    budget = dig(project, "status", "budget") or {}
    return {key: amount for key, amount in read_amounts(entry.granted if entry else None).items() if key in budget}


def _total(keys: Iterable[str], parts: Iterable[Mapping[str, str]]) -> Amounts:
    amounts = [read_amounts(part) for part in parts]
    return {key: sum((part.get(key, ZERO) for part in amounts), ZERO) for key in keys}


def status_for(project: Json, budget: Amounts, entries: Sequence[MemberStatus]) -> Json:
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
        "namespaces": [vars(entry) for entry in entries],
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


def conditions(project: Json, status: str, reason: str, message: str) -> list[Json]:
    old: Json = next(iter(dig(project, "status", "conditions") or ()), {})
    since = old["lastTransitionTime"] if old.get("status") == status else timestamp()
    condition = {"type": CONDITION, "status": status, "reason": reason, "message": brief(message)}
    return [condition | {"lastTransitionTime": since, "observedGeneration": project["metadata"]["generation"]}]
