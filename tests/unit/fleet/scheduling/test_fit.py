"""Placing pods on paper, beside a search of every placement."""

import random
import string

import pytest

from nodeagent.base.names import EBS, OS_LABEL, ZONE_LABEL
from nodeagent.cli.report_options import read_taint
from nodeagent.fleet.model.constraints import Constraints
from nodeagent.fleet.model.nodes import CsiNode
from nodeagent.fleet.model.pods import Owner, read_pod
from nodeagent.fleet.model.selectors import Taint, Toleration
from nodeagent.fleet.reports.fit import plan_drain
from nodeagent.fleet.reports.room import room_for
from nodeagent.fleet.scheduling.placement import Move
from tests.lab.workloads import pod_object
from tests.unit.fleets import attachment, fleet, node, pod, selecting
from tests.unit.helpers import cli

GPU = (Taint("gpu", "yes", "NoSchedule"),)
TOLERANT = Constraints(tolerations=(Toleration("gpu", None, ""),))


def moving(*others, claims="xy", target=None, attachments=(), csinodes=None, **fields):
    """One pod leaves node a. Node b holds two volumes."""
    fields_of_fleet = {"csinodes": csinodes} if csinodes else {}
    pods = [pod("db", claims, **fields), *others]
    return fleet([node(), node("b", **target or {})], pods, attachments=attachments, **fields_of_fleet)


DRAINS = {
    "room": (moving(), None),
    "too large": (moving(claims="xyz"), "no node holds more than 2"),
    "taken": (moving(pod("other", "z", "b")), "no node has more than 1 free"),
    "a shared claim needs no slot": (moving(pod("other", "x", "b")), None),
    "claims that move together": (moving(pod("twin", "xy")), None),
    "a leftover": (
        moving(attachments=[attachment("z", "b")]),
        "b would have room without the leftover attachment of z",
    ),
    "a count below our limit": (moving(csinodes={"b": CsiNode({EBS: 1})}), "no node holds more than 1"),
    "our limit below the count": (moving(claims="xyz", csinodes={"b": CsiNode({EBS: 9})}), "more than 2"),
    "no driver there": (moving(csinodes={"a": CsiNode({EBS: 2})}), "that runs the CSI driver"),
    "cordoned": (moving(target={"is_cordoned": True}), "is cordoned"),
    "not ready": (moving(target={"is_unready": True}), "is not ready"),
    "tainted": (moving(target={"taints": GPU}), "is tainted"),
    "tolerated": (moving(target={"taints": GPU}, constraints=TOLERANT), None),
    "a mild taint": (moving(target={"taints": (Taint("gpu", "", "PreferNoSchedule"),)}), None),
    "Windows": (moving(target={"labels": {OS_LABEL: "windows"}}), "is Windows"),
    "not selected": (moving(constraints=selecting(pool="db")), "no node is left that it selects"),
    "a DaemonSet's pod stays": (moving(claims="xyz", owner=Owner("DaemonSet.apps", "d", "")), None),
}


@pytest.mark.parametrize(("given", "reason"), DRAINS.values(), ids=DRAINS)
def test_a_drain(given, reason):
    reasons = plan_drain(given, Move({"a"})).document()["reasons"]
    assert list(reasons) == (["shop/db"] if reason else [])
    assert (reason or "") in reasons.get("shop/db", "")


def test_room_is_counted_node_by_node():
    nodes = [node(name, 5, labels={ZONE_LABEL: "north"}) for name in "ab"]
    given = fleet([*nodes, node("c", 7, taints=GPU), node("d", 3, is_cordoned=True)], [pod("db", "xyz")])
    room = room_for(given, given.nodes, EBS, 3, by="zone")
    assert (room.groups, room.out_of_reach) == ({"": 0, "north": 1}, {"tainted": 2, "cordoned": 1})
    assert sum(room_for(given, given.nodes, EBS, 3, TOLERANT.tolerations).by_node.values()) == 3


def random_drain(rng, largest):
    """Limits by node, and for each pod its claims and the label that it selects."""
    limits = {name: rng.randint(0, 4) for name in "bcd"}
    labels = {name: {key: "yes" for key in "pq" if rng.random() < 0.6} for name in limits}
    unused, pods = iter(string.ascii_letters), []
    for _ in range(rng.randint(1, 5)):
        claims = {next(unused) for _ in range(rng.randint(1, largest))}
        if largest > 1 and pods and rng.random() < 0.2:
            claims.add(min(rng.choice(pods)[0]))
        pods.append((frozenset(claims), rng.choice(["p", "q", None])))
    return limits, labels, pods


