"""A detach, an attach or a mount that fails, and a part of the cluster that is missing, beside the real controllers."""

import pytest

from nodeagent.base.objects import dig, name_of
from nodeagent.kube.api import VOLUME_ATTACHMENTS
from tests.lab import faults
from tests.lab.moving import MovingCloud
from tests.lab.provider import THROTTLED
from tests.lab.waiting import wait_for
from tests.lab.workloads import pod_object

BUSY = (13, "rpc error: code = Internal desc = IncorrectState: the volume is busy")
NOBODY = {"node": None, "pod": None}


@pytest.fixture
def cloud(moving_lab):
    return MovingCloud(moving_lab)


def summary(found):
    return found["isProblem"], found["heldBy"]["node"], found["endsByItself"]


def errors(cloud, field):
    return [error for each in cloud.attachments() if (error := dig(each, "status", field, "message"))]


def test_a_failing_detach_is_named_and_not_the_attach_that_it_fails(cloud):
    """harvester 6048, aws-ebs-csi-driver 1801"""
    first, second = cloud.node(), cloud.node()
    old = cloud.running("StatefulSet", "db", first)
    cloud.attacher.detach_errors[cloud.volume_of("v0-db-0")] = BUSY
    cloud.move(old)
    wait_for(lambda: errors(cloud, "attachError"))
    found = cloud.finding(cloud.pending_pod("db"), "DetachFailing", later=0)
    cloud.attacher.detach_errors.clear()
    assert summary(found) == (True, first.name, False)
    assert (BUSY[1] in found["message"], "still takes a slot" in found["message"]) == (True, True)
    cloud.recovers("db", second)


@pytest.mark.slow
def test_a_failing_detach_only_warns_until_a_pod_comes_back_to_that_node(cloud):
    node = cloud.node()
    cloud.running("StatefulSet", "db", node)
    cloud.attacher.detach_errors[cloud.volume_of("v0-db-0")] = BUSY
    cloud.kubectl("scale", "statefulset", "db", "--replicas=0")
    wait_for(lambda: errors(cloud, "detachError"))
    (warning,) = cloud.findings(later=0).values()
    assert (warning["kind"], summary(warning)) == ("DetachFailing", (False, node.name, False))
    cloud.kubectl("scale", "statefulset", "db", "--replicas=1")
    assert summary(cloud.finding(cloud.pending_pod("db"), "DetachFailing", later=0)) == (True, node.name, False)
    cloud.attacher.detach_errors.clear()
    cloud.recovers("db", node, timeout=240)  # A try that meets the VolumeAttachment's last moment waits for 120 s.


def test_a_detach_with_no_answer(cloud):
    first, second = cloud.node(), cloud.node()
    old = cloud.running("StatefulSet", "db", first)
    cloud.attacher.stalled_detaches.add(cloud.volume_of("v0-db-0"))
    cloud.move(old)
    assert summary(cloud.finding(cloud.pending_pod("db"), "DetachFailing")) == (True, first.name, False)
    assert cloud.findings(later=0) == {}
    cloud.attacher.stalled_detaches.clear()
    cloud.recovers("db", second)


def stray_attachment(cloud, node):
    volume = cloud.volume_of(cloud.bound_claim("web"))
    stray = cloud.attachment(node, volume, cloud.driver, volume)
    wait_for(lambda: [each["status"]["attached"] for each in cloud.attachments()], [True])
    return stray


def test_a_stray_attachment(cloud):
    first, second = cloud.node(), cloud.node()
    stray_attachment(cloud, first)
    cloud.with_claim("ReplicaSet", "web", second, claim="web")
    found = cloud.finding(cloud.pending_pod("web"), "AttachFailing", later=0)
    assert (found["cause"], summary(found)) == ("attachedElsewhere", (True, first.name, False))
    cloud.run_remedy(found["subject"], later=0)
    cloud.recovers("web", second)


def test_an_attachment_whose_persistent_volume_is_gone(cloud):
    first, second = cloud.node(), cloud.node()
    stray, disk = stray_attachment(cloud, first), cloud.volume_of("web")
    cloud.kubectl("delete", "pv", disk)
    cloud.lab.api.delete(f"{VOLUME_ATTACHMENTS}/{name_of(stray)}")
    cloud.attacher.errors[cloud.volume_of("again")] = (13, "VolumeInUse")
    claim = cloud.bound_claim("again", csi={"driver": cloud.driver, "volumeHandle": disk})
    cloud.statuses.is_exacting = False  # It knows a volume by its claim's name, and not by its handle.
    cloud.with_claim("ReplicaSet", "web", second, claim=claim)
    found = cloud.finding(cloud.pending_pod("web"), "DetachFailing", later=0)
    assert (summary(found), "PersistentVolume is gone" in found["message"]) == ((True, first.name, False), True)
    commands = cloud.remedy(found["subject"], later=0)
    cloud.attacher.errors.clear()  # The detach in the cloud's console.
    cloud.paste(commands)
    cloud.recovers("web", second)
    assert cloud.findings() == {}


