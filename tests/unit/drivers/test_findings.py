"""The driver interface checks what a driver returns."""

import re
from dataclasses import replace

import pytest

from nodeagent.findings import Device, Failure, Finding

DISK = Device("disk", "sda")


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"driver": "not/a/name"}, "not a valid CSI driver name"),
        ({"driver": None}, "$.driver"),
        ({"slots": -1}, "$.slots"),
        ({"slots": 10**9}, "$.slots"),
        ({"slots": 2.5}, "$.slots"),
        ({"slots": True}, "$.slots"),
        ({"included_disks": None}, "$.included_disks"),
        ({"capacity_bytes": 2**63}, "$.capacity_bytes"),
        ({"origin": "guess"}, "$.origin"),
        ({"devices": ["sda"]}, "$.devices[0]"),
        ({"notes": "one note"}, "$.notes"),
        ({"memo": {"nested": {}}}, "$.memo"),
        ({"memo": {1: "one"}}, "$.memo"),
        ({"devices": [Device("disk", "sd\udc80")]}, "surrogates not allowed"),
    ],
)
def test_a_finding_names_its_bad_field(fields, named):
    with pytest.raises(ValueError, match=re.escape(named)):
        replace(Finding("a.example"), **fields)


def test_a_device_and_a_failure_are_checked_too():
    with pytest.raises(ValueError, match=r"invalid Device: .*\$\.kind"):
        Device("tape", "st0")
    with pytest.raises(ValueError, match=r"invalid Failure: .*\$\.message"):
        Failure(OSError("not text"))


@pytest.mark.parametrize("devices", [[DISK], {DISK}, iter([DISK]), {"sda": DISK}.values()])
def test_any_series_of_devices_becomes_a_tuple(devices):
    assert Finding("a.example", "16", devices=devices) == Finding("a.example", 16, devices=(DISK,))
