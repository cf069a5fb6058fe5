"""Many pods behind dead nodes, in the reports and in the controller. And what a missing right does to a diagnosis."""

import json
import re
import time
from collections import Counter

import pytest

from nodeagent.base.names import EBS, IGNORE_ANNOTATION
from nodeagent.base.objects import key_of, name_of
from nodeagent.controller.blocked_pods import EVENTS_A_SECOND, MOST_AT_ONCE
from nodeagent.kube.api import STRATEGIC, in_namespace
from tests.lab.controller import blocked_pods, start_pod_events
from tests.lab.golden import assert_golden
from tests.lab.pod_specs import requiring
from tests.lab.process import with_clock_off
from tests.lab.waiting import wait_for
from tests.lab.workloads import claim_object, pod_object, volume_object
from tools.bench import create_all

KIND = "VolumeHeldByDeadNode"
READS = ("nodes", "csinodes", "csidrivers", "storageclasses", "volumeattachments", "configmaps")
READS += ("pods", "persistentvolumes", "persistentvolumeclaims")


def dead_node(lab, handles, name=None):
    node = lab.node(name=name)
    node.set_entry(EBS, 25)
    node.list_volumes(EBS, attached=handles, in_use=handles)
    unknown = {"type": "Ready", "status": "Unknown", "lastTransitionTime": "2026-01-05T03:12:00Z"}
    lab.api.patch(f"{node.path}/status", {"status": {"conditions": [unknown]}}, STRATEGIC)
    return node


def our_events(lab, namespace):
    return list(lab.api.items(in_namespace(namespace, "events"), fieldSelector="source=volume-limits"))


@pytest.mark.slow
def test_500_pods_behind_20_dead_nodes(own_lab):
    lab, shop = own_lab, own_lab.workloads
    alive = lab.node()
    alive.set_entry(EBS, 600)
    for first in range(0, 500, 25):
        disks = [f"disk-{number}" for number in range(first, first + 25)]
        node = dead_node(lab, disks)
        for disk in disks:
            shop.attachment(node, disk, volume=disk, attached=True)
        create_all(lab.api, (volume_object(disk, {"csi": {"driver": EBS, "volumeHandle": disk}}) for disk in disks))
        create_all(lab.api, (claim_object(shop.namespace, disk, disk) for disk in disks))
        create_all(lab.api, (pod_object(shop.namespace, disk, [disk], nodeName=alive.name) for disk in disks))

    shown = lab.cli("audit").stdout
    assert Counter(re.findall(r"^([A-Z]\w+): ", shown, re.MULTILINE)) == {KIND: 20}
    assert (shown.count("- and 22 more"), shown.count("kubectl taint")) == (20, 20)
    assert Counter(each["kind"] for each in json.loads(lab.cli("audit", "-o", "json").stdout)["problems"]) == {
        KIND: 500
    }

    started = time.monotonic()
    controller = start_pod_events(lab)
    wait_for(lambda: blocked_pods(controller), {(KIND, shop.namespace): 500})
    wait_for(lambda: len(our_events(lab, shop.namespace)) > MOST_AT_ONCE + 5, interval=0.5)
    told = [event["involvedObject"]["name"] for event in our_events(lab, shop.namespace)]
    assert len(set(told)) == len(told) <= MOST_AT_ONCE + EVENTS_A_SECOND * (time.monotonic() - started)


def test_a_pod_that_is_terminating_on_a_dead_node_is_not_fine(lab):
    bank, node = lab.namespace("bank"), dead_node(lab, ["vol-0b"], "ip-10-0-4-9")
    bank.claim(handle="vol-0b")
    bank.attachment(node, "vol-0b", volume="bank-pv0", attached=True)
    pod = pod_object("bank", "db-0", ["claim0"], nodeName=node.name, terminationGracePeriodSeconds=30)
    pod["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": True}
    ]
    lab.apply(pod)
    lab.api.patch(f"{bank.pods_path}/db-0/status", {"status": {"phase": "Running"}})
    lab.api.delete(f"{bank.pods_path}/db-0")
    assert_golden("explain-dead-node.txt", lab.cli("explain", "pod", "db-0", "-n", "bank").stdout)
    by_claim = lab.cli("explain", "pvc/claim0", "-n", "bank").stdout
    assert (
        by_claim.startswith(f"{KIND}: The pod's volume is on ip-10-0-4-9"),
        lab.cli("explain", "pv/bank-pv0").stdout,
    ) == (True, by_claim)
    assert_golden("explain-claim.txt", by_claim.partition("\n\n")[2])
    assert lab.cli("audit", "--check", check=False).returncode == 1
    for target in ("pvc/bank/other", "pv/other"):
        assert '"other" not found' in lab.cli("explain", target, check=False).stderr


