"""Learning and rescue on the real control plane, in front of a cloud that is slow, batches, or has bad minutes."""

import json
import time
from collections import Counter

import pytest

from nodeagent.base.names import AZURE
from tests.lab.attaching import Cloud, start_rescue
from tests.lab.history import History
from tests.lab.provider import FULL, STATED, Spell
from tests.lab.waiting import wait_for

FIVE_MINUTES = 300
pytestmark = pytest.mark.timeout(900)


def used_nodes(cloud, count, holds=25, used=2):
    """With agents, and with kubelets that report as often as real ones."""
    nodes = [cloud.node(holds=holds, answer=25) for _ in range(count)]
    for node in nodes:
        cloud.fill(node, used)
        node.start_agent("--rescan-interval=60")
    cloud.statuses.status_seconds = 10
    return nodes


def counts(cloud, nodes):
    return [node.count(cloud.driver) for node in nodes]


def phases(cloud, *names):
    return [phase for name in names for _, phase in cloud.places(name)]


def problems(lab):
    return json.loads(lab.cli("status", "-ojson").stdout)["problems"]


@pytest.mark.slow
@pytest.mark.parametrize(("length", "allowed"), [(60, FIVE_MINUTES), (150, 4 * 150 + FIVE_MINUTES)])
def test_pods_run_after_every_attach_was_refused_for_a_while(attaching_lab, length, allowed):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    start_rescue(lab)
    nodes, names = used_nodes(cloud, 4), ["db0", "db1", "db2", "db3"]
    started = time.monotonic()
    cloud.attacher.spells.append(Spell(started, started + length))
    for name, node in zip(names, nodes, strict=True):
        cloud.workload("StatefulSet", name, node)
    wait_for(lambda: counts(cloud, nodes), [2] * 4)
    assert [problem["rule"] for problem in problems(lab) if problem["kind"] == "LimitLearned"] == [None] * 4
    explained = " ".join(lab.cli("explain", f"pod/{cloud.namespace}/db0-0").stdout.split())
    assert ("learned limit of 2" in explained, "volume-limits forget" in explained) == (True, True)

    wait_for(lambda: phases(cloud, *names), ["Running"] * 4, timeout=started + allowed - time.monotonic(), interval=1)
    print(f"All ran {time.monotonic() - started:.0f} s after the first refusal")


@pytest.mark.slow
def test_pods_run_once_the_cloud_frees_the_slots_of_disks_that_have_left(attaching_lab):
    cloud = Cloud(attaching_lab)
    start_rescue(attaching_lab)
    (node,) = used_nodes(cloud, 1, holds=7, used=4)
    cloud.attacher.foreign[node.name] = 3
    cloud.workload("StatefulSet", "db", node, replicas=3, podManagementPolicy="Parallel")
    wait_for(lambda: node.count(cloud.driver), 4)
    cloud.attacher.foreign[node.name] = 0
    wait_for(lambda: (phases(cloud, "db"), node.count(cloud.driver)), (["Running"] * 3, 25), timeout=FIVE_MINUTES)
    assert cloud.evictions() == []


@pytest.mark.slow
def test_a_volume_that_every_node_refuses_keeps_no_other_pod_waiting(attaching_lab):
    cloud = Cloud(attaching_lab)
    start_rescue(attaching_lab)
    nodes = used_nodes(cloud, 3, used=1)
    cloud.attacher.errors[cloud.volume_of("v0-bad-0")] = FULL
    cloud.workload("StatefulSet", "bad", nodes[0])
    wait_for(lambda: counts(cloud, nodes), [1] * 3, timeout=120)
    cloud.workload("StatefulSet", "db", nodes[0], replicas=12, podManagementPolicy="Parallel")
    wait_for(lambda: phases(cloud, "db"), ["Running"] * 12, timeout=FIVE_MINUTES, interval=1)


