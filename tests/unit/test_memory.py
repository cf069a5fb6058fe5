"""What the agent remembers from scan to scan: last good inputs, and whose each disk is."""

import pytest

from nodeagent.backoff import Backoff
from nodeagent.findings import Device, Failure, Finding, RuleSet
from nodeagent.inputs import Inputs
from nodeagent.ownership import Ownership, Volumes
from nodeagent.report import UnreadableReportError, read_report
from nodeagent.rulefile import parse_rules
from nodeagent.rules import NodeIdentity

NODE = NodeIdentity("node", {}, "")
ANSWER = Finding("a.example", 7, origin="csi", part="a.sock")
RULES = RuleSet("cm", "key", parse_rules(b"rules: [{driver: a.example, limit: 3}]"))


def sources_after(*timed_readings):
    inputs = Inputs({})
    for now, readings in timed_readings:
        inputs.update(readings, NODE, now)
    return sorted(inputs.good)


@pytest.mark.parametrize("absent", [[], [Failure("refused", "a.sock", absent=True)]])
def test_an_absent_socket_is_gone_after_five_minutes(absent):
    history = [(0, {"csi": [ANSWER]}), (10, {"csi": absent})]
    assert sources_after(*history, (309, {"csi": absent})) == ["csi:a.sock"]
    assert sources_after(*history, (310, {"csi": absent})) == []


@pytest.mark.parametrize("part", ["a.sock", ""])
def test_a_failing_source_is_kept_however_long_it_fails(part):
    failing = {"csi": [Failure("hangs", part)]}
    assert sources_after((0, {"csi": [ANSWER]}), (1, failing), (1e6, failing)) == ["csi:a.sock"]


def test_a_deleted_rule_is_gone_at_once():
    assert sources_after((0, {"override": [RULES]})) == ["override:cm/key"]
    assert sources_after((0, {"override": [RULES]}), (1, {"override": []})) == []


def foreign_counts(*scans):
    """Each scan is (time, disks with no id, volumes that the Node lists)."""
    ownership = Ownership(grace=120)
    return [
        len(ownership.foreign([Device("disk", "")] * disks, Volumes(frozenset(map(str, range(listed)))), now))
        for now, disks, listed in scans
    ]


@pytest.mark.parametrize(
    ("scans", "counts"),
    [
        pytest.param([(0, 3, 1)], [2], id="no grace at start"),
        pytest.param([(0, 1, 0), (1, 2, 0), (120, 2, 0), (121, 2, 0)], [1, 1, 1, 2], id="foreign after the grace"),
        pytest.param([(0, 1, 0), (1, 2, 0), (5, 2, 1), (500, 2, 1)], [1, 1, 1, 1], id="attach"),
        pytest.param([(0, 2, 1), (1, 2, 0), (300, 2, 0), (301, 1, 0)], [1, 1, 1, 1], id="slow detach"),
        pytest.param([(0, 2, 1), (1, 1, 1), (5, 1, 0), (500, 1, 0)], [1, 1, 1, 1], id="disk goes first"),
        pytest.param([(0, 3, 1), (1, 2, 1), (121, 2, 1)], [2, 2, 1], id="foreign disk removed"),
    ],
)
def test_disks_with_no_id_are_compared_by_count(scans, counts):
    assert foreign_counts(*scans) == counts


def test_a_disk_once_seen_as_kubernetes_stays_so_until_it_disappears():
    ownership, disk = Ownership(grace=0), Device("disk", "sdb", handle="projects/*/regions/*/disks/data")
    assert ownership.foreign([disk], Volumes(frozenset({"projects/p/regions/r/disks/data"})), 0) == ()
    assert ownership.foreign([disk], Volumes(), 1e6) == ()
    ownership.foreign([], Volumes(), 1e6)
    assert ownership.foreign([disk], Volumes(), 1e6) == (disk,)


def node_with(report):
    return {"metadata": {"annotations": {"volumelimits.io/report": report}}}


@pytest.mark.parametrize("text", ["", "{", "[]", '{"version": 2}', '{"version": 1, "keys": 3}'])
def test_an_unreadable_report_says_so(text):
    with pytest.raises(UnreadableReportError):
        read_report(node_with(text))


def test_retries_back_off_and_a_fleet_does_not_return_in_step():
    fleet = [Backoff() for _ in range(100)]
    rounds = [[agent.next_delay() for agent in fleet] for _ in range(12)]
    assert max(rounds[0]) <= 0.5
    assert 15 <= min(rounds[-1]) < 20 < 25 < max(rounds[-1]) <= 30
