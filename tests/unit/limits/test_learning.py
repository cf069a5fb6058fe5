"""When refusals are proof, and the life of the ceiling that they teach."""

import re

import pytest
from msgspec.structs import replace

from nodeagent.base.names import AZURE, EBS, VSPHERE
from nodeagent.base.text import mark_of
from nodeagent.limits import learning
from nodeagent.limits.learning import DAY, HOUR, LearnedLimit, Machine, State, faulty_volumes, learn
from nodeagent.limits.pending_attaches import AttachOutcome, PendingAttaches, Proof
from nodeagent.limits.volume_attachment import AttachError, Attachment
from nodeagent.limits.volumes import ListedHandles, uncounted_volumes
from nodeagent.rules.attach_errors import Refusal, Refusals
from tests.unit.fleets import FULL, NO_ENTRY, NO_LUN, STATED, THROTTLED


def refused(at, text=FULL, driver=EBS):
    return Attachment("node", driver, "pv", False, AttachError(text, None, at))


WAITING = Attachment("node", EBS, "pv", False, None)
ATTACHED = Attachment("node", EBS, "pv", True, None)


def outcome_of(*steps, earlier=()):
    """A step is a time, the handles listed as attached, and the VolumeAttachments. Capitals are not listed at all."""
    attaches = PendingAttaches(Refusals())
    for now, attached, attachments in steps:
        in_use = frozenset(handle for handle in attachments if handle.islower())
        attaches.see(ListedHandles(frozenset(attached), in_use.union(attached)), now)
        attaches.look({handle.lower(): each for handle, each in attachments.items()}.get, lambda: earlier, now)
    return attaches.outcome(now)


def twice(attached="ab", **others):
    return [(now, attached, {"x": refused(now), **others}) for now in (0, 3)]


def batch(first, times=(0, 1)):
    return [(now, "abc", {"x": refused(now, first, AZURE), "y": refused(now, NO_LUN, AZURE)}) for now in times]


