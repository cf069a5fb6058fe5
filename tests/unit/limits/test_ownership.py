"""Whose each disk is."""

import contextlib
from dataclasses import replace

import pytest

from nodeagent.base.objects import timestamp
from nodeagent.findings import Device
from nodeagent.limits.ownership import Ownership
from nodeagent.limits.volume_attachment import read_attachment
from nodeagent.limits.volumes import AttachmentState, ListedHandles, attachment_state
from tests.lab import REPOSITORY, disk_model, released, signature_model
from tests.lab.process import run


def state_of(attachment):
    rest = {"metadata": {"name": "a", "creationTimestamp": timestamp()}, "spec": {"nodeName": "a", "attacher": "a"}}
    return attachment_state(attachment and read_attachment(rest | attachment))


class Agent:
    """Calls it as agent/scanner.py does."""

    def __init__(self, grace, remembered):
        self._ownership = Ownership(grace, remembered)

    @property
    def next_look(self):
        return self._ownership.next_scan

    def look(self, machine):
        ownership, now = self._ownership, machine.now
        ownership.see(machine.devices(), ListedHandles(machine.listed("attached"), machine.listed("in use")), now)
        with contextlib.suppress(disk_model.LookupFailedError):
            for handle in ownership.lookups(now):
                ownership.see_attachment(handle, state_of(machine.attachment(handle)), now)
        ownership.judge(now)
        return ownership.foreign


@pytest.mark.parametrize("examples", [30, pytest.param(1000, marks=[pytest.mark.slow, pytest.mark.timeout(900)])])
@pytest.mark.parametrize("cloud", disk_model.CLOUDS + signature_model.WAYS)
def test_pod_volumes_never_move_the_limit_and_every_foreign_disk_counts_in_time(cloud, examples):
    disk_model.explore(cloud, Agent, examples)


@pytest.mark.slow
def test_the_first_releases_logic_fails_that_on_every_cloud():
    faults = run(released.FIRST.program("python"), "-P", REPOSITORY / "tests/lab/released_ownership.py").stdout
    assert [line.partition(":")[0] for line in faults.splitlines()] == [cloud.__name__ for cloud in disk_model.CLOUDS]


def counts(*scans, remembered=None, attachments=None):
    """A scan is a time, the disks with no id, and the volumes attached and in use: each a letter."""
    ownership = Ownership(120, None if remembered is None else [Device("disk", "")] * remembered)
    for now, disks, attached, in_use in scans:
        ownership.see(
            [Device("disk", name) for name in disks], ListedHandles(frozenset(attached), frozenset(in_use)), now
        )
        for handle in ownership.lookups(now):
            ownership.see_attachment(handle, (attachments or {}).get(handle, AttachmentState.ABSENT), now)
        ownership.judge(now)
        yield len(ownership.foreign)


HELD, PENDING, FAILED = (
    {"v": state} for state in (AttachmentState.ATTACHED, AttachmentState.PENDING, AttachmentState.FAILED)
)


@pytest.mark.parametrize(
    ("scans", "options", "expected"),
    [
        pytest.param([(0, "abc", "v", "")], {}, [2], id="no grace with no report"),
        pytest.param([(0, "a", "", "v")], {"attachments": PENDING}, [0], id="no report, in mid-attach"),
        pytest.param([(0, "a", "", "v")], {"attachments": FAILED}, [1], id="no report, and a failed attach"),
        pytest.param([(0, "ab", "", ""), (120, "ab", "", "")], {"remembered": 1}, [1, 2], id="came while down"),
        pytest.param(
            [(0, "a", "", ""), (1, "ab", "", ""), (120, "ab", "", ""), (121, "ab", "", "")],
            {},
            [1, 1, 1, 2],
            id="foreign after the grace",
        ),
        pytest.param([(0, "a", "", ""), (1, "ab", "", ""), (5, "ab", "v", ""), (500, "ab", "v", "")], {}, [1] * 4),
        pytest.param(
            [(0, "ab", "v", ""), (1, "ab", "", ""), (500, "ab", "", ""), (1000, "ab", "", ""), (1001, "a", "", "")],
            {"attachments": HELD},
            [1] * 5,
            id="slow detach",
        ),
        pytest.param(
            [(0, "ab", "v", ""), (1, "ab", "", ""), (31, "ab", "", ""), (151, "ab", "", "")],
            {},
            [1, 1, 1, 2],
            id="a disk that outlives its VolumeAttachment",
        ),
        pytest.param(
            [(0, "ab", "v", ""), (1, "a", "v", ""), (5, "a", "", ""), (500, "a", "", "")], {}, [1] * 4, id="disk first"
        ),
        pytest.param([(0, "abc", "v", ""), (1, "ab", "v", ""), (121, "ab", "v", "")], {}, [2, 2, 1], id="removed"),
        pytest.param(
            [
                (0, "a", "v", ""),
                (1, "ab", "v", ""),
                (9, "b", "v", ""),
                (10, "b", "", ""),
                (40, "b", "", ""),
                (160, "b", "", ""),
            ],
            {},
            [0, 0, 0, 0, 0, 1],
            id="a foreign disk comes as a pod's leaves, disk first",
        ),
        pytest.param(
            [(0, "a", "", "v"), (130, "a", "", "v"), (400, "a", "v", "v")],
            {"remembered": 0, "attachments": PENDING},
            [0, 0, 0],
            id="a restart, and the end of the grace, in mid-attach",
        ),
        pytest.param(
            [(0, "a", "", "v"), (599, "a", "", "v"), (600, "a", "", "v")],
            {"remembered": 0, "attachments": PENDING},
            [0, 0, 1],
            id="an attach that hangs hides a disk for ten minutes",
        ),
        pytest.param(
            [(0, "a", "v", ""), (500, "a", "w", ""), (1100, "a", "w", ""), (1101, "ab", "w", "x")],
            {},
            [0] * 4,
            id="a name that is taken over between two scans",
        ),
    ],
)
def test_disks_with_no_id_are_judged_by_number_and_age(scans, options, expected):
    assert list(counts(*scans, **options)) == expected


