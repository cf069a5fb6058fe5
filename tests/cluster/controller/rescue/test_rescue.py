"""From a refused volume to a running pod, with the real attach/detach and workload controllers."""

import contextlib
import json
import signal
import time
from collections import Counter

import pytest

from nodeagent.base.names import RESCUE_TAINT
from nodeagent.base.objects import parse_timestamp
from nodeagent.kube.api import Api, in_namespace
from nodeagent.kube.installed import controller_lease
from nodeagent.kube.node import set_taint
from tests.lab.attaching import IGNORING_EVICTIONS, Cloud, attaching_plane, start_rescue
from tests.lab.chart import NAMESPACE
from tests.lab.control_plane import MUTABLE, OLD
from tests.lab.controller import Controller
from tests.lab.golden import assert_golden
from tests.lab.lab import Lab, denial
from tests.lab.pod_specs import away_from, container, preferring
from tests.lab.process import dying_after
from tests.lab.provider import FULL
from tests.lab.waiting import wait_for
from tests.lab.workloads import outcome

HOLDS = 5
KINDS_OF_CLUSTER = {"mutable": (MUTABLE, ()), "swaps": (OLD, ("--allow-swap",)), "immutable": (OLD, ())}


def full_node(cloud, *flags, name=None):
    node = cloud.node(holds=HOLDS, name=name)
    cloud.fill(node, HOLDS)
    return node, node.start_agent("--rescan-interval=60", *flags)


def left_alone(cloud):
    return {
        name: message.partition("left alone: ")[2]
        for name, message in cloud.events("NotRescued")
        if "yet" not in message
    }


@pytest.mark.parametrize(
    ("attaching_lab", "flags", "kind"),
    [
        pytest.param(
            flavour, flags, kind, id=f"{kind}-{run}", marks=[pytest.mark.slow] if run or kind == "immutable" else []
        )
        for kind, (flavour, flags) in KINDS_OF_CLUSTER.items()
        for run in range(10)
    ],
    indirect=["attaching_lab"],
)
def test_stuck_pods_run_elsewhere_and_each_is_evicted_once(attaching_lab, flags, kind):
    lab = attaching_lab
    controller, cloud = start_rescue(lab), Cloud(lab)
    lab.wait_for_holder(True)
    (full, _), other = full_node(cloud, *flags), cloud.node()
    cloud.workload("StatefulSet", "db", full)
    cloud.workload("ReplicaSet", "web", full)
    cloud.workload("Job", "batch", full, backoffLimit=0, podFailurePolicy=IGNORING_EVICTIONS)

    wait_for(lambda: [cloud.places(name) for name in ("db", "web", "batch")], [[(other.name, "Running")]] * 3)
    wait_for(full.taints, [])
    assert [name.partition("-")[0] for name in cloud.evictions()] == ["batch", "db", "web"]
    assert full.count(cloud.driver) == (256 if kind == "immutable" else HOLDS)
    assert all(FULL[1] in message for _, message in cloud.events("Rescued"))
    assert controller.leader().metric("rescue_evictions_total", result="evicted") == len(cloud.events("Rescued")) == 3
    assert not full.events("RescueAbandoned")


