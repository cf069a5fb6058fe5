"""The verdict of a drain: what newer schedulers check, what the scheduler overlooks, and plenty of room."""

import json
import random

import pytest

from nodeagent.base.names import HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, ZONE_LABEL
from nodeagent.fleet.model.nodes import OPENSHIFT_LABEL
from nodeagent.fleet.reports.fit import plan_drain, try_each
from nodeagent.fleet.reports.outlook import outlook_for
from nodeagent.fleet.scheduling import order
from nodeagent.fleet.scheduling.placement import Move
from nodeagent.kube.saved.kinds import SAVED_KINDS
from nodeagent.kube.saved.redaction import Redactor
from tests.lab.pod_specs import GPU, away_from, beside, container, spread_of
from tests.lab.random_manifests import storage_class
from tests.lab.saving import report_from
from tests.lab.workloads import CLAIM_SPEC, claim_object, pod_object
from tests.unit.fitting import drained, fleet, node, pod, saved
from tests.unit.helpers import cli

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available"}
RESTARTS_ALL = "RestartAllContainersOnContainerExits"


def having(objects, part, **fields):
    """Adds the fields to that part of the first object."""
    objects[0][part] = objects[0].get(part, {}) | fields
    return objects


def waiting(name, **spec):
    return having(pod(name, None, **spec), "status", phase="Pending", conditions=[UNSCHEDULABLE])


def with_a_gpu(name):
    return having(pod(name, "a"), "spec", containers=[container(gpus=1)])


def restarting_all():
    rules = [{"action": "RestartAllContainers"}]
    return having(pod("db", "a"), "spec", containers=[container() | {"restartPolicyRules": rules}])


def resized(reason="", **status):
    objects = pod("big", "b", 0, resources={"requests": {"cpu": status.pop("wanted", "1")}})
    condition = {"type": "PodResizePending" if reason else "PodResizeInProgress", "status": "True", "reason": reason}
    return having(objects, "status", conditions=[condition], **status)


def sharing(cpu="0", **spec):
    first, second = pod("db", "a", cpu=cpu), pod("backup", "a", 0, cpu=cpu, **spec)
    return first + having(second, "spec", volumes=first[0]["spec"]["volumes"])


def of_type(name, slots):
    objects = node(name, slots=slots)
    objects[0]["metadata"]["labels"][INSTANCE_TYPE_LABEL] = "m5.large"
    return objects


