"""--from, on folders and archives in the layouts of the tools that people save clusters with."""

import gzip
import io
import json
import os
import pty
import re
import subprocess
import tarfile
import zipfile
from collections import defaultdict

import pytest

from nodeagent.kube.saved.kinds import SAVED_KINDS
from tests.lab.process import VOLUME_LIMITS
from tests.lab.saving import not_checked, report_from
from tests.lab.troubled import faultless_on_ec2
from tests.unit.helpers import cli
from tests.unit.kube.saved_objects import as_json, as_yaml, listed, named, written

CLUSTER = faultless_on_ec2()
CLUSTER.refused_attach()
OBJECTS = [item for item in CLUSTER.objects if item["metadata"]["name"] != "volume-limits"]
NODES = sum(item["kind"] == "Node" for item in OBJECTS)
REDACTED = "- status:\n    address: ***HIDDEN***:10000\n"


def grouped():
    """Yields each kind's resource and namespace, with its objects there."""
    groups = defaultdict(list)
    for item in OBJECTS:
        groups[SAVED_KINDS[item["kind"]].resource, item["metadata"].get("namespace")].append(item)
    return ((*place, items) for place, items in groups.items())


def typed(items, bare=False):
    kept = [{key: item[key] for key in item if not (bare and key in ("apiVersion", "kind"))} for item in items]
    return {"apiVersion": items[0]["apiVersion"], "items": kept, "kind": f"{items[0]['kind']}List"}


def must_gather():
    yield "image/etcd_info/member_list.json", "error: a collector has failed {"
    for resource, namespace, items in grouped():
        if namespace:
            yield f"image/namespaces/{namespace}/core/{resource}.yaml", "---\n" + as_yaml(typed(items))
        for item in items if namespace is None or resource == "pods" else ():
            name = item["metadata"]["name"]
            folder = f"namespaces/{namespace}/pods/{name}" if namespace else f"cluster-scoped-resources/core/{resource}"
            yield f"image/{folder}/{name}.yaml", "---\n" + as_yaml(item)
            yield f"image/{folder}/{name}.log", "{ a log"


def troubleshoot():
    yield "cluster-resources/custom-resources/nodes.longhorn.io/longhorn-system.yaml", REDACTED
    yield "cluster-resources/pvcs/empty.json", as_json({"kind": "PersistentVolumeClaimList", "items": None})
    for resource, namespace, items in grouped():
        if resource not in ("csinodes", "csidrivers"):
            yield f"cluster-resources/{resource}{f'/{namespace}' if namespace else ''}.json", as_json(typed(items))


def support_bundle_kit():
    yield "yamls/namespaced/a/longhorn.io/v1beta1/nodes.yaml", as_yaml(named("longhorn.io/v1beta1", "Node", "other"))
    for resource, namespace, items in grouped():
        text = as_yaml(listed(items)).replace(": null\n", ': "null"\n')
        text = re.sub(r"\n    containers:", r"\n    priority: 2.000001e+09\g<0>", text)
        text = re.sub(r"\n    creationTimestamp:", r'\n    deletionTimestamp: "null"\g<0>', text)
        yield f"yamls/{f'namespaced/{namespace}' if namespace else 'cluster'}/v1/{resource}.yaml", text


def sonobuoy():
    for resource, namespace, items in grouped():
        yield (
            f"resources/{f'ns/{namespace}' if namespace else 'cluster'}/core_v1_{resource}.json",
            as_json(typed(items)),
        )


def cluster_info_dump():
    for resource, namespace, items in grouped():
        if resource in ("nodes", "pods", "events", "deployments"):
            yield f"{namespace or '.'}/{resource}.json", as_json(typed(items, bare=True))


def as_folder(path, files):
    for name, text in files:
        written(path, text, name)
    return path


def as_tar(path, files, compression=""):
    with tarfile.open(path, f"w:{compression}") as archive:
        for name, text in files:
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def as_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files:
            archive.writestr(name, text)
    return path


PACKINGS = {
    "folder": as_folder,
    "tar": as_tar,
    "tar.gz": lambda path, files: as_tar(path, files, "gz"),
    "tar.xz": lambda path, files: as_tar(path, files, "xz"),
    "tar.bz2": lambda path, files: as_tar(path, files, "bz2"),
    "zip": as_zip,
}
ARCHIVES = list(PACKINGS)[1:]


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize(
    ("layout", "gaps"),
    [(must_gather, 0), (support_bundle_kit, 0), (sonobuoy, 0), (troubleshoot, 1), (cluster_info_dump, 1)],
)
def test_each_layout_shows_every_node_and_the_stuck_pod(tmp_path, layout, gaps, packing):
    path = PACKINGS[packing](tmp_path / "bundle", layout())
    report = report_from(path, "audit")
    assert [each["kind"] for each in report["problems"]] == ["NotChecked"] * gaps + ["PodStuck"]
    # With no volumes, nothing shows that one pod waits only for CPU.
    assert [each["kind"] for each in report["warnings"]] == ["WaitUnexplained"] * (layout is cluster_info_dump)
    assert f" {NODES} nodes)" in cli("audit", f"--from={path}").stdout


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize(
    ("name", "subject"),
    [
        ("custom-resources/nodes.longhorn.io/system.yaml", None),
        ("namespaces/shop/metrics.json", None),
        ("cluster-resources/pods/web.json", "pods"),
        ("pods-billing.json", "pods"),
        ("billing.pods.json", "pods"),
        ("leases/kube-node-lease.json", None),
        ("cluster-resources/storage-classes.json", "storageclasses"),
        ("cluster-resources/pvcs/web.json", "persistentvolumeclaims"),
        ("resources/cluster/storage.k8s.io_v1_csinodes.json", "csinodes"),
    ],
)
def test_a_broken_file_is_named_and_is_a_gap_only_if_its_path_names_a_kind(tmp_path, packing, name, subject):
    cut_off = as_json(listed([named("v1", "Node", "of-the-broken-file")]))[:-20]
    path = PACKINGS[packing](tmp_path / "bundle", [*sonobuoy(), (name, cut_off)])
    done = cli("audit", f"--from={path}", "-o", "json")
    assert f"Note: skipped {name}: line " in done.stderr
    assert not_checked(json.loads(done.stdout)) == ({subject: True} if subject else {})
    assert "of-the-broken-file" not in done.stdout


