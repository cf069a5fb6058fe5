"""From a host tree to the limit, on each cloud."""

import json

import pytest

from drivers.ebs.driver import EbsDriver
from drivers.gce.driver import GKE_OVERRIDE_LABEL, GceDriver
from nodeagent.base.names import INSTANCE_TYPE_LABEL
from nodeagent.findings import NodeView
from tests.lab.golden import assert_golden
from tests.lab.hosts import Host
from tests.unit.helpers import cli, explain, explained_driver


@pytest.mark.parametrize(
    ("instance_type", "interfaces", "disks", "limit"),
    [
        ("m5.large", 1, 1, 26),
        ("m5.large", 3, 2, 23),  # aws-ebs-csi-driver 2543
        ("g4dn.xlarge", 1, 1, 24),  # aws-ebs-csi-driver 2105
        ("vt1.6xlarge", 1, 1, 22),
        ("m5.24xlarge", 15, 20, 0),
        ("m7i.large", 3, 1, 31),
        ("m7i.48xlarge", 15, 2, 126),
        ("m5.metal", 2, 1, 29),
        ("i7i.metal-24xl", 4, 1, 38),
        ("mac2.metal", 2, 1, 8),
        ("a1.large", 3, 1, 24),
        ("dl1.24xlarge", 1, 1, 27),
        ("z99.large", 1, 1, None),
    ],
)
def test_nitro(host, instance_type, interfaces, disks, limit):
    found = explained_driver(host.as_ec2(instance_type, interfaces=interfaces, disks=disks))
    assert (found["driver"], found["limit"], found["unknownType"]) == ("ebs.csi.aws.com", limit, limit is None)


def test_xen_needs_its_type_and_does_not_count_interfaces(host):
    host.as_ec2(interfaces=3, disks=2, xen=True)
    assert explained_driver(host)["limit"] is None
    for name in ("m4.large", "p3.8xlarge", "f1.2xlarge"):
        assert explained_driver(host, f"--instance-type={name}")["limit"] == 37


def test_instance_store_takes_no_slot_and_an_efa_errs_low(host):
    host.as_ec2("c5n.18xlarge")
    host.add_nvme_controller("Amazon EC2 NVMe Instance Storage", "AWS123")
    host.add_pci("0x1d0f", "0xefa0")
    assert explained_driver(host)["limit"] == 26
    host.add_pci("0x1d0f", "0xefa4")
    assert explained_driver(host)["limit"] == 25


def test_both_forms_of_an_ebs_serial_give_the_volume_id(host):
    host.as_ec2(disks=0)
    for serial in ("vol0abc", "vol-0def"):
        host.add_nvme_controller("Amazon Elastic Block Store", serial)
    assert [d["id"] for d in explained_driver(host)["devices"] if d["kind"] == "disk"] == ["vol-0abc", "vol-0def"]


def test_a_device_that_vanishes_during_a_scan_does_no_harm(host):
    host.as_ec2()
    (host.add_ebs_disk("vol-0abc") / "model").unlink()
    (host.add_interface() / "device").unlink()
    (host.root / "sys/class/nvme/nvme9").symlink_to("gone")
    assert (explained_driver(host)["limit"], explain(host)["problems"]) == (26, {})


def test_a_cloud_driver_is_silent_elsewhere(host):
    assert explain(host, "--instance-type=m5.large")["drivers"] == []