def test_volumes_that_never_stop_coming_and_going_hide_no_disk():
    """There is always one in use and not attached, which the disk might belong to if it were not older."""
    scans = [(60 * minute, "a", "", volume) for minute, volume in enumerate("stuvwxyz")]
    assert list(counts(*scans, remembered=0))[-1] == 1


def test_a_named_disk_is_kubernetes_until_its_attachment_is_gone_and_a_grace_has_passed():
    ownership, disk = Ownership(120), Device("disk", "sdb", handle="projects/*/regions/*/disks/data")
    handle = "projects/p/regions/r/disks/data"
    ownership.see([disk], ListedHandles(frozenset({handle})), 0)
    seen = []
    for now, attachment in [
        (1, None),
        (1e6, AttachmentState.ATTACHED),
        (2e6, AttachmentState.ABSENT),
        (2e6 + 120, None),
    ]:
        ownership.see([disk], ListedHandles(), now)
        if attachment:
            assert ownership.lookups(now) == [handle]
            ownership.see_attachment(handle, attachment, now)
        ownership.judge(now)
        seen.append(ownership.foreign)
    assert seen == [(), (), (), (disk,)]


def test_a_disk_with_no_attachment_counts_only_if_a_later_scan_still_shows_it():
    ownership, disk = Ownership(120, []), Device("disk", "nvme1", handle="vol-1", generation=7)
    ownership.see([disk], ListedHandles(), 10)
    ownership.see_attachment("vol-1", AttachmentState.ABSENT, 11)
    ownership.judge(scanned_at=9)
    assert (ownership.foreign, ownership.next_scan) == ((), 11)
    ownership.judge(scanned_at=11)
    assert (ownership.foreign, ownership.next_scan) == ((replace(disk, generation=0),), None)


@pytest.mark.parametrize(
    ("attachment_ends", "expected"),
    [
        pytest.param(0, [1, 1, 1, 0], id="just like a foreign disk, so it counts until it leaves"),
        pytest.param(30, [0, 0, 0, 0], id="found by its VolumeAttachment, so it has a grace to leave in"),
    ],
)
def test_a_disk_that_outlives_its_attachment_across_a_restart(attachment_ends, expected):
    ownership, disk = Ownership(120, remembered=[]), Device("disk", "sdb", handle="101")
    seen = []
    for now, disks in [(0, [disk]), (30, [disk]), (129, [disk]), (130, [])]:
        ownership.see(disks, ListedHandles(), now)
        attachment = AttachmentState.ATTACHED if now < attachment_ends else AttachmentState.ABSENT
        for handle in ownership.lookups(now):
            ownership.see_attachment(handle, attachment, now)
        ownership.judge(now)
        seen.append(len(ownership.foreign))
    assert seen == expected


@pytest.mark.parametrize(
    ("message", "state"),
    [
        ("rpc error: code = Internal desc = could not find enough disk luns", AttachmentState.FAILED),
        ("rpc error: code = DeadlineExceeded desc = context deadline exceeded", AttachmentState.PENDING),
        ("rpc error: code = Internal desc = TooManyRequests", AttachmentState.PENDING),
        ("rpc error: code = Internal desc = api error RequestLimitExceeded", AttachmentState.PENDING),
        ("rpc error: code = ResourceExhausted desc = RATE_LIMIT_EXCEEDED", AttachmentState.PENDING),
        ("rpc error: code = Internal desc = hit the API's rate limit", AttachmentState.PENDING),
        ("client rate limiter Wait returned an error: context canceled", AttachmentState.PENDING),
        ("client rate limiter Wait returned an error: rate: Wait(n=1) exceeds burst", AttachmentState.PENDING),
    ],
)
def test_only_a_clear_failure_shows_that_no_disk_came(message, state):
    assert state_of({"status": {"attached": False, "attachError": {"message": message}}}) is state
