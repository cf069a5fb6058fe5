"""Fills a snapshot of the whole fleet from lists, keeping only what is counted."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from nodeagent.base.objects import key_of
from nodeagent.base.schema import ApiObject
from nodeagent.base.timing import in_background
from nodeagent.fleet.karpenter.overlays import is_switched_on
from nodeagent.fleet.model.snapshot import EventObject, ReportedEvent, Snapshot, Subject, read_event
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.autoscalers import CLUSTER_AUTOSCALER, KARPENTER
from nodeagent.fleet.reports.audit import Surroundings
from nodeagent.fleet.reports.autoscalers import (
    Autoscaler,
    Release,
    autoscalers_in,
    karpenter_of,
    managed_cluster_autoscaler,
    on_one_taint,
)
from nodeagent.fleet.reports.setup import ControlPlane
from nodeagent.kube.api import (
    DEPLOYMENTS,
    EVENTS,
    ApiError,
    ApiReader,
    NotSavedError,
    emulated_release_of,
    in_namespace,
    is_served,
    noting_forbidden,
    release_of,
    scheduler_reads_keys,
)
from nodeagent.kube.installed import ADMISSION, is_holder_installed, why_quota_is_down, why_slot_webhook_is_down
from nodeagent.kube.kinds import (
    ATTACHMENTS_UNREAD,
    DAEMON_SETS,
    EVENTS_UNREAD,
    FLEET_UNREAD,
    KINDS_FOR_PROBLEMS,
    OBJECT_KINDS,
    PODS_UNREAD,
    ObjectKind,
)
from nodeagent.kube.lists import decoder_of
from nodeagent.limits.inputs import owners_in, refusals_in

Listing = Iterable[tuple[str, ApiObject]]  # Each object with its key.
OnListing = Callable[[Listing, str], Listing]  # Passes a kind's listing on, as to count it.

MOST_NAMESPACES = 10  # For more, one search of the whole cluster is cheaper.

AUTOSCALER_STATUS = "kube-system", "configmaps", "cluster-autoscaler-status"


def list_fleet(
    api: ApiReader, namespace: str, on_listing: OnListing | None = None, extras: Container[ObjectKind] = ()
) -> Snapshot:
    """Lists the whole fleet into a snapshot.

    Only Nodes and CSINodes are needed. What else may not be read is noted in the snapshot.
    """
    kinds = [kind for kind in OBJECT_KINDS if kind in extras or not kind.is_extra]
    snapshot = with_kinds(api, Snapshot(taken_at=api.now(), gaps=api.gaps), kinds, namespace, on_listing)
    if FLEET_UNREAD in snapshot.unread:  # Every volume would seem to be on a node that is gone, or lacks its driver.
        return Snapshot(unread=snapshot.unread, taken_at=snapshot.taken_at)
    lacks_attachments = ATTACHMENTS_UNREAD in snapshot.unread
    snapshot = replace(snapshot, scheduler_reads_keys=scheduler_reads_keys(api), lacks_attachments=lacks_attachments)
    if PODS_UNREAD in snapshot.unread:  # A part of the way from pods to volumes would give too low a use.
        snapshot = snapshot.without_pods().passing_over(ATTACHMENTS_UNREAD)
    if any(csinode.pinned_drivers for csinode in snapshot.csinodes.values()):
        snapshot = replace(snapshot, has_holder=is_holder_installed(api))
    if any(csinode.changed_drivers for csinode in snapshot.csinodes.values()):
        snapshot = with_kinds(api, snapshot, [DAEMON_SETS], namespace)
    if snapshot.slot_quotas:
        snapshot = replace(snapshot, controller_problem=why_quota_is_down(api, namespace))
    if all(kind in kinds for kind in KINDS_FOR_PROBLEMS) and is_switched_on(snapshot):
        snapshot = replace(snapshot, slot_webhook_problem=why_slot_webhook_is_down(api, namespace))
    return snapshot


def with_kinds(
    api: ApiReader, snapshot: Snapshot, kinds: Sequence[ObjectKind], namespace: str, on_listing: OnListing | None = None
) -> Snapshot:
    """Adds every object of those kinds. They are listed side by side, so that the API server works while we read."""
    unread, unread_extras, misfits = dict(snapshot.unread), dict(snapshot.unread_extras), dict(snapshot.misfits)

    def list_kind(kind: ObjectKind) -> dict[str, Any]:
        if kind.is_custom and not is_served(api, kind.path):
            return {}
        decode = decoder_of(kind.schema, lambda key, message: misfits.update({f"{kind.name}/{key}": message}))
        listing: Listing = api.recent_items(kind.path.format(namespace), decode)
        return _fields_from(kind, on_listing(listing, kind.name) if on_listing else listing)

    fields: dict[str, Any] = {}
    for kind, wait_for_list in [(kind, in_background(partial(list_kind, kind))) for kind in kinds]:
        try:
            fields |= wait_for_list()
        except ApiError as error:
            if error.status == 404 and kind.is_custom:  # Its CRD has just gone.
                continue
            if kind.is_required and isinstance(error, NotSavedError):
                unread[FLEET_UNREAD] = ". Also, ".join(filter(None, (unread.get(FLEET_UNREAD), str(error))))
            elif error.status != 403 or kind.is_required:
                raise
            elif kind.unread:
                (unread_extras if kind.only_warns else unread).setdefault(kind.unread, str(error))
    if "config_maps" in fields:
        config_maps = list(fields["config_maps"].values())
        fields |= {"config_maps": config_maps, "refusals": refusals_in(config_maps), "owners": owners_in(config_maps)}
    fields |= {"unread": unread, "unread_extras": unread_extras, "misfits": dict(sorted(misfits.items()))}
    return replace(snapshot, **fields)


def _fields_from(kind: ObjectKind, listing: Listing) -> dict[str, dict[str, Any]]:
    """The Snapshot's fields that this kind fills."""
    fields: dict[str, dict[str, Any]] = {field: {} for field in kind.readers}
    readers = [(reader.read, fields[field]) for field, reader in kind.readers.items()]
    for key, item in listing:
        for read, by_key in readers:
            if key and (kept := read(item)) is not None:
                by_key[key] = kept
    return fields


