"""Every pod that waits two minutes for a volume is a problem, with or without the known errors, and no other pod is."""

import os

import pytest

from tests.lab.wait_histories import play

FIRST_SEED = int(os.environ.get("FIRST_SEED", 0))
FAULTS = 8


def judge(tally):
    print(f"{tally.looks} looks, {len(tally.long_waits)} long waits, {len(tally.innocents)} innocent pods")
    print(tally.faults, tally.kinds, tally.kinds_without_data, *tally.missed[:9], *tally.false_alarms[:9], sep="\n")
    assert (len(tally.missed), len(tally.false_alarms)) == (0, 0)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_with_the_clock_ahead_so_that_every_passing_state_counts(binding_lab):
    tally = play(binding_lab, range(FIRST_SEED, FIRST_SEED + 6), steps=10, longest_pause=6, later=130)
    judge(tally)
    assert (len(tally.faults), len(tally.long_waits) > 60) == (FAULTS, True)
    assert {"VolumeHasNoNode", "ClaimUnbound noCapacity", "MountFailing stillInUse"} <= tally.kinds.keys()
    assert not {"ClaimUnbound noCapacity", "MountFailing stillInUse"} & tally.kinds_without_data.keys()


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_in_real_time(binding_lab):
    tally = play(binding_lab, range(FIRST_SEED + 6, FIRST_SEED + 14), steps=8, longest_pause=90, later=0)
    judge(tally)
    assert (len(tally.faults), len(tally.long_waits) > 30) == (FAULTS, True)
