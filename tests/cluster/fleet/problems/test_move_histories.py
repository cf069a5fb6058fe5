"""No long wait goes unnamed, and no healthy move is reported. Kubernetes has its default timers, so this takes long.

Twenty seeded histories play side by side, from the seed in FIRST_SEED. Six have only drains, and rollouts that can
finish. The others also have rollouts that hang, dead and deleted nodes, throttling, failing detaches, stuck unmounts
and outages of the attacher. The scheduler and the controllers are real. The kubelets, the attacher and the cloud are
stand-ins.
"""

import os

import pytest

from tests.lab import control_plane
from tests.lab.lab import Lab
from tests.lab.move_histories import play
from tests.lab.moving import moving_plane


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_random_histories():
    first = int(os.environ.get("FIRST_SEED", 0))
    with moving_plane(control_plane.MUTABLE, flags=()) as plane, Lab(plane) as lab:
        tally = play(lab, range(first, first + 6), range(first + 6, first + 20), seconds=720)
    print(f"{tally.looks} looks, {len(tally.healthy_moves)} healthy moves, {len(tally.long_waits)} long waits")
    print(tally.kinds, *tally.unnamed, *tally.false_alarms, sep="\n")
    assert (tally.unnamed, tally.false_alarms) == ([], [])
    assert (len(tally.healthy_moves) > 30, len(tally.long_waits) > 30, len(tally.kinds) > 5) == (True, True, True)
