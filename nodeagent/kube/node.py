"""What the product writes about a Node: keys, report, condition, taints and Events."""

from collections.abc import Mapping
from typing import Literal

from nodeagent.base import names
from nodeagent.base.names import CAPACITY_PREFIX, SLOT_RESOURCE_PREFIX, VOLUMES_PREFIX
from nodeagent.base.objects import Json, annotations_of, dig, has_taint, name_of, timestamp
from nodeagent.base.quantities import quantity
from nodeagent.base.records import Record
from nodeagent.base.text import brief
from nodeagent.kube.api import NODES, STRATEGIC, Api, in_namespace, retry_on_conflict
from nodeagent.limits.report import Report
from nodeagent.limits.report_format import encode_report


def owned_keys(node: Json, report: Report | None) -> set[str]:
    """The keys that the report lists, and those that the server credits to us, in case the report was lost."""
    keys = set(report.keys if report else ())
    for entry in dig(node, "metadata", "managedFields") or ():
        if entry.get("manager") == names.PRODUCT:
            keys |= {field.removeprefix("f:") for field in dig(entry, "fieldsV1", "f:status", "f:capacity") or ()}
    return {key for key in keys if key.startswith((VOLUMES_PREFIX, CAPACITY_PREFIX, SLOT_RESOURCE_PREFIX))}


def find_condition(node: Json) -> Json | None:
    conditions = dig(node, "status", "conditions") or ()
    return next((condition for condition in conditions if condition["type"] == names.CONDITION), None)


def status_patch(node: Json, old: Report | None, new: Report | None, condition: Mapping[str, str] | None) -> Json:
    """What must change for the Node to hold `new` and `condition`; empty if nothing. Two Nones remove it all."""
    wanted = new.status_amounts if new else {}
    status: Json = {}
    # The kubelet copies capacity over allocatable, so both get the same.
    for section in ("capacity", "allocatable"):
        present = dig(node, "status", section) or {}
        changes = dict.fromkeys(owned_keys(node, old) & present.keys() - wanted.keys())
        changes |= {key: str(amount) for key, amount in wanted.items() if quantity(present.get(key, -1)) != amount}
        if changes:
            status[section] = changes
    if change := _condition_change(find_condition(node), condition):
        status["conditions"] = [change]

    patch: Json = {"status": status} if status else {}
    if new is None and names.REPORT_ANNOTATION in annotations_of(node):
        patch["metadata"] = {"annotations": {names.REPORT_ANNOTATION: None}}
    elif new is not None and (patch or new != old):
        patch["metadata"] = {"annotations": {names.REPORT_ANNOTATION: encode_report(new)}}
    return patch


def _condition_change(old: Json | None, new: Mapping[str, str] | None) -> Json | None:
    if new is None:
        return {"type": names.CONDITION, "$patch": "delete"} if old else None
    if old and new.items() <= old.items():
        return None
    now = timestamp()
    since = old.get("lastTransitionTime") if old and old["status"] == new["status"] else now
    return {"type": names.CONDITION, **new, "lastHeartbeatTime": now, "lastTransitionTime": since}


def write_status(api: Api, node: Json, patch: Json) -> Json:
    return api.patch(f"{NODES}/{name_of(node)}/status", patch, STRATEGIC)


def is_closed_by(node: Json, key: str) -> bool:
    """Whether the Node has that taint, with an effect that keeps new pods off."""
    taints = dig(node, "spec", "taints") or ()
    return any(taint["key"] == key and taint["effect"] != "PreferNoSchedule" for taint in taints)


def set_taint(api: Api, node_name: str, key: str, present: bool) -> Json:
    def attempt() -> Json:
        node = api.get(f"{NODES}/{node_name}")
        if has_taint(node, key) == present:
            return node
        taints = [taint for taint in dig(node, "spec", "taints") or () if taint["key"] != key]
        if present:
            taints.append({"key": key, "effect": "NoSchedule"})
        # Taints are one atomic list: the version keeps us from dropping one that was just added.
        metadata = {"resourceVersion": node["metadata"]["resourceVersion"]}
        return api.patch(f"{NODES}/{node_name}", {"metadata": metadata, "spec": {"taints": taints or None}})

    return retry_on_conflict(attempt)


class Event(Record):
    type: Literal["Normal", "Warning"]
    reason: str
    message: str


def post_event(api: Api, about: Json, event: Event) -> None:
    """Posts an Event. `about` is an object reference. Events about a cluster-scoped object live in `default`."""
    now = timestamp()
    body = {
        "metadata": {"generateName": f"{about['name'][:200].rstrip('.-')}-"},
        "involvedObject": about,
        "type": event.type,
        "reason": event.reason,
        "message": brief(event.message),
        "source": {"component": names.PRODUCT},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    api.create(in_namespace(about.get("namespace", "default"), "events"), body)
