"""`explain pod/…`, with no agent."""

import json

import pytest

from nodeagent.base.names import EBS, GCE, VSPHERE, ZONE_LABEL
from nodeagent.base.objects import key_of, name_of
from nodeagent.fleet.model.pods import LIMIT_EXCEEDED
from nodeagent.kube.api import in_namespace
from tests.lab.draining import judged
from tests.lab.golden import assert_golden
from tests.lab.pod_specs import preferring, requiring
from tests.lab.waiting import wait_for
from tests.lab.workloads import outcome, pod_object

REFUSAL = "rpc error: code = ResourceExhausted desc = AttachmentLimitExceeded: no more volumes can be attached"


def explain(lab, pod, **options):
    target = f"pod/{pod['metadata']['namespace']}/{pod['metadata']['name']}"
    return json.loads(lab.cli("explain", target, "-o", "json", **options).stdout)


def problems(lab, command="audit"):
    return json.loads(lab.cli(command, "-o", "json").stdout)["problems"]


def node_in(lab, zone, count, name=None):
    node = lab.node({ZONE_LABEL: zone}, name=name)
    node.set_entry(EBS, count)
    return node


def zonal_claim(workloads, zone, handle):
    topology = {"required": requiring(ZONE_LABEL, "In", zone)}
    return workloads.claim(source={"csi": {"driver": EBS, "volumeHandle": handle}, "nodeAffinity": topology})


def test_a_stuck_pod_gets_the_clouds_words_a_remedy_and_other_nodes(lab):
    billing, full = lab.namespace("billing"), node_in(lab, "us-east-1a", 26, "ip-10-0-1-17")
    node_in(lab, "us-east-1a", 26, "ip-10-0-1-52")
    node_in(lab, "us-east-1b", 26, "ip-10-0-2-40")
    claim = zonal_claim(billing, "us-east-1a", "vol-0a")
    billing.attachment(full, "vol-0a", volume="billing-pv0", error=REFUSAL)
    wait_for(lambda: billing.is_admitted(full, [claim]))
    stuck = pod_object("billing", "ledger-0", [claim], affinity={"nodeAffinity": preferring(full.name)})
    assert judged(lab, lab.apply(stuck))["spec"]["nodeName"] == full.name
    running = billing.pod([billing.claim() for _ in range(23)], nodeName=full.name)
    lab.api.patch(f"{billing.pods_path}/{running['metadata']['name']}/status", {"status": {"phase": "Running"}})
    assert_golden("explain-pod.txt", lab.cli("explain", "pod/billing/ledger-0", kubeconfig=lab.reader()).stdout)


def test_an_unschedulable_pod_is_told_its_zone_and_status_names_it(lab):
    workloads = lab.workloads
    full, cordoned = node_in(lab, "north", 1), node_in(lab, "north", 9)
    node_in(lab, "south", 7)
    lab.api.patch(cordoned.path, {"spec": {"unschedulable": True}})
    workloads.pod([workloads.claim()], nodeName=full.name)
    claim = zonal_claim(workloads, "north", "zonal")
    wait_for(lambda: not workloads.is_admitted(None, [claim]))
    pod = workloads.pod([claim])
    wait_for(lambda: outcome(workloads.pods()[-1]), "refused")

    answer = explain(lab, pod)
    assert (answer["state"], answer["destinations"]) == ("unschedulable", [])
    assert "exceed max volume count" in answer["schedulerSays"]
    assert answer["shortage"].endswith("every node in north that it can use is full")

    status = json.loads(lab.cli("status", "--by=zone", "-o", "json").stdout)
    (named,) = (each for each in status["problems"] if each["kind"] == "PodFitsNowhere")
    assert answer["shortage"] in named["message"]
    assert [(each["group"], each["free"], each["usable"]) for each in status["groups"]] == [
        ("north", 9, 0),
        ("south", 7, 7),
    ]
    (use,) = json.loads(lab.cli("status", "--by=namespace", "-o", "json").stdout)["groups"]
    assert (use["group"], use["used"], use["waiting"]) == (workloads.namespace, 1, 1)