def test_the_attacher_is_down(cloud):
    node = cloud.node()
    cloud.attacher.is_down = True
    cloud.with_claim("StatefulSet", "db", node)
    found = cloud.finding(cloud.pending_pod("db"), "AttacherDown")
    wait_for(lambda: "csi-attacher" in cloud.finding(cloud.pending_pod("db"), "AttacherDown")["message"])
    assert (found["heldBy"], found["endsByItself"], cloud.findings(later=0)) == (NOBODY, False, {})
    cloud.attacher.is_down = False
    cloud.recovers("db", node)


def test_the_controller_manager_is_down(cloud):
    # Woken, the attach/detach controller may see a pod before its PersistentVolume, and then overlooks it for minutes.
    # It watches volumes in their order, so once it has attached db's, it knows this earlier one.
    node, claim = cloud.node(), cloud.bound_claim()
    cloud.running("StatefulSet", "db", node)
    with faults.paused(cloud.lab.plane.processes["kube-controller-manager"]):
        pod = cloud.lab.apply(pod_object(cloud.namespace, "web", [claim], app="web"))
        found = cloud.finding(pod, "AttacherDown")
    assert (found["heldBy"], found["endsByItself"], "kube-controller-manager" in found["message"]) == (
        NOBODY,
        False,
        True,
    )
    cloud.recovers("web", node)


@pytest.mark.parametrize("needs_attach", [True, False])
def test_the_driver_never_registered(moving_lab, needs_attach):
    cloud = MovingCloud(moving_lab, needs_attach)
    node = cloud.node(has_driver=False)
    cloud.with_claim("StatefulSet", "db", node)
    wait_for(lambda: bool(errors(cloud, "attachError")), needs_attach)
    assert summary(cloud.finding(cloud.pending_pod("db"), "DriverMissing")) == (True, None, False)
    node.set_entry(cloud.driver, 25)
    cloud.recovers("db", node)


def test_a_mount_fails_and_then_the_driver_goes(cloud):
    node, words = cloud.node(), "MountVolume.MountDevice failed: wrong fs type, `bad superblock"
    cloud.statuses.mount_errors[cloud.volume_of("v0-db-0")] = words
    cloud.with_claim("StatefulSet", "db", node)
    pod = cloud.pending_pod("db")
    found = cloud.finding(pod, "MountFailing")
    assert (summary(found), words in found["message"], cloud.findings(later=0)) == ((True, None, False), True, {})
    node.remove_entry(cloud.driver)
    cloud.finding(pod, "DriverMissing")
    node.set_entry(cloud.driver, 25)
    cloud.statuses.mount_errors.clear()
    cloud.recovers("db", node)


def test_a_throttled_account_is_one_entry_and_no_full_node(cloud):
    node = cloud.node()
    cloud.attacher.errors |= {cloud.volume_of(f"v0-db-{number}"): THROTTLED for number in range(8)}
    cloud.with_claim("StatefulSet", "db", node, replicas=8, podManagementPolicy="Parallel")
    wait_for(lambda: len(errors(cloud, "attachError")), 8)
    node.write_count(4, cloud.driver)
    found, shown = cloud.findings(), cloud.cli("audit", f"--driver={cloud.driver}")
    cloud.attacher.errors.clear()
    assert [(each["kind"], each["cause"], each["endsByItself"]) for each in found.values()] == [
        ("AttachFailing", "throttled", True)
    ] * 8
    assert (shown.count("AttachFailing"), "8 pods wait for a volume" in shown, "throttling" in shown) == (1, True, True)
    cloud.recovers("db", *[node] * 8)


def test_a_claim_that_does_not_exist(cloud):
    node = cloud.node()
    cloud.with_claim("ReplicaSet", "web", node, claim="typo")
    found = cloud.finding(cloud.pending_pod("web"), "ClaimUnbound")
    assert (summary(found), cloud.findings(later=0)) == ((True, None, False), {})
    cloud.bound_claim("typo")
    cloud.recovers("web", node)