def test_each_kind_that_is_spared_is_left_alone_and_told_why(attaching_lab):
    lab = attaching_lab
    cloud = Cloud(lab)
    full, _ = full_node(cloud)
    only_there = {"nodeSelector": {"kubernetes.io/hostname": full.name}}
    cloud.workload("DaemonSet", "daemon", full, template=only_there)
    cloud.node()
    cloud.bare_pod("bare", full)
    cloud.workload("Job", "job", full, backoffLimit=0)
    cloud.workload("StatefulSet", "selector", full, template=only_there)
    cloud.workload("StatefulSet", "named", full, template={"nodeName": full.name})
    cloud.workload("StatefulSet", "opted", full, labels={"volumelimits.io/rescue": "false"})
    cloud.workload("ReplicaSet", "tolerant", full, template={"tolerations": [{"operator": "Exists"}]})
    cloud.workload("StatefulSet", "started", full)
    cloud.workload("StatefulSet", "plain", full)
    init = {"name": "init", "state": {"running": {}}, "ready": False, "restartCount": 0, "image": "none", "imageID": ""}
    wait_for(lambda: cloud.places("started"), [(full.name, "Pending")])
    lab.api.patch(f"{cloud.pods_path}/started-0/status", {"status": {"containerStatuses": [init | {"name": "main"}]}})
    wait_for(lambda: full.count(cloud.driver), HOLDS)

    leader = start_rescue(lab).leader()
    wait_for(lambda: len(left_alone(cloud)), 7)
    assert {name.partition("-")[0]: why.split()[:4] for name, why in left_alone(cloud).items()} == {
        "bare": ["it", "has", "no", "owner,"],
        "daemon": ["it", "is", "a", "DaemonSet's,"],
        "job": ["its", "Job", "would", "count"],
        "selector": ["it", "can", "run", "only"],
        "named": ["it", "can", "run", "only"],
        "opted": ["it", "or", "its", "namespace"],
        "tolerant": ["it", "tolerates", "volumelimits.io/rescuing,", "so"],
    }
    wait_for(cloud.evictions, ["plain-0"])
    assert leader.metric("rescue_pods_left_alone", reason="TiedToNode") == 2


@pytest.mark.parametrize(
    ("attaching_lab", "is_enforced"),
    [pytest.param(MUTABLE, True, marks=pytest.mark.slow), (OLD, False)],
    indirect=["attaching_lab"],
)
def test_with_no_room_anywhere_there_is_no_loop(attaching_lab, is_enforced):
    lab = attaching_lab
    start_rescue(lab)
    cloud = Cloud(lab)
    full, _ = full_node(cloud)
    cloud.workload("StatefulSet", "db", full)
    cloud.workload("ReplicaSet", "web", full)
    if is_enforced:  # They wait where an autoscaler sees them, also once the taint has gone.
        wait_for(
            lambda: [outcome(pod) for name in ("db", "web") for pod in cloud.pods_of(name)],
            ["refused"] * 2,
            timeout=180,
        )
    else:
        wait_for(lambda: [why[:22] for why in left_alone(cloud).values()], ["no other node has room"] * 2)
    assert (len(cloud.evictions()), full.taints()) == (2 if is_enforced else 0, [])

    other = cloud.node()
    wait_for(lambda: cloud.places("db") + cloud.places("web"), [(other.name, "Running")] * 2)
    assert len(cloud.evictions()) == 2


@pytest.mark.parametrize("attaching_lab", [OLD], indirect=True)
@pytest.mark.parametrize(("priority", "reason"), [(0, "NoRoom"), (-1, "WouldPreempt")])
def test_no_pod_is_evicted_toward_nodes_that_would_not_take_it(attaching_lab, priority, reason):
    """The count is immutable, so a replacement would return. One node has its peer, and one a pod of that priority."""
    lab = attaching_lab
    leader, cloud = start_rescue(lab).leader(), Cloud(lab)
    (full, _), with_a_peer, busy = full_node(cloud), cloud.node(), cloud.node()
    lab.create("scheduling.k8s.io/v1", "PriorityClass", {"name": cloud.namespace}, value=priority)
    team = {"team": cloud.namespace}
    lab.namespace(labels=team).pod([], app="peer", nodeName=with_a_peer.name)
    hog = cloud.pod([], nodeName=busy.name, containers=[container(cpu="63500m")], priorityClassName=cloud.namespace)
    template = {
        "affinity": away_from("peer", namespaceSelector={"matchLabels": team})
        | {"nodeAffinity": preferring(full.name)},
        "containers": [container(cpu="1") | {"volumeMounts": [{"name": "v0", "mountPath": "/v0"}]}],
    }
    cloud.workload("StatefulSet", "db", full, template=template)
    wait_for(lambda: leader.metric("rescue_pods_left_alone", reason=reason), 1)
    if reason == "NoRoom":
        why = "has too little cpu or is ruled out by pod anti-affinity"
        wait_for(lambda: left_alone(cloud).get("db-0", "").endswith(why))
    assert cloud.evictions() == []

    lab.delete(hog)
    wait_for(lambda: cloud.places("db"), [(busy.name, "Running")])
    assert cloud.evictions() == ["db-0"]


