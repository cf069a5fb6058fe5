"""Pods' volumes come and go without a write, and foreign disks count."""

import itertools
import time

import pytest

from nodeagent.base.names import AZURE, EBS, GCE
from nodeagent.limits.volume_attachment import attachment_name
from tests.lab import faults
from tests.lab.proxy import Proxy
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
    undo, pending = {}, set()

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
            pending |= {attachment_name(handle, driver, node.name) for handle in listed["in use"] - listed["attached"]}
            agent.wait_for_scans()
    assert len(agent.writes()) == 2

    # Only a pending attach is looked at again, for a refusal.
    asked = (request["objectRef"] for request in agent.requests() if "volumeattachments" in request["requestURI"])
    lookups = [each["name"] for each in asked if each["name"] not in pending]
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


def test_on_gce_a_new_disk_gets_its_grace_and_a_restart_does_not_forget_one_that_counts(lab):
    node = lab.node(labels={TYPE_LABEL: "n4-standard-4"})
    node.host.as_gce()
    patient = node.start_agent("--disk-grace=3600")
    node.host.add_gce_disk("forgotten")
    patient.wait_for_scans()
    assert node.limit(GCE_KEY) == 15
    patient.kill()

    hasty = node.start_agent("--disk-grace=0.5", "--rescan-interval=3600")
    wait_for(lambda: node.limit(GCE_KEY), 14)
    hasty.kill()
    node.start_agent("--disk-grace=3600").wait_for_scans()
    assert node.limit(GCE_KEY) == 14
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


def azure_node(lab):
    node = lab.node()
    node.host.as_azure()
    node.add_driver(AZURE, answer=8)
    return node


def limits_told(node):
    """Every limit that the node has had."""
    return [int(event.split()[4]) for event in wait_for(lambda: node.events("LimitChanged"))]


def wait_for_lookups(agent, count):
    """They are a quarter of the grace apart."""
    wait_for(lambda: sum("volumeattachments" in request["requestURI"] for request in agent.requests()) >= count)


def test_on_azure_a_foreign_disk_counts_though_a_volume_leaves_within_its_grace(lab):
    node = azure_node(lab)
    pods_disk = node.host.add_azure_disk(0)
    node.list_volumes(AZURE, attached=["pvc-1"])
    agent = node.start_agent("--disk-grace=3")
    node.host.add_azure_disk(1)
    agent.wait_for_scans(1)
    node.host.unplug(pods_disk)
    agent.wait_for_scans(1)
    node.list_volumes(AZURE, attached=[])
    wait_for(lambda: limits_told(node), [8, 7])


def test_on_azure_neither_a_restart_nor_the_end_of_the_grace_counts_a_disk_that_is_attaching(lab):
    node = azure_node(lab)
    agent = node.start_agent("--disk-grace=1")
    lab.workloads.attachment(node, "pvc-1", AZURE)
    node.list_volumes(AZURE, in_use=["pvc-1"])
    node.host.add_azure_disk(0)
    wait_for_lookups(agent, 8)
    agent.kill()
    wait_for_lookups(node.start_agent("--disk-grace=1"), 8)
    assert limits_told(node) == [8]


def test_on_gce_a_restart_in_mid_detach_changes_nothing_however_long_that_takes(lab):
    node, _, handle_of, plug = gce(lab)
    lab.api.patch(node.path, {"spec": {"providerID": "gce://p/z/machine"}})
    plug(handle_of(1))
    attachment = lab.workloads.attachment(node, handle_of(1), GCE)
    node.list_volumes(GCE, attached=[handle_of(1)])
    node.run_once()
    node.list_volumes(GCE, attached=[])
    wait_for_lookups(node.start_agent("--disk-grace=1"), 12)
    assert limits_told(node) == [31]

    lab.delete(attachment)  # The disk stays, so it is nobody's.
    wait_for(lambda: limits_told(node), [31, 30])


def test_on_ec2_a_lookup_that_fails_for_a_while_changes_nothing(lab):
    node = lab.ec2_node()
    agent = node.start_agent()
    with faults.without_attachments(node):
        lab.workloads.attachment(node, "vol-0abc")
        node.host.add_ebs_disk("vol-0abc")
        wait_for(lambda: (agent.metric("api_errors_total", code="403") or 0) >= 2)
    wait_for(lambda: any(r["responseStatus"]["code"] == 200 for r in agent.requests() if "/csi-" in r["requestURI"]))
    agent.wait_for_scans()
    assert (limits_told(node), agent.writes().count(f"{node.path}/status")) == ([26], 1)


def test_on_ec2_a_disk_that_cannot_be_looked_up_counts_after_the_grace_and_that_is_said(lab):
    node = lab.ec2_node()
    node.start_agent("--disk-grace=1")
    with faults.without_attachments(node):
        lab.workloads.attachment(node, "vol-0abc")
        node.host.add_ebs_disk("vol-0abc")
        wait_for(lambda: (node.limit(), list(node.report().get("problems", ()))), (25, ["ebs:attachments"]))
    wait_for(lambda: (node.limit(), node.report().get("problems")), (26, None))


def test_a_slow_lookup_is_not_the_drivers_fault(lab):
    node = lab.ec2_node()
    proxy = lab.cleanup.enter_context(Proxy([lab.plane.port]))
    kubeconfig = lab.plane.write_kubeconfig(lab.folder / "proxied", node.new_token(), proxy.port)
    agent = node.start_agent("--driver-timeout=1", kubeconfig=kubeconfig)
    limits_told(node)
    with proxy.holding_replies():
        node.host.add_ebs_disk("vol-0abc")
        time.sleep(2)  # The fault itself: longer than the driver may take.
    wait_for(node.limit, 25)
    assert agent.metric("source_up", source="ebs") == 1
    assert "did not respond" not in agent.log


def test_on_gce_foreign_disks_stay_counted_while_udevs_database_is_missing(lab):
    node = lab.node(labels={TYPE_LABEL: "n4-standard-4"})
    node.host.as_gce()
    for name in ("a", "b", "c", "pvc-1"):
        node.host.add_gce_disk(name)
    node.list_volumes(GCE, attached=["projects/p/zones/z/disks/pvc-1"])
    agent = node.start_agent()

    def names():
        return [device.get("id") for device in node.report()["inputs"]["gce"]["findings"][0]["devices"]]

    with faults.emptied(node, "run/udev/data"):
        wait_for(names, [None] * 4)
        agent.kill()
        agent = node.start_agent("--disk-grace=1")
    wait_for(names, ["persistent-disk-0", "a", "b", "c"])
    assert limits_told(node) == [12]
