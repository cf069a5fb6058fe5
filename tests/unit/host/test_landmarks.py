"""An emptied sysfs is a failure, and devices that leave are not."""

import json
import shutil

import pytest

from nodeagent.agent.scanner import landmarks_in
from nodeagent.base.names import REPORT_ANNOTATION
from nodeagent.host.sysfs import Landmarks
from nodeagent.limits.report_format import read_report
from tests.lab.released import frozen


def checked(host):
    landmarks = Landmarks(host.root)
    landmarks.check()
    return landmarks


@pytest.mark.parametrize("keeps_folder", [False, True])
@pytest.mark.parametrize("folder", ["sys", "sys/block", "sys/class/nvme", "sys/bus/pci/devices", "sys/class/dmi/id"])
def test_a_folder_that_is_emptied_is_a_failure_also_after_a_restart(host, folder, keeps_folder):
    host.as_ec2(interfaces=2, disks=2).write("sys/block/nvme0n1", size=1)
    landmarks = checked(host)
    shutil.rmtree(host.root / folder)
    if keeps_folder:
        (host.root / folder).mkdir()
    for guard in (landmarks, Landmarks(host.root, landmarks.seen)):
        with pytest.raises(OSError, match=r"is sysfs .*readable"):
            guard.check()


def test_the_last_nvme_disk_and_the_last_pci_device_may_leave(host):
    host.as_azure()
    devices = [host.add_nvme_controller("any", "1"), host.write("sys/block/nvme0n1", size=1), host.add_interface()]
    landmarks = checked(host)
    for device in devices:
        host.unplug(device)
    landmarks.check()
    assert {"sys/class/nvme", "sys/bus/pci/devices"} <= landmarks.seen


def test_a_mount_point_with_nothing_in_it_is_a_failure_from_the_start(tmp_path):
    Landmarks(tmp_path).check()
    (tmp_path / "sys").mkdir()
    with pytest.raises(OSError, match="shows no devices"):
        Landmarks(tmp_path).check()


@pytest.mark.parametrize("field", ["sys_vendor", "product_name", "chassis_asset_tag"])
def test_a_machine_that_loses_its_identity_is_a_failure(host, field):
    landmarks = checked(host.as_azure())
    host.write("sys/class/dmi/id", {field: ""})
    with pytest.raises(OSError, match=f"{field} has become empty"):
        landmarks.check()


@pytest.mark.parametrize("folder", ["sys/class/nvme", "sys/bus/pci/devices", "sys/class/dmi/id"])
def test_a_released_report_shows_by_its_findings_what_there_was(host, folder):
    report = read_report({"metadata": {"annotations": {REPORT_ANNOTATION: json.dumps(frozen("report-v1.json"))}}})
    host.as_ec2(interfaces=2, disks=2).write("sys/block/nvme0n1", size=1)
    Landmarks(host.root, landmarks_in(report)).check()
    shutil.rmtree(host.root / folder)
    with pytest.raises(OSError, match="has become empty"):
        Landmarks(host.root, landmarks_in(report)).check()
