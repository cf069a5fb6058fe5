"""Rescue beside real owners and a distant API server: it evicts only where the pod gains, and always gets on."""

import json
import time
from collections import Counter

import pytest

from nodeagent.base.objects import name_of
from nodeagent.kube.api import NAMESPACES, STRATEGIC, in_namespace
from tests.lab import chart
from tests.lab.attaching import Cloud, start_rescue
from tests.lab.waiting import wait_for

HISTORY = in_namespace(chart.NAMESPACE, "configmaps", "volume-limits-rescues")


def full_node(cloud):
    """It holds nothing. `close` gives it that count, as its agent would."""
    return cloud.node(holds=0)


def close(cloud, nodes, stuck_volumes):
    wait_for(lambda: len(cloud.attacher.refused_at), stuck_volumes, timeout=120)
    for node in nodes:
        node.write_count(0, cloud.driver)


def left_alone(cloud):
    return {name: message.partition("left alone: ")[2] for name, message in cloud.events("NotRescued")}


def owner(kind, api_version, name="db"):
    return {"apiVersion": api_version, "kind": kind, "name": name, "uid": f"uid-of-{kind}"}


@pytest.mark.parametrize("count", [6, pytest.param(50, marks=pytest.mark.slow)])
def test_with_a_distant_api_server_every_node_is_rescued_with_two_writes(attaching_lab, count):
    cloud = Cloud(attaching_lab)
    nodes = [full_node(cloud) for _ in range(count)]
    for number, node in enumerate(nodes):
        cloud.workload("ReplicaSet", f"web{number}", node)
    close(cloud, nodes, count)
    cloud.node()

    start_rescue(attaching_lab, round_trip=0.1)
    started = time.monotonic()
    wait_for(lambda: len(cloud.events("Rescued")), count, timeout=30, interval=0.5)
    print(f"{count} were evicted in {time.monotonic() - started:.1f} s")
    wait_for(lambda: [node.taints() for node in nodes], [[]] * count, interval=0.5)
    writes = Counter(
        entry["objectRef"]["name"]
        for entry in cloud.requests("volume-limits-controller")
        if entry["verb"] == "patch"
        and entry["objectRef"]["resource"] == "nodes"
        and entry["responseStatus"]["code"] == 200
    )
    assert ([writes[node.name] for node in nodes], len(cloud.evictions())) == ([2] * count, count)


def test_a_pod_that_its_owner_would_not_make_again_as_it_is_stays(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    node = cloud.node(holds=1)
    cloud.workload("StatefulSet", "ordered", node, replicas=2)
    wait_for(lambda: len(cloud.attacher.refused_at), 1)
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    lab.api.patch(f"{cloud.pods_path}/ordered-0/status", unready, STRATEGIC)
    held_back = cloud.workload("StatefulSet", "held", node, updateStrategy={"type": "OnDelete"})
    cloud.workload("StatefulSet", "plain", node)
    cloud.bare_pod("odd", node, owner=owner("ReplicaSet", "apps/v1", "a%b"))
    cloud.bare_pod("backup", node, owner=owner("DataUpload", "velero.io/v2alpha1"))
    cloud.bare_pod("listed", node, owner=owner("Database", "example.com/v1"))
    cloud.bare_pod("vouched", node, {"volumelimits.io/rescue": "true"}, owner("Cache", "example.com/v1"))
    cloud.bare_pod("kafka", node, owner=owner("StrimziPodSet", "core.strimzi.io/v1beta2"))
    close(cloud, [node], 8)
    lab.api.patch(chart.path_of(held_back) + "/held", {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})
    cloud.node()

    def advice():
        problems = json.loads(lab.cli("status", "-ojson").stdout)["problems"]
        return {problem["subject"].rpartition("/")[2]: problem["message"] for problem in problems}

    assert "First free a slot" in advice()["listed"]
    values = {"rescue": {"owners": ["Database.example.com"]}}
    lab.apply(*chart.render(values, "--show-only=templates/owners.yaml"))
    told = advice()
    assert ("kubectl delete" in told["listed"], "kubectl delete" in told["backup"]) == (True, False)
    assert told["backup"].endswith(
        "DataUpload.velero.io db. If you delete the pod, its work may be lost: the backup may fail"
    )

    start_rescue(lab, "--rescue-owner=Database.example.com")
    wait_for(cloud.evictions, ["kafka", "listed", "plain-0", "vouched"])
    expected = {
        "ordered-1": "would wait for ordered-0, which is not ready",
        "held-0": "would be another revision",
        "odd": "no object can have the name of its owner",
        "backup": "the backup may fail",
    }
    wait_for(lambda: [name for name, why in expected.items() if why not in left_alone(cloud).get(name, "")], [])
    assert cloud.requests("/replicasets/a%") == []


def test_a_pod_stays_where_pod_security_would_refuse_its_replacement(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    node = full_node(cloud)
    cloud.workload("StatefulSet", "db", node)
    wait_for(lambda: len(cloud.attacher.refused_at[cloud.volume_of("v0-db-0")]) > 1)  # Timestamps are in seconds.
    close(cloud, [node], 1)
    cloud.node()
    level = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    lab.api.patch(f"{NAMESPACES}/{cloud.namespace}", level)
    start_rescue(lab)
    wait_for(lambda: "Pod Security" in left_alone(cloud).get("db-0", ""))
    assert cloud.evictions() == []


@pytest.mark.slow
def test_a_replacement_that_does_not_come_is_reported_and_stops_its_owners_evictions(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    node, kafka = full_node(cloud), owner("StrimziPodSet", "core.strimzi.io/v1beta2", "kafka")
    pods = [cloud.bare_pod(name, node, owner=kafka) for name in ("kafka-0", "kafka-1")]
    close(cloud, [node], 2)
    cloud.node()
    leader = start_rescue(lab, "--rescue-node-cap=1").leader()
    wait_for(lambda: leader.metric("rescue_replacements_missing"), 1, timeout=180, interval=1)
    assert wait_for(lambda: [name for name, _ in cloud.events("ReplacementMissing")]) == ["kafka"]
    assert leader.metric("rescue_pods_left_alone", reason="ReplacementMissing") == 1
    assert len(cloud.evictions()) == 1

    cloud.bare_pod("kafka-2", cloud.node(), owner=kafka)
    wait_for(cloud.evictions, list(map(name_of, pods)))


@pytest.mark.slow
def test_a_history_from_the_future_holds_rescue_up_for_a_minute_at_most(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    node = full_node(cloud)
    cloud.workload("StatefulSet", "db", node)
    start_rescue(lab)
    evictions = [{"node": node.name, "time": time.time() + 86400}] * 5
    lab.api.patch(HISTORY, {"data": {"rescues.json": json.dumps({"version": 1, "evictions": evictions})}})
    close(cloud, [node], 1)
    cloud.node()
    wait_for(lambda: "limit of evictions a minute" in left_alone(cloud).get("db-0", ""))
    wait_for(cloud.evictions, ["db-0"], timeout=75, interval=1)
