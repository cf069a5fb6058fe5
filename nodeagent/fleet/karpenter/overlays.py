"""The NodeOverlays of a slot resource, the writes that lead to them, and when pods may request the resource.

Karpenter drops an overlay that gives a machine type the same resource as another of the same weight. Ours have no
weight, so that an admin's with any weight wins, and so no two of ours may ever share a type.
An admin's weight wins only from Karpenter 1.9. In 1.7 and 1.8, ours overwrite that overlay.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from nodeagent.base.names import slot_resource
from nodeagent.base.records import Record
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.karpenter.amounts import ANY_OTHER_TYPE
from nodeagent.fleet.model.karpenter import OTHER_TYPES, PROBE_OVERLAY, MachineTypes, Overlay, overlay_name
from nodeagent.fleet.model.snapshot import Snapshot

AGENT_COMES_WITHIN = 300


class Pause(Record):
    """Why new pods get no slot request."""

    cause: str  # A clause.
    advice: str = ""  # Empty where only the controller can tell more.

    def __str__(self) -> str:
        return f"{self.cause}. {self.advice}" if self.advice else self.cause


def ours_of(resource: str, overlays: Iterable[Overlay]) -> list[Overlay]:
    return [overlay for overlay in overlays if overlay.is_ours and _is_named_for(resource, overlay)]


def _is_named_for(resource: str, overlay: Overlay) -> bool:
    ending = overlay.name.rpartition("-")[2]
    return (ending.isdecimal() or ending == OTHER_TYPES) and overlay.name == overlay_name(resource, ending)


def _peers(resource: str, overlays: Iterable[Overlay]) -> list[Overlay]:
    """The admin's overlays that would conflict with any of ours that shared a machine type with them."""
    return [
        overlay
        for overlay in overlays
        if not overlay.is_ours and not overlay.has_weight and resource in overlay.amounts
    ]


def relied_on(resource: str, overlays: Collection[Overlay]) -> list[Overlay]:
    """Ours, and those of the admin's to which ours leave some types or pools."""
    return [*ours_of(resource, overlays), *_peers(resource, overlays)]


def _types_left_to_the_admin(resource: str, overlays: Iterable[Overlay]) -> set[str]:
    return {name for overlay in _peers(resource, overlays) if overlay.types for name in overlay.types.listed}


def why_left_alone(resource: str, overlays: Collection[Overlay]) -> Pause | None:
    """Why an admin's overlay keeps ours from being written, if one does."""
    for overlay in _peers(resource, overlays):
        lists_types = overlay.types is not None and not overlay.types.is_all_but and not overlay.pools_left_out
        if not (lists_types or overlay.pools):
            return Pause(
                f"the NodeOverlay {overlay.name} sets the same resource and has no weight, so Karpenter may drop "
                "that NodeOverlay or the controller's",
                f"Give {overlay.name} a weight, which needs Karpenter 1.9 or later",
            )
    for overlay in overlays:
        if not overlay.is_ours and _is_named_for(resource, overlay):
            return Pause(
                f"the NodeOverlay {overlay.name} has a name that the controller needs", f"Rename {overlay.name}"
            )
    return None


def wanted_overlays(resource: str, amounts: Mapping[str, int], existing: Collection[Overlay]) -> list[Overlay]:
    """One overlay for each amount, and one for all other machine types. They keep clear of the admin's."""
    left_out = _types_left_to_the_admin(resource, existing)
    pools = frozenset(name for overlay in _peers(resource, existing) for name in overlay.pools)
    usual, types_by_amount = amounts[ANY_OTHER_TYPE], defaultdict(set)
    for name, amount in amounts.items():
        if amount != usual and name not in left_out:
            types_by_amount[amount].add(name)
    others = MachineTypes(frozenset(left_out).union(*types_by_amount.values()), is_all_but=True)
    by_amount = (
        Overlay(overlay_name(resource, amount), {resource: amount}, MachineTypes(frozenset(types)))
        for amount, types in sorted(types_by_amount.items())
    )
    wanted = [*by_amount, Overlay(overlay_name(resource, OTHER_TYPES), {resource: usual}, others)]
    return [replace(overlay, pools_left_out=pools) for overlay in wanted]


def amounts_in(resource: str, ours: Iterable[Overlay]) -> dict[str, int]:
    """The reverse of `wanted_overlays`."""
    amounts: dict[str, int] = {}
    for overlay in ours:
        if overlay.types and resource in overlay.amounts:
            types = [ANY_OTHER_TYPE] if overlay.types.is_all_but else overlay.types.listed
            amounts |= dict.fromkeys(types, overlay.amounts[resource])
    return amounts