@pytest.mark.parametrize(
    "writes",
    [
        pytest.param(1, id="recorded"),
        pytest.param(2, id="tainted"),
        pytest.param(3, id="evicted"),
    ],
)
@pytest.mark.slow
def test_a_leader_killed_at_each_step_leaves_no_taint_and_evicts_nothing_twice(attaching_lab, writes):
    """The agent is dead too, so the next leader must clean up."""
    lab = attaching_lab
    cloud, controller = Cloud(lab), start_rescue(lab, "--lease-duration=3")
    controller.replicas[0].stop()
    (full, agent), other = full_node(cloud), cloud.node()
    cloud.workload("ReplicaSet", "web", full)
    wait_for(lambda: full.report().get("ceilings"))
    agent.kill()

    with contextlib.suppress(AssertionError):  # It may die before it has been seen ready.
        controller.start(env=dying_after(writes))
    assert controller.replicas[0].popen.wait(60) == -signal.SIGKILL
    assert (full.taints(), len(cloud.evictions())) == ([RESCUE_TAINT] if writes > 1 else [], 1 if writes > 2 else 0)
    controller.start()
    wait_for(lambda: (cloud.places("web"), full.taints()), ([(other.name, "Running")], []), timeout=90)
    assert len(cloud.evictions()) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attaching_lab", "writes"),
    [(MUTABLE, 1), (MUTABLE, 2), *((OLD, n) for n in range(1, 6))],
    indirect=["attaching_lab"],
)
def test_an_agent_killed_at_each_step_leaves_no_taint_and_nothing_is_evicted_twice(attaching_lab, writes):
    lab = attaching_lab
    start_rescue(lab)
    lab.wait_for_holder(True)
    cloud = Cloud(lab)
    (full, agent), other = full_node(cloud), cloud.node()
    agent.kill()
    cloud.workload("ReplicaSet", "web", full)
    full.run_until_killed(writes, "--allow-swap")
    full.start_agent("--allow-swap")
    wait_for(lambda: (cloud.places("web"), full.taints()), ([(other.name, "Running")], []), timeout=150)
    assert len(cloud.evictions()) == 1


@pytest.mark.slow
def test_the_agent_and_prune_lift_a_taint_that_a_dead_controller_left(lab):
    taints = [{"key": RESCUE_TAINT, "effect": "NoSchedule"}]
    pruned = lab.node(taints=taints)
    lab.cli("prune")
    assert pruned.taints() == []

    node, started = lab.node(taints=taints), time.monotonic()
    node.start_agent("--rescan-interval=60")
    wait_for(lambda: node.events("RescueAbandoned"))
    assert (node.taints(), time.monotonic() - started >= 30) == ([], True)


def test_a_dry_run_tells_and_has_no_right_to_write(attaching_lab):
    lab = attaching_lab
    start_rescue(lab, dry_run=True)
    cloud = Cloud(lab)
    (full, _), _ = full_node(cloud, name="worker-1"), cloud.node()
    cloud.workload("StatefulSet", "db", full)
    wait_for(lambda: left_alone(cloud), {"db-0": "it would be evicted, but this is a dry run"})
    columns = "custom-columns=POD:.involvedObject.name,MESSAGE:.message"
    shown = lab.plane.kubectl(
        "get", "events", "-n", cloud.namespace, "--field-selector=reason=NotRescued", "-o", columns
    )
    header, *events = shown.stdout.splitlines(keepends=True)
    assert_golden("kubectl-not-rescued.txt", header + next(event for event in events if "dry run" in event))
    api = Api(str(lab.kubeconfig_of("volume-limits-controller")))
    assert "403" in denial(set_taint, api, full.name, RESCUE_TAINT, True)
    assert "403" in denial(api.create, f"{cloud.pods_path}/db-0/eviction", {"metadata": {"name": "db-0"}})
    assert cloud.evictions() == []