@pytest.mark.parametrize("nvme", [False, True])
@pytest.mark.parametrize(
    ("machine_type", "limit"),
    [
        ("e2-small", 15),
        ("n2-standard-8", 127),
        ("custom-4-8192", 127),
        ("n4-standard-4", 15),  # gcp-compute-persistent-disk-csi-driver 1819
        ("n4d-standard-16", 31),  # gcp-compute-persistent-disk-csi-driver 2351
        ("q9-standard-16", None),
        ("c4d-standard-2", 3),
        ("c4-highmem-288", 127),
        ("c4-standard-288-metal", 31),
        ("a4x-highgpu-1g", 63),
    ],
)
def test_gce(host, machine_type, limit, nvme):
    host.as_gce(nvme=nvme).add_gce_disk("local", nvme=nvme, model="nvme_card0" if nvme else "EphemeralDisk")
    found = explained_driver(host, f"--instance-type={machine_type}")
    assert (found["driver"], found["limit"], found["unknownType"]) == ("pd.csi.storage.gke.io", limit, limit is None)
    host.add_gce_disk("forgotten", nvme=nvme)
    assert explained_driver(host, f"--instance-type={machine_type}")["limit"] == (limit and limit - 1)


@pytest.mark.parametrize(
    ("machine_type", "tebibytes"), [("e2-micro", 3), ("c4-standard-8", 257), ("c4-standard-32", 512)]
)
def test_gce_capacity(host, machine_type, tebibytes):
    assert explained_driver(host.as_gce(), f"--instance-type={machine_type}")["capacityBytes"] == tebibytes * 2**40


def test_gce_says_where_the_disk_type_matters(host):
    (note,) = explained_driver(host.as_gce(), "--instance-type=c3-standard-8")["notes"]
    assert "With Hyperdisk Balanced, c3-standard-8 stops at 15" in note


@pytest.mark.parametrize(
    ("machine_type", "label", "slots"),
    [
        ("n4-standard-4", "100", 100),
        ("n2-standard-4", "3", 3),
        ("e2-small", "100", 15),
        ("n4-standard-4", "128", 15),
        ("n4-standard-4", "0", 15),
        ("n4-standard-4", "many", 15),
    ],
)
def test_gke_override_label(host, machine_type, label, slots):
    view = NodeView(host.as_gce().root, instance_type=machine_type, labels={GKE_OVERRIDE_LABEL: label})
    assert GceDriver().inspect(view)[0].slots == slots


@pytest.mark.parametrize("nvme", [False, True])
def test_azure_counts_data_disks_only(host, nvme):
    host.as_azure(nvme=nvme).add_azure_disk(0, "{00000001-0001-8899-0000-000000000000}")  # The key volume.
    assert explained_driver(host)["foreignSlots"]["disk"] == 0
    host.add_azure_namespace(5) if nvme else host.add_azure_disk(3)
    found = explained_driver(host)
    assert (found["limit"], found["foreignSlots"]["disk"]) == (None, 1)
    assert [device["id"] for device in found["devices"] if device["owner"] == "foreign"] == ["LUN 3"]


def test_explain_local_shows_mounts_and_traffic(host):
    host.as_ec2(interfaces=2, disks=2).add_ebs_disk("vol-0a000000000000001")
    staged = json.dumps({"driverName": "ebs.csi.aws.com", "volumeHandle": "vol-0a000000000000001"})
    host.write("var/lib/kubelet/plugins/kubernetes.io/csi/ebs.csi.aws.com/1f", {"vol_data.json": staged})
    disks = {"nvme0n1": (4096, 2048), "nvme0n1p1": (4000, 2048), "nvme1n1": (8, 0), "nvme2n1": (16, 64)}
    host.write(
        "proc",
        {
            "self/mounts": "/dev/nvme0n1p1 / xfs rw 0 0\n/dev/nvme2n1 /mnt/staged ext4 rw 0 0",
            "diskstats": "\n".join(f"259 0 {name} 1 0 {r} 0 1 0 {w} 0 0 0 0" for name, (r, w) in disks.items()),
        },
    )
    shown = cli("explain", "--local", f"--host-root={host.root}").stdout
    assert_golden("explain-local.txt", shown)


def test_explain_local_says_that_nothing_was_read_of_a_folder_with_no_sysfs(tmp_path):
    done = cli("explain", "--local", f"--host-root={tmp_path}")
    assert (done.exit_code, done.stdout) == (1, "")
    assert "nothing was read" in done.stderr


