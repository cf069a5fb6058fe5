"""When a refusal is confirmed, and the life of the ceiling that it teaches."""

from dataclasses import replace

import pytest

from nodeagent.base.names import EBS
from nodeagent.limits.attaches import Attaches, AttachOutcome
from nodeagent.limits.attachments import AttachError, Attachment
from nodeagent.limits.learning import Ceiling, learn
from nodeagent.limits.volumes import ListedHandles
from nodeagent.rules.refusals import Refusals
from tests.unit.fleets import FULL, THROTTLED

HOUR = 3600


def refused(at, text=FULL):
    return Attachment("node", EBS, "pv", False, AttachError(text, None, at))


WAITING = Attachment("node", EBS, "pv", False, None)
ATTACHED = Attachment("node", EBS, "pv", True, None)


def is_confirmed(*steps):
    """A step is a time, the handles listed as attached, and the VolumeAttachments. Capitals are not listed at all."""
    attaches = Attaches(Refusals())
    for now, attached, attachments in steps:
        in_use = frozenset(handle for handle in attachments if handle.islower())
        attaches.see(ListedHandles(frozenset(attached), in_use.union(attached)), now)
        attaches.look({handle.lower(): each for handle, each in attachments.items()}.get, now)
    return attaches.outcome(now).confirmed_refusal is not None


def twice(attached="ab", **others):
    return [(now, attached, {"x": refused(now), **others}) for now in (0, 3)]


REFUSALS = {
    "again after 3 s": (twice(), True),
    "again after 2 s": ([(0, "ab", {"x": refused(0)}), (9, "ab", {"x": refused(2)})], False),
    "one old error": ([(0, "ab", {"x": refused(0)}), (99, "ab", {"x": refused(0)})], False),
    "with nothing attached": (twice(""), False),
    "beside another refusal": (twice(y=refused(0)), True),
    "beside one with no answer": (twice(y=WAITING), False),
    "beside one that is throttled": (twice(y=refused(0, THROTTLED)), False),
    "while one detaches": ([(-9, "abc", {}), *twice(C=ATTACHED)], False),
    "after it has": ([(-9, "abc", {}), *twice()], True),
    "while a refused one leaves": ([(-9, "ab", {"c": refused(-9)}), *twice(C=refused(-9))], True),
    "one attaches in between": ([(0, "a", {"x": refused(0)}), (3, "ab", {"x": refused(3)})], False),
}


@pytest.mark.parametrize(("steps", "expected"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_is_confirmed(steps, expected):
    assert is_confirmed(*steps) == expected


QUIET, CONFIRMED = AttachOutcome(5), AttachOutcome(5, refused=1, confirmed_refusal=FULL)
ON_TRIAL = Ceiling(5, 1, HOUR, 0, is_on_trial=True)
CEILINGS = {
    "it is learned": (None, CONFIRMED, 1, Ceiling(5, 1)),
    "the refusals end": (Ceiling(5, 1), QUIET, 1, Ceiling(5, 1, HOUR, HOUR)),
    "under an hour later": (Ceiling(5, 1, HOUR, 1), QUIET, 1, Ceiling(5, 1, HOUR, 1)),
    "an hour later": (Ceiling(5, 1, HOUR, 0), QUIET, 1, ON_TRIAL),
    "a refusal restarts the hour": (Ceiling(5, 1, HOUR, 0), AttachOutcome(5, refused=1), 1, Ceiling(5, 1)),
    "the trial fails": (ON_TRIAL, CONFIRMED, 1, Ceiling(5, 1, 2 * HOUR)),
    "up to a week": (replace(ON_TRIAL, wait=128 * HOUR), CONFIRMED, 1, Ceiling(5, 1, 168 * HOUR)),
    "the trial succeeds": (ON_TRIAL, AttachOutcome(6), 1, None),
    "a foreign device leaves": (Ceiling(5, 1), QUIET, 0, None),
    "a foreign device comes": (ON_TRIAL, QUIET, 2, replace(ON_TRIAL, foreign_slots=2)),
    "fewer are refused": (Ceiling(7, 1), CONFIRMED, 1, Ceiling(5, 1)),
}


@pytest.mark.parametrize(("old", "outcome", "foreign_slots", "new"), CEILINGS.values(), ids=CEILINGS)
def test_the_next_ceiling(old, outcome, foreign_slots, new):
    assert learn(old, outcome, foreign_slots, HOUR) == new