SERVED = {"extendedResourceClaimStatus": {"requestMappings": [{"resourceName": GPU}]}}
DEVICE_CLASS = {"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {"extendedResourceName": GPU}}
NO_DRIVER = [node("c")[0], {"kind": "CSINode", "metadata": {"name": "c"}}]
EMPTY_SPREAD = [spread_of("db") | {"labelSelector": {}}]
# Each has what stands beside the nodes a and b, the verdict, and what decides or is not judged.
CASES = {
    "room": ([pod("db", "a")], "fits", ""),
    "no room for a pod with no volume": ([pod("web", "a", 0, cpu="5")], "doesNotFit", "cpu"),
    "no node has the device": ([with_a_gpu("db")], "doesNotFit", GPU),
    "DRA has served the device": ([having(with_a_gpu("db"), "status", **SERVED)], "mayFit", "resource claims"),
    "a DeviceClass serves it": ([with_a_gpu("db"), [DEVICE_CLASS]], "mayFit", "resource claims"),
    "a pod has yet to shrink": (
        [pod("db", "a", cpu="2"), resized(resources={"requests": {"cpu": "3"}})],
        "doesNotFit",
        "cpu",
    ),
    "a pod is allocated more": (
        [pod("db", "a", cpu="2"), resized(allocatedResources={"cpu": "3"})],
        "doesNotFit",
        "cpu",
    ),
    "a pod can never grow": (
        [pod("db", "a", cpu="2"), resized("Infeasible", wanted="9", allocatedResources={"cpu": "1"})],
        "fits",
        "",
    ),
    "another node declares the feature": (
        [restarting_all(), having(node("c"), "status", declaredFeatures=[RESTARTS_ALL])],
        "fits",
        "",
    ),
    "only a full one does": (
        [restarting_all(), having(node("c", slots=0), "status", declaredFeatures=[RESTARTS_ALL])],
        "doesNotFit",
        "slots",
    ),
    "only its own does": (
        [restarting_all(), having(node("a"), "status", declaredFeatures=[RESTARTS_ALL])],
        "doesNotFit",
        "nodeFeatures",
    ),
    "no node declares it": ([restarting_all()], "mayFit", RESTARTS_ALL),
    "a nominated pod has the slots": (
        [pod("db", "a"), having(waiting("urgent", volumes=4), "status", nominatedNodeName="b")],
        "doesNotFit",
        "slots",
    ),
    "a waiting pod may take them": ([pod("db", "a"), waiting("late", volumes=4)], "mayFit", "shop/late"),
    "a waiting pod may take the CPU": (
        [pod("db", "a", cpu="1"), waiting("late", volumes=0, cpu="4")],
        "mayFit",
        "shop/late",
    ),
    "there is room for that too": ([pod("db", "a"), waiting("late", volumes=3)], "fits", ""),
    "a gang": ([pod("db", "a", schedulingGroup={"podGroupName": "g"})], "mayFit", "scheduling group"),
    "a spread of every pod": ([pod("db", "a", topologySpreadConstraints=EMPTY_SPREAD)], "mayFit", "1.38"),
    "one node for a shared claim": ([sharing()], "fits", ""),
    "no node for both": ([sharing("3"), node("c")], "doesNotFit", "sharedClaim"),
    "the scheduler may part them": ([sharing(), node("c")], "mayFit", "ReadWriteOnce"),
    "an affinity keeps them together": ([sharing(affinity=beside("db")), node("c")], "fits", ""),
    "a node lacks the CSI driver": ([pod("db", "a"), NO_DRIVER], "mayFit", "does not run"),
    "the order decides": ([pod("big", "a", 4), pod("small", "a"), node("c", slots=1)], "mayFit", ""),
    "preemption may help": ([pod("db", "a", cpu="3", priority=1), pod("web", "b", 0, cpu="2")], "mayFit", "preemption"),
}


@pytest.mark.parametrize(("parts", "verdict", "cause"), CASES.values(), ids=CASES)
def test_a_drains_verdict(parts, verdict, cause):
    answer = drained(node("b"), *parts)
    assert answer["verdict"] == verdict
    assert cause in str(answer["decidedBy"] if verdict == "doesNotFit" else answer["notJudged"])


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"placementPolicy": {"mode": "Tight"}}, "spec.placementPolicy"),
        ({"affinity": {"rackAffinity": {}}}, "spec.affinity.rackAffinity"),
        ({"affinity": away_from("web", matchNodeKeys=["a"])}, "IgnoredDuringExecution.matchNodeKeys"),
        ({"tolerations": [{"key": "a", "expression": "true"}]}, "spec.tolerations.expression"),
        ({"containers": [container() | {"deviceRules": [1]}]}, "spec.containers.deviceRules"),
    ],
)
@pytest.mark.parametrize(("slots", "is_dumped"), [(0, False), (1, False), (1, True)])
def test_a_field_of_a_later_release_is_not_judged(tmp_path, spec, field, slots, is_dumped):
    whole, *storage = having(pod("db", "a"), "spec", **spec)
    item = Redactor().redacted(SAVED_KINDS["Pod"], whole) if is_dumped else whole
    path = saved(tmp_path, node("a"), node("b", slots=slots), [item, *storage])
    for question in (["--drain", "a"], ["--each=node"]):
        answer = report_from(path, "fit", *question)
        (doubt,) = (each for each in answer["notJudged"] if each["mayChangeVerdict"])
        assert (answer["verdict"], doubt["pods"], field in doubt["what"]) == ("mayFit", ["shop/db"], True)


@pytest.mark.parametrize(
    ("count", "volumes", "verdict", "doubt"),
    [(25, 23, "fits", ""), (25, 25, "mayFit", "interfaces"), (39, 27, "doesNotFit", ""), (39, 20, "fits", "")],
)
def test_with_no_agent_the_table_bounds_the_count(tmp_path, count, volumes, verdict, doubt):
    answer = report_from(
        saved(tmp_path, node("a"), of_type("b", count), pod("db", "a", volumes)), "fit", "--drain", "a"
    )
    assert (answer["verdict"], doubt in str(answer["notJudged"])) == (verdict, True)


def test_the_scheduler_may_overfill_a_node_whose_count_is_too_high(tmp_path):
    path = saved(tmp_path, node("a"), of_type("b", 39), pod("full", "b", 26), node("c"), pod("db", "a"))
    answer = report_from(path, "fit", "--drain", "a")
    assert (answer["verdict"], answer["unplaced"], "overfills" in str(answer["notJudged"])) == ("mayFit", [], True)


