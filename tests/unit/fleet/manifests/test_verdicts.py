"""`fit -f` on small saved clusters: what each kind of workload needs, and what would go wrong."""

import copy
import json

import pytest

from nodeagent.base.names import EBS, HOSTNAME_LABEL, MODE_ANNOTATION, ZONE_LABEL
from nodeagent.fleet.manifests.changes import MOST_PODS
from nodeagent.fleet.model.storage import NO_PROVISIONER
from tests.lab.pod_specs import away_from, container, spread_of
from tests.lab.quota import SLOTS, scope
from tests.lab.random_manifests import AT_ONCE, changed, claim, resource_quota, scaled, storage_class, workload
from tests.lab.workloads import claim_object, volume_object
from tests.unit.fitting import fit_of, node, pod


def asking(cpu, **spec):
    return {"containers": [container(cpu=cpu)], **spec}


def database(replicas=3, pod_spec=None, **claim_fields):
    return workload("StatefulSet", "db", pod_spec, [claim("data", **claim_fields)], replicas=replicas)


def web(replicas=1, cpu="1", claims=(), **spec):
    return workload("Deployment", "web", asking(cpu), claims, replicas=replicas, **spec)


def named(api_version, kind, name="own", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def in_shop(*items):
    return [item | {"metadata": item["metadata"] | {"namespace": "shop"}} for item in items]


def running(item, *nodes, with_object=True):
    """The objects of a workload whose pods are on those nodes. Its claims are bound, in the zone north."""
    name, template, objects = item["metadata"]["name"], item["spec"]["template"], in_shop(item) if with_object else []
    is_a_set = item["kind"] == "StatefulSet"
    owner = (
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name}
        if is_a_set
        else {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-h"}
    )
    for number, on in enumerate(nodes):
        spec = copy.deepcopy(template["spec"]) | {"nodeName": on}
        if is_a_set:
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}-{number}"}}]
        labels = template["metadata"]["labels"] | {"controller-revision-hash" if is_a_set else "pod-template-hash": "h"}
        metadata = {"name": f"{name}-{number}", "labels": labels, "ownerReferences": [owner | {"controller": True}]}
        objects += in_shop({"kind": "Pod", "metadata": metadata, "spec": spec})
        for source in spec["volumes"]:
            _, volume, bound = pod("", on, zone="north")
            objects += [volume, *in_shop(bound | {"metadata": {"name": source["persistentVolumeClaim"]["claimName"]}})]
    return objects


def limit_range(**limit):
    return named("v1", "LimitRange", spec={"limits": [{"type": "Container"} | limit]})


def cron_job(**spec):
    job = workload("Job", "nightly", asking("3"), parallelism=2)
    return named("batch/v1", "CronJob", spec={"jobTemplate": {"spec": job["spec"]}, **spec})


def hook(when, item):
    return item | {"metadata": item["metadata"] | {"annotations": {"helm.sh/hook": when}}}


def rolling_out(objects):
    objects[0]["status"] = {"observedGeneration": 2, "replicas": 1, "updatedReplicas": 0}
    return objects


def stuck(objects):
    objects[1]["metadata"]["creationTimestamp"], objects[1]["status"] = "2026-01-01T00:00:00Z", {"phase": "Pending"}
    objects[0]["metadata"]["creationTimestamp"] = "2026-01-02T00:00:00Z"
    return objects


def with_spec(item, **fields):
    return item | {"spec": item["spec"] | fields}


