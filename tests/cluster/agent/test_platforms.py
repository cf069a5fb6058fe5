"""An agent on each platform that a signature describes, and on EKS Auto Mode."""

import json
import re

import pytest
import yaml

from nodeagent.base import names
from nodeagent.base.names import AZURE, CINDER, EBS, EBS_AUTO_MODE, volume_keys
from tests.lab import REPOSITORY, platforms
from tests.lab.history import History
from tests.lab.waiting import wait_for


def machine_on(lab, platform, **options):
    node = lab.node(**options)
    if platform.rule:
        lab.set_rules(platform.rule)
    return node, platform(node.host)


def explained(lab, node):
    (driver,) = json.loads(lab.cli("explain", node.name, "-ojson").stdout)["drivers"]
    return driver


@pytest.mark.parametrize("platform", platforms.PLATFORMS)
def test_a_foreign_disk_takes_one_slot_and_the_root_and_pod_volumes_take_none(lab, platform):
    node, machine = machine_on(lab, platform)
    driver, key = machine.driver, volume_keys(machine.driver)[0]
    lab.csi_driver(driver)
    node.set_entry(driver, machine.answer)
    for number in range(3):
        machine.plug(number)
    node.list_volumes(driver, attached=[machine.handle(number) for number in range(3)])
    node.run_once()
    assert (node.limit(key), node.count(driver)) == (machine.limit, machine.limit)

    machine.plug(3)
    node.run_once()
    lowered = machine.limit - 1 if machine.is_subtracted else machine.limit
    assert (node.limit(key), node.count(driver), node.reason()) == (lowered, lowered, "Enforced")
    assert node.report()["drivers"][0]["foreignSlots"]["disk"] == (2 if machine.driver == "csi.scaleway.com" else 1)


def test_the_scheduler_stops_at_15_on_hetzner_with_a_volume_attached_by_hand(lab):
    node, machine = machine_on(lab, platforms.Hetzner)
    machine.plug(0)
    node.add_driver(machine.driver, answer=16)
    node.start_agent()
    assert lab.workloads.offer(node, 17, machine.driver) == 15
    assert [(device["name"], device["owner"]) for device in explained(lab, node)["devices"][:1]] == [("sdb", "foreign")]


def test_on_cinder_the_scheduler_stops_at_a_rules_slots_less_the_machines_disks(lab):
    node = lab.node()
    machine = platforms.CinderVirtio(node.host)
    platforms.add_virtio_disk(node.host)  # Swap.
    machine.plug(0)
    node.add_driver(CINDER, answer=256)
    node.start_agent()
    assert (node.count(CINDER), node.csinode_annotations()) == (256, {})
    with History(node, CINDER) as history:
        lab.set_rules({"driver": CINDER, "slots": 26})
        wait_for(lambda: node.limit("attachable-volumes-cinder"), 23)
    assert history.numbers == {256, 23}
    assert lab.workloads.offer(node, 25, CINDER) == 23
    assert [device["owner"] for device in explained(lab, node)["devices"][:3]] == ["root", "foreign", "foreign"]


def test_slots_on_a_machine_that_no_signature_knows_is_never_too_high_and_outlives_a_broken_rule(lab):
    node = lab.node()
    for _ in range(3):
        platforms.add_qemu_disk(node.host)
    node.add_driver("disks.example", answer=99)
    with History(node, "disks.example") as history:
        agent = node.start_agent()
        lab.set_rules({"driver": "disks.example", "slots": 30})
        wait_for(lambda: node.limit("attachable-volumes-csi-disks.example"), 27)
        agent.stop()
        lab.set_overrides({"rules.yaml": "rules: ["})
        node.run_once()
    assert (history.numbers, node.count("disks.example")) == ({None, 99, 27}, 27)


def test_a_known_total_above_the_drivers_answer_shows_as_stranded(lab):
    node, machine = machine_on(lab, platforms.DigitalOcean)
    machine.plug(0)
    node.add_driver(machine.driver, answer=7)
    node.run_once()
    assert (explained(lab, node)["limit"], explained(lab, node)["stranded"]) == (7, 7)


@pytest.mark.parametrize(
    ("answer", "own_disks", "count"),
    [
        pytest.param(24, 5, 24, id="the default leaves room for five disks"),
        pytest.param(24, 6, 23, id="a sixth takes a slot"),
        pytest.param(30, 0, 29, id="the label allows one more than attaches"),
        pytest.param(0, 1, 28, id="the label 0 means no limit"),
    ],
)
def test_on_proxmox_the_count_falls_only_when_the_scsi_slots_would_run_out(lab, answer, own_disks, count):
    node, machine = machine_on(lab, platforms.Proxmox)
    for lun in range(1, own_disks + 1):
        platforms.add_qemu_disk(node.host, f"drive-scsi{lun}")
    volumes = range(own_disks, own_disks + 3)
    for number in volumes:
        machine.plug(number)
    node.list_volumes(machine.driver, attached=[machine.handle(number) for number in volumes])
    node.add_driver(machine.driver, answer=answer)
    node.run_once()
    assert (node.count(machine.driver), node.reason()) == (count, "Enforced")


