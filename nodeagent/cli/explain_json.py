"""`explain -o json`. Scripts rely on these fields, so each is named here."""

from collections.abc import Iterable

from nodeagent.base.objects import Json
from nodeagent.fleet.reports.explain_node import Activity, Attached, DriverView, Explanation
from nodeagent.limits.enforcement import Verdict
from nodeagent.limits.opinions import Opinion, Step
from nodeagent.rules.rule import Setting


def explanation_json(explanation: Explanation) -> Json:
    return {
        "node": explanation.node,
        "machineType": explanation.machine_type,
        "drivers": [_driver(view) for view in explanation.drivers],
        "problems": dict(explanation.problems),
        "notes": explanation.notes,
        "dmi": explanation.dmi,
        "unclaimedDisks": explanation.unclaimed_disks,
    }


def _driver(view: DriverView) -> Json:
    decision = view.decision
    return {
        "driver": decision.driver,
        "limit": decision.limit,
        "capacityBytes": decision.capacity_bytes,
        "opinions": [_opinion(opinion) for opinion in decision.opinions],
        "chosen": decision.chosen,
        "steps": _steps(decision.steps),
        "rules": [_rule(rule) for rule in decision.rules],
        "foreignSlots": decision.foreign_slots,
        "stranded": decision.stranded,
        "learned": decision.learned,
        "unknownType": decision.unknown_type,
        "warnings": decision.warnings,
        "notes": decision.notes,
        "enforcement": _verdict(decision.enforcement) if decision.enforcement else None,
        "devices": [_device(device) for device in view.devices],
        "used": view.used,
        "count": view.count,
    }


def _opinion(opinion: Opinion) -> Json:
    return {"source": opinion.source, "origin": opinion.origin, "limit": opinion.limit, "steps": _steps(opinion.steps)}


def _steps(steps: Iterable[Step]) -> list[Json]:
    return [{"amount": step.amount, "text": step.text} for step in steps]


def _rule(rule: Setting) -> Json:
    place = {"configMap": rule.config_map, "key": rule.key, "position": rule.position}
    return {"driver": rule.driver, "field": rule.field, "value": rule.value, **place}


def _verdict(verdict: Verdict) -> Json:
    return {"enforced": verdict.enforced, "reason": verdict.reason, "message": verdict.message}


def _device(device: Attached) -> Json:
    return {
        "kind": device.kind,
        "name": device.name,
        "id": device.id,
        "owner": device.owner,
        "pods": device.pods,
        "state": device.state,
        "activity": _activity(device.activity) if device.activity else None,
    }


def _activity(activity: Activity) -> Json:
    return {"mounts": activity.mounts, "readBytes": activity.read_bytes, "writtenBytes": activity.written_bytes}
