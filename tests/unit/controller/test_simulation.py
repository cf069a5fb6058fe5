"""Learning and rescue in an unkind world, on a passed-in clock. `make bench ONLY=simulation` prints the figures."""

import pytest

from nodeagent.base.names import AZURE
from nodeagent.fleet.model.pods import REPLICA_SET
from tests.lab.provider import FULL
from tests.lab.simulation.histories import SEEDS, UNEXPLAINED
from tests.lab.simulation.kubernetes import Workload
from tests.lab.simulation.world import Setting, World

SEEDS_IN_CI = 2


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        pytest.param(
            family, seed, id=f"{family.__name__}-{seed}", marks=[pytest.mark.slow] if seed >= SEEDS_IN_CI else []
        )
        for family, seeds in SEEDS.items()
        for seed in seeds
    ],
)
def test_a_history_has_no_miss_but_the_known_kinds(family, seed):
    assert [what for cause, what in family(seed).misses if cause == UNEXPLAINED] == []


def filled(nodes, holds, used, **setting):
    world = World(Setting({f"n{number}": holds for number in range(nodes)}, **setting))
    for node in world.agents:
        world.add(0, Workload(f"old-{node}", replicas=used, only_on=node))
    return world


def counts_until(world, end, start=0):
    """Each different count of the first node, in order."""
    counts = []
    for tenth in range(10 * start, 10 * end):
        world.run_until(tenth / 10)
        if counts[-1:] != [world.kubernetes.nodes["n0"].count]:
            counts.append(world.kubernetes.nodes["n0"].count)
    return counts


@pytest.mark.parametrize(("length", "volumes"), [(60, 1), (100, 1), (100, 2), (100, 3), (600, 3)])
def test_pods_run_after_refusals_that_pass(length, volumes):
    world = filled(nodes=4, holds=25, used=2)
    world.bad_spell(100, 100 + length)
    world.add(100, Workload("db", replicas=4, volumes=volumes))
    world.run_until(100 + length)
    assert len(world.running()) == 8
    world.run_until(100 + 4 * length + 300)
    assert len(world.running()) == 12


def test_a_volume_that_is_refused_everywhere_keeps_no_other_pod_waiting():
    world = filled(nodes=4, holds=25, used=1)
    world.provider.errors["bad-0-v0"] = FULL
    world.add(100, Workload("bad"))
    world.add(300, Workload("db", replicas=90))
    world.run_until(600)
    assert len(world.running()) == 94


def test_one_volumes_repeats_do_not_lengthen_the_wait_that_others_earn():
    world = filled(nodes=1, holds=25, used=2)
    world.provider.errors["bad-0-v0"] = FULL
    world.add(100, Workload("bad", kind=None))
    world.bad_spell(3600, 3650)
    world.add(3600, brief := Workload("brief", kind=None))
    world.remove(3640, brief)
    world.run_until(3700)
    (learned_limit,) = world.agents["n0"].report.learned_limits.values()
    assert learned_limit.wait == 180


def test_a_lone_pod_that_kept_coming_back_moves_soon_to_a_new_node():
    world = World(Setting({"n0": 5, "n1": 25}))
    world.kubernetes.nodes["n1"].taints.add("not there yet")
    world.add(0, Workload("old", replicas=5))
    world.add(100, Workload("db"))
    world.run_until(3300)
    world.kubernetes.nodes["n1"].taints.clear()
    world.run_until(3300 + 30)
    assert len(world.running()) == 6


def test_a_right_ceiling_holds_while_a_slow_retry_takes_a_freed_slot():
    world = filled(nodes=1, holds=5, used=4, longest_call=8)
    world.add(0, leaving := Workload("leaving"))
    world.add(50, Workload("bare", kind=None, replicas=2))
    world.remove(100, leaving)
    world.run_until(90)
    assert counts_until(world, 200, start=90) == [5]
    assert len(world.running()) == 5


def test_of_a_batch_that_is_one_too_many_one_pod_is_evicted():
    world = filled(nodes=2, holds=8, used=3, answer=16, driver=AZURE, batches=True, longest_call=5)
    world.add(100, Workload("db", replicas=6, prefers="n0"))
    assert counts_until(world, 300) == [16, 8]
    assert (len(world.running()), len(world.controller.evicted)) == (12, 1)


def test_rescues_that_work_add_no_back_off():
    world = World(Setting({"n0": 2, "n1": 25}))
    world.add(0, Workload("old", replicas=2, only_on="n0"))
    world.add(50, Workload("web", REPLICA_SET, replicas=20, is_ephemeral=True, prefers="n0"))
    world.run_until(50 + 4 * 60)  # Five a minute.
    assert len(world.running()) == 22