def test_the_documented_rule_for_proxmox_frees_the_slots_beyond_24(lab):
    rule = re.search(r"`(\{driver: csi.proxmox.*?\})`", (REPOSITORY / "docs/reference/platforms.md").read_text())[1]
    node, machine = machine_on(lab, platforms.Proxmox)
    platforms.add_qemu_disk(node.host, "drive-scsi1")
    node.add_driver(machine.driver, answer=24)
    node.run_once()
    assert (explained(lab, node)["limit"], explained(lab, node)["stranded"], node.csinode_annotations()) == (24, 4, {})
    lab.set_rules(yaml.safe_load(rule))
    node.run_once()
    assert lab.workloads.offer(node, 30, machine.driver) == 28


def test_a_signature_speaks_from_its_drivers_arrival_through_its_restarts_until_it_is_uninstalled(lab):
    node, machine = machine_on(lab, platforms.Hetzner, taints=[{"key": names.STARTUP_TAINT, "effect": "NoSchedule"}])
    driver, key = machine.driver, volume_keys(machine.driver)[0]
    machine.plug(0)
    lab.add_policy_holder()
    lab.csi_driver(driver)
    agent = node.start_agent(f"--wait-for-driver={driver}")
    assert node.published() == {}

    node.set_entry(driver, 16)
    wait_for(node.taints, [])
    assert (node.limit(key), node.count(driver)) == (15, 15)
    node.remove_entry(driver)
    wait_for(node.reason, "DriverNotRegistered")
    agent.stop()
    node.start_agent()
    node.set_entry(driver, 16)
    assert node.count(driver) == 15

    node.remove_entry(driver)
    lab.api.delete(f"/apis/storage.k8s.io/v1/csidrivers/{driver}")
    wait_for(node.published, {})


def test_on_azure_foreign_disks_first_take_the_slots_that_the_csi_driver_has_reserved(lab):
    node = lab.node({names.INSTANCE_TYPE_LABEL: "Standard_D4s_v5"})
    node.host.as_azure()
    node.add_driver(AZURE, answer=8 - 2)
    for lun in range(2):
        node.host.add_azure_disk(lun)
    node.run_once()
    assert (node.count(AZURE), node.csinode_annotations()) == (6, {})
    shown = " ".join(lab.cli("explain", node.name).stdout.split())
    assert "leaves room for 2 other disks in 8 slots for data disks" in shown

    node.host.add_azure_disk(2)
    for _ in range(2):  # The agent's own count is not taken for a larger reserve.
        node.run_once()
        assert (node.count(AZURE), node.reason()) == (5, "Enforced")


def test_a_vsphere_file_volume_hides_no_foreign_disk(lab):
    node, machine = machine_on(lab, platforms.VSphere)
    machine.plug(0)
    node.set_entry(machine.driver, 59)
    node.list_volumes(machine.driver, attached=[f"file:{machine.handle(1)}"])
    node.run_once()
    assert node.count(machine.driver) == 58


@pytest.mark.parametrize("sign", ["entry", "socket", "label"])
def test_on_eks_auto_mode_the_limit_is_that_drivers(lab, sign):
    """aws/containers-roadmap 2550"""
    labels = {names.EKS_COMPUTE_LABEL: "auto"} if sign == "label" else None
    node = lab.ec2_node("m6a.large", disks=2, interfaces=3, labels=labels)
    lab.csi_driver(EBS)  # The add-on may run on the cluster's other nodes.
    if sign == "socket":
        node.serve(EBS_AUTO_MODE, 25)
    if sign == "entry":
        node.set_entry(EBS_AUTO_MODE, 25)
    with History(node, EBS) as history:
        node.start_agent()
        assert node.published() == {f"attachable-volumes-csi-{EBS_AUTO_MODE}": "23"}
    assert history.numbers == {None}
    if sign == "entry":
        assert node.reason() == "Enforced"
        lab.cli("status", "--check")
        assert lab.workloads.offer(node, 25, EBS_AUTO_MODE) == 23


def test_the_documented_rule_for_an_oracle_shape_of_16_disks_takes_off_the_boot_volume_and_foreign_ones(lab):
    rule = re.search(r"`(\{driver: blockvolume.*?\})`", (REPOSITORY / "docs/reference/platforms.md").read_text())[1]
    node = lab.node({names.INSTANCE_TYPE_LABEL: "VM.Standard.E4.Flex"})
    machine = platforms.Oci(node.host)
    machine.plug(0)
    node.add_driver(machine.driver, answer=32)
    lab.set_rules(yaml.safe_load(rule))
    node.run_once()
    assert node.count(machine.driver) == 14