def test_a_limit_of_grpc_is_no_full_node(attaching_lab):
    cloud = Cloud(attaching_lab)
    node = cloud.node()
    cloud.fill(node, 2)
    agent, volume = node.start_agent(), cloud.volume_of("v0-db-0")
    cloud.attacher.errors[volume] = (8, "rpc error: code = ResourceExhausted desc = grpc: message larger than max")
    cloud.workload("StatefulSet", "db", node)
    wait_for(lambda: agent.metric("attaches_failing", driver=cloud.driver, cause="other"), 1)
    assert [problem["kind"] for problem in problems(attaching_lab)] == ["AttachFailing"]


@pytest.mark.slow
def test_a_trial_widens_for_pods_that_need_two_volumes(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    (node,) = used_nodes(cloud, 1)
    cloud.attacher.capacity[node.name] = 2
    refused = [cloud.bare_pod(name, node) for name in ("one", "two")]
    wait_for(lambda: node.count(cloud.driver), 2)
    for pod in refused:
        lab.delete(pod)
    wait_for(lambda: len(node.read()["status"]["volumesInUse"]), 2)
    cloud.attacher.capacity[node.name] = 25

    with History(node, cloud.driver) as history:
        cloud.workload("StatefulSet", "db", node, volumes=2, replicas=2, podManagementPolicy="Parallel")
        wait_for(lambda: phases(cloud, "db"), ["Running"] * 2, timeout=FIVE_MINUTES, interval=1)
    assert history.numbers == {2, 3, 4, 25}


@pytest.mark.slow
def test_a_right_ceiling_holds_while_a_slow_retry_takes_a_freed_slot(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    node = cloud.node(holds=5, answer=25)
    cloud.fill(node, 4)
    leaving = cloud.fill(node, 1)
    node.start_agent()
    cloud.workload("StatefulSet", "db", node, replicas=2, podManagementPolicy="Parallel")
    wait_for(lambda: node.count(cloud.driver), 5)
    cloud.attacher.attach_seconds = 8
    with History(node, cloud.driver) as history:
        lab.delete(leaving)
        wait_for(lambda: sorted(phases(cloud, "db")), ["Pending", "Running"])
        wait_for(lambda: len(node.read()["status"]["volumesAttached"]), 5)
    assert history.numbers == {5}


def test_a_ceiling_goes_when_the_driver_registers_with_another_answer(attaching_lab):
    cloud = Cloud(attaching_lab)
    node = cloud.node(holds=4, answer=16)
    cloud.fill(node, 4)
    agent, refused = node.start_agent(), cloud.bare_pod("bare", node)
    wait_for(lambda: node.count(cloud.driver), 4)
    attaching_lab.delete(refused)
    wait_for(lambda: agent.metric("attaches_failing", driver=cloud.driver, cause="full"), 0)
    cloud.plugins[node.name].answer = 32
    node.register_again(cloud.plugins[node.name])
    wait_for(lambda: (node.count(cloud.driver), node.report().get("ceilings")), (32, None), timeout=30)


def test_of_a_batch_that_is_one_too_many_one_pod_is_evicted(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab, AZURE)
    node = cloud.node(holds=8, answer=16)
    cloud.fill(node, 3)
    node.start_agent()
    cloud.attacher.batches, cloud.attacher.spells = True, [Spell(0, float("inf"), (13, STATED.format(8)))]
    cloud.workload("StatefulSet", "db", node, replicas=6, podManagementPolicy="Parallel")
    wait_for(lambda: (node.count(AZURE), len(cloud.attacher.refused_at)), (8, 6))
    (learned,) = (problem for problem in problems(lab) if problem["kind"] == "LimitLearned")
    assert learned["rule"].endswith("limit: 8}")

    other = cloud.node()
    start_rescue(lab)
    wait_for(cloud.evictions)
    cloud.attacher.spells = []  # It stood in for a batch of all six, which the scheduler's pace might have split.
    wait_for(lambda: Counter(cloud.places("db")), {(node.name, "Running"): 5, (other.name, "Running"): 1})
    assert len(cloud.evictions()) == 1
