"""Pods' volumes come and go without a write, and foreign disks count."""

import itertools

import pytest

from nodeagent.names import AZURE, EBS, GCE
from tests.lab.waiting import wait_for

TYPE_LABEL = "node.kubernetes.io/instance-type"
GCE_KEY = "attachable-volumes-gce-pd"
STEPS = ("attachment", "device", "attached", "in use")
ALL_ORDERS = list(itertools.permutations(STEPS))
ATTACH_ORDERS = [order for order in ALL_ORDERS if order.index("attachment") < order.index("device")]


def ec2(lab):
    node = lab.ec2_node()
    return node, EBS, lambda number: f"vol-0a{number:015x}", node.host.add_ebs_disk


def gce(lab):
    node = lab.node(labels={TYPE_LABEL: "n4-standard-16"})
    node.host.as_gce(nvme=True)

    def plug(handle):
        return node.host.add_gce_disk(handle.rpartition("/")[2], nvme=True)

    return node, GCE, lambda number: f"projects/UNSPECIFIED/zones/z/disks/pvc-{number}", plug


@pytest.mark.parametrize("cloud", [ec2, gce])
def test_pod_volumes_come_and_go_in_every_order_without_a_write(lab, cloud):
    node, driver, handle_of, plug = cloud(lab)
    agent = node.start_agent("--rescan-interval=0.02")
    wait_for(lambda: len(agent.writes()), 2)  # The status and an Event.
    handles = [handle_of(number) for number in range(len(ALL_ORDERS))]
    listed = {"attached": set(), "in use": set()}
    undo = {}

    def attach(handle, step):
        if step == "attachment":
            attachment = lab.workloads.attachment(node, handle, driver)
            undo[handle, step] = lambda: lab.delete(attachment)
        elif step == "device":
            device = plug(handle)
            undo[handle, step] = lambda: node.host.unplug(device)
        else:
            listed[step].add(handle)
            undo[handle, step] = lambda: listed[step].remove(handle)

    for orders, act in ((ATTACH_ORDERS * 2, attach), (ALL_ORDERS, lambda handle, step: undo[handle, step]())):
        for position in range(len(STEPS)):
            for handle, order in zip(handles, orders, strict=True):
                act(handle, order[position])
            node.list_volumes(driver, listed["attached"], listed["in use"])
            agent.wait_for_scans()
    assert len(agent.writes()) == 2

    lookups = [request["requestURI"] for request in agent.requests() if "volumeattachments" in request["requestURI"]]
    assert len(lookups) == len(set(lookups))


def test_a_foreign_ebs_disk_counts_at_once_and_is_asked_about_once(lab):
    node = lab.ec2_node()
    agent = node.start_agent("--disk-grace=3600")
    disk = node.host.add_ebs_disk("vol-0abc")
    wait_for(node.limit, 25)
    agent.wait_for_scans()
    assert sum("volumeattachments" in request["requestURI"] for request in agent.requests()) == 2  # With the root.
    node.host.unplug(disk)
    wait_for(node.limit, 26)


def test_interfaces_move_a_shared_limit_and_not_a_dedicated_one(lab):
    """aws-ebs-csi-driver 1163"""
    shared, dedicated = lab.ec2_node("r5.4xlarge"), lab.ec2_node("m7i.large")
    shared.add_driver(answer=26)
    shared.start_agent()
    dedicated_agent = dedicated.start_agent()
    assert (shared.count(), dedicated.limit()) == (26, 31)
    added = [shared.host.add_interface() for _ in range(3)]
    dedicated.host.add_interface()
    wait_for(shared.count, 23)
    for interface in added[:2]:
        shared.host.unplug(interface)
    wait_for(shared.count, 25)
    dedicated_agent.wait_for_scans()
    assert dedicated.limit() == 31


def test_on_gce_a_new_disk_gets_its_grace_and_a_restart_does_not_forget_it(lab):
    node = lab.node(labels={TYPE_LABEL: "n4-standard-4"})
    node.host.as_gce()
    patient = node.start_agent("--disk-grace=3600")
    node.host.add_gce_disk("forgotten")
    patient.wait_for_scans()
    assert node.limit(GCE_KEY) == 15
    patient.kill()

    node.start_agent("--disk-grace=0.5")
    assert node.limit(GCE_KEY) == 14
    node.host.add_gce_disk("another")
    wait_for(lambda: node.limit(GCE_KEY), 13)
    assert node.published()["attachable-capacity-gce-pd"] == str(257 * 2**40)


def test_on_azure_a_foreign_disk_comes_off_the_drivers_answer(lab):
    """gardener 15667"""
    node = lab.node()
    node.host.as_azure()
    node.host.add_azure_disk(0)
    node.add_driver(AZURE, answer=16)
    agent = node.start_agent()
    assert node.count(AZURE) == node.limit("attachable-volumes-azure-disk") == 15

    node.host.add_azure_disk(1)
    agent.wait_for_scans()
    node.list_volumes(AZURE, attached=["/subscriptions/s/disks/pvc-1"])
    agent.wait_for_scans()
    agent.kill()
    node.start_agent()
    assert node.count(AZURE) == 15
    assert len(wait_for(lambda: node.events("LimitChanged"))) == 1
