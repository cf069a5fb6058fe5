"""Writes a CSINode's counts and pins, and finds out by dry runs what the cluster allows."""

from collections.abc import Mapping

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, name_of
from nodeagent.kube.api import CSI_NODES, Api, ApiError
from nodeagent.limits.csinode import DriverEntry, annotations_for, drivers_of, entries_of, with_count
from nodeagent.limits.enforcement import Abilities

PROBE_DRIVER = "probe.volumelimits.io"


def write(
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
        with_count(driver, entries[driver["name"]].count) if driver["name"] in entries else driver
        for driver in drivers_of(csinode)
    ]
    return write(api, csinode, drivers, annotations_for(entries))


def probe(api: Api, csinode: Json) -> Abilities:
    """Finds out by dry runs what the cluster allows.

    A count that changes proves it mutable; a dummy entry that comes back with its pin proves a holder.
    """
    # With the real pins left on, a holder would undo the change, or fail the request over a stale pin.
    annotations: dict[str, str | None] = {names.PIN_PREFIX + name: None for name in entries_of(csinode)}
    annotations[names.PIN_PREFIX + PROBE_DRIVER] = "2"
    dummy = {"name": PROBE_DRIVER, "nodeID": "probe", "allocatable": {"count": 1}}

    def is_held(drivers: list[Json]) -> bool:
        reply = write(api, csinode, [*drivers, dummy], annotations, dry_run=True)
        return entries_of(reply)[PROBE_DRIVER].count == 2

    drivers = drivers_of(csinode)
    if drivers:
        other_count = 2 if dig(drivers[0], "allocatable", "count") == 1 else 1
        try:
            return Abilities(mutable=True, holder=is_held([with_count(drivers[0], other_count), *drivers[1:]]))
        except ApiError as error:
            if error.status != 422:
                raise
    return Abilities(mutable=False, holder=is_held(drivers))
