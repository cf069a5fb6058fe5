"""A volume that another node holds. The real controllers make each state, and its remedy is run as printed."""

import json

import pytest

from nodeagent.base.objects import key_of
from tests.lab.controller import blocked_pods, start_pod_events
from tests.lab.moving import LATER, MovingCloud, evicted_after
from tests.lab.process import with_clock_off
from tests.lab.waiting import wait_for
from tests.lab.workloads import is_terminating

slow = pytest.mark.slow


@pytest.fixture
def cloud(moving_lab):
    return MovingCloud(moving_lab)


def held_by(node, pod=None):
    return {"node": node.name, "pod": pod and key_of(pod)}


def summary(found):
    return found["isProblem"], found["heldBy"], found["endsByItself"]


def roll_out_elsewhere(cloud, name, node):
    cloud.kubectl("cordon", node.name)
    cloud.kubectl("rollout", "restart", "deployment", name)
    return cloud.pending_pod(name)


def test_a_rollout_that_waits_on_itself_is_foretold_named_and_ended(moving_lab):
    """mattermost-helm 283"""
    cloud = MovingCloud(moving_lab, namespace="chat", driver="disks.example")
    first, second = cloud.node(name="node-a"), cloud.node(name="node-b")
    old = cloud.running("Deployment", "wiki", first)
    (warning,) = cloud.findings().values()
    assert (warning["kind"], warning["subject"], warning["isProblem"]) == (
        "RolloutWillHang",
        "deployment/chat/wiki",
        False,
    )

    new = roll_out_elsewhere(cloud, "wiki", first)
    found = cloud.finding(new, "VolumeHeldByPod")
    assert summary(found) == (True, held_by(first, old), False)
    assert "RolloutWillHang" not in cloud.cli("audit")
    shown = cloud.cli("explain", "pvc/chat/wiki")
    volume = json.loads(cloud.cli("explain", "pv/chat-wiki", "-o", "json"))
    assert ([each["node"] for each in volume["attachments"]], volume["claim"]) == ([first.name], "chat/wiki")
    assert [[each["pod"] for each in volume[part]] for part in ("users", "waiting")] == [[key_of(old)], [key_of(new)]]
    assert "VolumeHeldByPod" in shown

    cloud.run_remedy(found["subject"])
    cloud.recovers("wiki", second)
    assert cloud.findings() == {}


def test_the_patch_that_is_offered_in_advance_prevents_the_hang(cloud):
    first, second = cloud.node(), cloud.node()
    cloud.running("Deployment", "wiki", first)
    cloud.run_remedy(f"deployment/{cloud.namespace}/wiki")
    assert cloud.findings() == {}
    cloud.kubectl("cordon", first.name)
    cloud.kubectl("rollout", "restart", "deployment", "wiki")
    cloud.recovers("wiki", second)


@slow
@pytest.mark.parametrize(
    ("replicas", "surge", "unavailable"),
    [(1, "25%", "25%"), (4, "25%", "25%"), (1, 1, "99%"), (2, 0, 1), (1, 0, 1), (1, 1, 1), (1, 0, "25%"), (2, 1, 2)],
)
def test_a_rollout_hangs_just_where_that_is_foretold(cloud, replicas, surge, unavailable):
    first = cloud.node()
    strategy = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
    cloud.running("Deployment", "wiki", first, replicas=replicas, strategy=strategy)
    second, is_foretold = cloud.node(), bool(cloud.findings())
    cloud.kubectl("cordon", first.name)
    cloud.kubectl("rollout", "restart", "deployment", "wiki")
    if is_foretold:
        cloud.finding(cloud.pending_pod("wiki"), "VolumeHeldByPod")
        assert cloud.lab.plane.kubectl(
            "rollout", "status", "-n", cloud.namespace, "deployment/wiki", "--timeout=10s", check=False
        ).returncode
        cloud.kubectl("rollout", "pause", "deployment", "wiki")
        cloud.run_remedy(f"pod/{cloud.namespace}/wiki-[-\\w]+")
    cloud.recovers("wiki", *[second] * (1 if is_foretold else replicas))


def test_replicas_that_share_a_claim(cloud):
    first, _ = cloud.node(), cloud.node()
    old = cloud.running("ReplicaSet", "web", first)
    cloud.kubectl("cordon", first.name)
    cloud.kubectl("scale", "replicaset", "web", "--replicas=2")
    found = cloud.finding(cloud.pending_pod("web"), "VolumeHeldByPod")
    assert summary(found) == (True, held_by(first, old), False)
    cloud.run_remedy(found["subject"])
    cloud.recovers("web", first)


