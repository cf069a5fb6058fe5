"""Reads all that any report may ask of a cluster, and cuts it down so that it can be handed on."""

import contextlib
import functools
import types
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, get_args, get_origin

import msgspec
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.names import is_slot_resource
from nodeagent.base.objects import Json, dig, key_of, labels_of
from nodeagent.base.schema import Fields, typed
from nodeagent.fleet.model import storage
from nodeagent.fleet.model.karpenter import PAUSE_ANNOTATION
from nodeagent.fleet.model.pods import read_agent_flags, read_pod
from nodeagent.fleet.model.snapshot import read_event
from nodeagent.fleet.model.workloads import DeploymentObject, read_agent_daemon_set, read_autoscalers, read_deployment
from nodeagent.kube.api import Api, ForbiddenError, in_namespace, is_served
from nodeagent.kube.installed import (
    ADMISSION,
    SLOT_REQUESTS_WEBHOOK,
    SLOTS_WEBHOOK,
    controller_lease,
    references_pin_annotation,
)
from nodeagent.kube.saved import kinds
from nodeagent.kube.saved.kinds import (
    FORMAT_VERSION,
    OPTIONAL_KINDS,
    SAVED_KINDS,
    DumpRecord,
    SavedKind,
    ServerVersion,
    list_name,
)
from nodeagent.kube.snapshots import AUTOSCALER_STATUS
from nodeagent.quota.slots import read_slot_quota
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
_CONTAINER_SECRETS = ("image", "command", "args", "env")  # Only what a report has read of them is put back.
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

Shape = dict[str, "Shape | None"]  # The fields to keep of an object, or of each in a list. None keeps a value whole.

_REQUIRED = (kinds.NODE, kinds.CSI_NODE)


