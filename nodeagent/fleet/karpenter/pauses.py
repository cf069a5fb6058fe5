"""When new pods may get a slot request. It cannot be taken back, and strands its pod where the resource is missing."""

from nodeagent.base.keys import slot_resource
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.karpenter.overlays import covers_every_type, ours_of, relied_on, why_left_alone
from nodeagent.fleet.model.overlays import PROBE_OVERLAY
from nodeagent.fleet.model.snapshot import Snapshot

AGENT_COMES_WITHIN = 300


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


def pauses_in(snapshot: Snapshot) -> dict[str, str | None]:
    """By CSI driver, why new pods get no slot request, or None where they get one."""
    return {
        driver: _overlay_problem(snapshot, slot_resource(driver)) or _node_problem(snapshot, driver)
        for driver in drivers_with_slots(snapshot)
    }


def _overlay_problem(snapshot: Snapshot, resource: str) -> str | None:
    if snapshot.overlays is None:
        return "the cluster does not serve NodeOverlays. Install Karpenter's CRDs, from 1.7 on"
    overlays = snapshot.overlays.values()
    if why := why_left_alone(resource, overlays):
        return why
    if not covers_every_type(resource, overlays):
        return "the controller has not written all its NodeOverlays. If that lasts, read its log"
    unready = next((each for each in relied_on(resource, overlays) if not each.is_ready), None)
    if unready is None:
        probe = snapshot.overlays.get(PROBE_OVERLAY)
        return probe.pause if probe else None
    if unready.rejection:
        return f'the NodeOverlay {unready.name} is not Ready. Karpenter says "{unready.rejection}"'
    return (
        f"the NodeOverlay {unready.name} is not Ready, since Karpenter has not looked at it. See that Karpenter runs, "
        "with the feature gate NodeOverlay=true"
    )


def _node_problem(snapshot: Snapshot, driver: str) -> str | None:
    """A CSINode does not say since when it has had an entry, so the node's own age stands in."""
    resource, due = slot_resource(driver), snapshot.taken_at - AGENT_COMES_WITHIN
    if not any(node.allocatable.get(resource) for node in snapshot.nodes.values()):
        return "no node has the resource. See that the agents run, with --slot-resource"
    running = (snapshot.nodes.get(name) for name, csinode in snapshot.csinodes.items() if driver in csinode.counts)
    lacking = sorted(
        node.name
        for node in running
        if node and not node.is_windows and node.created <= due and not node.allocatable.get(resource)
    )
    if not lacking:
        return None
    return (
        f"the resource is missing on {plural(len(lacking), 'node')} with the CSI driver: "
        f"{some_of(lacking)}. See that an agent runs there, with --slot-resource"
    )
