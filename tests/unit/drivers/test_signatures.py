"""The signature driver and its format, with no cluster."""

import re

import pytest
import yaml

from drivers.signature.driver import BUILT_IN, SignatureDriver
from nodeagent.findings import Failure, NodeView
from nodeagent.limits.ownership import matching_handles
from nodeagent.rules.attach_errors import cause_in
from nodeagent.rules.signature import parse_signature
from tests.lab import REPOSITORY, chart, platforms
from tests.lab.csi_plugin import CsiPlugin
from tests.lab.golden import assert_golden
from tests.unit.helpers import cli, explain, explained_driver

DOCS = (REPOSITORY / "docs/reference/platforms.md").read_text()
GUIDE = (REPOSITORY / "docs/tasks/add-a-platform.md").read_text()
EXAMPLE = re.search(r"```yaml\n(# signatures/acme.yaml.*?)```", GUIDE, re.DOTALL)[1]
ACME, PROXMOX = "disks.acme.example", platforms.Proxmox.driver


def inspect(host, driver_name, driver=None, **view):
    view = NodeView(host.root, present_drivers=frozenset({driver_name}), **view)
    return list((driver or SignatureDriver()).inspect(view))


@pytest.fixture
def acme(host):
    """The machine that the docs make up: a root disk, one of a pod's, and one attached by hand."""
    host.write("sys/class/dmi/id", sys_vendor="Acme", product_name="Acme Server")
    platforms.add_qemu_disk(host)
    for name in ("3f9a1c", "77b2e0"):
        platforms.add_scsi_disk(host, "ACME", "Block", page83=name)
    staged = f'{{"driverName": "{ACME}", "volumeHandle": "vol-3f9a1c"}}'
    host.write(f"var/lib/kubelet/plugins/kubernetes.io/csi/{ACME}/1", {"vol_data.json": staged})
    plugin = CsiPlugin(host.root, ACME, 12).start()
    yield host
    plugin.stop()


def test_the_docs_add_a_platform_with_no_python(acme):
    shown = cli("explain", "--local", f"--host-root={acme.root}").stdout
    assert_golden("explain-unclaimed.txt", shown[shown.index("No driver or signature") : shown.index("\nWith no")])
    assert explained_driver(acme)["limit"] == 12

    folder = acme.write("signatures", {"acme.yaml": EXAMPLE, "README.md": "Ours."})
    assert cli("validate", folder / "acme.yaml").stdout.endswith("valid, the signature of Acme Cloud\n")
    found = explain(acme, f"--signatures={folder}")
    owners = [(device["id"], device["owner"]) for device in found["drivers"][0]["devices"]]
    assert (found["drivers"][0]["limit"], owners) == (11, [("3f9a1c", "kubernetes"), ("77b2e0", "foreign")])
    assert [disk["name"] for disk in found["unclaimedDisks"]] == ["sda"]


def test_the_lines_that_explain_shows_match_those_disks(acme):
    found = explain(acme)
    signature = {"version": 1, "platform": "A", "driver": ACME, "dmi": found["dmi"], "disks": found["unclaimedDisks"]}
    folder = acme.write("signatures", {"a.yaml": yaml.safe_dump(signature)})
    assert explain(acme, f"--signatures={folder}")["unclaimedDisks"] == []