def read_events(api: ApiReader, subjects: Iterable[Subject]) -> tuple[dict[str, list[ReportedEvent]], dict[str, str]]:
    """The subjects' Events by key, the oldest first. And what may not be read, with the cause."""
    wanted = {subject.key: subject for subject in subjects}
    events: dict[str, list[ReportedEvent]] = {key: [] for key in wanted}
    unread: dict[str, str] = {}
    with noting_forbidden(EVENTS_UNREAD, unread):
        for path, selector in _searches(wanted.values()):
            for event in map(read_event.read, api.items(path, decoder_of(EventObject), fieldSelector=selector)):
                if event.subject in wanted:
                    events[event.subject].append(event)
    return {key: sorted(own, key=lambda event: event.last_at) for key, own in events.items()}, unread


def _searches(subjects: Collection[Subject]) -> Iterator[tuple[str, str]]:
    """Each as a path and a field selector."""
    is_widespread = len({subject.namespace for subject in subjects}) > MOST_NAMESPACES
    names = defaultdict(list)
    for subject in subjects:
        path = EVENTS if is_widespread else in_namespace(subject.namespace, "events")
        names[path, subject.kind].append(subject.name)
    for (path, kind), (first, *others) in names.items():
        yield path, f"involvedObject.kind={kind}" + ("" if others else f",involvedObject.name={first}")


def read_surroundings(api: ApiReader, fleet: Fleet, rules_namespace: str | None) -> Surroundings:
    control_plane = _read_control_plane(api)
    return Surroundings(control_plane, *_find_autoscalers(api, fleet, control_plane.version), rules_namespace)


def _read_control_plane(api: ApiReader) -> ControlPlane:
    discovered = (api.find(f"{ADMISSION}/{version}") for version in ("v1", "v1beta1"))
    served = {resource["name"] for group in discovered if group for resource in group["resources"]}
    version = api.get("/version")
    serves_policy = "mutatingadmissionpolicies" in served
    return ControlPlane(release_of(version), emulated_release_of(version), serves_policy, version["gitVersion"])


def _find_autoscalers(api: ApiReader, fleet: Fleet, release: Release) -> tuple[list[Autoscaler], dict[str, str]]:
    """The autoscalers that were found, and what could not be read, with the cause."""
    autoscalers: list[Autoscaler] = []
    unread: dict[str, str] = {}
    with noting_forbidden("deployments, to find autoscalers", unread):
        autoscalers += [each for item in api.items(DEPLOYMENTS) for each in autoscalers_in(item, release, fleet)]
    known = {autoscaler.name for autoscaler in autoscalers}
    with noting_forbidden("Cluster Autoscaler's status", unread):
        if CLUSTER_AUTOSCALER not in known and (status := api.find(in_namespace(*AUTOSCALER_STATUS))):
            autoscalers.append(managed_cluster_autoscaler(f"configmap/{key_of(status)}", release))
    if KARPENTER not in known and (autoscaler := karpenter_of(fleet)):
        autoscalers.append(autoscaler)
    return on_one_taint(autoscalers), unread