def covers_every_type(resource: str, overlays: Collection[Overlay]) -> bool:
    ours = ours_of(resource, overlays)
    listed = amounts_in(resource, ours).keys() | _types_left_to_the_admin(resource, overlays)
    pools = {name for overlay in _peers(resource, overlays) for name in overlay.pools}
    others = (
        overlay.types for overlay in ours if overlay.types and overlay.types.is_all_but and resource in overlay.amounts
    )
    return any(types.listed <= listed for types in others) and all(overlay.pools_left_out <= pools for overlay in ours)


def writes_toward(wanted: Iterable[Overlay], ours: Iterable[Overlay]) -> Iterator[Overlay]:
    """The overlays to write, in order. One with no machine types is to be deleted.

    Each first gives up the types that it loses, and only then does any gain one.
    """
    targets, standing = {overlay.name: overlay for overlay in wanted}, {}
    for old in ours:
        target = targets.get(old.name)
        kept = old.types.common_with(target.types) if old.types and target and target.types else MachineTypes()
        standing[old.name] = old if kept == old.types else replace(target or old, types=kept)
        if kept != old.types:
            yield standing[old.name]
    for name, target in targets.items():
        if name not in standing or _content_of(standing[name]) != _content_of(target):
            yield target


def _content_of(overlay: Overlay) -> tuple[object, ...]:
    return overlay.amounts, overlay.types, overlay.pools_left_out, overlay.has_weight, overlay.owner_uids


def is_switched_on(snapshot: Snapshot) -> bool:
    """Whether the agents or the controller show any sign of `karpenter.enabled`."""
    has_our_overlay = any(overlay.is_ours for overlay in (snapshot.overlays or {}).values())
    return has_our_overlay or any(node.slot_resources for node in snapshot.nodes.values())


def drivers_with_slots(snapshot: Snapshot) -> list[str]:
    """The CSI drivers that have a limit on a node that runs them, or that have overlays already."""
    limited, seen = set(), set(snapshot.csidrivers)
    for name, csinode in snapshot.csinodes.items():
        if node := snapshot.nodes.get(name):
            seen.update(csinode.counts)
            for driver, count in csinode.counts.items():
                decision = node.decisions.get(driver)
                if count is not None or (decision and decision.limit is not None):
                    limited.add(driver)
    overlays = (snapshot.overlays or {}).values()
    return sorted(driver for driver in seen if driver in limited or ours_of(slot_resource(driver), overlays))


def pauses_in(snapshot: Snapshot) -> dict[str, Pause | None]:
    """By CSI driver, why new pods get no slot request, or None where they get one."""
    return {
        driver: _overlay_problem(snapshot, slot_resource(driver)) or _node_problem(snapshot, driver)
        for driver in drivers_with_slots(snapshot)
    }


def _overlay_problem(snapshot: Snapshot, resource: str) -> Pause | None:
    if snapshot.overlays is None:
        return Pause("the cluster does not serve NodeOverlays", "Install the CRDs of Karpenter 1.7 or later")
    overlays = snapshot.overlays.values()
    if why := why_left_alone(resource, overlays):
        return why
    if not covers_every_type(resource, overlays):
        return Pause("the controller has not written all its NodeOverlays")
    unready = next((overlay for overlay in relied_on(resource, overlays) if not overlay.is_ready), None)
    if unready is None:
        probe = snapshot.overlays.get(PROBE_OVERLAY)
        return Pause(probe.pause) if probe and probe.pause else None
    if unready.rejection:
        cause = f'the NodeOverlay {unready.name} is not Ready. Karpenter says "{unready.rejection}"'
        return Pause(cause, "Correct or delete the NodeOverlay that causes this error")
    return Pause(
        f"the NodeOverlay {unready.name} is not Ready, because Karpenter has not looked at it",
        "Check that Karpenter runs, with the feature gate NodeOverlay=true",
    )


def _node_problem(snapshot: Snapshot, driver: str) -> Pause | None:
    """A CSINode does not say since when it has had an entry, so the node's own age stands in."""
    resource, due = slot_resource(driver), snapshot.taken_at - AGENT_COMES_WITHIN
    if not any(node.allocatable.get(resource) for node in snapshot.nodes.values()):
        return Pause("no node has the resource", "Check that the agents run, with --slot-resource")
    running = (snapshot.nodes.get(name) for name, csinode in snapshot.csinodes.items() if driver in csinode.counts)
    lacking = sorted(
        node.name
        for node in running
        if node and not node.is_windows and node.created <= due and not node.allocatable.get(resource)
    )
    if not lacking:
        return None
    return Pause(
        f"the resource is missing on {plural(len(lacking), 'node')} with the CSI driver: {some_of(lacking)}",
        "Check that an agent runs on each such node, with --slot-resource",
    )
