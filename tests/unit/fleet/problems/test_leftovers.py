"""When a node lacks its agent or keeps a leftover count, and what `status` says of the counts that were corrected."""

import pytest

from nodeagent.agent.sources import machine_limits
from nodeagent.base.names import EBS, STARTUP_TAINT
from nodeagent.fleet.model.constraints import Constraints
from nodeagent.fleet.model.nodes import CsiNode
from nodeagent.fleet.model.selectors import Taint
from nodeagent.fleet.model.workloads import AgentDaemonSet
from nodeagent.fleet.problems.search import find_problems
from nodeagent.fleet.reports.parts import Selection
from nodeagent.fleet.reports.status import status_of
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import ENFORCED, EnforcementStatus
from tests.unit.fleets import NOW, fleet, node, pod, selecting

PINNED = {"a": CsiNode({EBS: 2}, frozenset([EBS]), frozenset([EBS]))}
PRUNE, FIX = "`volume-limits prune a`", "`kubectl describe "


def daemon_set(has_just_changed=False, **labels):
    return {"vl/agent": AgentDaemonSet("vl/agent", selecting(**labels) if labels else Constraints(), has_just_changed)}


def agent(node_name="a", age=999, **fields):
    return pod(f"agent-{node_name}", "", node_name, startup_taint=STARTUP_TAINT, created=NOW - age, **fields)


CASES = {
    "a ready agent": (daemon_set(), [agent(is_ready_agent=True)], None),
    "no DaemonSet": ({}, [], PRUNE),
    "no DaemonSet, while its pod ends": ({}, [agent(is_terminating=True, deleted_at=NOW)], PRUNE),
    "a DaemonSet for other nodes": (daemon_set(pool="other"), [], PRUNE),
    "an agent that writes nothing": (daemon_set(), [agent(is_ready_agent=True, is_dry_run_agent=True)], PRUNE),
    "an agent that is not ready": (daemon_set(), [agent()], FIX + "pod -n shop agent-a`"),
    "a new agent that crashes": (daemon_set(), [agent(age=9, has_restarted=True)], FIX),
    "a pod that never ends": (daemon_set(), [agent(is_terminating=True, deleted_at=NOW - 999)], FIX),
    "pods that are forbidden": (daemon_set(), [], FIX + "daemonset -n vl agent`"),
    "the old pod ends": (daemon_set(), [agent(is_terminating=True, deleted_at=NOW)], None),
    "between two pods of a rollout": (daemon_set(), [agent("b", age=9)], None),
    "only another node is joining": (daemon_set(), [agent("new", age=9)], FIX),
    "a DaemonSet that has just changed": (daemon_set(has_just_changed=True), [], None),
    "the new pod starts": (daemon_set(), [agent(age=9)], None),
    "DaemonSets may not be read": (None, [], PRUNE),
    "the same, while the new pod starts": (None, [agent(age=9)], None),
}


@pytest.mark.parametrize(("daemon_sets", "pods", "remedy"), CASES.values(), ids=CASES)
def test_a_pin_with_no_agent_is_left_over(daemon_sets, pods, remedy):
    nodes = [node(), node("b", decisions={}), node("new", decisions={}, created=NOW - 9)]
    given = fleet(nodes, pods, agents=False, csinodes=PINNED, agent_daemon_sets=daemon_sets)
    found = list(find_problems(given, expect_agents=False))
    assert [(each.kind, remedy in each.message) for each in found] == ([("PinLeftover", True)] if remedy else [])
    assert status_of(given, Selection(None, None)).limits[0].enforced == (remedy is None)


@pytest.mark.parametrize(("key", "remedy"), [("dedicated", PRUNE), ("node.kubernetes.io/unreachable", FIX)])
def test_a_daemon_set_does_not_select_a_node_whose_taint_it_does_not_tolerate(key, remedy):
    tainted = node(taints=(Taint(key, "", "NoSchedule"),))
    given = fleet([tainted], agents=False, csinodes=PINNED, agent_daemon_sets=daemon_set())
    assert [remedy in each.message for each in find_problems(given, expect_agents=False)] == [True]


