"""Which swaps wait."""

import time

import pytest

from nodeagent.agent.cluster import AgentOptions
from nodeagent.agent.enforcer import SwapSchedule
from nodeagent.agent.pacing import Wakeup
from nodeagent.base.names import EBS
from nodeagent.limits.csinode import DriverEntry
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import CountState
from nodeagent.limits.report import Report

RISES = {
    "a trial opens": (Decision(EBS, 5, learned=5), Decision(EBS, 9, learned=5), True),
    "a ceiling ends": (Decision(EBS, 5, learned=5), Decision(EBS, 25), True),
    "a disk has left": (Decision(EBS, 24), Decision(EBS, 25), False),
}


@pytest.mark.parametrize(("old", "new", "is_at_once"), RISES.values(), ids=RISES)
def test_only_a_measured_rise_waits(old, new, is_at_once):
    wanted, states = {EBS: DriverEntry(True, new.limit)}, {EBS: CountState(DriverEntry(True, old.limit), new.limit)}
    schedule = SwapSchedule(AgentOptions(), Wakeup(time))
    assert bool(schedule.due(wanted, states, Report(drivers=(old,)), Report(drivers=(new,)), False)) == is_at_once


@pytest.mark.parametrize(
    ("entry", "latest"), [(DriverEntry(True, 26), 20), (DriverEntry(True, 26, 26, 30, True), 10**9)]
)
def test_only_the_first_correction_of_a_count_comes_within_seconds(entry, latest):
    wakeup, report = Wakeup(time), Report(drivers=(Decision(EBS, 24),))
    schedule = SwapSchedule(AgentOptions(swap_spread=10**9), wakeup)
    schedule.due({EBS: DriverEntry(True, 24)}, {EBS: CountState(entry, 24)}, report, report, False)
    assert (latest > 20) == (time.monotonic() + 20 < wakeup.deadline <= time.monotonic() + latest)
