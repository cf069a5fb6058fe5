"""Changes immutable counts by removing each entry and adding it again, behind a NoSchedule taint.

While an entry is absent the scheduler sees no limit, hence the taint. Each step leaves enough on the
objects for another process to finish the job.
"""

import time
from collections.abc import Mapping

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.kube import csinode as csinodes
from nodeagent.kube.api import CSI_NODES, NODES, Api, retry_on_conflict
from nodeagent.kube.node import is_closed_by, set_taint
from nodeagent.limits.csinode import (
    DriverEntry,
    annotated,
    annotations_for,
    drivers_of,
    entries_of,
    parse_count,
    with_count,
)

# The scheduler watches Nodes and CSINodes separately, so a write to one needs time to be seen before the other.
SETTLE_SECONDS = 1.0


def swap(api: Api, node_name: str, targets: Mapping[str, DriverEntry], startup_taint: str = "") -> None:
    """Swaps the entries. While the node has `startup_taint`, that serves: a second taint would mislead Karpenter."""
    needs_own_taint = not (startup_taint and is_closed_by(api.get(f"{NODES}/{node_name}"), startup_taint))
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
    return bool(annotated(csinode, names.SWAP_PREFIX))


def restore_entries(api: Api, node_name: str) -> Json:
    """Adds back the entries that a swap removed, unless the kubelet has registered them again."""

    def attempt() -> Json:
        csinode = api.get(f"{CSI_NODES}/{node_name}")
        saved = annotated(csinode, names.SWAP_PREFIX)
        if not saved:
            return csinode
        drivers = drivers_of(csinode)
        present = {driver["name"] for driver in drivers}
        restored = filter(None, (_decode(name, text) for name, text in saved.items() if name not in present))
        return csinodes.write(api, csinode, [*drivers, *restored], {names.SWAP_PREFIX + name: None for name in saved})

    return retry_on_conflict(attempt)


def _remove_entries(api: Api, node_name: str, targets: Mapping[str, DriverEntry]) -> None:
    csinode = api.get(f"{CSI_NODES}/{node_name}")
    entries = entries_of(csinode)
    drivers = drivers_of(csinode)
    leaving = {
        driver["name"]: driver
        for driver in drivers
        if driver["name"] in targets and entries[driver["name"]].count != targets[driver["name"]].count
    }
    if leaving:
        # The new pin goes in this same write: next to the old count it would be rejected.
        annotations = annotations_for({name: targets[name] for name in leaving})
        annotations |= {names.SWAP_PREFIX + name: _encode(old, targets[name].count) for name, old in leaving.items()}
        csinodes.write(api, csinode, [driver for driver in drivers if driver["name"] not in leaving], annotations)


def _encode(driver: Json, count: int | None) -> str:
    # Not JSON, so that the chart's admission policy can compare it with the entry.
    text = "" if count is None else str(count)
    return f"{text};{','.join(driver.get('topologyKeys') or ())};{driver['nodeID']}"


def _decode(name: str, text: str) -> Json | None:
    if text.count(";") < 2:
        return None
    count, topology_keys, node_id = text.split(";", 2)
    driver = {"name": name, "nodeID": node_id, "topologyKeys": topology_keys.split(",") if topology_keys else None}
    return with_count(driver, parse_count(count))
