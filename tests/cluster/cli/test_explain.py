"""`explain NODE`"""

import json

import pytest

from nodeagent.base.names import EBS, GCE, INSTANCE_TYPE_LABEL
from tests.lab.golden import assert_golden
from tests.lab.waiting import wait_for


def test_stranded_slots_are_shown_and_a_rule_frees_them(lab):
    """aws-ebs-csi-driver 1808"""
    node = lab.ec2_node("t3a.xlarge", interfaces=2, name="ip-10-0-1-17")
    node.add_driver(answer=9)
    shop = lab.namespace("shop")
    handles = [f"vol-0a{number:015x}" for number in range(4)]
    for handle in handles:
        node.host.add_ebs_disk(handle)
        shop.pod([shop.claim(handle=handle)], nodeName=node.name)
    node.list_volumes(EBS, attached=handles)
    node.start_agent()
    assert node.limit() == 9
    assert_golden("explain-stranded.txt", lab.cli("explain", node.name).stdout)

    rule = {"driver": EBS, "source": "host"}
    lab.set_rules(rule)
    wait_for(node.limit, 25)
    lab.set_rules({"driver": EBS, "nodes": ["elsewhere"], "limit": 1}, rule)
    (explained,) = json.loads(lab.cli("explain", node.name, "-o", "json").stdout)["drivers"]
    assert (explained["limit"], explained["used"], explained["count"], explained["stranded"]) == (25, 4, 25, 0)
    assert "rule: source: host (ConfigMap overrides, key rules.yaml, rule 2)" in lab.cli("explain", node.name).stdout


@pytest.mark.parametrize(
    ("setting", "mark"),
    [
        ({"source": "host"}, "chosen"),
        ({"reserve": 2}, "chosen, then lowered"),
        ({"limit": 5}, "overruled by a rule"),
    ],
)
def test_a_source_whose_number_is_not_the_limit_says_so(lab, setting, mark):
    lab.set_rules({"driver": EBS, **setting})
    node = lab.ec2_node()
    node.run_once()
    assert f"  ebs: 26 ({mark})\n" in lab.cli("explain", node.name).stdout


def test_a_node_that_does_not_exist_is_a_clear_error(lab):
    failed = lab.cli("explain", "absent", check=False)
    assert (failed.returncode, 'nodes "absent" not found' in failed.stderr) == (1, True)


@pytest.mark.parametrize(("count", "limit", "chosen"), [(39, 26, "table"), (20, 20, "csinode")])
def test_with_no_agent_the_count_the_table_and_the_volumes_are_shown(lab, count, limit, chosen):
    node, measured = lab.node({INSTANCE_TYPE_LABEL: "m5.large"}), lab.ec2_node()
    node.set_entry(EBS, count)
    lab.workloads.pod([lab.workloads.claim(handle="data")], nodeName=node.name)
    node.list_volumes(EBS, attached=["data"])
    measured.run_once()

    bare, usual = (json.loads(lab.cli("explain", each.name, "-o", "json").stdout) for each in (node, measured))
    (driver,) = bare["drivers"]
    assert (bare.keys(), driver.keys()) == (usual.keys(), usual["drivers"][0].keys())
    assert (driver["limit"], driver["chosen"], driver["count"], driver["used"]) == (limit, chosen, count, 1)
    assert [(each["source"], each["limit"]) for each in driver["opinions"]] == [("csinode", count), ("table", 26)]
    assert [(each["id"], each["state"]) for each in driver["devices"]] == [("data", "attached")]
    assert "No volume-limits agent has reported" in lab.cli("explain", node.name).stdout


def test_each_device_is_shown_as_what_it_is(lab):
    workloads, node = lab.workloads, lab.ec2_node(interfaces=2, disks=2)
    node.add_driver()
    node.run_once()
    for handle, state in {"fine": {"attached": True}, "refused": {"error": "AttachmentLimitExceeded"}}.items():
        claim = workloads.claim(handle=handle)
        volume = f"{workloads.namespace}-pv{claim.removeprefix('claim')}"
        workloads.attachment(node, handle, volume=volume, **state)
        workloads.pod([claim], nodeName=node.name)
    workloads.attachment(node, "podless", volume=workloads.volume(handle="podless"), attached=True)

    (explained,) = json.loads(lab.cli("explain", node.name, "-o", "json").stdout)["drivers"]
    owners = [(device["kind"], device["owner"]) for device in explained["devices"] if not device["state"]]
    assert owners == [("disk", "root"), ("disk", "foreign"), ("interface", "primary"), ("interface", "foreign")]
    states = {device["id"]: device["state"] for device in explained["devices"] if device["state"]}
    assert states == {"fine": "attached", "refused": "refused", "podless": "leftover"}


def test_a_migrated_gce_volume_is_listed_once(lab):
    node = lab.node()
    node.add_driver(GCE, answer=15)
    node.run_once()
    lab.workloads.pod([lab.workloads.claim(source={"gcePersistentDisk": {"pdName": "data"}})], nodeName=node.name)
    node.list_volumes(GCE, attached=["projects/UNSPECIFIED/zones/us-east1-b/disks/data"])
    (explained,) = json.loads(lab.cli("explain", node.name, "-o", "json").stdout)["drivers"]
    assert [device["state"] for device in explained["devices"]] == ["attached"]