@pytest.mark.slow
def test_a_rescue_that_cannot_be_recorded_says_so_and_leaves_no_taint(attaching_lab):
    lab = attaching_lab
    leader, cloud = start_rescue(lab).leader(), Cloud(lab)
    lab.api.delete(in_namespace(NAMESPACE, "configmaps", "volume-limits-rescues"))
    (full, _), _ = full_node(cloud), cloud.node()
    cloud.workload("ReplicaSet", "web", full)
    wait_for(lambda: leader.metric("rescue_pods_left_alone", reason="EvictionFailed"), 1)
    wait_for(full.taints, [])
    assert (cloud.evictions(), ["403" in why for why in left_alone(cloud).values()]) == ([], [True])


def test_the_controller_may_change_only_its_own_taint(lab):
    Controller(lab, {"rescue": {"enabled": True}})
    node = lab.node(taints=[{"key": "dedicated", "effect": "NoSchedule"}])
    api = Api(str(lab.kubeconfig_of("volume-limits-controller")))
    for patch, cause in (
        ({"metadata": {"labels": {"pool": "db"}}}, "may not change labels"),
        ({"metadata": {"annotations": {"a": "b"}}}, "no annotation"),
        ({"spec": {"unschedulable": True}}, "nothing in the spec but its taint"),
        ({"spec": {"taints": [{"key": RESCUE_TAINT, "effect": "NoExecute"}]}}, "may add only"),
        ({"spec": {"taints": None}}, "may lift only"),
    ):
        wait_for(lambda patch=patch, cause=cause: cause in (denial(api.patch, node.path, patch, dry_run=True) or ""))
    set_taint(api, node.name, RESCUE_TAINT, present=True)
    assert node.taints() == ["dedicated", RESCUE_TAINT]


def test_the_volumes_of_a_driver_that_needs_no_attach_are_counted(lab):
    """mountpoint-s3-csi-driver 851"""
    node = lab.node()
    node.add_driver("s3.example", answer=4, attachRequired=False)
    for _ in range(4):
        lab.workloads.pod([lab.workloads.claim("s3.example")], nodeName=node.name)
    lab.cleanup.callback(lab.api.delete, controller_lease(NAMESPACE))
    leader = Controller(lab, {"monitoring": {"fleetMetrics": True}}, ["--fleet-metrics"]).start().leader()
    assert leader.metric("unattached_slots_used", node=node.name, driver="s3.example") == 4


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_with_500_pods_stuck_at_once_the_caps_hold():
    with attaching_plane(MUTABLE) as plane, Lab(plane) as lab:
        cloud = Cloud(lab)
        nodes = [cloud.node(holds=0, labels={"pool": f"p{number}"}) for number in range(20)]
        for number, node in enumerate(nodes):
            template = {"nodeSelector": {"pool": f"p{number}"}}
            cloud.workload(
                "StatefulSet", f"db{number}", node, template=template, replicas=25, podManagementPolicy="Parallel"
            )
        wait_for(lambda: len(cloud.attacher.refused_at), 500, timeout=300)
        for number, node in enumerate(nodes):
            node.write_count(0, cloud.driver)
            cloud.node(labels={"pool": f"p{number}"})

        controller = start_rescue(lab, "--lease-duration=3", replicas=2)
        wait_for(lambda: len(cloud.events("Rescued")) >= 50)  # A leader that dies right after an eviction posts none.
        controller.leader().kill()
        wait_for(lambda: len(cloud.evictions()) >= 100, timeout=120, interval=1)
        entries = map(json.loads, (plane.folder / "audit.log").read_text().splitlines()[:-1])
        evicted = [
            entry for entry in entries if "/eviction" in entry["requestURI"] and entry["responseStatus"]["code"] < 300
        ]
        times = [(parse_timestamp(entry["requestReceivedTimestamp"]), entry["objectRef"]["name"]) for entry in evicted]
        for start, _ in times:
            within_a_minute = Counter(name.partition("-")[0] for at, name in times if start <= at < start + 50)
            assert (within_a_minute.total() <= 50, max(within_a_minute.values()) <= 5) == (True, True)
        assert len({name for _, name in times}) == len(times)
        wait_for(lambda: len({name for name, _ in cloud.events("NotRescued") + cloud.events("Rescued")}), 500)
