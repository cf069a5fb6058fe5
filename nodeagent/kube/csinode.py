"""Writes a CSINode's counts and pins, in place or by a swap, and finds out by dry runs what the cluster allows.

A swap removes an entry and adds it back with another count. While the entry is absent the scheduler sees no limit,
hence the taint. Each step leaves enough on the objects for another process to finish the job.
"""

import time
from collections.abc import Mapping

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, name_of
from nodeagent.kube.api import CSI_NODES, NODES, Api, ApiError, retry_on_conflict
from nodeagent.kube.node import read_agent_node, set_taint
from nodeagent.limits.csinode import DriverEntry, annotations_for, entries_of, parse_count, typed_csinode
from nodeagent.limits.enforcement import ClusterCapabilities

PROBE_DRIVER = "probe.volumelimits.io"

# The scheduler watches Nodes and CSINodes separately, so a write to one needs time to be seen before the other.
SETTLE_SECONDS = 1.0


def _write(
    api: Api, csinode: Json, drivers: list[Json], annotations: Mapping[str, str | None], *, dry_run: bool = False
) -> Json:
    """Writes a CSINode's drivers and annotations.

    Fails with 409 if the CSINode has changed: the list of drivers is replaced whole.
    """
    metadata = {"resourceVersion": csinode["metadata"]["resourceVersion"], "annotations": dict(annotations)}
    body = {"metadata": metadata, "spec": {"drivers": drivers}}
    return api.patch(f"{CSI_NODES}/{name_of(csinode)}", body, dry_run=dry_run)


def write_entries(api: Api, csinode: Json, entries: Mapping[str, DriverEntry]) -> Json:
    drivers = [
        _with_count(driver, entries[driver["name"]].count) if driver["name"] in entries else driver
        for driver in _drivers_of(csinode)
    ]
    return _write(api, csinode, drivers, annotations_for(entries))


def probe(api: Api, csinode: Json) -> ClusterCapabilities:
    """Finds out by dry runs what the cluster allows.

    A count that changes proves it mutable; a dummy entry that comes back with its pin proves a holder.
    """
    # With the real pins left on, a holder would undo the change, or fail the request over a stale pin.
    annotations: dict[str, str | None] = {names.PIN_PREFIX + name: None for name in entries_of(csinode)}
    annotations[names.PIN_PREFIX + PROBE_DRIVER] = "2"
    dummy = {"name": PROBE_DRIVER, "nodeID": "probe", "allocatable": {"count": 1}}

    def is_held(drivers: list[Json]) -> bool:
        reply = _write(api, csinode, [*drivers, dummy], annotations, dry_run=True)
        return entries_of(reply)[PROBE_DRIVER].count == 2

    drivers = _drivers_of(csinode)
    if drivers:
        other_count = 2 if dig(drivers[0], "allocatable", "count") == 1 else 1
        try:
            return ClusterCapabilities(
                is_count_mutable=True, has_holder=is_held([_with_count(drivers[0], other_count), *drivers[1:]])
            )
        except ApiError as error:
            if error.status != 422:
                raise
    return ClusterCapabilities(is_count_mutable=False, has_holder=is_held(drivers))


def swap(api: Api, node_name: str, targets: Mapping[str, DriverEntry], startup_taint: str = "") -> None:
    """Swaps the entries. While the node has `startup_taint`, that serves: a second taint would mislead Karpenter."""
    needs_own_taint = not (
        startup_taint and read_agent_node(api.get(f"{NODES}/{node_name}")).is_closed_by(startup_taint)
    )
    if needs_own_taint:
        set_taint(api, node_name, names.SWAP_TAINT, present=True)
        time.sleep(SETTLE_SECONDS)
    retry_on_conflict(lambda: _remove_entries(api, node_name, targets))
    restore_entries(api, node_name)
    if needs_own_taint:
        lift_taint(api, node_name, names.SWAP_TAINT)


def lift_taint(api: Api, node_name: str, key: str) -> Json:
    time.sleep(SETTLE_SECONDS)
    return set_taint(api, node_name, key, present=False)


def is_unfinished(csinode: Json | None) -> bool:
    return bool(typed_csinode(csinode).annotated(names.SWAP_PREFIX))


def restore_entries(api: Api, node_name: str) -> Json:
    """Adds back the entries that a swap removed, unless the kubelet has registered them again."""

    def attempt() -> Json:
        csinode = api.get(f"{CSI_NODES}/{node_name}")
        saved = typed_csinode(csinode).annotated(names.SWAP_PREFIX)
        if not saved:
            return csinode
        drivers = _drivers_of(csinode)
        present = {driver["name"] for driver in drivers}
        restored = filter(None, (_decode(name, text) for name, text in saved.items() if name not in present))
        return _write(api, csinode, [*drivers, *restored], {names.SWAP_PREFIX + name: None for name in saved})

    return retry_on_conflict(attempt)


def _remove_entries(api: Api, node_name: str, targets: Mapping[str, DriverEntry]) -> None:
    csinode = api.get(f"{CSI_NODES}/{node_name}")
    counts = typed_csinode(csinode).counts
    drivers = _drivers_of(csinode)
    leaving = {
        driver["name"]: driver
        for driver in drivers
        if driver["name"] in targets and counts[driver["name"]] != targets[driver["name"]].count
    }
    if leaving:
        # The new pin goes in this same write: next to the old count it would be rejected.
        annotations = annotations_for({name: targets[name] for name in leaving})
        annotations |= {names.SWAP_PREFIX + name: _encode(old, targets[name].count) for name, old in leaving.items()}
        _write(api, csinode, [driver for driver in drivers if driver["name"] not in leaving], annotations)


def _drivers_of(csinode: Json) -> list[Json]:
    return dig(csinode, "spec", "drivers") or []


def _with_count(driver: Json, count: int | None) -> Json:
    rest = {field: content for field, content in driver.items() if field != "allocatable"}
    return rest if count is None else rest | {"allocatable": {"count": count}}


def _encode(driver: Json, count: int | None) -> str:
    # Not JSON, so that the chart's admission policy can compare it with the entry.
    text = "" if count is None else str(count)
    return f"{text};{','.join(driver.get('topologyKeys') or ())};{driver['nodeID']}"


def _decode(name: str, text: str) -> Json | None:
    if text.count(";") < 2:
        return None
    count, topology_keys, node_id = text.split(";", 2)
    driver = {"name": name, "nodeID": node_id, "topologyKeys": topology_keys.split(",") if topology_keys else None}
    return _with_count(driver, parse_count(count))
