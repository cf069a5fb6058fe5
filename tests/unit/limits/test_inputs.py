"""What the agent remembers from scan to scan: each source's last good input."""

import pytest

from nodeagent.base.timing import Backoff
from nodeagent.findings import Failure, Finding, RuleSet
from nodeagent.limits.inputs import Inputs
from nodeagent.rules.rule import NodeIdentity, parse_rules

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


def test_retries_back_off_and_a_fleet_does_not_return_in_step():
    fleet = [Backoff() for _ in range(100)]
    rounds = [[agent.next_delay() for agent in fleet] for _ in range(12)]
    assert max(rounds[0]) <= 0.5
    assert 15 <= min(rounds[-1]) < 20 < 25 < max(rounds[-1]) <= 30
