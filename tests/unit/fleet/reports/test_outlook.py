"""Where a pod could go, and which learned limits hold it back, for `explain pod` and for the alert."""

import pytest
from msgspec.structs import replace

from nodeagent.base.names import EBS
from nodeagent.cli.explain_text import show_outlook
from nodeagent.findings import Finding
from nodeagent.fleet.model.constraints import Constraints
from nodeagent.fleet.model.nodes import CsiNode
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.reports.explain_pod import UNSCHEDULABLE, Diagnosis
from nodeagent.fleet.reports.outlook import outlook_for
from nodeagent.fleet.scheduling.learned import LearnedLimitInTheWay, pods_held_back
from nodeagent.fleet.scheduling.shortage import waiting_for_slots
from nodeagent.limits.decision import Decision, decide
from nodeagent.limits.inputs import Input
from nodeagent.limits.learning import LearnedLimit
from tests.unit.fleets import fleet, node, pod, selecting

LEARNED = {EBS: Decision(EBS, 2, learned=2)}
WAITING = pod("waiting", "z", None, is_pending=True)


def outlook_beside(running, **fields):
    return outlook_for(fleet([node(**fields)], [pod("db", running), WAITING]), WAITING)


@pytest.mark.parametrize(
    ("running", "fields", "learned_limits"),
    [
        pytest.param("xy", {"decisions": LEARNED}, (LearnedLimitInTheWay("a", EBS, 2),), id="a ceiling keeps it off"),
        pytest.param("x", {"decisions": LEARNED}, (), id="there is room below the ceiling"),
        pytest.param("xy", {"decisions": LEARNED, "is_cordoned": True}, (), id="it could not use the node"),
        pytest.param("xy", {}, (), id="the limit is not learned"),
    ],
)
def test_the_ceilings_that_matter_are_named(running, fields, learned_limits):
    assert outlook_beside(running, **fields).learned_limits == learned_limits


def learned_below(answer):
    """The decisions of an agent that has learned a limit of 2."""
    (decision,) = decide({"csi": Input((Finding(EBS, answer, origin="csi"),))}, learned_limits={EBS: LearnedLimit(2)})
    return {EBS: decision}


def held_back(given):
    return pods_held_back(given, [waiting for waiting, _ in waiting_for_slots(given)])


@pytest.mark.parametrize(
    ("claims", "constraints", "count", "is_held"),
    [
        pytest.param("uv", Constraints(), 2, True, id="it would just fit without the learned limit"),
        pytest.param("uvw", Constraints(), 2, False, id="it needs more than the CSI driver allows"),
        pytest.param("xuv", Constraints(), 2, True, id="a volume that the node has needs no slot"),
        pytest.param("u", selecting(pool="other"), 2, False, id="it selects other nodes"),
        pytest.param("u", Constraints(requests=(("cpu", 1),)), 2, False, id="the node lacks the CPU"),
        pytest.param("u", Constraints(), 4, False, id="the scheduler does not obey the learned limit"),
    ],
)
def test_explain_and_the_metric_name_a_learned_limit_only_for_a_pod_that_it_holds(claims, constraints, count, is_held):
    waiting = pod("waiting", claims, None, is_pending=True, is_short_of_slots=True, constraints=constraints)
    csinodes = {"a": CsiNode({EBS: count})}
    given = fleet([node(decisions=learned_below(4))], [pod("db", "xy"), waiting], csinodes=csinodes)
    learned_limits = (LearnedLimitInTheWay("a", EBS, 2),) if is_held else ()
    assert (outlook_for(given, waiting).learned_limits, held_back(given)) == (
        learned_limits,
        dict.fromkeys(learned_limits, 1),
    )


@pytest.mark.parametrize(("other_limit", "learned_limits"), [(1, (LearnedLimitInTheWay("a", EBS, 2),)), (0, ())])
def test_a_learned_limit_holds_no_pod_that_also_lacks_a_slot_of_another_driver(other_limit, learned_limits):
    waiting, other = pod("waiting", "uv", None, is_pending=True), "other.example"
    decisions = LEARNED | {other: Decision(other, other_limit)}
    snapshot = fleet([node(decisions=decisions)], [pod("db", "xy"), waiting]).snapshot
    volumes = snapshot.volumes | {"v": replace(snapshot.volumes["v"], volume=Volume(other, "v"))}
    given = Fleet(replace(snapshot, volumes=volumes))
    assert (outlook_for(given, waiting).learned_limits, tuple(held_back(given))) == (learned_limits, learned_limits)


def test_only_pods_that_wait_for_the_scheduler_and_have_no_other_node_are_counted():
    pods = [pod("db", "xy"), WAITING, pod("second", "u", None, is_pending=True)]
    pods += [pod("gated", "v", None, is_pending=True, is_gated=True)]
    assert held_back(fleet([node(decisions=LEARNED)], pods)) == {LearnedLimitInTheWay("a", EBS, 2): 2}
    assert held_back(fleet([node(decisions=LEARNED), node("roomy")], pods)) == {}


def test_a_learned_limit_comes_before_the_advice_to_add_a_node(capsys):
    show_outlook(Diagnosis(WAITING.key, None, UNSCHEDULABLE, ""), outlook_beside("xy", decisions=LEARNED))
    shown = " ".join(capsys.readouterr().out.split())
    phrases = (f"a (2 volumes of {EBS})", "a guess, which the agent tests", "volume-limits forget a", "add a node")
    assert sorted(phrases, key=shown.index) == list(phrases)