def test_the_controller_skips_a_pod_whose_annotation_accepts_its_wait(lab):
    shop, node, pods = lab.workloads, lab.node(), []
    node.set_entry(EBS, 25)
    for listed in ("podstuck, attachfailing", "PodStuck"):
        volume = shop.volume()
        shop.attachment(node, volume, volume=volume, error="it failed")
        lab.apply(claim_object(shop.namespace, volume, volume))
        pod = pod_object(shop.namespace, volume, [volume], nodeName=node.name)
        pod["metadata"]["annotations"] = {IGNORE_ANNOTATION: listed}
        pods.append(name_of(lab.apply(pod)))

    controller = start_pod_events(lab)
    wait_for(lambda: blocked_pods(controller), {("AttachFailing", shop.namespace): 1})
    wait_for(lambda: [event["involvedObject"]["name"] for event in our_events(lab, shop.namespace)], pods[1:])
    lab.api.patch(f"{shop.pods_path}/{pods[1]}", {"metadata": {"annotations": {IGNORE_ANNOTATION: "AttachFailing"}}})
    wait_for(lambda: blocked_pods(controller), {})
    assert len(our_events(lab, shop.namespace)) == 1


def test_a_failed_mount_needs_the_right_to_list_events_and_the_controller_has_it(lab):
    shop, node, later = lab.workloads, lab.node(), with_clock_off(130)
    node.set_entry(EBS, 25)
    pod = shop.pod([shop.claim(handle="disk")], nodeName=node.name)
    shop.attachment(node, "disk", volume=f"{shop.namespace}-pv0", attached=True)
    about = {"kind": "Pod", "namespace": shop.namespace, "name": name_of(pod), "uid": pod["metadata"]["uid"]}
    event = {"involvedObject": about, "type": "Warning", "reason": "FailedMount", "message": "bad superblock"}
    lab.create("v1", "Event", {"name": "mount", "namespace": shop.namespace}, **event)

    done = lab.cli("audit", "--check", "-o", "json", kubeconfig=lab.reader(*READS), env=later, check=False)
    assert done.returncode == 1
    unchecked = [each["subject"] for each in json.loads(done.stdout)["problems"] if each["kind"] == "NotChecked"]
    assert unchecked == [
        "namespace selectors of pod affinity",
        "rollouts that will hang",
        "failed mounts and provisioning",
    ]
    (problem,) = json.loads(lab.cli("audit", "-o", "json", env=later).stdout)["problems"]
    assert (problem["kind"], problem["subject"]) == ("MountFailing", f"pod/{key_of(pod)}")

    controller = start_pod_events(lab, later)
    (told,) = wait_for(lambda: our_events(lab, shop.namespace))
    assert (told["reason"], told["message"], told["involvedObject"]["uid"]) == (
        "MountFailing",
        problem["message"],
        about["uid"],
    )
    assert blocked_pods(controller) == {("MountFailing", shop.namespace): 1}
    lab.api.patch(f"{shop.pods_path}/{name_of(pod)}/status", {"status": {"phase": "Running"}})
    wait_for(lambda: blocked_pods(controller), {})


def test_the_controller_counts_and_tells_the_pods_that_no_attach_explains(lab):
    shop, node = lab.workloads, lab.node()
    node.set_entry(EBS, 25)
    elsewhere = {"nfs": {"server": "files", "path": "/"}, "nodeAffinity": {"required": requiring("rack", "In", "7")}}
    expected = {
        "VolumeHasNoNode": shop.pod([shop.claim(source=elsewhere)]),
        "DriverMissing": shop.pod([{"csi": {"driver": "secrets.example"}}], nodeName=node.name),
        "WaitUnexplained": shop.pod([{"nfs": {"server": "files", "path": "/"}}], nodeName=node.name),
    }
    shop.pod([shop.claim()], schedulingGates=[{"name": "example.com/queue"}])

    controller = start_pod_events(lab, with_clock_off(130))
    wait_for(lambda: blocked_pods(controller), {(kind, shop.namespace): 1 for kind in expected})
    wait_for(
        lambda: {event["reason"]: event["involvedObject"]["name"] for event in our_events(lab, shop.namespace)},
        {kind: name_of(pod) for kind, pod in expected.items()},
    )
