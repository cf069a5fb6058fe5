"""What the agent reads of a Node, and what the product writes about one: keys, report, condition, taints, Events."""

from collections.abc import Mapping
from typing import Literal

from msgspec import field

from nodeagent.base import names
from nodeagent.base.names import CAPACITY_PREFIX, SLOT_RESOURCE_PREFIX, VOLUMES_PREFIX
from nodeagent.base.objects import Json, dig, timestamp
from nodeagent.base.quantities import quantity
from nodeagent.base.records import Record
from nodeagent.base.schema import (
    ApiObject,
    Condition,
    Fields,
    ManagedFieldsEntry,
    Metadata,
    Reader,
    TaintFields,
    condition_of,
)
from nodeagent.base.text import brief
from nodeagent.kube.api import NODES, STRATEGIC, Api, in_namespace, retry_on_conflict
from nodeagent.limits.report import Report
from nodeagent.limits.report_format import UnreadableReportError, decode_report, encode_report
from nodeagent.limits.volumes import ListedHandles, handles_by_driver


class _Metadata(Metadata):
    uid: str = ""
    managed_fields: tuple[ManagedFieldsEntry, ...] = ()


class _Spec(Fields):
    provider_id: str = field(default="", name="providerID")
    taints: tuple[TaintFields, ...] = ()


class _NodeInfo(Fields):
    boot_id: str = field(default="", name="bootID")


class _AttachedVolume(Fields):
    name: str = ""


class _Status(Fields):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: tuple[Condition, ...] = ()
    node_info: _NodeInfo = _NodeInfo()
    volumes_attached: tuple[_AttachedVolume, ...] = ()
    volumes_in_use: tuple[str, ...] = ()


class AgentNode(ApiObject):
    """The fields of a Node that the agent reads or writes."""

    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def report(self) -> Report | None:
        """The agent's report. None where there is none, or it is unreadable."""
        try:
            return self.decode_report()
        except UnreadableReportError:
            return None

    def decode_report(self) -> Report | None:
        text = self.metadata.annotations.get(names.REPORT_ANNOTATION)
        return None if text is None else decode_report(text)

    @property
    def volumes(self) -> dict[str, ListedHandles]:
        return handles_by_driver([volume.name for volume in self.status.volumes_attached], self.status.volumes_in_use)

    @property
    def owned_keys(self) -> set[str]:
        """The keys that the report lists, and those that the server credits to us, in case the report was lost."""
        keys = set(report.keys if (report := self.report) else ())
        for record in self.metadata.managed_fields:
            if record.manager == names.PRODUCT:
                keys |= {name.removeprefix("f:") for name in dig(record.fields_v1, "f:status", "f:capacity") or ()}
        return {key for key in keys if key.startswith((VOLUMES_PREFIX, CAPACITY_PREFIX, SLOT_RESOURCE_PREFIX))}

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.spec.taints)

    def is_closed_by(self, key: str) -> bool:
        """Whether the Node has that taint, with an effect that keeps new pods off."""
        return any(taint.key == key and taint.effect != "PreferNoSchedule" for taint in self.spec.taints)


read_agent_node = Reader(AgentNode, lambda node: node)


def status_patch(node: AgentNode, report: Report | None, condition: Mapping[str, str] | None) -> Json:
    """What must change for the Node to hold the report and the condition; empty if nothing. Two Nones remove it all."""
    wanted = report.status_amounts if report else {}
    status: Json = {}
    # The kubelet copies capacity over allocatable, so both get the same.
    for section, present in (("capacity", node.status.capacity), ("allocatable", node.status.allocatable)):
        changes = dict.fromkeys(node.owned_keys & present.keys() - wanted.keys())
        changes |= {key: str(amount) for key, amount in wanted.items() if quantity(present.get(key, -1)) != amount}
        if changes:
            status[section] = changes
    if change := _condition_change(condition_of(node.status.conditions, names.CONDITION), condition):
        status["conditions"] = [change]

    patch: Json = {"status": status} if status else {}
    if report is None and names.REPORT_ANNOTATION in node.metadata.annotations:
        patch["metadata"] = {"annotations": {names.REPORT_ANNOTATION: None}}
    elif report is not None and (patch or report != node.report):
        patch["metadata"] = {"annotations": {names.REPORT_ANNOTATION: encode_report(report)}}
    return patch


def _condition_change(old: Condition, new: Mapping[str, str] | None) -> Json | None:
    if new is None:
        return {"type": names.CONDITION, "$patch": "delete"} if old.type else None
    if new == {"status": old.status, "reason": old.reason, "message": old.message}:
        return None
    now = since = timestamp()
    if old.status == new["status"] and old.last_transition_time:
        since = old.last_transition_time.isoformat()
    return {"type": names.CONDITION, **new, "lastHeartbeatTime": now, "lastTransitionTime": since}


def write_status(api: Api, node_name: str, patch: Json) -> Json:
    return api.patch(f"{NODES}/{node_name}/status", patch, STRATEGIC)


def set_taint(api: Api, node_name: str, key: str, present: bool) -> Json:
    def attempt() -> Json:
        node = api.get(f"{NODES}/{node_name}")
        if read_agent_node(node).has_taint(key) == present:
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
