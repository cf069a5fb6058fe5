"""The table of what a snapshot holds, and its readers."""

import copy
import json

import pytest

from nodeagent.base import names
from nodeagent.base.names import EBS
from nodeagent.fleet.model.pods import PodObject, read_pod
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.kube.kinds import OBJECT_KINDS
from nodeagent.kube.lists import decoder_of
from nodeagent.quota.slots import SLOT_PREFIX
from tests.lab import chart
from tests.lab.karpenter import node_pool_object, overlay_object
from tests.lab.pod_specs import away_from, container, requiring, spread_of
from tests.lab.released import frozen
from tests.lab.workloads import claim_object, pod_object, volume_object
from tests.unit.helpers import places

TIME, ZONE = "2026-01-01T00:00:00Z", requiring(names.ZONE_LABEL, "In", "a")
METADATA = {
    "name": "odd",
    "creationTimestamp": TIME,
    "labels": {names.ZONE_LABEL: "a"},
    "annotations": {names.REPORT_ANNOTATION: json.dumps(frozen("report-v1.json"))},
    "ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": True}],
    "managedFields": [
        {"time": TIME, "fieldsV1": {"f:spec": {"f:nodeName": {}}, "f:status": {"f:volumesAttached": {}}}}
    ],
}
POD = pod_object(
    "shop",
    "db",
    ["data", {"cinder": {"volumeID": "disk"}}, {"ephemeral": {"volumeClaimTemplate": {"spec": {}}}}],
    nodeName="a",
    priority=7,
    nodeSelector={"pool": "db"},
    tolerations=[{"key": "dedicated", "operator": "Exists"}],
    affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ZONE}} | away_from("db"),
    topologySpreadConstraints=[spread_of("db") | {"matchLabelKeys": [names.ZONE_LABEL]}],
    containers=[container(cpu="100m", port=80)],
) | {"status": {"phase": "Pending", "containerStatuses": [{"state": {"running": {}}, "restartCount": 0}]}}
SAMPLES = {
    "node": {
        "spec": {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]},
        "status": {
            "allocatable": {"cpu": "2"},
            "conditions": [{"type": "Ready", "status": "True"}],
            "volumesAttached": [{"name": f"kubernetes.io/csi/{EBS}^disk"}],
        },
    },
    "csinode": {"spec": {"drivers": [{"name": EBS, "allocatable": {"count": 25}}]}},
    "storageclass": {
        "provisioner": EBS,
        "parameters": {"type": "gp3"},
        "allowedTopologies": [{"matchLabelExpressions": [{"key": names.ZONE_LABEL, "values": ["a"]}]}],
    },
    "pod": POD,
    "pvc": claim_object("shop", "data", "disk"),
    "pv": volume_object("disk", {"awsElasticBlockStore": {"volumeID": "disk"}, "nodeAffinity": {"required": ZONE}}),
    "volumeattachment": {
        "spec": {"attacher": EBS, "nodeName": "a", "source": {"persistentVolumeName": "disk"}},
        "status": {"attached": False, "attachError": {"message": "full", "errorCode": 8, "time": TIME}},
    },
    "resourcequota": {"spec": {"hard": {f"{SLOT_PREFIX}aws-ebs": "3"}}},
    "configmap": {"data": {"rules.yaml": "rules: []"}},
    "csidriver": {"spec": {"attachRequired": False}},
    "namespace": {},
    "deviceclass": {"spec": {"extendedResourceName": "example.com/gpu"}},
    "nodepool": node_pool_object(
        "db",
        {"consolidateAfter": "1m", "budgets": [{"nodes": "0", "reasons": ["Empty"]}]},
        requirements=[{"key": names.OS_LABEL, "operator": "In", "values": ["linux"]}],
        startupTaints=[{"key": names.STARTUP_TAINT, "effect": "NoSchedule"}],
    ),
    "nodeoverlay": overlay_object("own", 7, (names.INSTANCE_TYPE_LABEL, "In", "m5.large"), weight=1)
    | {"status": {"conditions": [{"type": "Ready", "status": "False", "observedGeneration": 1}]}},
    "poddisruptionbudget": {"spec": {"selector": {"matchLabels": {"app": "db"}}}, "status": {"disruptionsAllowed": 1}},
    "daemonset": {"spec": {"template": {"spec": POD["spec"]}}, "status": {"observedGeneration": 1}},
    "deployment": {
        "spec": {
            "replicas": 2,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 1}},
            "template": {"spec": POD["spec"]},
        }
    },
}
every_kind = pytest.mark.parametrize("kind", OBJECT_KINDS, ids=lambda kind: kind.name)


def decoded(schema, *items):
    decode_errors = {}
    page = decoder_of(schema, decode_errors.__setitem__)(json.dumps({"items": items}).encode())
    return page.items, decode_errors


@every_kind
def test_whatever_stands_in_one_object_the_list_is_read_and_the_others_are_whole(kind):
    sound = SAMPLES[kind.name] | {"metadata": METADATA}
    (expected,), decode_errors = decoded(kind.schema, sound)
    assert decode_errors == {}
    for *parents, last in places(sound):
        for odd in (None, 7, 1.5, True, "text", [], [None, 7], {}, {"a": []}):
            holder = changed = copy.deepcopy(sound)
            for step in parents:
                holder = holder[step]
            holder[last] = odd
            (first, odd_one, third), _ = decoded(kind.schema, sound, changed, sound)
            assert first == third == expected
            for reader in kind.readers.values():
                assert reader.read(odd_one) == reader(changed)


def test_a_misfit_is_named_and_costs_only_its_own_field():
    odd = copy.deepcopy(POD)
    odd["spec"] |= {"priority": "high", "preemptionPolicy": None}
    odd["metadata"]["labels"] = {"version": 2, names.RESCUE_MARK: "false"}
    (pod,), decode_errors = decoded(PodObject, odd)
    kept = read_pod.read(pod)
    assert (kept.volumes, kept.node, kept.priority, kept.opts_out_of_rescue) == (read_pod(POD).volumes, "a", 0, True)
    assert decode_errors == {"shop/db": "skipped what has an unexpected type: .metadata.labels.version, .spec.priority"}


def test_each_reader_fills_a_field_of_its_own():
    filled = [field for kind in OBJECT_KINDS for field in kind.readers]
    assert sorted(filled) == sorted(set(Snapshot.__struct_fields__).intersection(filled))


@pytest.mark.parametrize(
    ("role", "verbs", "kinds"),
    [
        ("viewer", {"list"}, OBJECT_KINDS),
        ("controller", {"list", "watch"}, [kind for kind in OBJECT_KINDS if kind.is_watched]),
    ],
)
def test_the_chart_grants_the_right_to_read_every_kind(role, verbs, kinds):
    roles = [
        item
        for item in chart.render({"rescue": {"dryRun": True}})
        if item["kind"] in ("Role", "ClusterRole") and item["metadata"]["name"].endswith(role)
    ]
    granted = {
        resource
        for item in roles
        for rule in item["rules"]
        if verbs <= set(rule["verbs"])
        for resource in rule["resources"]
    }
    assert {kind.path.rpartition("/")[2] for kind in kinds} - granted == set()