@pytest.mark.parametrize("text", ["", "\n", "Error from server (Forbidden): pods is forbidden\n"])
def test_what_a_failed_command_leaves_is_a_broken_file(tmp_path, text):
    paths = [
        as_folder(tmp_path / "rest", sonobuoy()),
        as_folder(tmp_path / "pods", [("a.json", as_json(listed([]))), ("b.yaml", text)]),
    ]
    assert not_checked(report_from(paths, "audit")) == {"pods": True}


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_hidden_folder_is_skipped(tmp_path, packing):
    path = PACKINGS[packing](tmp_path / "bundle", [*sonobuoy(), (".old/a.json", as_json(named("v1", "Node", "old")))])
    assert f" {NODES} nodes)" in cli("audit", f"--from={path}").stdout


def test_a_waiting_pods_claim_is_not_said_to_be_gone_while_its_volume_is_bound(tmp_path):
    claim = [item for item in OBJECTS if item["kind"] == "PersistentVolumeClaim"][-1]
    report = report_from(written(tmp_path, as_json([item for item in OBJECTS if item is not claim])), "audit")
    assert not_checked(report) == {"claims": True}
    assert "ClaimUnbound" not in str(report)


def test_a_broken_file_and_the_objects_that_it_had_are_one_finding(tmp_path):
    files = [
        (name, "{" if name.endswith("shop/core_v1_persistentvolumeclaims.json") else text) for name, text in sonobuoy()
    ]
    report = report_from(as_folder(tmp_path, files), "audit")
    assert [each["kind"] for each in report["problems"]] == ["NotChecked", "PodStuck"]


def test_nothing_is_written_under_a_members_name(tmp_path, monkeypatch):
    (inside := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(inside)
    files = [("../up.json", as_json(OBJECTS)), (f"{tmp_path}/absolute.json", "{}"), ("__MACOSX/._up.json", "\0\5\26")]
    path = as_tar(tmp_path / "bundle", files)
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("link.json")
        link.type, link.linkname = tarfile.SYMTYPE, str(written(tmp_path, "{ broken", "outside"))
        archive.addfile(link)
    before = set(tmp_path.rglob("*"))
    done = cli("audit", f"--from={path}")
    assert ("PodStuck" in done.stdout, "skipped" in done.stderr) == (True, False)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("packing", ARCHIVES)
@pytest.mark.parametrize("share", [0.3, 0.7])
def test_an_archive_that_is_cut_off_is_refused(tmp_path, packing, share):
    path = PACKINGS[packing](tmp_path / "bundle", [("all.json", as_json(OBJECTS))])
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    done = cli("audit", f"--from={path}")
    assert (done.exit_code, done.stdout) == (1, "")
    assert re.fullmatch(rf"Error: {path}: cannot be read: .+\. Is it damaged or cut off\?\n", done.stderr)


def test_a_packed_file_and_a_tar_archive_may_come_through_a_pipe(tmp_path):
    for packed in (gzip.compress(as_json(OBJECTS).encode()), as_tar(tmp_path / "a", sonobuoy(), "xz").read_bytes()):
        assert (
            b"PodStuck"
            in subprocess.run([VOLUME_LIMITS, "audit", "--from=-"], input=packed, capture_output=True).stdout
        )
    packed = as_zip(tmp_path / "b", sonobuoy()).read_bytes()
    refused = subprocess.run([VOLUME_LIMITS, "audit", "--from=-"], input=packed, capture_output=True)
    assert b"a zip archive cannot be read from a pipe" in refused.stderr


def test_objects_with_no_kind_get_the_cause_and_the_way_out(tmp_path):
    nodes = [{"metadata": item["metadata"]} for item in OBJECTS if item["kind"] == "Node"]
    in_a_folder = as_folder(
        tmp_path / "a", [(f"config/node/{number}.json", as_json(node)) for number, node in enumerate(nodes)]
    )
    for path in (in_a_folder, written(tmp_path, as_json(nodes))):
        done = cli("audit", f"--from={path}")
        assert done.exit_code == 1
        assert "its objects have no `kind`" in done.stderr
        assert "`volume-limits dump`" in done.stderr


@pytest.mark.parametrize("text_of", [as_json, as_yaml])
def test_lists_with_logs_between_them_get_the_cause_and_the_way_out(tmp_path, text_of):
    logs = "==== START logs for container c of pod a/b ====\nready\n==== END logs for container c of pod a/b ====\n"
    done = cli("audit", f"--from={written(tmp_path, text_of(listed(OBJECTS)) + logs + text_of(listed([])))}")
    assert done.exit_code == 1
    assert "it has logs between its lists" in done.stderr
    assert "--output-directory" in done.stderr


def test_progress_is_shown_only_on_a_terminal(tmp_path):
    path = as_tar(tmp_path / "bundle", [*sonobuoy(), ("kubelet.log", "a line\n" * 2**20)], "gz")
    command = [VOLUME_LIMITS, "audit", f"--from={path}"]
    assert b"Reading" not in subprocess.run(command, capture_output=True, check=True).stderr
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown:
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
        assert b"\rReading the files: 4 MiB\r\x1b[K" in shown.read(4096)
        os.close(terminal)