class Redactor:
    """Takes the objects in the order of SAVED_KINDS, since earlier ones decide which later ones are needed."""

    def __init__(self) -> None:
        self._event_subjects: set[str] = set()
        self._holder_policies: set[str] = set()
        # Each changes the cut object, given the whole one too, and says whether it is needed.
        self._finishers: dict[str, Callable[[Json, Json], bool]] = {
            kinds.POD: self._finish_pod,
            kinds.CLAIM: self._finish_claim,
            kinds.EVENT: self._finish_event,
            kinds.QUOTA: lambda cut, _: read_slot_quota(cut) is not None,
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
        cut: Json = {"apiVersion": kind.api_version, "kind": kind.kind} | _cut(item, _shape_of(kind.schema))
        if kind.kind not in _WITH_READ_LABELS:
            cut["metadata"].pop("labels", None)
        finish = self._finishers.get(kind.kind)
        return cut if finish is None or finish(cut, item) else None

    def _finish_pod(self, cut: Json, pod: Json) -> bool:
        is_pending, kept = dig(pod, "status", "phase") == "Pending", read_pod(cut)
        if is_pending or (kept and kept.is_starting):
            self._event_subjects.add(pod["metadata"]["uid"])
        else:
            _remove_waiting_messages(cut)
        if kept and kept.is_yet_to_mount:
            self._event_subjects.update(entry.claim for entry in kept.volumes)
        if names.AGENT_LABELS.items() <= labels_of(pod).items():
            flags = read_agent_flags(pod["spec"]["containers"][0].get("args", ()))
            cut["spec"]["containers"][0]["args"] = flags.as_args()
        return True

    def _finish_claim(self, _cut: Json, claim: Json) -> bool:
        if not dig(claim, "spec", "volumeName"):
            self._event_subjects.add(key_of(claim))
        return True

    def _finish_event(self, cut: Json, _whole: Json) -> bool:
        event = read_event(cut)
        if not event.is_warning:  # Only its reason is read, and its message may name an image.
            cut.pop("message", None)
        return event.subject in self._event_subjects

    def _finish_policy(self, _cut: Json, policy: Json) -> bool:
        if is_holder := references_pin_annotation(policy["spec"]):
            self._holder_policies.add(key_of(policy))
        return is_holder


def _remove_waiting_messages(pod: Json) -> None:
    """They may name images and Secrets, and only those of a pod that is starting are read."""
    for field in ("containerStatuses", "initContainerStatuses"):
        for container in dig(pod, "status", field) or ():
            (dig(container, "state", "waiting") or {}).pop("message", None)


def _finish_config_map(cut: Json, _whole: Json) -> bool:
    """Where a ConfigMap has none of our labels, the reports only ask whether a key looks like rules."""
    if not _OUR_CONFIG_MAPS & labels_of(cut).keys():
        cut["data"] = {key: _RULES_LEFT_OUT for key, text in files_in(cut).items() if looks_like_rules(text)}
        cut.pop("binaryData", None)
    return True


def _finish_deployment(cut: Json, deployment: Json) -> bool:
    containers = typed(deployment, DeploymentObject).spec.template.spec.containers
    for kept, whole in zip(dig(cut, "spec", "template", "spec", "containers") or (), containers, strict=False):
        if autoscaler := whole.autoscaler():
            kept |= autoscaler.redacted()
    return read_autoscalers(cut) is not None or read_deployment(cut) is not None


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
    for field in _CONTAINER_SECRETS:
        cut.pop(field, None)
    annotations = cut.pop("annotations", None) or {}
    if read := {key: text for key, text in annotations.items() if key.startswith(_READ_ANNOTATIONS)}:
        cut["annotations"] = read
    return cut


@functools.cache
def _shape_of(wanted: Any) -> Shape | None:
    if get_origin(wanted) in (types.UnionType, tuple):
        return _shape_of(get_args(wanted)[0])
    if get_origin(wanted) is None and issubclass(wanted, Fields):
        return {field.encode_name: _shape_of(field.type) for field in msgspec.structs.fields(wanted)}
    return None


class Dump:
    """One reading of a cluster. Take all its `objects` first, and then its `record`."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._taken_at = datetime.fromtimestamp(api.now(), UTC)
        self._server = msgspec.convert(api.get("/version"), ServerVersion)
        self._redactor = Redactor()
        self._counts: Counter[str] = Counter()
        self._forbidden: dict[str, str] = {}
        self._not_served: list[str] = []
        self._controller_namespaces = {namespace}
        self._needs_controller = False

    def objects(self) -> Iterator[Json]:
        for kind in SAVED_KINDS.values():
            if served := self._as_served(kind):
                yield from self._list(served, self._namespace, self._api.items(served.path.format(self._namespace)))
            else:
                self._not_served.append(kind.kind)
        if (status_namespace := AUTOSCALER_STATUS[0]) != self._namespace:
            yield from self._list(SAVED_KINDS[kinds.CONFIG_MAP], status_namespace, self._autoscaler_status())

    def record(self) -> DumpRecord:
        leases = {}
        for namespace in sorted(self._controller_namespaces) if self._needs_controller else ():
            with self._noting_forbidden("Lease"):
                leases[controller_lease(namespace)] = self._api.is_lease_held(controller_lease(namespace))
        return DumpRecord(
            version=FORMAT_VERSION,
            taken_at=self._taken_at,
            namespace=self._namespace,
            server=self._server,
            counts=dict(self._counts),
            forbidden=self._forbidden,
            not_served=self._not_served,
            leases=leases,
            cluster=self._api.cluster_name,
        )

    def _as_served(self, kind: SavedKind) -> SavedKind | None:
        if kind.kind not in OPTIONAL_KINDS:
            return kind
        paths = dict.fromkeys([kind.path, kind.path.replace(f"{ADMISSION}/v1/", f"{ADMISSION}/v1beta1/")])
        return next((replace(kind, path=path) for path in paths if is_served(self._api, path)), None)

    def _autoscaler_status(self) -> Iterator[Json]:
        if status := self._api.find(in_namespace(*AUTOSCALER_STATUS)):
            yield status

    def _list(self, kind: SavedKind, namespace: str, items: Iterable[Json]) -> Iterator[Json]:
        name = list_name(kind.kind, namespace)
        with self._noting_forbidden(name):
            for item in items:
                if kept := self._redactor.redacted(kind, item):
                    self._note_controller(kept)
                    self._counts[name] += 1
                    yield kept
            self._counts.setdefault(name, 0)

    def _note_controller(self, item: Json) -> None:
        """Reading a Lease can take seconds, so that is done only where a report would."""
        self._needs_controller |= item["kind"] in (kinds.QUOTA, kinds.OVERLAY, kinds.MUTATING_WEBHOOKS)
        self._needs_controller |= any(map(is_slot_resource, dig(item, "status", "allocatable") or ()))
        for webhook in item.get("webhooks", ()):
            self._controller_namespaces.add(dig(webhook, "clientConfig", "service", "namespace") or self._namespace)

    @contextlib.contextmanager
    def _noting_forbidden(self, name: str) -> Iterator[None]:
        try:
            yield
        except ForbiddenError as error:
            if name in _REQUIRED:
                raise
            self._forbidden[name] = error.message
