"""What the commands and rescue say where slots are free, but only on nodes that would not take the pod."""

import json

import pytest

from nodeagent.base.names import EBS, ZONE_LABEL
from nodeagent.base.objects import key_of, name_of
from nodeagent.kube.api import STRATEGIC
from tests.lab.draining import fit, judged
from tests.lab.golden import assert_golden
from tests.lab.pod_specs import away_from, container, requiring
from tests.lab.waiting import wait_for
from tests.lab.workloads import pod_object

READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
STORAGE = ("persistentvolumeclaims", "persistentvolumes", "storageclasses", "volumeattachments")
POOL = "eks.amazonaws.com/nodegroup"


def zonal_claim(workloads, zone):
    topology = {"nodeAffinity": {"required": requiring(ZONE_LABEL, "In", zone)}}
    return workloads.claim(source={"csi": {"driver": EBS, "volumeHandle": workloads.lab.unique("disk")}} | topology)


def running(workloads, name, volumes, app, node, **spec):
    lab = workloads.lab
    pod = lab.apply(pod_object(workloads.namespace, name, volumes, app, nodeName=node, **spec))
    lab.api.patch(f"{workloads.pods_path}/{name}/status", READY, STRATEGIC)
    return pod


def add_budget(workloads, name, app, **spec):
    metadata, selector = {"name": name, "namespace": workloads.namespace}, {"matchLabels": {"app": app}}
    created = workloads.lab.create("policy/v1", "PodDisruptionBudget", metadata, spec={"selector": selector, **spec})
    return f"/apis/policy/v1/namespaces/{workloads.namespace}/poddisruptionbudgets/{name_of(created)}"


def test_the_text_of_each_question(lab):
    """Two zones have two nodes each. Three databases have a pod on each node of one zone."""
    shop = lab.namespace("store")
    for name, zone, apps in (("db-1", "1a", "abc"), ("db-2", "1a", "a"), ("db-3", "1b", "bc"), ("db-4", "1b", "")):
        zone, resources = f"us-east-{zone}", {"cpu": "16", "memory": "64Gi"}
        lab.node({ZONE_LABEL: zone, POOL: "db"}, name=name, resources=resources).set_entry(EBS, 4)
        for app in ({"a": "pg", "b": "kafka", "c": "redis"}[letter] for letter in apps):
            spec = {"affinity": away_from(app), "containers": [container(cpu="2", memory="8Gi")]}
            running(shop, f"{app}-{name[-1]}", [zonal_claim(shop, zone)], app, name, **spec)
    add_budget(shop, "kafka", "kafka", maxUnavailable=0)
    only_slows = add_budget(shop, "redis", "redis", maxUnavailable=1)
    lab.api.patch(f"{only_slows}/status", {"status": {"disruptionsAllowed": 1}})

    def shown(*arguments):
        return lab.cli(*arguments, check=False).stdout

    assert_golden("fit-drain.txt", shown("fit", "--drain", "db-1"))
    assert_golden("fit-each.txt", shown("fit", "--each", "node"))
    whole_pool = ("--drain", "-l", f"{POOL}=db", "--add-like", "db-1", "--slots", "2")
    assert_golden("fit-add-like.txt", text := shown("fit", *whole_pool))
    budgets = {each["budget"]: each["blocks"] for each in fit(lab, *whole_pool)["disruptionBudgets"]}
    assert budgets == {"store/kafka": True, "store/redis": False}
    assert {name: f"{name} allows" in text for name in budgets} == budgets
    assert_golden("fit-volumes.txt", shown("fit", "--volumes=2", f"--driver={EBS}", "--by=zone"))
    assert_golden("status-by-pool.txt", shown("status", "--by", "pool").rpartition("\n\n")[2])

    assert fit(lab, "--drain", "db-1")["decidedBy"] == {"store/pg-1": ["podAntiAffinity"]}
    assert fit(lab, "--each=node")["cannotLose"] == ["db-1", "db-2"]
    assert fit(lab, "--each=node", "-l", f"{ZONE_LABEL}=us-east-1b")["cannotLose"] == []
    assert fit(lab, "--each=zone")["cannotLose"] == ["us-east-1a", "us-east-1b"]
    without_new_rights = lab.reader("nodes", "csinodes", "pods", *STORAGE)
    (not_judged,) = fit(lab, "--drain", "db-3", kubeconfig=without_new_rights)["notJudged"]
    assert not_judged["what"].startswith("PodDisruptionBudgets")


