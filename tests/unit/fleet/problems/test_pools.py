"""Pools: which node is in which, their sums, and the warning that slots run out first."""

import pytest
from msgspec.structs import replace

from nodeagent.base.names import EBS, ZONE_LABEL
from nodeagent.fleet.model.constraints import Constraints
from nodeagent.fleet.model.nodes import CsiNode
from nodeagent.fleet.model.selectors import Taint
from nodeagent.fleet.problems.nodes import pool_problems
from nodeagent.fleet.reports.parts import Selection
from nodeagent.fleet.reports.status import PoolSlots, slots_by_pool, status_of
from tests.unit.fleets import attachment, fleet, node, pod

GIB = 2**30
KARPENTER, AKS = "karpenter.sh/nodepool", "kubernetes.azure.com/agentpool"
ALLOCATABLE = {"cpu": 16000, "memory": 64 * GIB}


def groups_by_pool(*every_labels, **fields):
    nodes = [node(f"n{n}", labels=labels, machine_type="m5.large") for n, labels in enumerate(every_labels)]
    return [group.group for group in status_of(fleet(nodes, **fields), Selection(), "pool").groups]


def test_a_pool_is_the_first_label_that_a_node_has_or_else_its_type():
    assert groups_by_pool({AKS: "aks"}, {AKS: "", KARPENTER: "spot"}, {}) == ["aks", "m5.large", "spot"]
    assert groups_by_pool({AKS: "aks", "team": "db"}, {AKS: "other"}, pool_label="team") == ["db", "other"]


def test_a_label_named_pool_comes_first_and_other_nodes_keep_their_pools():
    assert groups_by_pool({AKS: "aks", "pool": "db"}, {AKS: "aks"}) == ["aks", "db"]


def pool(*claims, cpu=2, memory=8, **fields):
    """Nodes of four slots, each with one pod of those claims."""
    nodes = [node(f"n{n}", 4, labels={KARPENTER: "db"}, allocatable=ALLOCATABLE) for n in range(len(claims))]
    constraints = Constraints(requests=(("cpu", cpu * 1000), ("memory", memory * GIB)))
    pods = [pod(f"p{n}", own, f"n{n}", constraints=constraints) for n, own in enumerate(claims)]
    return fleet(nodes, pods, **fields)


@pytest.mark.parametrize(
    ("given", "warns"),
    [
        pytest.param(pool("abcd", "efgh", "i"), True, id="most nodes are full"),
        pytest.param(pool("abcd", "e"), False, id="only half are"),
        pytest.param(pool("abcd", cpu=10, memory=42), True, id="a third is idle"),
        pytest.param(pool("abcd", cpu=11), False, id="the CPU is in use"),
        pytest.param(pool("abcd", memory=43), False, id="the memory is"),
        pytest.param(pool("", csinodes={"n0": CsiNode({EBS: 0})}), False, id="it is meant for no volumes"),
    ],
)
def test_slots_run_out_first(given, warns):
    assert [(each.subject, each.is_warning) for each in pool_problems(given)] == ([("pool/db", True)] if warns else [])


def test_the_warning_gives_what_is_idle_and_the_remedy():
    (problem,) = pool_problems(pool("abcd", "efg", cpu=8, attachments=[attachment("z", "n1")]))
    for words in (
        "full nodes (2 of 2)",
        "16 of 32 CPUs (50%) and 112 GiB of 128 GiB of memory (88%)",
        "First free the slots that are lost to 1 leftover attachment",
        "more and smaller nodes",
        "about 8 volumes",
    ):
        assert words in problem.message
    (group,) = status_of(pool("a", "b"), Selection(), "pool").document()["groups"]
    assert (group["idleCpu"], group["idleMemory"]) == (28, 112 * GIB)


def test_the_warning_names_no_number_of_volumes_that_no_machine_holds():
    (problem,) = pool_problems(pool("abcd", cpu=0, memory=1))
    assert ("would fill" in problem.message, problem.remedy.commands) == (False, ())


@pytest.mark.parametrize(
    ("second", "slots"),
    [
        ({}, (8, 4, 0)),
        ({"taints": (Taint("dedicated", "db", "NoSchedule"),)}, (8, 4, 0)),
        ({"is_cordoned": True}, (8, 1, -3)),
        ({"is_unready": True}, (8, 1, -3)),
    ],
)
def test_a_pools_slots(second, slots):
    first = node("a", 4, labels={KARPENTER: "db", ZONE_LABEL: "north"})
    given = fleet([first, replace(first, name="b", **second)], [pod("p", "xyz"), pod("q", "w", "b")])
    assert slots_by_pool(given) == {("db", "north", EBS): PoolSlots(*slots)}


def test_a_pool_with_no_limit_has_no_metrics():
    assert slots_by_pool(fleet([node(decisions={})], csinodes={"a": CsiNode({EBS: None})})) == {}


def test_an_emptied_node_is_no_full_pool():
    assert slots_by_pool(fleet([node(is_cordoned=True)])) == {}
