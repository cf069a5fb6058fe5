"""Cuts each object of a dump down to what the reports read. docs/reference/formats.md lists the text that stays."""

import base64
import functools
import re
import types
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator
from typing import Any, get_args, get_origin

import msgspec

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, key_of, labels_of
from nodeagent.base.schema import Fields, typed
from nodeagent.fleet.manifests.digest import DIGEST_ANNOTATION
from nodeagent.fleet.manifests.workloads import PresentObject, read_present
from nodeagent.fleet.model import storage
from nodeagent.fleet.model.karpenter import PAUSE_ANNOTATION
from nodeagent.fleet.model.known_fields import unknown_fields
from nodeagent.fleet.model.pod_status import NOT_CREATED
from nodeagent.fleet.model.pods import read_agent_flags, read_pod
from nodeagent.fleet.model.snapshot import read_event
from nodeagent.fleet.model.workloads import DeploymentObject, read_agent_daemon_set, read_autoscalers, read_deployment
from nodeagent.fleet.problems.waits.claims import NOT_BOUND
from nodeagent.kube.installed import SLOT_REQUESTS_WEBHOOK, SLOTS_WEBHOOK, references_pin_annotation
from nodeagent.kube.saved import kinds
from nodeagent.kube.saved.kinds import SavedKind
from nodeagent.quota.native import LimitedPod
from nodeagent.quota.objects import ResourceQuota
from nodeagent.quota.slots import ScopedPod
from nodeagent.rules.rule import files_in, looks_like_rules

_READ_ANNOTATIONS = (
    storage.SELECTED_NODE,
    storage.BETA_CLASS,
    storage.DEFAULT_CLASS,
    storage.BETA_DEFAULT_CLASS,
    names.REPORT_ANNOTATION,
    names.RESCUE_MARK,
    names.MODE_ANNOTATION,
    names.IGNORE_ANNOTATION,
    PAUSE_ANNOTATION,
    names.PIN_PREFIX,
    names.ANSWER_PREFIX,
    names.SWAP_PREFIX,
)
_OUR_CONFIG_MAPS = {names.OVERRIDES_LABEL, names.REFUSALS_LABEL, names.OWNERS_LABEL}
_FREE_TEXT = ("message", "image", "command", "args", "env")  # Only what a report reads of them is put back.
_VERDICT_LEFT_OUT = "(left out of the dump, since the pod has no volumes)"
_RULES_LEFT_OUT = "rules: [{driver: left out of the dump}]"
_WITH_READ_LABELS = (
    kinds.NODE,
    kinds.POD,
    kinds.NAMESPACE,
    kinds.VOLUME,
    kinds.DEPLOYMENT,
    kinds.DAEMON_SET,
    kinds.CONFIG_MAP,
    kinds.OVERLAY,
)
_READ_FOR_MANIFESTS = {
    kinds.POD: (ScopedPod, LimitedPod),
    kinds.QUOTA: (ResourceQuota,),
    kinds.DEPLOYMENT: (PresentObject,),
}

Shape = dict[str, "Shape | None"]  # The fields to keep of an object, or of each in a list. None keeps a value whole.


class Redactor:
    """Takes the objects in the order of SAVED_KINDS, since earlier ones decide which later ones are needed."""

    def __init__(self) -> None:
        self._event_subjects: set[str] = set()
        self._holder_policies: set[str] = set()
        # Each changes the cut object, given the whole one too, and says whether it is needed.
        self._finishers: dict[str, Callable[[Json, Json], bool]] = {
            kinds.POD: self._finish_pod,
            kinds.ATTACHMENT: _finish_attachment,
            kinds.OVERLAY: _finish_overlay,
            kinds.EVENT: self._finish_event,
            **dict.fromkeys(kinds.WORKLOADS, _finish_workload),
            kinds.CONFIG_MAP: _finish_config_map,
            kinds.DEPLOYMENT: _finish_deployment,
            kinds.DAEMON_SET: lambda cut, _: read_agent_daemon_set(cut) is not None,
            kinds.POLICY: self._finish_policy,
            kinds.BINDING: lambda cut, _: dig(cut, "spec", "policyName") in self._holder_policies,
            kinds.MUTATING_WEBHOOKS: _finish_webhooks,
            kinds.VALIDATING_WEBHOOKS: _finish_webhooks,
        }

    def redacted(self, kind: SavedKind, item: Json) -> Json | None:
        """What the reports read of the object. None where they pass over it."""
        shape = _shape_of_all(kind.schema, *_READ_FOR_MANIFESTS.get(kind.kind, ()))
        cut: Json = {"apiVersion": kind.api_version, "kind": kind.kind} | _cut(item, shape)
        if kind.kind not in _WITH_READ_LABELS:
            cut["metadata"].pop("labels", None)
        finish = self._finishers.get(kind.kind)
        return cut if finish is None or finish(cut, item) else None

    def _finish_pod(self, cut: Json, pod: Json) -> bool:
        _keep_unknown_fields(cut, pod)
        kept = read_pod(cut)
        waits = kept is not None and kept.is_starting and kept.has_storage
        for condition, whole in _in_status(cut, pod, "conditions"):
            if whole["type"] == "PodScheduled" and whole["status"] != "True" and whole.get("message"):
                condition["message"] = whole["message"] if waits else _VERDICT_LEFT_OUT
        if kept and waits:
            _keep_creation_errors(cut, pod)
        if kept and waits and kept.is_yet_to_mount:
            self._event_subjects.update([kept.uid, *(entry.claim for entry in kept.volumes if entry.claim)])
        if names.AGENT_LABELS.items() <= labels_of(pod).items():
            flags = read_agent_flags(pod["spec"]["containers"][0].get("args", ()))
            cut["spec"]["containers"][0]["args"] = flags.as_args()
        return True

    def _finish_event(self, cut: Json, whole: Json) -> bool:
        event = read_event(whole)
        if event.is_warning or event.reason in NOT_BOUND:  # Of any other, only the reason is read.
            cut["message"] = event.message
        return event.subject in self._event_subjects

    def _finish_policy(self, _cut: Json, policy: Json) -> bool:
        if is_holder := references_pin_annotation(policy["spec"]):
            self._holder_policies.add(key_of(policy))
        return is_holder