@pytest.mark.parametrize(
    ("slots", "flags", "status"),
    [(5, [], 0), (1, [], 1), (1, ["--allow-uncertain"], 0), (1, ["--exit-code=3"], 3), (0, ["--allow-uncertain"], 1)],
)
@pytest.mark.parametrize("question", [["--drain", "a"], ["--each=node"]])
def test_only_fits_exits_with_0(tmp_path, question, slots, flags, status):
    path = saved(tmp_path, node("a"), node("b"), node("c", slots=slots), pod("big", "a", 4), pod("small", "a"))
    done = cli("fit", *question, *flags, f"--from={path}")
    assert (done.exit_code, done.stdout.partition(":")[0]) == (status, {5: "fits", 1: "mayFit", 0: "doesNotFit"}[slots])


@pytest.mark.parametrize(("labels", "nodes"), [({}, 1), ({OPENSHIFT_LABEL: "rhcos"}, 0)])
def test_openshift_counts_a_leftover_attachment_before_1_32(tmp_path, labels, nodes):
    old = having(node("a", slots=1), "status", nodeInfo={"kubeletVersion": "v1.31.14"})
    old[0]["metadata"]["labels"] |= labels
    _, volume, claim = pod("gone", "a")
    spec = {
        "attacher": "ebs.csi.aws.com",
        "nodeName": "a",
        "source": {"persistentVolumeName": volume["metadata"]["name"]},
    }
    leftover = {"kind": "VolumeAttachment", "metadata": {"name": "left"}, "spec": spec}
    answer = report_from(saved(tmp_path, old, [volume, claim, leftover], waiting("db")), "explain", "pod/shop/db")
    assert len(answer["destinations"]) == nodes


@pytest.mark.parametrize(("owner", "nodes"), [("own", 1), ("another", 0)])
def test_an_ephemeral_volume_needs_a_claim_that_its_pod_owns(tmp_path, owner, nodes):
    scratch = pod_object("shop", "db", [{"ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC}}}])
    scratch["metadata"] |= {"uid": "own", "creationTimestamp": "2026-01-01T00:00:00Z"}
    claim = claim_object("shop", "db-v0", storageClassName="late")
    claim["metadata"] |= {
        "ownerReferences": [{"uid": owner, "controller": True}],
        "creationTimestamp": "2026-01-02T00:00:00Z",
    }
    path = saved(tmp_path, node("a"), having([scratch, claim], "status", phase="Pending", conditions=[UNSCHEDULABLE]))
    answer = json.loads(cli("explain", "pod/shop/db", "-ojson", f"--from={path}").stdout)
    given = fleet(node("a"), [scratch, claim, storage_class("late")])
    outlook = outlook_for(given, given.snapshot.pods["shop/db"])
    assert (len(outlook.destinations), "does not own" in answer["cause"]) == (nodes, not nodes)


def half_empty_fleet(seed):
    """36 nodes in three zones, about half full of workloads whose terms are common in charts."""
    rng, zones = random.Random(seed), ("north", "south", "east")
    parts = [node(f"{zone}{number}", zone, slots=25, cpu="16") for zone in zones for number in range(12)]
    by_node = spread_of("", HOSTNAME_LABEL, nodeTaintsPolicy="Honor", maxSkew=2)
    for app in (f"app{letter}{other}" for letter in "abcdefgh" for other in "abcdefgh"):
        by_zone, apart = spread_of(app), {"affinity": away_from(app)}
        replicas, volumes, spec = rng.choice(
            [
                (3, 1, {"affinity": away_from(app, ZONE_LABEL)}),
                (6, 1, apart | {"topologySpreadConstraints": [by_zone]}),
                (6, 0, {"topologySpreadConstraints": [by_zone, by_node | {"labelSelector": by_zone["labelSelector"]}]}),
                (3, 0, {"affinity": away_from(app, ZONE_LABEL)}),
                (3, 0, {"affinity": beside(app, ZONE_LABEL)}),
                (6, 2, apart),
                (9, 0, {}),
            ]
        )
        cpu, numbers = rng.choice(["100m", "500m", "1", "2"]), rng.sample(range(12), replicas)
        for index, number in enumerate(numbers):
            zone = zones[index % 3]
            parts.append(pod(f"{app}{index}", f"{zone}{number}", volumes, zone, cpu=cpu, **spec))
    return fleet(*parts)


@pytest.mark.parametrize("seed", range(5))
def test_plenty_of_room_is_proved_with_no_search(monkeypatch, seed):
    monkeypatch.setattr(order, "MOST_PODS", 0)
    given = half_empty_fleet(seed)
    assert try_each(given, "node", given.nodes).outcomes == {}
    assert plan_drain(given, Move(["north0", "south0", "east0"])).verdict == "fits"
