"""Fills a snapshot of the whole fleet from lists, keeping only what is counted."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nodeagent.base.background import in_background
from nodeagent.base.schema import ApiObject
from nodeagent.fleet.karpenter.pauses import is_switched_on
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.kube.api import ApiError, NotSavedError
from nodeagent.kube.controller import why_quota_is_down, why_slot_webhook_is_down
from nodeagent.kube.holder import is_holder_installed
from nodeagent.kube.long_list import decoder_of
from nodeagent.kube.object_kinds import (
    ATTACHMENTS_UNREAD,
    DAEMON_SETS,
    FLEET_UNREAD,
    KINDS_FOR_PROBLEMS,
    OBJECT_KINDS,
    PODS_UNREAD,
    ObjectKind,
)
from nodeagent.kube.reader import ApiReader
from nodeagent.kube.server import is_served, scheduler_reads_keys
from nodeagent.limits.overrides import owners_in, refusals_in

Listing = Iterable[tuple[str, ApiObject]]  # Each object with its key.
OnListing = Callable[[Listing, str], Listing]  # Passes a kind's listing on, as to count it.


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