@pytest.mark.parametrize("given", [EXAMPLE, yaml.safe_load(EXAMPLE)], ids=["set-file", "inline"])
def test_the_chart_hands_a_signature_to_the_agent(given):
    values = {"agent": {"signatures": {"acme": given}}}
    items = {item["kind"]: item for item in chart.render(values)}
    assert parse_signature(items["ConfigMap"]["data"]["acme.yaml"].encode()) == parse_signature(EXAMPLE.encode())
    pod = items["DaemonSet"]["spec"]["template"]["spec"]
    assert "--signatures=/signatures" in pod["containers"][0]["args"]
    assert {"name": "signatures", "configMap": {"name": items["ConfigMap"]["metadata"]["name"]}} in pod["volumes"]
    rendered = chart.render_text(values)
    assert cli("validate", "-", input=rendered).exit_code == 0
    assert (
        "key acme.yaml: field 'disks.0.vendr'"
        in cli("validate", "-", input=rendered.replace("vendor: A", "vendr: A")).stderr
    )


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("version: 1", "version: 2", ":2: field 'version': must be '1', not '2'"),
        ("disks:", "disk:", "unknown field; the nearest valid one is 'disks'"),
        ("sys_vendor", "vendor", "field 'dmi.0.vendor': must be 'sys_vendor'"),
        ("{sys_vendor: Acme}", "", "field 'dmi': is empty"),
        ("vendor: ACME", "vendor: ", "field 'disks.0.vendor': is empty"),
        ("vendor: ACME, model: Block, ", "", "matches on nothing"),
        ("vol-{id}", "vol-*", "must hold {id}"),
        ("idFrom: page83, ", "", "needs idFrom"),
        ("idFrom: page83", "local: true", "a local disk has none"),
        ("version: 1", "version: 1\nanswerAllowsFor: root", "needs rootTakesSlot"),
        ("version: 1", "version: 1\nslots: 0", "field 'slots'"),
        ("version: 1", "version: 1\nslotsByMemory: {least: 8, most: 4}", "is below least"),
        ("version: 1", "version: 1\nslots: 8\nslotsByMemory: {least: 8, most: 9}", "cannot go with slots"),
    ],
)
def test_a_mistake_is_named(old, new, error):
    assert old in EXAMPLE
    result = cli("validate", "-", input=EXAMPLE.replace(old, new))
    assert (result.exit_code, error in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize("platform", [platforms.Hetzner, platforms.Alibaba])
def test_a_signature_needs_both_its_dmi_and_its_csi_driver(host, platform):
    assert inspect(host, platform.driver) == []
    platform(host)
    assert (inspect(host, "other.example"), len(inspect(host, platform.driver))) == ([], 1)


def test_a_file_with_the_name_of_a_built_in_one_does_not_hide_it(host):
    folder = host.write("signatures", {"hetzner.yaml": EXAMPLE})
    assert [finding.slots for finding in inspect(host, platforms.Hetzner(host).driver, signatures=folder)] == [16]


def test_an_admins_signature_comes_first_and_nothing_speaks_for_one_that_breaks(host):
    driver, name = SignatureDriver(), platforms.Hetzner(host).driver
    own = (BUILT_IN / "hetzner.yaml").read_text().replace("slots: 16", "slots: 9")
    folder = host.write("signatures", {"zz.yaml": own})
    previous = inspect(host, name, driver, signatures=folder)
    assert [(finding.part, finding.slots) for finding in previous] == [("zz.yaml", 9)]
    host.write("signatures", {"zz.yaml": own + "\tslots"})
    (failure,) = inspect(host, name, driver, signatures=folder, previous=previous)
    assert (type(failure), failure.part, failure.may_lower_a_limit) == (Failure, "zz.yaml", True)


@pytest.mark.parametrize(
    ("label", "handle", "is_match"),
    [
        ("data1", "7-data1", True),
        ("data1", "7-data12", False),
        ("data", "7001-data", True),
        ("data", "7001-shop-data", False),
        ("data", "7001-2-data", False),
        ("2-data", "7001-2-data", True),
        ("data", "-data", False),
        ("a" * 32, "7-" + "a" * 35, True),
        ("d[a]t?", "7-data", False),
        ("d[a]t?", "7-d[a]t?", True),
        ("*", "7-data", False),
    ],
)
def test_an_id_is_text_and_is_taken_as_cut_short_only_at_its_full_length(host, label, handle, is_match):
    machine = platforms.Linode(host)
    platforms.add_scsi_disk(host, "Linode", "Volume", page83=label)
    ((disk,),) = (finding.devices for finding in inspect(host, machine.driver))
    assert bool(matching_handles(disk, [handle])) is is_match


def test_two_paths_to_one_disk_count_once_and_other_storage_not_at_all(host):
    machine = platforms.Oci(host)
    for number in (1, 1, 2):
        machine.plug(number)
    platforms.add_scsi_disk(host, "IET", "VIRTUAL-DISK")  # Longhorn's.
    assert [device.name for device in inspect(host, machine.driver)[0].devices] == ["sda", "sdb", "sdd"]


@pytest.mark.parametrize("page", [b"", b"\0\x83", b"\0\x83\0\x09\x02\0\0\xff\xfe", b"\xff" * 300])
def test_a_disk_with_a_garbled_page_still_counts(host, page):
    machine = platforms.Hetzner(host)
    (machine.plug(0) / "device/vpd_pg83").write_bytes(page)
    assert len(inspect(host, machine.driver)[0].devices) == 1


def test_on_proxmox_only_the_disks_on_scsi1_to_scsi29_take_a_slot(host):
    host.write("sys/class/dmi/id", sys_vendor="Set by the admin")
    for index in range(31):
        platforms.add_qemu_disk(host, f"drive-scsi{index}")
    platforms.add_virtio_disk(host)
    platforms.add_scsi_disk(host, "ATA", "QEMU HARDDISK", serial="QM00005", page83="QM00005")
    platforms.add_scsi_disk(host, "IET", "VIRTUAL-DISK")  # Longhorn's.
    platforms.add_scsi_disk(host, "QEMU", "QEMU HARDDISK", serial="data", page83="data")  # Its slot is unknown.
    (finding,) = inspect(host, PROXMOX)
    assert [device.id for device in finding.devices] == [f"drive-scsi{index}" for index in range(1, 30)]
    assert (finding.slots, finding.includes_root) == (29, False)


@pytest.mark.parametrize("platform", [each for each in platforms.PLATFORMS if each is not platforms.Proxmox])
def test_the_proxmox_signature_changes_nothing_on_another_platform_even_beside_its_csi_driver(host, platform):
    machine = platform(host)
    machine.plug(1)
    alone = inspect(host, machine.driver)
    both = SignatureDriver().inspect(NodeView(host.root, present_drivers=frozenset({machine.driver, PROXMOX})))
    assert [finding for finding in both if finding.driver != PROXMOX] == alone
    assert [finding.devices for finding in both if finding.driver == PROXMOX] == [()]


@pytest.mark.parametrize(
    ("vendor", "disk"),
    [
        pytest.param("QEMU", "drive-scsi0-0-0-1", id="libvirt"),
        pytest.param("QEMU", "drive-scsi1-0-0-0", id="libvirt's second controller"),
        pytest.param("KubeVirt", "drive-ua-data", id="KubeVirt"),
    ],
)
def test_the_disks_of_other_qemu_guests_are_not_taken_for_proxmoxs(host, vendor, disk):
    host.write("sys/class/dmi/id", sys_vendor=vendor)
    platforms.add_qemu_disk(host, disk)
    assert inspect(host, "other.example") == []
    assert [finding.devices for finding in inspect(host, PROXMOX)] == [()]


def test_an_attach_that_the_proxmox_csi_driver_gave_up_on_has_hung():
    message = "rpc error: code = Internal desc = volume cluster-1/pve-1/data/vm-9999-pvc-1 is not attached to VM 100"
    assert (cause_in(PROXMOX, message), cause_in(ACME, message)) == ("hung", "other")


def test_the_docs_have_a_row_for_every_signature():
    signatures = [parse_signature(path.read_bytes()) for path in BUILT_IN.iterdir()]
    assert [signature.platform for signature in signatures if f"\n| {signature.platform} " not in DOCS] == []
    assert {signature.driver for signature in signatures} == {platform.driver for platform in platforms.PLATFORMS}
