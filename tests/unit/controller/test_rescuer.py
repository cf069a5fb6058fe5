"""How rescue is carried out, on a passed-in clock: its taints, and requests that are slow or fail."""

import pytest

from nodeagent.base.names import RESCUE_TAINT
from nodeagent.fleet.model.pods import REPLICA_SET
from nodeagent.kube.api import ApiError
from tests.lab.simulation.kubernetes import Workload
from tests.lab.simulation.timeline import START
from tests.lab.simulation.world import Setting, World


def full_world(*names, latency=0.01):
    """Each name is a ReplicaSet, whose pod is refused by n0 at 20 s."""
    world = World(Setting({"n0": 2, "n1": 25}, latency=latency))
    world.add(0, Workload("old", replicas=2, only_on="n0"))
    for name in names:
        world.add(20, Workload(name, REPLICA_SET, prefers="n0"))
    return world


def recording(world, request, before=lambda *_: None):
    """The time and the arguments of each such request. `before` may raise an error in its place."""
    calls, make = [], getattr(world.controller, request)

    def record(*arguments):
        before(*arguments)
        calls.append((world.timeline.now - START, *arguments))
        return make(*arguments)

    setattr(world.controller, request, record)
    return calls


def evicted(world):
    return sorted(pod.workload.name for pod in world.controller.evicted)


@pytest.mark.parametrize("latency", [0.001, 0.02, 0.1, 0.5])
def test_a_taint_is_seen_before_an_eviction_and_goes_once_the_replacements_are_bound(latency):
    world = full_world("web", "api", latency=latency)
    taints, evictions = recording(world, "set_taint"), recording(world, "evict")
    world.run_until(100)
    (put_on,), lifted = [time for time, _, present in taints if present], taints[1][0]
    bound = max(pod.bound_at - START for pod in world.kubernetes.pods)
    assert put_on + 1 <= evictions[0][0] <= bound <= lifted < bound + 5
    assert (evicted(world), len(world.running())) == (["api", "web"], 4)


def test_a_taint_whose_replacement_is_never_bound_goes_before_the_agent_would_lift_it():
    world = full_world("web")
    taints = recording(world, "set_taint")
    recording(world, "evict", lambda _: world.kubernetes.nodes["n1"].taints.add("dedicated"))
    world.run_until(100)
    (put_on, _, _), (lifted, _, _) = taints
    assert 24.9 < lifted - put_on < 26


def test_nothing_is_evicted_behind_a_taint_that_took_too_long_to_put_on():
    world = full_world("web")

    def slowly(_node, present):
        world.timeline.now += 10 if present and not taints else 0

    taints = recording(world, "set_taint", slowly)
    evictions = recording(world, "evict")
    world.run_until(100)
    assert [present for _, _, present in taints] == [True, False, True, False]
    assert [time > taints[2][0] for time, _ in evictions] == [True]


def test_another_leaders_taint_is_lifted_and_never_used():
    world = full_world()
    world.at(10, world.kubernetes.nodes["n1"].taints.add, RESCUE_TAINT)
    world.restart(10, None, down_for=0)
    world.run_until(34)
    assert world.kubernetes.nodes["n1"].taints == {RESCUE_TAINT}
    world.run_until(36)
    assert world.kubernetes.nodes["n1"].taints == set()


@pytest.mark.parametrize("request_name", ["owner", "evict"])
def test_a_request_that_fails_holds_up_only_its_pod(request_name):
    world = full_world("odd", "web")

    def refuse(*arguments):
        if arguments[-1].name.startswith("odd") and world.timeline.now < START + 100:
            raise ApiError(400, "no")

    recording(world, request_name, refuse)
    world.run_until(100)
    assert evicted(world) == ["web"]
    world.run_until(170)
    assert evicted(world) == ["odd", "web"]


def test_a_detach_that_begins_behind_the_taint_spares_the_pod():
    world = full_world("web")
    node, old = world.kubernetes.nodes["n0"], "old-0-v0"

    def detach(_node, present):
        if present:
            node.attachments[old].deleted_at = world.timeline.now
            world.kubernetes.node_changed(node)

    taints = recording(world, "set_taint", detach)
    world.run_until(100)
    assert (evicted(world), [present for _, _, present in taints][:2]) == ([], [True, False])
    assert world.controller.history.load().claims == {}


def test_a_leader_that_dies_between_the_record_and_the_eviction_costs_a_back_off():
    world = full_world("web")

    def die_once(_node, _present):
        if not taints:
            world.controller.restart(down_for=5)

    taints = recording(world, "set_taint", die_once)
    world.run_until(100)
    assert (evicted(world), len(world.running())) == (["web"], 3)


def test_an_eviction_that_is_always_answered_with_a_conflict_is_tried_twice_a_minute():
    world = full_world("web")
    world.controller.evict = lambda _: False
    evictions = recording(world, "evict")
    world.run_until(30 + 600)
    assert 10 <= len(evictions) <= 20