A, B, SOUTH = node("a"), node("b"), node("c", "south")
LIMITED = {"containers": [{"name": "main", "image": "none", "resources": {"limits": {"cpu": "3"}}}]}
ON_THE_HOST = {"hostNetwork": True, "containers": [container() | {"ports": [{"containerPort": 80}]}]}
SANDBOX = named("node.k8s.io/v1", "RuntimeClass", overhead={"podFixed": {"cpu": "3"}})
AUTOSCALER = named(
    "autoscaling/v2",
    "HorizontalPodAutoscaler",
    spec={"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 6},
)
DATA, STATIC = claim("data"), storage_class("static", provisioner=NO_PROVISIONER)
WITH_DATA = web(claims=[DATA])
APART = workload("Deployment", "web", {"affinity": away_from("web")})
FREE_VOLUME = volume_object("free", {"nfs": {}, "storageClassName": "static"})
SHARED_VOLUME = volume_object("shared", {"storageClassName": "late", "accessModes": ["ReadWriteMany"]})
WARNING_QUOTA = resource_quota({SLOTS: "2"}) | {"metadata": {"name": "slots", "annotations": {MODE_ANNOTATION: "warn"}}}
MIGRATION = workload("Job", "migrate", asking("3"))
STARTED = {"startTime": "2026-01-01T00:00:00Z"}
NAMELESS = MIGRATION | {"metadata": {"generateName": "migrate-"}}
LIMITED_AS_A_WHOLE = {"resources": {"limits": {"cpu": "9"}}, "initContainers": [container("init", cpu="1")]}
TWO_SPREADS = {"topologySpreadConstraints": [spread_of("db"), spread_of("db", HOSTNAME_LABEL)]}
THIRTY_NODES = [node(f"{zone}{number}", zone, slots=40) for zone in "abc" for number in range(10)]
OF_A_CLASS = "late.storageclass.storage.k8s.io/persistentvolumeclaims"

# Each has the manifests, the cluster, the verdict, how many pods wait, and a word of the answer.
NEW = {
    "room": ([database(4)], [A], "fits", 0, '"new"'),
    "slots": ([database(6)], [A], "doesNotFit", 2, "room for 4 replicas"),
    "no replicas": ([database(0)], [A], "fits", 0, '"pods": 0'),
    "a limit is the request": ([database(2, LIMITED)], [A], "doesNotFit", 1, "too little cpu"),
    "a LimitRange's default": ([database(2)], [A, in_shop(limit_range(default={"cpu": "3"}))], "doesNotFit", 1, "cpu"),
    "a LimitRange's bound": (
        [limit_range(max={"cpu": "2"}), database(1, LIMITED)],
        [A],
        "doesNotFit",
        1,
        "at most 2 of cpu",
    ),
    "the host's network": ([database(2, ON_THE_HOST)], [A], "doesNotFit", 1, "hostPorts"),
    "overhead": ([database(2, {"runtimeClassName": "own"})], [A, [SANDBOX]], "doesNotFit", 1, "cpu"),
    "no such PriorityClass": (
        [database(1, {"priorityClassName": "high"})],
        [A],
        "doesNotFit",
        1,
        "high does not exist",
    ),
    "it may preempt": (
        [named("scheduling.k8s.io/v1", "PriorityClass", value=9), database(1, asking("3", priorityClassName="own"))],
        [A, pod("low", "a", cpu="3")],
        "mayFit",
        1,
        "preemption",
    ),
    "a Job's parallelism": (
        [workload("Job", "job", asking("1"), parallelism=9, completions=5)],
        [A],
        "doesNotFit",
        1,
        "job/shop/job",
    ),
    "a CronJob": ([cron_job()], [A], "doesNotFit", 1, "cronjob/shop/own"),
    "a suspended CronJob": ([cron_job(suspend=True)], [A], "fits", 0, ""),
    "an autoscaler's minimum": ([web(), AUTOSCALER], [A], "doesNotFit", 2, ""),
    "a class of one zone": (
        [storage_class("z", zone="south"), database(5, class_name="z")],
        [A, SOUTH],
        "doesNotFit",
        1,
        "in south",
    ),
    "any zone has room": ([database(4, class_name="now")], [A, SOUTH, [storage_class("now", AT_ONCE)]], "fits", 0, ""),
    "the provisioner's zone decides": (
        [database(5, class_name="now")],
        [A, SOUTH, [storage_class("now", AT_ONCE)]],
        "mayFit",
        0,
        "binds at once",
    ),
    "a full zone holds spread back": (
        [database(30, {"topologySpreadConstraints": [spread_of("db")]})],
        [node("a", slots=40), SOUTH],
        "doesNotFit",
        21,
        "topologySpread",
    ),
    "no such class": ([database(2, class_name="gp9")], [A], "doesNotFit", 2, '"classMissing"'),
    "no such claim": ([WITH_DATA], [A], "doesNotFit", 1, "It does not exist"),
    "no such driver": (
        [storage_class("pd", provisioner="pd.csi.storage.gke.io"), database(1, class_name="pd")],
        [A],
        "doesNotFit",
        1,
        "DriverMissing",
    ),
    "too few static volumes": (
        [STATIC, FREE_VOLUME, database(2, class_name="static")],
        [A],
        "doesNotFit",
        1,
        "noVolumeLeft",
    ),
    "a static volume may do": (
        [STATIC, FREE_VOLUME, database(1, class_name="static")],
        [A],
        "mayFit",
        0,
        "free PersistentVolume",
    ),
    "the storage may be full": (
        [database()],
        [A, [named("storage.k8s.io/v1", "CSIDriver", EBS, spec={"storageCapacity": True})]],
        "mayFit",
        0,
        "has space",
    ),
    "the next rollout": ([DATA, WITH_DATA], [A, B], "fits", 0, "RolloutWillHang"),
    "replicas share a claim": ([DATA, scaled(WITH_DATA, 2)], [A, B], "doesNotFit", 0, "VolumeHeldByPod"),
    "on the only node": ([DATA, scaled(WITH_DATA, 2)], [A], "fits", 0, ""),
    "a claim for one pod": (
        [claim("data", mode="ReadWriteOncePod"), scaled(WITH_DATA, 2)],
        [A],
        "doesNotFit",
        1,
        "VolumeHeldByPod",
    ),
    "a disk for many": ([claim("data", mode="ReadWriteMany"), WITH_DATA], [A], "mayFit", 0, "for many nodes"),
    "a misspelt provisioner": (
        [storage_class("t", provisioner="ebs.csi.aws.co"), database(9, class_name="t")],
        [A],
        "mayFit",
        0,
        "ebs.csi.aws.co exists",
    ),
    "a claim with a selector": ([with_spec(DATA, selector={}), WITH_DATA], [A], "mayFit", 0, "claim's selector"),
    "a new VolumeAttributesClass": (
        [with_spec(DATA, volumeAttributesClassName="gold"), WITH_DATA],
        [A],
        "mayFit",
        0,
        "gold exists",
    ),
    "another claim's volume": (
        [with_spec(DATA, volumeName="free"), WITH_DATA],
        [A, [FREE_VOLUME, claim_object("bank", "own", "free")]],
        "doesNotFit",
        1,
        "bank/own",
    ),
    "a hook ends first": ([hook("pre-install", MIGRATION), web(cpu="3")], [A], "fits", 0, "job/shop/migrate"),
    "a later hook does not": ([hook("post-install", MIGRATION), web(cpu="3")], [A], "doesNotFit", 1, "cpu"),
    "a hook that is too large": (
        [hook("pre-install", with_spec(MIGRATION, parallelism=2)), web()],
        [A],
        "doesNotFit",
        1,
        "cpu",
    ),
    "generated names": ([NAMELESS, NAMELESS], [A], "doesNotFit", 1, "cpu"),
    "a pod's limit is not its request": ([database(1, LIMITED_AS_A_WHOLE)], [A], "fits", 0, ""),
    "a misplaced field": ([with_spec(web(), nodeSelector={"a": "b"})], [A], "mayFit", 0, "spec.nodeSelector"),
    "two spreads, and plenty of room": ([database(30, TWO_SPREADS)], THIRTY_NODES, "fits", 0, ""),
    "a claim for many": (
        [claim("data", mode="ReadWriteMany"), scaled(WITH_DATA, 6)],
        [A, B, [SHARED_VOLUME]],
        "fits",
        0,
        '"warnings": []',
    ),
    "an operator's object": ([named("postgresql.cnpg.io/v1", "Cluster")], [A], "mayFit", 0, "cluster/shop/own"),
    "a DaemonSet": ([web() | {"kind": "DaemonSet"}], [A], "mayFit", 0, "daemonset/shop/web"),
    "a field of a later release": (
        [database(1, {"placementPolicy": "Tight"})],
        [A],
        "mayFit",
        0,
        "spec.placementPolicy",
    ),
}
PRESENT = {
    "unchanged on a full node": ([database(4)], [A, running(database(4), *"aaaa")], "fits", 0, '"unchanged"'),
    "known only by its pods": (
        [database(4)],
        [A, running(database(4), *"aaaa", with_object=False)],
        "fits",
        0,
        '"unchanged"',
    ),
    "unchanged, and a pod waits": (
        [database(5)],
        [A, running(database(5), *"aaaa", None)],
        "doesNotFit",
        1,
        '"unchanged"',
    ),
    "scaled": ([database(6)], [A, running(database(3), *"aaa")], "doesNotFit", 2, '"pods": 3'),
    "changed in place": ([changed(database(4))], [A, running(database(4), *"aaaa")], "fits", 0, '"changed"'),
    "its claims keep their zone": (
        [changed(database(2), **asking("3"))],
        [A, SOUTH, running(database(2), *"aa")],
        "doesNotFit",
        1,
        "in north",
    ),
    "an earlier pod holds back": (
        [database(3)],
        [node("a", slots=0), SOUTH, running(database(3), None)],
        "doesNotFit",
        3,
        "earlierPod",
    ),
    "a waiting pod is not updated": (
        [database(2)],
        [A, running(database(2, asking("9")), None)],
        "doesNotFit",
        2,
        "outdatedPod",
    ),
    "its rollout has not ended": (
        [web(cpu="9")],
        [A, rolling_out(running(web(cpu="9"), "a"))],
        "doesNotFit",
        1,
        '"changed"',
    ),
    "a pod is stuck before the new ones": (
        [database(3)],
        [A, stuck(running(database(1), "a"))],
        "mayFit",
        0,
        "yet to start",
    ),
    "a Job that has ended": (
        [MIGRATION],
        [node("a", cpu="1"), in_shop(MIGRATION | {"status": STARTED | {"succeeded": 1}})],
        "fits",
        0,
        '"unchanged"',
    ),
    "a Job that lacks its pod": (
        [MIGRATION],
        [node("a", cpu="1"), in_shop(MIGRATION | {"status": STARTED})],
        "doesNotFit",
        1,
        '"unchanged"',
    ),
    "a CronJob as it was": ([cron_job()], [A, in_shop(cron_job())], "fits", 0, '"unchanged"'),
    "a CronJob resumed": ([cron_job()], [A, in_shop(cron_job(suspend=True))], "doesNotFit", 1, '"scaled"'),
    "no room to surge": (
        [changed(web(cpu="3"))],
        [A, running(web(cpu="3"), "a")],
        "doesNotFit",
        1,
        "maxUnavailable: 1",
    ),
    "no need to surge": ([web(cpu="3")], [A, running(web(cpu="3"), "a")], "fits", 0, '"unchanged"'),
    "it may have to surge": (
        [web(cpu="3")],
        [A, running(web(cpu="3"), "a", with_object=False)],
        "mayFit",
        0,
        "look unchanged",
    ),
    "recreated": (
        [changed(web(cpu="3", strategy={"type": "Recreate"}))],
        [A, running(web(cpu="3"), "a")],
        "fits",
        0,
        "",
    ),
    "one stops first": ([changed(web(4))], [A, running(web(4), *"aaaa")], "fits", 0, ""),
    "no room for the last surge": ([web(2, "2")], [A, running(web(2), *"aa")], "mayFit", 0, "rolling update"),
    "it avoids its old pod": ([changed(APART)], [A, running(APART, "a")], "doesNotFit", 1, "podAntiAffinity"),
    "the rollout may hang": ([changed(WITH_DATA)], [A, B, running(WITH_DATA, "a")], "mayFit", 0, "RolloutWillHang"),
    "its claim's node is full": (
        [changed(WITH_DATA)],
        [node("a", cpu="1"), B, running(WITH_DATA, "a")],
        "doesNotFit",
        1,
        "sharedClaim",
    ),
    "a scale-down makes room": ([web(0), database(4, asking("1"))], [A, running(web(4), *"aaaa")], "fits", 0, ""),
    "somewhere": (
        [web(1, "3"), database(1, asking("3"))],
        [A, B, running(web(2, "3"), *"ab")],
        "mayFit",
        0,
        "scale-down",
    ),
}
QUOTAS = {
    key: ([database()], [A, in_shop(resource_quota(hard, **spec))], "doesNotFit" if waiting else "fits", waiting, word)
    for key, hard, spec, waiting, word in [
        ("claims", {"persistentvolumeclaims": "2"}, {}, 1, "would need 3"),
        ("enough claims", {"persistentvolumeclaims": "3"}, {}, 0, '"problems": []'),
        ("storage", {"requests.storage": "1500Mi"}, {}, 2, "would need 3Gi"),
        ("the default class", {OF_A_CLASS: "0"}, {}, 3, "QuotaExceeded"),
        ("slot quota", {SLOTS: "1"}, {}, 2, "would need 3"),
        ("pods", {"pods": "1"}, {}, 2, "QuotaExceeded"),
        ("no request", {"requests.cpu": "9"}, {}, 3, "asks each container to set"),
        ("another scope", {SLOTS: "0", "pods": "0"}, scope("PriorityClass", "In", "high"), 0, ""),
        ("a scope of claims", {"persistentvolumeclaims": "0"}, scope("VolumeAttributesClass", "In", "gold"), 0, ""),
    ]
} | {
    "a slot quota that warns": ([database()], [A, in_shop(WARNING_QUOTA)], "fits", 0, "QuotaExceeded"),
    "a replaced pod keeps its share": (
        [changed(database())],
        [
            A,
            running(database(), *"aaa"),
            in_shop(resource_quota({SLOTS: "3", "pods": "3", "persistentvolumeclaims": "3"})),
        ],
        "fits",
        0,
        "",
    ),
    "a surge needs one more": (
        [changed(web())],
        [A, running(web(), "a"), in_shop(resource_quota({"pods": "1"}))],
        "doesNotFit",
        1,
        "would need 2",
    ),
    "the first step is the largest": (
        [web(2, "500m")],
        [A, running(web(2), *"aa"), in_shop(resource_quota({"requests.cpu": "2"}))],
        "doesNotFit",
        2,
        "would need 2500m",
    ),
    "a surge races new pods": (
        [changed(web()), database(1)],
        [A, running(web(), "a"), in_shop(resource_quota({"pods": "2"}))],
        "mayFit",
        0,
        "gets its share",
    ),
    "no ReplicaSet": (
        [web()],
        [A, in_shop(resource_quota({"count/replicasets.apps": "0"}))],
        "doesNotFit",
        1,
        "replicasets",
    ),
    "an absurd quota": ([resource_quota({SLOTS: "1e9999999999"}), database()], [A], "fits", 0, ""),
    "a claim grows": (
        [claim("data", size="9Gi"), WITH_DATA],
        [A, running(WITH_DATA, "a"), in_shop(resource_quota({"requests.storage": "5Gi"}))],
        "doesNotFit",
        0,
        "would need 9Gi",
    ),
    "the manifests' own": (
        [resource_quota({"persistentvolumeclaims": "3"}), database()],
        [A, pod("other", "a")],
        "doesNotFit",
        1,
        "would need 4",
    ),
}
CASES = NEW | PRESENT | QUOTAS


@pytest.mark.parametrize(("manifests", "cluster", "verdict", "waiting", "word"), CASES.values(), ids=CASES)
def test_a_manifests_verdict(tmp_path, manifests, cluster, verdict, waiting, word):
    answer = fit_of(tmp_path, manifests, *cluster)
    assert (answer["verdict"], len(answer["decidedBy"])) == (verdict, waiting), answer
    assert word in json.dumps(answer)
    assert all(each["remedy"] and each["decidedBy"] for each in answer["workloads"] if each["waiting"])


@pytest.mark.parametrize("nodes", [1, 100])
@pytest.mark.parametrize("item", [database(2 * 10**9), web(2 * 10**9, "0")], ids=["with volumes", "without"])
def test_a_huge_number_of_replicas_is_counted_and_not_made(tmp_path, item, nodes):
    answer = fit_of(tmp_path, [item], *(node(f"n{number}", slots=99) for number in range(nodes)))
    assert (answer["verdict"], answer["workloads"][0]["waiting"]) == ("doesNotFit", 2 * 10**9 - 99 * nodes)
    assert len(answer["decidedBy"]) <= MOST_PODS


def test_it_tells_how_many_new_nodes_are_needed_also_beside_a_drain(tmp_path):
    spread = database(12, {"topologySpreadConstraints": [spread_of("db", ZONE_LABEL, nodeTaintsPolicy="Honor")]})
    for flags, zones in (([], {"north": 1, "south": 1}), (["--drain", "a"], {"north": 2, "south": 1})):
        answer = fit_of(tmp_path, [spread], A, SOUTH, pod("old", "a", zone="north"), flags=["--add-like=a", *flags])
        assert (answer["unplaced"], {each["zone"]: each["nodes"] for each in answer["zones"]}) == ([], zones)


def test_a_surge_may_need_a_new_node(tmp_path):
    answer = fit_of(tmp_path, [changed(web(cpu="3"))], A, running(web(cpu="3"), "a"), flags=["--add-like=a"])
    assert (answer["verdict"], answer["nodesNeeded"]) == ("fits", 1)


def test_an_accepted_problem_leaves_the_verdict_to_the_placement(tmp_path):
    answer = fit_of(tmp_path, [DATA, scaled(WITH_DATA, 2)], A, B, flags=["--ignore=VolumeHeldByPod"])
    assert (answer["verdict"], [each["kind"] for each in answer["ignored"]]) == ("mayFit", ["VolumeHeldByPod"])