def test_lookup_works_offline_and_suggests_a_name():
    assert json.loads(cli("lookup", "M5.Large", "-o", "json").stdout)["limit"] == 26
    assert "n4-standard-4: 15 volumes" in cli("lookup", "n4-standard-4").stdout
    for typo, meant in (("m5.larg", "m5.large"), ("n4standard-4", "n4-standard-4")):
        result = cli("lookup", typo)
        assert result.exit_code == 1
        assert f"Did you mean {meant}" in result.stderr


@pytest.mark.parametrize("arguments", [["explain"], ["explain", "n", "--local"], ["run"], ["nonsense"]])
def test_a_wrong_call_exits_with_2(arguments):
    assert cli(*arguments).exit_code == 2


def test_a_removed_type_label_changes_nothing(host):
    view = NodeView(host.as_gce().root, labels={INSTANCE_TYPE_LABEL: "n4-standard-4"})
    before = GceDriver().inspect(view)
    assert GceDriver().inspect(NodeView(host.root, previous=before)) == before


def test_a_machine_that_is_resized_may_show_other_kinds_of_device(host):
    before = EbsDriver().inspect(NodeView(Host(host.root / "nitro").as_ec2().root))
    host.as_ec2(xen=True, interfaces=0)
    (after,) = EbsDriver().inspect(NodeView(host.root, instance_type="m4.large", previous=before))
    assert after.slots == 39


@pytest.mark.parametrize("forgotten", [0, 3])
def test_on_gce_disks_are_counted_where_udevs_database_may_not_be_read(host, forgotten):
    host.as_gce()
    for number in range(forgotten):
        host.add_gce_disk(f"forgotten-{number}")
    for entry in list((host.root / "run/udev/data").iterdir()):
        entry.unlink()
        entry.symlink_to(entry)  # Permissions do not stop root.
    found = explain(host, "--instance-type=n4-standard-4")
    assert (found["drivers"][0]["limit"], found["problems"]) == (15 - forgotten, {})


def test_in_the_agents_pod_traffic_comes_from_sysfs(host):
    host.as_ec2(disks=2).write("sys/block/nvme1n1", {"stat": "   12  0   8  3   4  0  64  9  0  10  12"})
    activities = [device["activity"] for device in explained_driver(host)["devices"] if device["name"] == "nvme1"]
    assert activities == [{"mounts": [], "readBytes": 4096, "writtenBytes": 32768}]


def test_a_glob_lists_types_by_slots():
    listed = json.loads(cli("lookup", "r7i.*", "-o", "json").stdout)["machineTypes"]
    limits = {row["machineType"]: row["limit"] for row in listed}
    assert (limits["r7i.48xlarge"], limits["r7i.large"]) == (127, 31)
    assert list(limits.values()) == sorted(limits.values(), reverse=True)
    assert "n4-standard-4 " in cli("lookup", "n4-*").stdout
    assert "no known machine type matches 'zz*'" in cli("lookup", "zz*").stderr


@pytest.mark.parametrize(
    ("machine_type", "limit", "with_hyperdisk"),
    [
        ("m4-hypermem-16", 15, None),
        ("m4-megamem-56", 31, None),
        ("m4-megamem-112", 63, None),
        ("m4-megamem-224", 127, None),
        ("e2-custom-medium-4096", 15, None),
        ("e2-custom-4-8192", 127, None),
        ("m3-ultramem-32", 127, 31),
        ("a3-highgpu-8g", 127, 31),
        ("a3-ultragpu-8g", 127, None),
    ],
)
def test_gce_families_and_their_hyperdisk_ceilings(machine_type, limit, with_hyperdisk):
    machine = GceDriver().lookup(machine_type)
    assert (machine.limit, machine.by_disk_type.get("hyperdisk-balanced")) == (limit, with_hyperdisk)


def test_for_a_family_that_is_unknown_no_other_is_suggested():
    assert cli("lookup", "z3-highmem-88").stderr.endswith("has no figures for the family z3.\n")
