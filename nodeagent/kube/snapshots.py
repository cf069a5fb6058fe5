"""Fills a snapshot of the whole fleet from lists, keeping only what is counted."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.objects import key_of
from nodeagent.base.schema import ApiObject
from nodeagent.base.timing import in_background
from nodeagent.fleet.karpenter.overlays import is_switched_on
from nodeagent.fleet.model.ignoring import kinds_ignored_on
from nodeagent.fleet.model.known_fields import pods_with_unknown_fields
from nodeagent.fleet.model.snapshot import EventObject, ReportedEvent, Snapshot, Subject, read_event
from nodeagent.fleet.model.workloads import ClusterAutoscalerContainer
from nodeagent.fleet.reports.setup import ControlPlane
from nodeagent.kube.api import (
    EVENTS,
    PODS,
    ApiError,
    ApiReader,
    emulated_release_of,
    gap_of,
    in_namespace,
    is_served,
    noting_gap,
    release_of,
    scheduler_reads_keys,
)
from nodeagent.kube.errors import NoAccessError, NotSavedError
from nodeagent.kube.installed import ADMISSION, is_holder_installed, why_quota_is_down, why_slot_webhook_is_down
from nodeagent.kube.kinds import DAEMON_SETS, KINDS_FOR_PROBLEMS, OBJECT_KINDS, ObjectKind
from nodeagent.kube.lists import Decode, Page, decoder_of
from nodeagent.limits.inputs import owners_in, refusals_in

Listing = Iterable[tuple[str, ApiObject]]  # Each object with its key.
OnListing = Callable[[Listing, str], Listing]  # Passes a kind's listing on, as to count it.
PartialLists = Mapping[str, Callable[[], Mapping[str, ApiObject]]]  # By a kind's path. Each returns objects by key.

MOST_NAMESPACES = 10  # For more, one search of the whole cluster is cheaper.

AUTOSCALER_STATUS = "kube-system", "configmaps", "cluster-autoscaler-status"


def list_fleet(
    api: ApiReader,
    namespace: str,
    on_listing: OnListing | None = None,
    extras: Container[ObjectKind] = (),
    partial_lists: PartialLists | None = None,
    finds_unknown_fields: bool = False,
) -> Snapshot:
    """Lists the whole fleet into a snapshot.

    A live cluster must show its Nodes and CSINodes. What else cannot be read is noted in the snapshot.
    `partial_lists` take the place of some kinds' whole lists.
    """
    kinds = [kind for kind in OBJECT_KINDS if kind in extras or not kind.is_extra]
    empty = Snapshot(taken_at=api.now())
    snapshot = with_kinds(api, empty, kinds, namespace, on_listing, partial_lists, finds_unknown_fields)
    snapshot = replace(snapshot, scheduler_reads_keys=scheduler_reads_keys(api)).with_gaps(api.gaps)
    if not snapshot.is_whole:  # Every attachment would seem to have lost its node, its volume or its pod.
        snapshot = replace(snapshot, attachments={})
    if snapshot.lacks(Missing.PODS):  # The gaps in their storage then add only what else to ask for.
        of_storage = (Missing.STORAGE, Missing.CLASSES, Missing.ATTACHMENTS)
        unsaved = [replace(gap, missing=Missing.PODS) for gap in snapshot.gaps_in(*of_storage) if gap.lack]
        snapshot = snapshot.without_gaps(*of_storage).with_gaps(unsaved)
    if any(csinode.pinned_drivers for csinode in snapshot.csinodes.values()):
        snapshot = replace(snapshot, has_holder=is_holder_installed(api))
    if _lacks_some_agent(snapshot) or any(csinode.changed_drivers for csinode in snapshot.csinodes.values()):
        snapshot = with_kinds(api, snapshot, [DAEMON_SETS], namespace)
    if snapshot.slot_quotas:
        snapshot = replace(snapshot, controller_problem=why_quota_is_down(api, namespace))
    if all(kind in kinds for kind in KINDS_FOR_PROBLEMS) and is_switched_on(snapshot):
        snapshot = replace(snapshot, slot_webhook_problem=why_slot_webhook_is_down(api, namespace))
    return snapshot


def _lacks_some_agent(snapshot: Snapshot) -> bool:
    """Whether agents are installed, and some node has no ready agent or no report. Their DaemonSet tells why."""
    agents = [pod for pod in (snapshot.pods or {}).values() if pod.is_agent]
    served = {pod.node for pod in agents if pod.is_ready_agent}
    expecting = (node for node in snapshot.nodes.values() if node.expects_agent)
    return bool(agents) and any(node.name not in served or not node.has_report for node in expecting)


def with_kinds(
    api: ApiReader,
    snapshot: Snapshot,
    kinds: Sequence[ObjectKind],
    namespace: str,
    on_listing: OnListing | None = None,
    partial_lists: PartialLists | None = None,
    finds_unknown_fields: bool = False,
) -> Snapshot:
    """Adds every object of those kinds. They are listed side by side, so that the API server works while we read."""
    gaps: list[Gap] = []
    decode_errors: dict[str, str] = {}
    unknown_fields: dict[str, tuple[str, ...]] = {}
    ignored_kinds = dict(snapshot.ignored_kinds)

    def list_kind(kind: ObjectKind) -> dict[str, Any]:
        if kind.is_optional and not is_served(api, kind.path):
            return {}
        decode = decoder_of(kind.schema, lambda key, message: decode_errors.update({f"{kind.name}/{key}": message}))
        if finds_unknown_fields and kind.path == PODS:
            decode = partial(_noting_unknown_fields, decode, unknown_fields)
        listing: Listing
        if partial_lists and kind.path in partial_lists:
            listing = sorted(partial_lists[kind.path]().items())  # In the order of a whole list.
        else:
            listing = api.recent_items(kind.path.format(namespace), decode)
        return _fields_from(kind, on_listing(listing, kind.name) if on_listing else listing, ignored_kinds)

    fields: dict[str, Any] = {}
    for kind, wait_for_list in [(kind, in_background(partial(list_kind, kind))) for kind in kinds]:
        try:
            fields |= wait_for_list()
        except NoAccessError as error:
            is_forbidden = not isinstance(error, NotSavedError)
            if is_forbidden and kind.missing in (Missing.NODES, Missing.CSI_NODES):
                raise
            if kind.missing and not (is_forbidden and any(gap.missing is kind.missing for gap in gaps)):
                gaps.append(gap_of(kind.missing, error))
        except ApiError as error:
            if error.status != 404 or not kind.is_optional:  # A CRD may have just gone.
                raise
    for pods in (fields.get("pods", {}), fields.get("other_pods", {})):
        pods |= {key: pods[key].with_unknown_fields(paths) for key, paths in unknown_fields.items() if key in pods}
    if "config_maps" in fields:
        config_maps = list(fields["config_maps"].values())
        fields |= {"config_maps": config_maps, "refusals": refusals_in(config_maps), "owners": owners_in(config_maps)}
    undecoded = (Gap(Missing.FIELDS, message, key) for key, message in sorted(decode_errors.items()))
    return replace(snapshot, ignored_kinds=ignored_kinds, **fields).with_gaps([*gaps, *undecoded])


def _noting_unknown_fields(
    decode: Decode[ApiObject], by_pod: dict[str, tuple[str, ...]], text: bytes
) -> Page[ApiObject]:
    page = decode(text)
    by_pod.update(pods_with_unknown_fields(text))
    return page


def _fields_from(
    kind: ObjectKind, listing: Listing, ignored_kinds: dict[str, frozenset[str]]
) -> dict[str, dict[str, Any]]:
    """The Snapshot's fields that this kind fills. Every kind adds to `ignored_kinds`."""
    fields: dict[str, dict[str, Any]] = {field: {} for field in kind.readers}
    readers = [(reader.read, fields[field]) for field, reader in kind.readers.items()]
    for key, item in listing:
        if ignored := kinds_ignored_on(item):
            ignored_kinds[kind.subject(key)] = ignored
        for read, by_key in readers:
            if key and (kept := read(item)) is not None:
                by_key[key] = kept
    return fields