REFUSALS = {
    "again after 3 s": (twice(), True),
    "again after 2 s": ([(0, "ab", {"x": refused(0)}), (9, "ab", {"x": refused(2)})], False),
    "one old error": ([(0, "ab", {"x": refused(0)}), (99, "ab", {"x": refused(0)})], False),
    "with nothing attached": (twice(""), False),
    "beside another": ([(now, "ab", {"x": refused(now), "y": refused(now // 3)}) for now in (0, 3)], True),
    "beside one that may be at its retry": (twice(y=refused(0)), False),
    "beside one with no answer": (twice(y=WAITING), False),
    "beside one that is throttled": (twice(y=refused(0, THROTTLED)), False),
    "while one detaches": ([(-9, "abc", {}), *twice(C=ATTACHED)], False),
    "after it has": ([(-9, "abc", {}), *twice()], True),
    "while a refused one leaves": ([(-9, "ab", {"c": refused(-9)}), *twice(C=refused(-9))], True),
    "one attaches in between": ([(0, "a", {"x": refused(0)}), (3, "ab", {"x": refused(3)})], False),
    "the attacher overwrites it": ([*twice(), (7, "ab", {"x": refused(7, NO_ENTRY)})], True),
    "the attacher alone": ([(now, "ab", {"x": refused(now, NO_ENTRY)}) for now in (0, 3)], False),
    "a stated maximum, whatever the others say": (batch(STATED), True),
    "a stated maximum that may be old": (batch(STATED, times=(0,)), False),
    "a batch that ran out of LUNs": (
        [
            (now, "ab", {each: refused(now, "could not find enough disk luns", AZURE) for each in "xy"})
            for now in (0, 3)
        ],
        False,
    ),
    "a batch that states none": (batch(NO_LUN, times=(0, 3, 7)), False),
}


@pytest.mark.parametrize(("steps", "expected"), REFUSALS.values(), ids=REFUSALS)
def test_refusals_are_proof(steps, expected):
    assert (outcome_of(*steps).proof is not None) == expected


@pytest.mark.parametrize(("leaving", "is_proof"), [(ATTACHED, False), (WAITING, False), (refused(0), True)])
def test_a_detach_from_before_the_agents_start_may_free_a_slot(leaving, is_proof):
    assert (outcome_of(*twice(), earlier=[leaving]).proof is not None) == is_proof


def test_refusals_last_until_the_last_new_error():
    assert outcome_of(*twice(), (99, "ab", {"x": refused(3)}), (100, "ab", {})).refused_for == 3


NOW = 10 * DAY
MACHINE = Machine("m5.large", answer=25, foreign_slots=1)


def learned_limit(volumes=5, quiet=None, widened=None, **fields):
    """`quiet` and `widened` are so many seconds ago."""
    times = {
        "quiet_since": None if quiet is None else NOW - quiet,
        "widened_at": None if widened is None else NOW - widened,
    }
    return LearnedLimit(volumes, **{"foreign_slots": 1, "machine_type": "m5.large", "answer": 25} | times | fields)


def refusing(handles="xy", attached=5, seconds=0):
    return AttachOutcome(attached, frozenset(handles), frozenset(handles), refused_for=seconds)


def proving(handles="xy", attached=5, **refusal):
    return replace(refusing(handles, attached), proof=Proof(FULL, Refusal(**refusal), frozenset(handles)))


def trial(width, widened=0, **fields):
    return learned_limit(quiet=999, trial=width, widened=widened, **fields)


QUIET = AttachOutcome(5)
GONE = {"suspect": mark_of("x")}


def lone(refused_ago):
    return GONE | {"has_suspect": True, "suspect_refused_at": NOW - refused_ago}


X = lone(999)
BACK = GONE | {"has_suspect": True}  # It has not been refused again yet.
STATED_8 = learned_limit(7, maximum=8, wait=7 * DAY)
OLD = {"machine_type": "", "answer": None}
CEILINGS = {
    "it is learned": (None, proving(), learned_limit()),
    "short refusals end": (learned_limit(), replace(QUIET, refused_for=7), learned_limit(quiet=0)),
    "long refusals end": (learned_limit(), replace(QUIET, refused_for=100), learned_limit(quiet=0, wait=200)),
    "they go on, which is no write": (learned_limit(), refusing(seconds=900), learned_limit()),
    "for half an hour, which is one": (learned_limit(), refusing(seconds=1800), learned_limit(wait=HOUR)),
    "under a minute later": (learned_limit(quiet=59), QUIET, learned_limit(quiet=59)),
    "a minute later": (learned_limit(quiet=60), QUIET, learned_limit(quiet=60, trial=1, widened=0)),
    "a refusal restarts the wait": (learned_limit(quiet=60), refusing("x"), learned_limit()),
    "an unused trial stays narrow for a minute": (trial(1, 59), QUIET, trial(1, 59)),
    "then it is two": (trial(1, 60), QUIET, trial(2)),
    "then four": (trial(2, 60), QUIET, trial(4)),
    "for a day": (trial(4, DAY - 1), QUIET, trial(4, DAY - 1)),
    "then it doubles": (trial(4, DAY), QUIET, trial(8)),
    "a used trial does not widen": (trial(1, 60), AttachOutcome(5, frozenset("x")), trial(1, 60)),
    "the trial fails": (trial(2), proving(), learned_limit(wait=180, failed_trials=1)),
    "for one volume, which holds off no other": (
        trial(2),
        proving("x"),
        learned_limit(wait=180, failed_trials=1, quiet=0, **lone(0)),
    ),
    "and is not suspected once it has left": (
        learned_limit(wait=180, quiet=99, **X),
        QUIET,
        learned_limit(wait=180, quiet=0),
    ),
    "up to a week": (trial(1, wait=3 * DAY), proving(), learned_limit(wait=7 * DAY, failed_trials=1)),
    "the trial succeeds": (trial(1), AttachOutcome(6), None),
    "it rests on one volume": (None, proving("x"), learned_limit(quiet=0, **lone(0))),
    "it stays closed while the kubelet may fail the pod": (
        learned_limit(quiet=239, **lone(239)),
        proving("x"),
        learned_limit(quiet=239, **lone(239)),
    ),
    "its repeats hold off the trial for four minutes at most": (
        learned_limit(quiet=240, **lone(240)),
        replace(proving("x"), refused_for=240),
        learned_limit(quiet=240, trial=1, widened=0, **lone(240)),
    ),
    "the kubelet fails it, and a minute begins": (
        learned_limit(quiet=130, **lone(130)),
        QUIET,
        learned_limit(quiet=0, **GONE),
    ),
    "which ends within the four": (learned_limit(quiet=200, **lone(200)), QUIET, learned_limit(quiet=20, **GONE)),
    "its replacement had no node, and takes the trial": (
        learned_limit(quiet=75, trial=1, widened=15, **BACK),
        proving("x"),
        learned_limit(quiet=0, interrupted_trial=1, **lone(0)),
    ),
    "the next trial is wider": (
        learned_limit(quiet=60, interrupted_trial=1, **GONE),
        QUIET,
        learned_limit(quiet=60, trial=2, widened=0, **GONE),
    ),
    "a slow refusal does not show that it has been elsewhere": (
        learned_limit(quiet=115, trial=1, widened=55, **BACK),
        proving("x"),
        learned_limit(quiet=0, interrupted_trial=1, **lone(0)),
    ),
    "a late arrival does": (
        learned_limit(quiet=115, trial=1, widened=55, **GONE),
        AttachOutcome(5, frozenset("x")),
        learned_limit(quiet=115, trial=1, widened=55, is_suspect_roaming=True, **BACK),
    ),
    "unless it leaves with no refusal": (
        trial(1, is_suspect_roaming=True, **BACK),
        QUIET,
        learned_limit(quiet=0, **GONE),
    ),
    "it then gets time to try the other nodes": (
        learned_limit(quiet=1199, is_suspect_roaming=True, **GONE),
        QUIET,
        learned_limit(quiet=1199, is_suspect_roaming=True, **GONE),
    ),
    "nor end one": (trial(1, **X), proving("x"), trial(1, **X)),
    "another is refused beside it": (trial(1, **X), proving("xy"), learned_limit(wait=180, failed_trials=1)),
    "its pod leaves": (trial(2, **X), QUIET, learned_limit(quiet=0, suspect=mark_of("x"))),
    "fewer are refused": (
        learned_limit(7, quiet=9, wait=DAY),
        proving(),
        learned_limit(replaced=learned_limit(7, quiet=9, wait=DAY)),
    ),
    "and then attach after all": (
        learned_limit(replaced=learned_limit(7, quiet=9, wait=DAY)),
        AttachOutcome(6),
        learned_limit(7, quiet=9, wait=DAY),
    ),
    "more than either": (learned_limit(replaced=learned_limit(7, quiet=9)), AttachOutcome(8), None),
    "a stated maximum, less the foreign disk": (None, proving(attached=3, maximum=8), STATED_8),
    "it never goes on trial": (replace(STATED_8, quiet_since=0), QUIET, replace(STATED_8, quiet_since=0)),
    "of one disk type": (
        None,
        proving(disk_type="ssd", most_of_type=4),
        learned_limit(disk_type="ssd", most_of_type=4),
    ),
    "a time in the future": (learned_limit(quiet=-DAY), QUIET, learned_limit(quiet=0)),
    "one with no machine type keeps its wait": (
        learned_limit(quiet=9, wait=2 * HOUR, **OLD),
        QUIET,
        learned_limit(quiet=9, wait=2 * HOUR),
    ),
    "its trial widens from now": (learned_limit(quiet=999, trial=1, **OLD), QUIET, trial(1)),
}


@pytest.mark.parametrize(("old", "outcome", "new"), CEILINGS.values(), ids=CEILINGS)
def test_the_next_ceiling(old, outcome, new):
    assert learn(old, outcome, MACHINE, NOW) == new


MACHINES = {
    "a foreign device leaves": (trial(1), {"foreign_slots": 0}, None),
    "a foreign device comes": (trial(1), {"foreign_slots": 2}, trial(1, foreign_slots=2)),
    "a stated maximum follows it": (STATED_8, {"foreign_slots": 0}, replace(STATED_8, volumes=8, foreign_slots=0)),
    "another machine type": (STATED_8, {"type": "m5.xlarge"}, None),
    "another answer": (trial(1), {"answer": 32}, None),
    "nothing is known just now": (trial(1), {"type": "", "answer": None, "foreign_slots": None}, trial(1)),
}


@pytest.mark.parametrize(("old", "change", "new"), MACHINES.values(), ids=MACHINES)
def test_a_change_of_the_machine(old, change, new):
    assert learn(old, QUIET, replace(MACHINE, **change), NOW) == new


def test_with_swaps_two_trials_open_wide_and_a_day_costs_at_most_ten_pods():
    machine, current, now, widths = replace(MACHINE, changes_by_swap=True), learned_limit(quiet=0), NOW, []
    while (now := current.next_step) < NOW + DAY:
        current = learn(current, QUIET, machine, now)
        widths.append(current.trial)
        current = learn(learn(current, proving(), machine, now), QUIET, machine, now)
    assert widths == [4, 4, 1, 1]


def test_with_swaps_no_kubelet_fails_the_pod_so_the_trial_does_not_wait_for_that():
    machine = replace(MACHINE, changes_by_swap=True)
    learned = learn(None, proving("x"), machine, NOW)
    assert learn(learned, proving("x"), machine, NOW + 60).limit == 5 + 4 + 1


def test_a_volume_that_is_refused_while_others_attach_teaches_nothing_more():
    assert faulty_volumes(trial(1, **X), refusing("xy", attached=5)) == set()
    assert faulty_volumes(trial(1, **X), refusing("xy", attached=6)) == {"x"}
    attaches = PendingAttaches(Refusals())
    attaches.see(ListedHandles(frozenset("ab"), frozenset("abx")), 0)
    attaches.mark_faulty(frozenset("x"))
    for now in range(9):
        attaches.look({"x": refused(now)}.get, list, now)
    assert attaches.outcome(9) == AttachOutcome(2, failing=1)


@pytest.mark.parametrize(
    ("given", "is_proven"),
    [
        (learned_limit(wait=HOUR - 1), False),
        (learned_limit(wait=HOUR), True),
        (learned_limit(maximum=8), True),
    ],
)
def test_a_ceiling_is_sure_enough_for_a_rule(given, is_proven):
    assert given.is_proven == is_proven


def test_only_migrated_vsphere_volumes_are_uncounted():
    listed = ListedHandles(frozenset({"[ds] a/b.vmdk", "6f1c-a-uuid"}), frozenset({"[ds] a/b.vmdk", "[ds] c.vmdk"}))
    assert uncounted_volumes({VSPHERE: listed, EBS: listed}) == {VSPHERE: 2}


@pytest.mark.parametrize(
    ("given", "state"),
    [
        (STATED_8, State.STATED),
        (learned_limit(), State.REFUSING),
        (learned_limit(quiet=0), State.WAITING),
        (trial(1), State.ON_TRIAL),
    ],
)
def test_the_state_of_a_learned_limit(given, state):
    assert given.state is state


def test_each_transition_in_the_modules_table_is_a_function_in_that_order():
    named = re.findall(r"^    (_\w+) ", learning.__doc__, re.MULTILINE)
    assert named
    assert [name for name in vars(learning) if name in named] == named
