"""Drains of pods that have requests and affinity: the reasons, what is not judged, and new nodes."""

import math
import random

import pytest

from nodeagent.base.names import EBS, HOSTNAME_LABEL
from nodeagent.fleet.model.constraints import amounts_of
from nodeagent.fleet.reports.fit import plan_drain, try_each
from nodeagent.fleet.reports.room import AT_POD_LIMIT, room_for
from nodeagent.fleet.scheduling import order
from nodeagent.fleet.scheduling.growth import Template
from nodeagent.fleet.scheduling.node_sets import MOST_CHANGED, Capacity, set_of
from nodeagent.fleet.scheduling.placement import Move
from tests.lab.pod_specs import away_from, beside, only_on, requiring, spread_of
from tests.lab.random_fleet import CORDON, DAEMON_SET, TAINT
from tests.lab.workloads import claim_object, pod_object, volume_object
from tests.unit.fitting import drained, fleet, node, pod


@pytest.mark.parametrize(
    ("others", "decided_by", "words"),
    [
        ([node("b", cpu="1"), node("c", cpu="1")], ["cpu"], "every node that has the slots has too little cpu"),
        ([node("b", cpu="1", pods="0")], ["cpu", "pods"], "too little cpu and has as many pods as it may run"),
        (
            [node("b", cpu="1"), node("c"), pod("db2", "c")],
            ["cpu", "podAntiAffinity"],
            "too little cpu or is ruled out by pod anti-affinity",
        ),
        ([node("b", cpu="1"), node("c", slots=0)], ["slots", "cpu"], "The nodes that would take it have too few"),
        ([node("b", cpu="1", slots=0)], ["slots"], "no node holds more than 0"),
        ([node("b", taints=[TAINT])], ["taints"], "is tainted"),
        ([node("b", "south")], ["volumeTopology"], "no node in north is left"),
        ([], ["noOtherNode"], "no node is left"),
    ],
)
def test_the_answer_names_what_decided(others, decided_by, words):
    answer = drained(pod("db1", "a", zone="north", cpu="2", affinity=away_from("db")), *others)
    assert answer["decidedBy"] == {"shop/db1": decided_by}
    assert words in answer["reasons"]["shop/db1"]


@pytest.mark.parametrize(("priority", "unplaced"), [(0, ([], ["shop/web"])), (1, (["shop/db"], []))])
def test_a_pod_with_no_volume_takes_room_and_comes_second_unless_it_outranks(priority, unplaced):
    answer = drained(node("b"), pod("db", "a", cpu="3"), pod("web", "a", 0, cpu="3", priority=priority))
    assert (answer["unplaced"], answer["otherUnplaced"], answer["bestCase"]) == (*unplaced, True)


@pytest.mark.parametrize(
    ("spec", "what"),
    [
        ({"schedulerName": "stork"}, "the scheduler stork"),
        ({"resourceClaims": [{"name": "gpu"}]}, "resource claims"),
        ({"affinity": away_from("db", namespaceSelector={"matchLabels": {"team": "a"}})}, "Namespaces were not read"),
        ({"priority": 1, "cpu": "3"}, "preemption"),
        ({"priority": 1, "cpu": "3", "preemptionPolicy": "Never"}, None),
        ({"priority": 1}, None),
        ({"affinity": away_from("db", namespaceSelector={})}, None),
    ],
)
def test_what_is_not_judged_is_listed(spec, what):
    not_judged = drained(node("b"), pod("web", "b", 0, cpu="2"), pod("db", "a", **spec))["notJudged"]
    assert [what in each["what"] for each in not_judged] == ([True] if what else [])
    assert all(each["pods"] == ("shop/db",) for each in not_judged if "Namespaces" not in what)


def test_a_drained_node_is_an_empty_domain_unless_taints_are_honoured():
    for policy, unplaced in (("Ignore", ["shop/db1"]), ("Honor", [])):
        spread = [spread_of("db", HOSTNAME_LABEL, nodeTaintsPolicy=policy)]
        answer = drained(node("b"), pod("db1", "a", topologySpreadConstraints=spread), pod("db2", "b"))
        assert answer["unplaced"] == unplaced


def test_without_a_search_a_pod_still_goes_where_its_follower_can(monkeypatch):
    monkeypatch.setattr(order, "MOST_PODS", 0)
    moving = [pod("db", "a", zone="north", affinity=beside("cache")), pod("cache", "a", 0)]
    assert drained(node("b", "south"), node("c"), *moving)["decidedBy"] == {}


def test_new_pods_need_a_place_in_the_pod_count():
    given = fleet(node("a", slots=9, pods="3"), pod("web", "a", 0))
    room = room_for(given, given.nodes, EBS, 1)
    assert (room.total, room.out_of_reach) == (2, {AT_POD_LIMIT: 7})


def databases(count, on="a", **fields):
    return [item for number in range(count) for item in pod(f"db{on}{number}", on, **fields)]


