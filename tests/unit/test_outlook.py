"""What `explain pod` says of where a pod could go."""

import pytest

from nodeagent.base.names import EBS
from nodeagent.cli.text.explain_pod import show_outlook
from nodeagent.fleet.reports.explain_pod import UNSCHEDULABLE, Diagnosis
from nodeagent.fleet.reports.outlook import LearnedCeiling, outlook_for
from nodeagent.limits.decision import Decision
from tests.unit.fleets import fleet, node, pod

LEARNED = {EBS: Decision(EBS, 2, learned=2)}
WAITING = pod("waiting", "z", None, is_pending=True)


def outlook_beside(running, **fields):
    return outlook_for(fleet([node(**fields)], [pod("db", running), WAITING]), WAITING)


@pytest.mark.parametrize(
    ("running", "fields", "ceilings"),
    [
        pytest.param("xy", {"decisions": LEARNED}, (LearnedCeiling("a", EBS, 2),), id="a ceiling keeps it off"),
        pytest.param("x", {"decisions": LEARNED}, (), id="there is room below the ceiling"),
        pytest.param("xy", {"decisions": LEARNED, "is_cordoned": True}, (), id="it could not use the node"),
        pytest.param("xy", {}, (), id="the limit is not learned"),
    ],
)
def test_the_ceilings_that_matter_are_named(running, fields, ceilings):
    assert outlook_beside(running, **fields).ceilings == ceilings


def test_a_ceiling_comes_before_the_advice_to_add_a_node(capsys):
    show_outlook(Diagnosis(WAITING.key, None, UNSCHEDULABLE, ""), outlook_beside("xy", decisions=LEARNED))
    shown = " ".join(capsys.readouterr().out.split())
    phrases = (f"a (2 volumes of {EBS})", "a guess, and goes on trial", "volume-limits forget a", "add a node")
    assert sorted(phrases, key=shown.index) == list(phrases)
