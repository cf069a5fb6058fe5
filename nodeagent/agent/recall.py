"""What a starting agent takes over from the one before it, beside the last good inputs."""

import re
from collections.abc import Iterator

from nodeagent.base import names
from nodeagent.base.dns import is_dns_name
from nodeagent.base.keys import CSI_PREFIX, volume_keys
from nodeagent.base.objects import Json, dig
from nodeagent.base.quantities import MAX_COUNT, quantity
from nodeagent.findings import Finding
from nodeagent.host import landmarks
from nodeagent.kube.node import owned_keys
from nodeagent.limits.csinode import entries_of
from nodeagent.limits.inputs import findings_in
from nodeagent.limits.report import Report

_DEVICE_NAMES = {
    landmarks.NVME: r"nvme\d+",
    landmarks.BLOCK: r"((sd|vd|xvd)[a-z]+|nvme\d+n\d+)?",  # A disk with no id is stored with no name.
    landmarks.PCI: r"[0-9a-f:]+\.\d",
}


def held_limits(node: Json, csinode: Json | None, report: Report | None) -> dict[str, int]:
    """The limits that must not be passed while a source fails, since its last good input may be lost."""
    if report is None:
        return _published_limits(node, csinode)
    return {**report.held, **_unreported_falls(report, csinode)}


def landmarks_in(report: Report) -> tuple[str, ...]:
    """The landmarks of sysfs in a report. A report that names none still shows by its findings what there was."""
    if report.landmarks:
        return report.landmarks
    return tuple(path for finding in findings_in(report.inputs) for path in _landmarks_behind(finding))


def _landmarks_behind(finding: Finding) -> Iterator[str]:
    if finding.origin != "csi" and finding.driver in (names.EBS, names.GCE, names.AZURE):
        yield from (landmarks.DMI, landmarks.ASSET_TAG if finding.driver == names.AZURE else landmarks.PRODUCT)
    for device in finding.devices:
        yield landmarks.SYS
        yield from (folder for folder, pattern in _DEVICE_NAMES.items() if re.fullmatch(pattern, device.name))


def _unreported_falls(report: Report, csinode: Json | None) -> dict[str, int]:
    """Our counts that are below the report's limits, by CSI driver.

    The count is written first, so an agent that was killed may have left it below the report.
    """
    limits = {decision.driver: decision.limit for decision in report.drivers}
    return {
        driver: entry.count
        for driver, entry in entries_of(csinode).items()
        if entry.touched and entry.is_ours and entry.count is not None and entry.count != entry.saved_answer
        if (limit := limits.get(driver)) is None or entry.count < limit
    }


def _published_limits(node: Json, csinode: Json | None) -> dict[str, int]:
    """The limits in our keys, by driver: all that is left when the report is lost."""
    registered = {volume_keys(driver)[0]: driver for driver in entries_of(csinode)}
    capacity = dig(node, "status", "capacity") or {}
    limits = {
        # The shortened name in a hashed key gives that same key again.
        registered.get(key, key.removeprefix(CSI_PREFIX)): int(quantity(capacity[key]))
        for key in owned_keys(node, None) & capacity.keys()
        if key.startswith(CSI_PREFIX)
    }
    return {driver: limit for driver, limit in limits.items() if is_dns_name(driver, 63) and limit < MAX_COUNT}