def test_a_zone_is_short_of_slots_though_a_node_there_has_some(lab):
    workloads, nodes = lab.workloads, [lab.node({ZONE_LABEL: zone}) for zone in "aab"]
    for node, app in zip(nodes, ("other", "pg", "other"), strict=True):
        node.set_entry(EBS, 1 if node is nodes[0] else 9)
        running(workloads, node.name, [workloads.claim()], app, node.name)
    lab.workloads.wait_until_refused(nodes[0], 1)
    pod = judged(lab, workloads.pod([zonal_claim(workloads, "a")], app="pg", affinity=away_from("pg")))
    greedy = judged(lab, workloads.pod([zonal_claim(workloads, "b")], containers=[container(cpu="65")]))
    assert ("nodeName" in pod["spec"], "nodeName" in greedy["spec"]) == (False, False)

    problems = json.loads(lab.cli("audit", "-ojson").stdout)["problems"]
    messages = {each["subject"]: each["message"] for each in problems if each["kind"] == "PodFitsNowhere"}
    assert "every node in a that has the slots is ruled out by pod anti-affinity" in messages[f"pod/{key_of(pod)}"]
    explained = [json.loads(lab.cli("explain", f"pod/{key_of(each)}", "-ojson").stdout) for each in (pod, greedy)]
    assert [(each["kind"], each["decidedBy"], each["destinations"]) for each in explained] == [
        ("PodFitsNowhere", ["slots", "podAntiAffinity"], []),
        (None, ["cpu"], []),
    ]
    assert f"pod/{key_of(greedy)}" not in messages


@pytest.mark.slow
def test_the_budgets_that_are_named_are_those_that_refuse_an_eviction(own_lab):
    lab, workloads = own_lab, own_lab.workloads
    lab.plane.start_controller_manager("disruption")
    leaving, staying = lab.node(), lab.node()
    least = {"strict": 3, "loose": 1, "slow": 2, "twice": 0, "sick": 1, "lenient": 3, "gone": 3}
    for app in least:
        for number, node in enumerate((leaving, leaving, staying)):
            running(workloads, f"{app}-{number}", [], app, node.name)
    for name in ("sick-0", "sick-1", "lenient-0", "lenient-1", "gone-0", "gone-1"):
        unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        lab.api.patch(f"{workloads.pods_path}/{name}/status", unready, STRATEGIC)
    policies = {"lenient": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}
    paths = [add_budget(workloads, app, app, minAvailable=least[app], **policies.get(app, {})) for app in least]
    paths.append(add_budget(workloads, "twice-more", "twice", minAvailable=0))
    wait_for(lambda: [lab.api.get(path)["status"]["currentHealthy"] for path in paths], [3, 3, 3, 3, 1, 1, 1, 3])

    answer = fit(lab, "--drain", leaving.name)
    named = {each["budget"].partition("/")[2]: each["blocks"] for each in answer["disruptionBudgets"]}
    assert named == {"strict": True, "twice": True, "twice-more": True, "gone": True, "slow": False}

    def evict(name):
        return lab.plane.kubectl(
            "drain", leaving.name, f"--pod-selector=app={name}", "--force", "--timeout=2s", check=False
        ).returncode

    assert {app for app in least if evict(app)} == named.keys() - {"twice-more"}


def test_room_that_the_scheduler_keeps_for_a_nominated_pod_is_no_room(lab):
    workloads, leaving, other = lab.workloads, lab.node(), lab.node()
    lab.create("scheduling.k8s.io/v1", "PriorityClass", {"name": workloads.namespace}, value=1000)
    workloads.pod([], nodeName=other.name, containers=[container(cpu="1")], terminationGracePeriodSeconds=999)
    urgent = workloads.pod([], other, containers=[container(cpu="64")], priorityClassName=workloads.namespace)
    path = f"{workloads.pods_path}/{name_of(urgent)}"
    wait_for(lambda: lab.api.get(path)["status"].get("nominatedNodeName"), other.name)
    asks = {"containers": [container(cpu="2")]}
    database = workloads.pod([workloads.claim()], nodeName=leaving.name, **asks)
    assert fit(lab, "--drain", leaving.name)["decidedBy"] == {key_of(database): ["cpu"]}
    assert "Insufficient cpu" in str(judged(lab, workloads.pod([], other, **asks))["status"])
