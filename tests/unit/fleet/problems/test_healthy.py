"""A healthy cluster gets no problem and no warning, and the same cluster with one fault gets a finding."""

import json
from collections import Counter

import pytest

from nodeagent.base import names
from nodeagent.base.names import AZURE, EBS, GCE
from nodeagent.base.objects import annotations_of, dig, labels_of, name_of
from tests.lab.healthy import CEPH, EFS, HOUR, LONGHORN, NFS, SECRETS, HealthyCluster, condition, stamp
from tests.lab.saving import report_from

SEEDS = range(100)


def findings(cluster, folder, command, later=0):
    report = report_from(cluster.save(folder / "dump.json", later), command)
    return [(each["kind"], each["subject"], each["message"]) for each in report["problems"] + report["warnings"]]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_healthy_cluster_is_silent(tmp_path, seed):
    bare, installed = HealthyCluster(seed, has_agents=False), HealthyCluster(seed, has_agents=True)
    assert findings(bare, tmp_path, "audit") == []
    assert findings(installed, tmp_path, "audit") == []
    assert findings(installed, tmp_path, "status") == []


def test_so_is_one_that_kubectl_saved_though_virtual_nodes_have_no_csinode(tmp_path):
    cluster = next(each for seed in SEEDS if "node: type" in traits_of(each := HealthyCluster(seed, has_agents=False)))
    (tmp_path / "saved.json").write_text(json.dumps({"kind": "List", "items": cluster.objects}))
    assert "no CSINode" not in str(report_from(tmp_path / "saved.json", "audit"))


def traits_of_node(node, cluster):
    (ready,) = node["status"]["conditions"]
    csinode = next((each for each in of_kind(cluster, "CSINode") if name_of(each) == name_of(node)), None)
    yield from (f"node: Ready {ready['status']}", f"node: {labels_of(node)[names.OS_LABEL]}")
    yield from (f"node: {taint['key']}" for taint in node["spec"]["taints"])
    if csinode and names.PIN_PREFIX + EBS in annotations_of(csinode):
        yield "node: pinned"
    if not is_old(node) and ready["status"] == "True":
        yield "new node: " + ("report" if names.REPORT_ANNOTATION in annotations_of(node) else "no report")
        yield "new node: " + ("CSI drivers" if csinode["spec"]["drivers"] else "no CSI driver")
    counts = (dig(entry, "allocatable", "count") for entry in dig(csinode, "spec", "drivers") or ())
    if len(node["status"]["volumesAttached"]) in counts:
        yield "node: full"


def traits_of_pod(pod):
    who = "agent" if labels_of(pod) == names.AGENT_LABELS else "pod"
    status = pod["status"]
    yield f"{who}: {'Terminating' if 'deletionTimestamp' in pod['metadata'] else status['phase']}"
    yield from (f"{who}: {dig(each, 'state', 'waiting', 'reason')}" for each in status.get("containerStatuses", ()))
    yield from (f"{who}: {each.get('reason')}" for each in status.get("conditions", ()))
    yield from (f"inline: {dig(volume, 'csi', 'driver')}" for volume in pod["spec"]["volumes"])


def traits_of_attachment(attachment, cluster):
    volume = attachment["spec"]["source"]["persistentVolumeName"]
    (claim,) = (dig(each, "spec", "claimRef", "name") for each in of_kind(cluster, "PersistentVolume", volume))
    users = [pod for pod in of_kind(cluster, "Pod") if claim in (each["name"] for each in pod["spec"]["volumes"])]
    nodes = of_kind(cluster, "Node", attachment["spec"]["nodeName"])
    if not nodes:
        yield "attachment: node deleted"
    elif [pod["status"]["phase"] for pod in users] == ["Succeeded"]:
        is_in_use = any(name.endswith(f"^{volume}") for name in nodes[0]["status"]["volumesInUse"])
        yield f"attachment: Job finished, {'in use' if is_in_use else 'unmounted'}"
    if "deletionTimestamp" in attachment["metadata"]:
        yield "attachment: detaching"
    if not attachment["status"]["attached"]:
        yield "attachment: attaching"


def traits_of(cluster):
    """What the objects themselves show."""
    uids = {item["metadata"]["uid"] for item in cluster.objects}
    for node in of_kind(cluster, "Node"):
        yield from traits_of_node(node, cluster)
    for pod in of_kind(cluster, "Pod"):
        yield from traits_of_pod(pod)
    for attachment in of_kind(cluster, "VolumeAttachment"):
        yield from traits_of_attachment(attachment, cluster)
    for volume in of_kind(cluster, "PersistentVolume"):
        yield f"volume: {'local' if 'local' in volume['spec'] else volume['spec']['csi']['driver']}"
    for event in of_kind(cluster, "Event"):
        yield f"Event: {event['reason'] if event['involvedObject']['uid'] in uids else 'of an earlier pod'}"
    for deployment in of_kind(cluster, "Deployment"):
        yield f"Deployment: {deployment['spec']['strategy']['type']}"


def is_old(item):
    return item["metadata"]["creationTimestamp"] <= stamp(300)


def of_kind(cluster, kind, name=None):
    return [item for item in cluster.objects if item["kind"] == kind and name in (None, name_of(item))]