GROWTH = {
    "slots decide": ([databases(9)], {}, [("north", 3, ("slots",))]),
    "with another limit": ([databases(9)], {EBS: 2}, [("north", 5, ("slots",))]),
    "CPU decides": ([databases(9, cpu="2")], {}, [("north", 5, ("cpu",))]),
    "a DaemonSet's pod comes too": (
        [databases(9, cpu="2"), pod("logs", "a", 0, owner=DAEMON_SET, cpu="1")],
        {},
        [("north", 9, ("cpu",))],
    ),
    "and its volume": ([databases(9), pod("logs", "a", 2, owner=DAEMON_SET)], {}, [("north", 5, ("slots",))]),
    "one a node": ([databases(3, affinity=away_from("dba"))], {}, [("north", 3, ("podAntiAffinity",))]),
    "old nodes fill first": ([databases(9), node("b", slots=5)], {}, [("north", 1, ("slots",))]),
    "in the volumes' zones": (
        [databases(5, zone="south"), node("b", "south", slots=0), pod("free", "a")],
        {},
        [("south", 2, ("slots",))],
    ),
    "one for two regional disks": (
        [
            pod("one", "a", zone="north east"),
            pod("two", "a", zone="south east"),
            *(node(zone, zone, slots=0) for zone in ("south", "east")),
        ],
        {},
        [("east", 1, ("slots",))],
    ),
    "there is room": ([databases(3), node("b")], {}, []),
    "no new node helps": ([databases(1, affinity=only_on("a"))], {}, []),
}


@pytest.mark.parametrize(("parts", "slots", "zones"), GROWTH.values(), ids=GROWTH)
def test_new_nodes_like_a_cordoned_one(parts, slots, zones):
    given = fleet(node("a", taints=[CORDON]), *parts)
    answer = plan_drain(given, Move(["a"]), template=Template(given, given.nodes["a"], slots)).document()
    assert [(each["zone"], each["nodes"], each["decidedBy"]) for each in answer["zones"]] == zones
    assert answer["nodesNeeded"] == sum(nodes for _, nodes, _ in zones)
    assert answer["unplaced"] == [key for key, names in answer["decidedBy"].items() if names == ["noOtherNode"]]


def new_nodes(given, like, drained, slots=None):
    answer = plan_drain(given, Move(drained), template=Template(given, given.nodes[like], slots or {})).document()
    assert answer["decidedBy"] == {}
    return {each["zone"]: each["nodes"] for each in answer["zones"]}


def test_no_new_node_comes_in_a_zone_where_it_would_hold_spread_back():
    spec = {"nodeSelector": {"pool": "db"}, "topologySpreadConstraints": [spread_of("db")]}
    pods = (pod(f"db{n}", "ab"[n % 2], zone=("north", "south")[n % 2], **spec) for n in range(12))
    given = fleet(node("a"), node("b", "south"), node("system", "east", pool="system"), *pods)
    assert new_nodes(given, "a", ["a", "b"], {EBS: 2}) == {"north": 3, "south": 3}


@pytest.mark.parametrize(("cpus", "loners"), [("333", 1), ("543", 0), ("2225", 1)])
def test_like_replaces_like(cpus, loners):
    names = [f"n{number}" for number in range(12)]
    parts = [node(name, cpu="12") for name in names]
    parts += [pod(f"db{n}{index}", name, cpu=cpu) for n, name in enumerate(names) for index, cpu in enumerate(cpus)]
    if loners:
        parts += [pod(f"web{n}", name, 0, cpu="1", affinity=away_from("web")) for n, name in enumerate(names)]
    assert new_nodes(fleet(*parts), "n0", names) == {"north": 12}


def test_a_node_with_a_local_volume_cannot_be_lost():
    source = {"local": {"path": "/data"}, "nodeAffinity": {"required": requiring(HOSTNAME_LABEL, "In", "a")}}
    local = [
        volume_object("ssd", source),
        claim_object("shop", "ssd", "ssd"),
        pod_object("shop", "db", ["ssd"], nodeName="a"),
    ]
    given = fleet(node("a"), node("b"), local)
    assert try_each(given, "node", given.nodes).cannot_lose == ["a"]


@pytest.mark.parametrize(
    ("api_version", "kind", "moves"),
    [("apps/v1", "StatefulSet", 1), ("postgresql.cnpg.io/v1", "Cluster", 1), ("apps/v1", "ReplicaSet", 0)],
)
def test_a_dying_pod_moves_if_its_replacement_needs_its_name(api_version, kind, moves):
    dying = pod("db", "a", owner=DAEMON_SET | {"apiVersion": api_version, "kind": kind})
    dying[0]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert drained(dying)["pods"] == moves


def test_nodes_with_no_zone_are_not_passed_over_in_silence():
    given = fleet(node("a"), node("b", ""))
    assert ["the loss of b" in each.what for each in try_each(given, "zone", given.nodes).not_judged] == [True]


def test_a_capacity_knows_which_nodes_have_an_amount():
    rng = random.Random(0)
    capacity = Capacity([rng.choice([math.inf, *range(50)]) for _ in range(3 * MOST_CHANGED)])
    for _ in range(2000):
        capacity.take(rng.randrange(len(capacity.free)), rng.randint(-9, 9))
        amount = rng.randint(1, 60)
        assert capacity.having(amount) == set_of(n for n, free in enumerate(capacity.free) if free >= amount)


@pytest.mark.parametrize(
    ("text", "cpu", "memory"),
    [("1", 1000, 1), ("100m", 100, 1), ("1500u", 2, 1), ("1Ki", 1024000, 1024), ("1e3", 10**6, 1000), ("-1", 0, 0)],
)
def test_an_amount_is_rounded_up(text, cpu, memory):
    assert amounts_of({"cpu": text, "memory": text}) == {"cpu": cpu, "memory": memory}


def test_an_absurd_request_is_only_too_large():
    assert drained(node("b"), pod("db", "a", cpu="1e999999999"))["decidedBy"] == {"shop/db": ["cpu"]}