def test_a_pod_that_waits_for_something_else_and_one_that_is_fine(lab):
    workloads, node = lab.workloads, node_in(lab, "north", 5)
    pod = workloads.pod([workloads.claim()], nodeName=node.name)
    volume, name = f"{workloads.namespace}-pv0", pod["metadata"]["name"]
    assert "not attached yet" in explain(lab, pod)["cause"]

    workloads.attachment(node, volume, volume=volume, attached=True)
    container = {"name": "main", "ready": False, "restartCount": 0, "image": "none", "imageID": ""}
    container["state"] = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image\x1b[2J"}}
    lab.api.patch(f"{workloads.pods_path}/{name}/status", {"status": {"containerStatuses": [container]}})
    involved = {"kind": "Pod", "namespace": workloads.namespace, "name": name, "uid": pod["metadata"]["uid"]}
    event = {"metadata": {"name": name}, "involvedObject": involved, "type": "Warning", "reason": "Failed"}
    lab.api.create(in_namespace(workloads.namespace, "events"), event | {"message": "pull denied"})
    answer = explain(lab, pod)
    assert (answer["state"], answer["volumes"][0]["state"]) == ("waiting", "attached")
    assert all(words in answer["cause"] for words in ("waits for no attach", "ImagePullBackOff", "pull denied"))
    assert "\x1b" not in lab.cli("explain", f"pod/{workloads.namespace}/{name}").stdout

    lab.api.patch(f"{workloads.pods_path}/{name}/status", {"status": {"phase": "Running"}})
    assert explain(lab, pod)["state"] == "running"

    lab.api.delete(f"{workloads.pods_path}/{name}?gracePeriodSeconds=600&")
    answer = explain(lab, pod)
    assert (answer["state"], f"holds its slots on {node.name}" in answer["cause"]) == ("terminating", True)


def test_a_bare_name_is_resolved_as_kubectl_would(lab):
    namespace, name = lab.workloads.namespace, lab.workloads.pod([], schedulerName="none")["metadata"]["name"]
    config = json.loads(lab.plane.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = namespace
    (lab.folder / "own").write_text(json.dumps(config))
    headline = f"pod/{namespace}/{name} waits"
    assert lab.cli("explain", f"pod/{name}", kubeconfig=lab.folder / "own").stdout.startswith(headline)
    assert lab.cli("explain", f"pod/{name}", "-n", namespace).stdout.startswith(headline)
    assert f'pods "{name}" not found' in lab.cli("explain", f"pod/{name}", check=False).stderr
    assert lab.cli("explain", f"{namespace}/{name}").stdout.startswith(headline)
    assert lab.cli("explain", "pod/a/b/c", check=False).returncode == 2


def test_the_cause_is_printed_before_the_fleet_is_read(lab):
    workloads, node = lab.workloads, node_in(lab, "north", 5)
    pod = workloads.bound_pod([workloads.claim()], node)
    volume = f"{workloads.namespace}-pv0"
    workloads.attachment(node, volume, volume=volume, error=REFUSAL)
    may_get = lab.reader("pods")
    done = lab.cli("explain", f"pod/{workloads.namespace}/{pod['metadata']['name']}", kubeconfig=may_get, check=False)
    assert "AttachmentLimitExceeded" in done.stdout
    assert "cannot list" in done.stderr


def test_a_pod_whose_creator_named_its_node_can_run_only_there(lab):
    workloads, node = lab.workloads, node_in(lab, "north", 5)
    pod = workloads.pod([workloads.claim(handle="disk")], nodeName=node.name)
    workloads.attachment(node, "disk", volume=f"{workloads.namespace}-pv0", error=REFUSAL)
    assert explain(lab, pod)["advice"].startswith("The pod can run only there")


def test_pods_that_the_kubelet_failed_are_counted_by_node(lab):
    workloads, node = lab.workloads, node_in(lab, "north", 5)
    for reason in ("Evicted", LIMIT_EXCEEDED, LIMIT_EXCEEDED):
        pod = workloads.bound_pod([workloads.claim()], node)
        lab.api.patch(f"{workloads.pods_path}/{name_of(pod)}/status", {"status": {"phase": "Failed", "reason": reason}})
    (found,) = problems(lab)
    assert (found["kind"], found["node"], found["driver"]) == ("PodsFailedAtLimit", node.name, EBS)
    assert "2 pods failed" in found["message"]
    assert found in problems(lab, "status")
    answer = explain(lab, pod)
    assert (answer["state"], f"{node.name} was full" in answer["cause"]) == ("ended", True)
    assert f"kubectl cordon {node.name}" in answer["advice"]
    assert "Create the pod again" in answer["advice"]


@pytest.mark.parametrize(
    ("driver", "source", "handle", "error"),
    [
        (
            GCE,
            {"gcePersistentDisk": {"pdName": "data"}},
            "projects/UNSPECIFIED/zones/us-east1-b/disks/data",
            "Exceeded limit 'maximum_persistent_disks'",
        ),
        (VSPHERE, {"vsphereVolume": {"volumePath": "[ds] data.vmdk"}}, "[ds] data.vmdk", "missing SCSI controller"),
    ],
    ids=["gce", "vsphere"],
)
def test_a_refused_in_tree_volume_is_stuck_for_every_reader(lab, driver, source, handle, error):
    workloads, node = lab.workloads, lab.node()
    node.set_entry(driver, 5)
    pod = workloads.bound_pod([workloads.claim(source=source)], node)
    workloads.attachment(node, handle, driver, f"{workloads.namespace}-pv0", error)
    answer, (found,) = explain(lab, pod), problems(lab)
    assert (answer["state"], found["kind"]) == ("stuck", "PodStuck")
    assert found["message"] == f"{answer['cause']}. {answer['advice']}"

    node.list_volumes(driver, in_use=[handle])
    by_name = lab.cli("explain", f"pod/{key_of(pod)}", kubeconfig=lab.reader("pods"), check=False)
    assert by_name.stdout.startswith(f"pod/{key_of(pod)} is stuck")


@pytest.mark.parametrize("attached", [False, True])
def test_beside_a_leftover_it_says_what_audit_says(lab, attached):
    workloads, node = lab.workloads, node_in(lab, "north", 2)
    pod = workloads.bound_pod([workloads.claim(handle="late")], node)
    workloads.attachment(node, "late", volume=f"{workloads.namespace}-pv0", error=REFUSAL)
    workloads.bound_pod([workloads.claim()], node)
    workloads.attachment(node, "left", volume=workloads.volume(handle="left"), attached=attached)
    answer, (found,) = explain(lab, pod), problems(lab)
    assert "1 leftover attachment" in answer["cause"]
    assert found["message"] == f"{answer['cause']}. {answer['advice']}"


def test_the_taint_that_holds_a_pod_is_named_with_who_lifts_it(lab):
    workloads, key = lab.workloads, "startup-taint.cluster-autoscaler.kubernetes.io/volume-limits"
    new = lab.node(taints=[{"key": key, "effect": "NoSchedule"}])
    new.new_token(arguments=["run", f"--startup-taint={key}"])
    lab.node(taints=[{"key": "gpu", "effect": "NoSchedule"}]).set_entry(EBS, 5)
    for pod in (workloads.pod([workloads.claim()]), workloads.pod([])):
        (taint,) = explain(lab, judged(lab, pod))["taints"]
        assert (taint["key"], taint["nodes"]) == (key, [new.name])
        shown = " ".join(lab.cli("explain", f"pod/{key_of(pod)}").stdout.split())
        assert f"keeps the pod off {new.name}. It is lifted by the node's volume-limits agent" in shown