def _in_status(cut: Json, whole: Json, field: str) -> Iterator[tuple[Json, Json]]:
    """Each element of a list in the status, as it was cut and whole."""
    return zip(dig(cut, "status", field) or (), dig(whole, "status", field) or (), strict=True)


def _keep_unknown_fields(cut: Json, pod: Json) -> None:
    """Their names stay, so that `fit` can say that it does not know them. Their values may be anything, and go."""
    for path in unknown_fields(pod["spec"]):
        cut["spec"][path.removeprefix("spec.")] = {}


def _keep_creation_errors(cut: Json, pod: Json) -> None:
    for field in ("containerStatuses", "initContainerStatuses"):
        for container, whole in _in_status(cut, pod, field):
            if dig(whole, "state", "waiting", "reason") in NOT_CREATED:
                container["state"]["waiting"] = whole["state"]["waiting"]


def _finish_attachment(cut: Json, whole: Json) -> bool:
    is_waited_for = {
        "attachError": not dig(whole, "status", "attached"),
        "detachError": dig(whole, "metadata", "deletionTimestamp"),
    }
    for field in is_waited_for:
        if is_waited_for[field] and (message := dig(whole, "status", field, "message")):
            cut["status"][field]["message"] = message
    return True


def _finish_overlay(cut: Json, overlay: Json) -> bool:
    for condition, whole in _in_status(cut, overlay, "conditions"):
        if whole.get("status") == "False":  # It says why Karpenter has dropped the NodeOverlay.
            condition["message"] = whole.get("message", "")
    return True


def _finish_config_map(cut: Json, _whole: Json) -> bool:
    """Where a ConfigMap has none of our labels, the reports only ask whether a key looks like rules."""
    if not _OUR_CONFIG_MAPS & labels_of(cut).keys():
        cut["data"] = {key: _RULES_LEFT_OUT for key, text in files_in(cut).items() if looks_like_rules(text)}
        cut.pop("binaryData", None)
    for key, encoded in cut.pop("binaryData", {}).items():  # No id can be masked in base64.
        content = base64.b64decode(encoded)
        try:
            text = content.decode("utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8")
            cut.setdefault("data", {})[key] = text
        except UnicodeError:  # The reports only say where it stops being text.
            cut.setdefault("binaryData", {})[key] = base64.b64encode(re.sub(rb"\w", b"x", content)).decode()
    return True


def _finish_deployment(cut: Json, deployment: Json) -> bool:
    containers = typed(deployment, DeploymentObject).spec.template.spec.containers
    for kept, whole in zip(dig(cut, "spec", "template", "spec", "containers") or (), containers, strict=False):
        if autoscaler := whole.autoscaler():
            kept |= autoscaler.redacted()
    if read_autoscalers(cut) is None and read_deployment(cut) is None:
        cut["spec"].pop("template", None)
    return _finish_workload(cut, deployment)


def _finish_workload(cut: Json, whole: Json) -> bool:
    """One that another workload has made is in no manifest."""
    digest = read_present(f"{cut['kind']}.{cut['apiVersion'].partition('/')[0]}", whole).digest
    cut["metadata"].setdefault("annotations", {})[DIGEST_ANNOTATION] = digest or ""
    return not any(
        owner["kind"] in (kinds.DEPLOYMENT, "CronJob") for owner in cut["metadata"].get("ownerReferences", ())
    )


def _finish_webhooks(cut: Json, configuration: Json) -> bool:
    pairs = zip(cut.get("webhooks") or (), configuration.get("webhooks") or (), strict=True)
    ours = (SLOTS_WEBHOOK, SLOT_REQUESTS_WEBHOOK)
    cut["webhooks"] = [kept for kept, whole in pairs if whole["name"] in ours or references_pin_annotation(whole)]
    return bool(cut["webhooks"])


def _cut(value: Any, shape: Shape | None) -> Any:
    if shape is not None and isinstance(value, list):
        return [_cut(element, shape) for element in value]
    if shape is None or not isinstance(value, dict):
        return value
    cut = {name: _cut(field, shape[name]) for name, field in value.items() if name in shape}
    annotations = cut.pop("annotations", None) or {}
    if read := {key: text for key, text in annotations.items() if key.startswith(_READ_ANNOTATIONS)}:
        cut["annotations"] = read
    return cut


@functools.cache
def _shape_of_all(*schemas: type[Fields]) -> Shape | None:
    return functools.reduce(_merged, map(_shape_of, schemas))


def _merged(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None:
        return None
    return first | second | {name: _merged(first[name], second[name]) for name in first.keys() & second.keys()}


@functools.cache
def _shape_of(wanted: Any) -> Shape | None:
    if get_origin(wanted) in (types.UnionType, tuple):
        return _shape_of(get_args(wanted)[0])
    if get_origin(wanted) is None and issubclass(wanted, Fields):
        fields = msgspec.structs.fields(wanted)
        return {field.encode_name: _shape_of(field.type) for field in fields if field.name not in _FREE_TEXT}
    return None