@slow
def test_a_statefulset_whose_first_pod_waits_for_its_second(cloud):
    first = cloud.node()
    old, second = cloud.running("StatefulSet", "db", first, claim=cloud.bound_claim("db"), replicas=2), cloud.node()
    cloud.move(old)
    cloud.run_remedy(cloud.finding(cloud.pending_pod("db"), "VolumeHeldByPod")["subject"])
    cloud.recovers("db", second)


@pytest.mark.parametrize("kind", ["StatefulSet", pytest.param("Deployment", marks=slow)])
def test_unrelated_workloads_that_share_a_claim(cloud, kind):
    first, second = cloud.node(), cloud.node()
    cloud.with_claim("StatefulSet", "db", first, replicas=2)
    wait_for(lambda: cloud.places("db"), [(first.name, "Running")] * 2)
    old, sibling = cloud.pods_of("db")
    cloud.move(sibling)
    wait_for(lambda: cloud.places("db"), [(first.name, "Running"), (second.name, "Running")])
    cloud.kubectl("uncordon", first.name)
    cloud.with_claim(kind, "backup", second, claim="v0-db-0")
    found = cloud.finding(cloud.pending_pod("backup"), "VolumeHeldByPod")
    assert (summary(found), "podAffinity" in found["message"]) == ((True, held_by(first, old), False), True)
    cloud.run_remedy(found["subject"])
    cloud.recovers("backup", first)


@pytest.mark.parametrize("needs_attach", [True, pytest.param(False, marks=slow)])
def test_the_replacement_for_a_claim_of_one_pod_has_no_node(moving_lab, needs_attach):
    cloud = MovingCloud(moving_lab, needs_attach)
    node = cloud.node()
    old = cloud.running("Deployment", "wiki", node, claim=cloud.bound_claim("wiki", "ReadWriteOncePod"))
    cloud.kubectl("rollout", "restart", "deployment", "wiki")
    found = cloud.finding(cloud.pending_pod("wiki"), "VolumeHeldByPod")
    assert (found["node"], summary(found)) == (None, (True, held_by(node, old), False))
    cloud.run_remedy(found["subject"])
    wait_for(lambda: key_of(old) not in map(key_of, cloud.pods()))
    cloud.recovers("wiki", node)


def test_a_healthy_move_is_not_reported_and_a_long_shutdown_ends_by_itself(cloud):
    first, second = cloud.node(), cloud.node()
    cloud.statuses.shutdown_seconds = 3600
    old = cloud.running("ReplicaSet", "web", first, template={"terminationGracePeriodSeconds": 3600})
    cloud.move(old)
    new = cloud.pending_pod("web")
    assert cloud.findings(later=0) == {}
    early = json.loads(cloud.cli("explain", f"pod/{key_of(new)}", "-o", "json", later=0))
    assert (early["kind"], early["heldBy"]) == (None, held_by(first, old))
    assert summary(cloud.finding(new, "VolumeHeldByPod")) == (True, held_by(first, old), True)
    assert summary(cloud.finding(new, "VolumeHeldByPod", later=3700)) == (True, held_by(first, old), False)
    cloud.statuses.shutdown_seconds = 0
    cloud.recovers("web", second)