def read_events(api: ApiReader, subjects: Iterable[Subject]) -> tuple[dict[str, list[ReportedEvent]], list[Gap]]:
    """Returns the subjects' Events by key, the oldest first, and the gap where they cannot be read.

    The API server keeps no cache of Events, so each list is a search in etcd.
    """
    wanted = {subject.key: subject for subject in subjects}
    events: dict[str, list[ReportedEvent]] = {key: [] for key in wanted}
    gaps: list[Gap] = []
    with noting_gap(Missing.EVENTS, gaps):
        for path, selector in _searches(wanted.values()):
            for event in map(read_event.read, api.items(path, decoder_of(EventObject), fieldSelector=selector)):
                if event.subject in wanted:
                    events[event.subject].append(event)
    if any(gap.lack for gap in gaps):
        return {}, gaps
    return {key: sorted(own, key=lambda event: event.last_at) for key, own in events.items()}, gaps


def _searches(subjects: Collection[Subject]) -> Iterator[tuple[str, str]]:
    """Each as a path and a field selector."""
    is_widespread = len({subject.namespace for subject in subjects}) > MOST_NAMESPACES
    names = defaultdict(list)
    for subject in subjects:
        path = EVENTS if is_widespread else in_namespace(subject.namespace, "events")
        names[path, subject.kind].append(subject.name)
    for (path, kind), (first, *others) in names.items():
        yield path, f"involvedObject.kind={kind}" + ("" if others else f",involvedObject.name={first}")


def read_control_plane(api: ApiReader, snapshot: Snapshot) -> ControlPlane:
    """Reads what `audit` needs beside the snapshot."""
    discovered = (api.find(f"{ADMISSION}/{version}") for version in ("v1", "v1beta1"))
    served = {resource["name"] for group in discovered if group for resource in group["resources"]}
    version = api.get("/version")
    serves_policy = "mutatingadmissionpolicies" in served
    plane = ControlPlane(release_of(version), emulated_release_of(version), serves_policy, version["gitVersion"])
    if any(isinstance(found, ClusterAutoscalerContainer) for own in snapshot.autoscalers.values() for found in own):
        return plane
    try:
        status = api.find(in_namespace(*AUTOSCALER_STATUS))
    except NoAccessError as error:
        gap = replace(gap_of(Missing.AUTOSCALERS, error), own_subject="Cluster Autoscaler's status")
        return replace(plane, gaps=[gap])
    return replace(plane, autoscaler_status=f"configmap/{key_of(status)}" if status else None)