STARTING = (Taint(STARTUP_TAINT, "", "NoSchedule"),)
SCALED_DOWN = (Taint("ToBeDeletedByClusterAutoscaler", "", "NoSchedule"),)
CRASHING = agent(age=60, has_restarted=True)
WITHOUT_AGENT = ["NoAgent", "NoReport", "CountTooHigh"]
TURNOVER = {
    "new, before its pod": ({"created": NOW - 9}, daemon_set(), [], []),
    "new, while its pod starts": ({"created": NOW - 299}, daemon_set(), [agent(age=299)], []),
    "new, where DaemonSets may not be read": ({"created": NOW - 9}, None, [agent("b")], []),
    "new, and its pod crashes": ({"created": NOW - 60, "taints": STARTING}, daemon_set(), [CRASHING], WITHOUT_AGENT),
    "new, and not selected": ({"created": NOW - 9}, daemon_set(pool="other"), [], WITHOUT_AGENT),
    "new, with nothing installed": ({"created": NOW - 9}, None, [], WITHOUT_AGENT),
    "no longer new": ({"created": NOW - 300, "taints": STARTING}, daemon_set(), [agent(age=300)], WITHOUT_AGENT),
    "not ready": ({"is_unready": True}, daemon_set(), [CRASHING], []),
    "cordoned": ({"is_cordoned": True}, daemon_set(), [], []),
    "cordoned, and its pod crashes": ({"is_cordoned": True}, daemon_set(), [CRASHING], WITHOUT_AGENT),
    "scaled down": ({"taints": SCALED_DOWN}, daemon_set(), [], []),
    "its pod ends": ({}, daemon_set(), [agent(is_terminating=True, deleted_at=NOW)], []),
}


@pytest.mark.parametrize(("fields", "daemon_sets", "pods", "kinds"), TURNOVER.values(), ids=TURNOVER)
def test_a_node_that_comes_or_goes_lacks_no_agent(fields, daemon_sets, pods, kinds):
    bare = node(decisions={}, report_problem="none", machine_type="m5.large", **fields)
    rest = {"csinodes": {"a": CsiNode({EBS: 39})}, "machines": machine_limits(["m5.large"])}
    given = fleet([bare], pods, agents=False, agent_daemon_sets=daemon_sets, **rest)
    assert [each.kind for each in find_problems(given)] == kinds


@pytest.mark.parametrize(("daemon_sets", "kinds"), [(daemon_set(), []), ({}, ["PinLeftover"]), (None, ["PinLeftover"])])
@pytest.mark.parametrize("state", ["is_cordoned", "is_unready"])
def test_on_a_node_that_goes_a_pin_is_left_over_only_if_no_agent_will_return(state, daemon_sets, kinds):
    given = fleet([node(**{state: True})], agents=False, csinodes=PINNED, agent_daemon_sets=daemon_sets)
    assert [each.kind for each in find_problems(given)] == kinds


@pytest.mark.parametrize(("age", "kinds"), [(299, []), (300, ["NotEnforced"])])
def test_a_csi_driver_has_five_minutes_to_register(age, kinds):
    joining = node(verdict=EnforcementStatus(False, "DriverNotRegistered"), created=NOW - age)
    assert [each.kind for each in find_problems(fleet([joining], csinodes={}))] == kinds


def test_status_counts_only_the_corrections_that_the_scheduler_obeys():
    nodes = [
        node("a", 2, answers={EBS: 5}),
        node("b", 4, answers={EBS: 5}),
        node("right", 5, answers={EBS: 5}),
        node("raised", 9, answers={EBS: 5}),
        node("observed", 2, EnforcementStatus(False, "ObserveOnly"), answers={EBS: 5}),
    ]
    (total,) = status_of(fleet(nodes, [pod("db", "xy")]), Selection(None, None)).totals
    assert total.corrections == (
        "Corrected the CSINode count on 2 nodes, by 4 slots in all. On 1 full node, the next pod would have hung."
    )


def test_a_trials_slots_are_not_shown_as_free():
    on_trial = node(decisions={EBS: Decision(EBS, 6, learned=2, enforcement=ENFORCED)})
    given = fleet([on_trial], [pod("db", "xy")])
    (row,) = status_of(given, Selection(None, None)).limits
    assert (row.limit, row.free, row.count, row.enforced) == (2, 0, 6, True)
    assert given.nodes["a"].limit(EBS).usable == 2