def test_a_dead_node_in_every_state_of_its_pods(moving_lab):
    """vsphere-csi-driver 125, harvester 8066"""
    cloud = MovingCloud(moving_lab, namespace="store", driver="disks.store.example")
    dead, alive = cloud.node(name="node-c"), cloud.node(name="node-d")
    cloud.statuses.mount_errors[cloud.volume_of("unstarted")] = "not yet"
    cloud.attacher.shareable.add(cloud.volume_of("shared"))
    workloads = {
        "db": ("StatefulSet", {"template": evicted_after(0)}),
        "web": ("ReplicaSet", {"template": evicted_after(0)}),
        "forced": ("StatefulSet", {"template": evicted_after(0)}),
        "alone": (
            "ReplicaSet",
            {"template": evicted_after(0), "claim": cloud.bound_claim("alone", "ReadWriteOncePod")},
        ),
        "shared": ("ReplicaSet", {"template": evicted_after(0), "claim": cloud.bound_claim("shared", "ReadWriteMany")}),
        "patient": ("StatefulSet", {}),
        "rooted": ("StatefulSet", {"template": {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}}),
    }
    cloud.kubectl("cordon", alive.name)
    old = {name: cloud.running(kind, name, dead, **options) for name, (kind, options) in workloads.items()}
    cloud.with_claim("ReplicaSet", "unstarted", dead, template=evicted_after(0))
    wait_for(lambda: cloud.events("FailedMount"))
    old["unstarted"] = cloud.pending_pod("unstarted")
    cloud.kubectl("uncordon", alive.name)

    cloud.power_off(dead)
    cloud.statuses.mount_errors.clear()
    wait_for(lambda: sum(map(is_terminating, cloud.pods())), 6)
    cloud.kubectl("delete", "pod", "forced-0", "--force")
    wait_for(lambda: cloud.places("shared"), [(alive.name, "Running")])
    expected = [
        (old["db"], (True, held_by(dead, old["db"]), False)),
        (cloud.pending_pod("web"), (True, held_by(dead, old["web"]), False)),
        (cloud.pending_pod("alone"), (True, held_by(dead, old["alone"]), False)),
        (cloud.pending_pod("forced"), (True, held_by(dead), True)),
        (cloud.pending_pod("unstarted"), (True, held_by(dead, old["unstarted"]), True)),
        (old["patient"], (False, held_by(dead, old["patient"]), False)),
        (old["rooted"], (True, held_by(dead, old["rooted"]), False)),
    ]
    assert [summary(cloud.finding(pod, "VolumeHeldByDeadNode", later=0)) for pod, _ in expected] == [
        each for _, each in expected
    ]
    assert set(cloud.findings()) == {f"pod/{key_of(pod)}" for pod, _ in expected}
    assert "VolumeHeldByDeadNode" in cloud.cli("explain", f"pod/{key_of(old['web'])}").partition("\n")[0]
    shown = cloud.cli("audit", f"--driver={cloud.driver}")
    assert (shown.count("VolumeHeldByDeadNode:"), "AttachmentLeftover" in shown) == (1, False)

    cloud.run_remedy("pod/store/[-\\w]+")
    for name in old:
        wait_for(lambda name=name: cloud.places(name), [(alive.name, "Running")], timeout=120)
    cloud.recovers("db", alive)


@slow
def test_a_dead_node_that_returns(cloud):
    dead, alive = cloud.node(), cloud.node()
    old = cloud.running("ReplicaSet", "web", dead, template=evicted_after(0))
    cloud.power_off(dead)
    assert summary(cloud.finding(cloud.pending_pod("web"), "VolumeHeldByDeadNode")) == (True, held_by(dead, old), False)
    cloud.statuses.dead.clear()
    cloud.recovers("web", alive)


@pytest.mark.slow
def test_a_node_that_was_deleted(cloud):
    gone, alive = cloud.node(), cloud.node()
    cloud.running("StatefulSet", "db", gone, replicas=2, podManagementPolicy="Parallel")
    cloud.statuses.dead.add(gone.name)
    cloud.kubectl("delete", f"node/{gone.name}", f"csinode/{gone.name}")
    assert "delete volumeattachment" not in cloud.cli("audit", f"--driver={cloud.driver}", "-o", "wide")

    cloud.kubectl("delete", "pod", "db-0", "db-1", "--force")  # As Kubernetes would after a minute or two.
    found = cloud.finding(cloud.pending_pod("db"), "AttachmentOrphaned")
    assert (summary(found), len(cloud.findings())) == ((True, held_by(gone), True), 2)
    cloud.run_remedy(found["subject"])
    cloud.recovers("db", alive, alive)


def test_a_stuck_unmount_is_never_forced(cloud):
    first, second = cloud.node(), cloud.node()
    old = cloud.running("StatefulSet", "db", first)
    cloud.statuses.stuck_unmounts.add(cloud.volume_of("v0-db-0"))
    cloud.move(old)
    found = cloud.finding(cloud.pending_pod("db"), "UnmountStuck")
    assert summary(found) == (True, held_by(first), False)
    assert cloud.findings(later=0) == {}
    report = cloud.cli("audit", f"--driver={cloud.driver}", "-o", "json").lower()
    assert [words for words in ("out-of-service", "delete volumeatt", "delete the volumeatt") if words in report] == []
    cloud.statuses.stuck_unmounts.clear()
    cloud.recovers("db", second)


def test_a_statefulsets_pod_that_has_ended_and_does_not_unmount(cloud):
    node = cloud.node()
    old = cloud.running("StatefulSet", "db", node)
    cloud.statuses.stuck_unpublishes.add(cloud.volume_of("v0-db-0"))
    cloud.move(old)
    assert summary(cloud.finding(old, "UnmountStuck")) == (True, held_by(node), False)
    assert cloud.findings(later=0) == {}
    controller = start_pod_events(cloud.lab, with_clock_off(LATER))
    wait_for(lambda: blocked_pods(controller).get(("UnmountStuck", cloud.namespace)), 1)
    cloud.statuses.stuck_unpublishes.clear()
    cloud.recovers("db", cloud.node())
