"""Which swaps wait."""

import re
import time

import pytest

from nodeagent.agent.cluster import AgentOptions
from nodeagent.agent.enforcer import SwapSchedule
from nodeagent.agent.pacing import Wakeup
from nodeagent.base.names import EBS
from nodeagent.limits.csinode import DriverEntry
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import ClusterCapabilities, CountState, plan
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


@pytest.mark.parametrize("has_holder", [True, False])
def test_a_verdict_names_the_time_only_of_a_swap_that_will_enforce_the_limit(has_holder):
    """With its holder lost, the swap gives the count back."""
    state, report = CountState(DriverEntry(True, 25, 25, 26, True), 24), Report(drivers=(Decision(EBS, 24),))
    planned = plan(state, ClusterCapabilities(has_holder=has_holder, is_holder_lost=not has_holder), allow_swap=True)
    schedule = SwapSchedule(AgentOptions(), Wakeup(time))
    schedule.due({EBS: planned.swap_to}, {EBS: state}, report, report, False)
    assert bool(re.search(r" for \d\d:\d\d:\d\d UTC$", schedule.verdict_of(EBS, planned).message)) == has_holder