def every_ending(limits, labels, pods, held, attached=frozenset()):
    """How many pods may be left waiting, for a scheduler that takes any pod and gives it any node with room.

    A pod hangs if one of its claims is attached to another node.
    """
    endings = set()
    for position, (claims, label) in enumerate(pods):
        for name, limit in limits.items():
            if (label is None or label in labels[name]) and len(held[name] | claims) <= limit:
                rest = pods[:position] + pods[position + 1 :]
                hangs = any(claim in claims and other != name for claim, other in attached)
                now_attached = attached if hangs else attached | {(claim, name) for claim in claims}
                later = every_ending(limits, labels, rest, held | {name: held[name] | claims}, now_attached)
                endings |= {waiting + hangs for waiting in later}
    return endings or {len(pods)}


@pytest.mark.parametrize("largest", [1, 3])
def test_no_answer_is_better_than_the_best_placement(largest):
    exact = 0
    for seed in range(400):
        limits, labels, pods = random_drain(random.Random(seed), largest)
        nodes = [node(), *(node(name, limits[name], labels=labels[name]) for name in limits)]
        leaving = [
            pod(f"p{number}", sorted(claims), constraints=selecting(**{label: "yes"}) if label else Constraints())
            for number, (claims, label) in enumerate(pods)
        ]
        drain = plan_drain(fleet(nodes, leaving), Move({"a"}))
        unplaced = len(drain.outcome.unplaced.with_volumes)
        endings = every_ending(limits, labels, pods, dict.fromkeys(limits, frozenset()))
        assert unplaced == min(endings), seed
        assert drain.verdict in ("mayFit", "doesNotFit" if min(endings) else "fits"), seed
        if not drain.outcome.is_best_case:
            assert endings == {unplaced}, seed
            exact += 1
    assert 100 < exact < 400


@pytest.mark.parametrize(
    ("operator", "bound", "tainted_with", "fits"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "900", "1000", True),
        ("Gt", "900", "900", False),
        ("Lt", "900", "95", True),
        ("Lt", "900", "900", False),
        ("Lt", "900", "095", False),
        ("Lt", "900", "low", False),
        ("Gt", "900", str(2**63), False),
        ("Equal", "900", "900", True),
        ("", "900", "900", True),
        ("SemverEq", "900", "900", False),
    ],
)
def test_a_toleration_may_compare_numbers(operator, bound, tainted_with, fits):
    read = read_pod(pod_object("shop", "db", ["x"], tolerations=[{"key": "sla", "operator": operator, "value": bound}]))
    constraints = Constraints(tolerations=read.constraints.tolerations)
    given = moving(target={"taints": (Taint("sla", tainted_with, "NoSchedule"),)}, constraints=constraints)
    assert (plan_drain(given, Move({"a"})).outcome.unplaced.with_volumes == []) == fits


@pytest.mark.parametrize(
    ("typed", "room"),
    [
        ("dedicated", 25),
        ("dedicated=db", 25),
        ("dedicated:NoSchedule", 25),
        ("dedicated=db:NoSchedule", 25),
        (" dedicated=db:noschedule ", 25),
        ("", 25),
        ("dedicated=web", 0),
        ("dedicated=:NoSchedule", 0),
        ("dedicated:NoExecute", 0),
        ("other", 0),
    ],
)
def test_a_taint_is_tolerated_in_any_of_kubectls_forms(typed, room):
    given = fleet([node(limit=25, taints=(Taint("dedicated", "db", "NoSchedule"),))])
    assert room_for(given, given.nodes, EBS, 1, (read_taint(typed),)).total == room


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("a:Never", "is none of NoSchedule"),
        ("a:NoSchedule-", "is not KEY"),
        ("a=b,c=d", "is not KEY"),
        ("a b", "label"),
    ],
)
@pytest.mark.parametrize("command", ["fit", "status"])
def test_what_is_no_taint_is_a_wrong_call(command, typed, cause):
    result = cli(command, "--tolerate", typed)
    assert (result.exit_code, cause in result.stderr) == (2, True)