WANTED = {
    "volume": [EBS, GCE, AZURE, CEPH, LONGHORN, NFS, EFS, "local"],
    "inline": [SECRETS],
    "node": [
        *("windows", "type", names.EKS_COMPUTE_LABEL, "pinned", "full", "Ready False", "Ready Unknown"),
        *("node.kubernetes.io/unschedulable", "ToBeDeletedByClusterAutoscaler", names.STARTUP_TAINT),
    ],
    "new node": ["report", "no report", "CSI drivers", "no CSI driver"],
    "agent": ["ContainerCreating", "Terminating", "Failed"],
    "pod": ["Succeeded", "Terminating", "ContainerCreating", "ImagePullBackOff", "Unschedulable", "SchedulingGated"],
    "attachment": ["node deleted", "Job finished, in use", "Job finished, unmounted", "detaching", "attaching"],
    "Event": [
        *("FailedMount", "FailedScheduling", "ProvisioningFailed", "of an earlier pod", "FailedAttachVolume"),
        *("FailedCreatePodSandBox", "Pulling", "WaitForFirstConsumer", "ExternalProvisioning"),
    ],
    "Deployment": ["Recreate", "RollingUpdate"],
}


def test_each_ingredient_is_in_several_clusters():
    seen = Counter(trait for seed in SEEDS for trait in set(traits_of(HealthyCluster(seed, has_agents=True))))
    wanted = [f"{what}: {trait}" for what, traits in WANTED.items() for trait in traits]
    assert [trait for trait in wanted if seen[trait] < 3] == []


def crash_agent(cluster):
    machine = cluster.settled[0]
    machine.agent["status"]["conditions"][-1] = condition("Ready", False, 5)
    machine.agent["status"]["containerStatuses"][0]["restartCount"] = 3
    return "NoAgent", f"node/{machine.name}"


def lose_report(cluster):
    machine = cluster.settled[0]
    del machine.node["metadata"]["annotations"][names.REPORT_ANNOTATION]
    return "NoReport", f"node/{machine.name}"


def raise_count(cluster):
    machine = cluster.settled[0]
    machine.csinode["spec"]["drivers"][0]["allocatable"]["count"] = 200
    return "NotEnforced" if cluster.has_agents else "CountTooHigh", f"node/{machine.name}"


def delete_agents(cluster):
    machine = cluster.settled[0]
    machine.csinode["metadata"]["annotations"][names.PIN_PREFIX + EBS] = str(machine.limit)
    cluster.objects = [item for item in cluster.objects if labels_of(item) != names.AGENT_LABELS]
    return "PinLeftover", f"node/{machine.name}"


def refuse_attach(cluster):
    attachment = cluster.starting_pod(cluster.settled[0])
    attachment["status"]["attachError"] = {"message": "AttachmentLimitExceeded", "time": stamp(1)}
    return "PodStuck", f"pod/shop/{name_of(of_kind(cluster, 'Pod')[-1])}"


FAULTS = [
    (crash_agent, True, "status"),
    (lose_report, True, "status"),
    (raise_count, True, "status"),
    (raise_count, False, "audit"),
    (delete_agents, True, "audit"),
    (refuse_attach, False, "audit"),
]


@pytest.mark.parametrize(("break_one_thing", "has_agents", "command"), FAULTS)
def test_one_fault_gives_a_finding(tmp_path, break_one_thing, has_agents, command):
    on_ec2 = [cluster for seed in range(12) if (cluster := HealthyCluster(seed, has_agents)).cloud == EBS]
    assert len(on_ec2) >= 3
    for cluster in on_ec2:
        assert break_one_thing(cluster) in [found[:2] for found in findings(cluster, tmp_path, command)]


def test_a_missing_agent_is_not_excused_by_other_nodes_that_come_and_go(tmp_path):
    def has_turnover_and_no_rollout(cluster):
        old_nodes = {name_of(node) for node in of_kind(cluster, "Node") if is_old(node)}
        agents = (pod for pod in of_kind(cluster, "Pod") if labels_of(pod) == names.AGENT_LABELS)
        new_agents = {pod["spec"]["nodeName"] for pod in agents if not is_old(pod)}
        return new_agents and new_agents.isdisjoint(old_nodes)

    clusters = list(filter(has_turnover_and_no_rollout, (HealthyCluster(seed, True) for seed in range(30))))
    assert len(clusters) >= 3
    for cluster in clusters:
        cluster.objects.remove(cluster.settled[0].agent)
        (message,) = (message for kind, _, message in findings(cluster, tmp_path, "status") if kind == "NoAgent")
        assert "`kubectl describe daemonset -n volume-limits volume-limits-agent`" in message


def test_a_node_that_never_finishes_joining_gives_a_finding(tmp_path):
    clusters = (HealthyCluster(seed, has_agents=True) for seed in range(20))
    joining = [cluster for cluster in clusters if "new node: no report" in traits_of(cluster)]
    assert len(joining) >= 3
    for cluster in joining:
        assert {"NoAgent", "NoReport"} <= {kind for kind, _, _ in findings(cluster, tmp_path, "status", later=HOUR)}
