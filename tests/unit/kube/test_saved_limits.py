"""Files beyond a stated limit get a quick refusal within little memory, and files just within it are read."""

import gzip
import json
import os
import resource
import subprocess
import tarfile
import zipfile

import pytest

from nodeagent.kube.saved import files, parse
from tests.lab import REPOSITORY
from tests.lab.process import VOLUME_LIMITS
from tests.lab.saving import report_from
from tests.unit.helpers import cli
from tests.unit.kube.saved_objects import OBJECTS, as_json, as_yaml, listed, named, written

MIB = 2**20
NODE = '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}, '
YAML_NODE = "apiVersion: v1\nkind: Node\nmetadata: {name: n}\n"
ANCHORS = "a0: &a0 [x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(9))


def refusal_of(path):
    """The error of a process that has 1 GiB of memory, and 20 seconds of CPU for a busy machine."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    done = subprocess.run([VOLUME_LIMITS, "audit", f"--from={path}"], capture_output=True, text=True, preexec_fn=cap)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"Error: {path}: ")
    assert "which is the limit" in done.stderr
    return done.stderr


# Each is a start, a part with the number of its copies, and the limit.
TOO_LARGE = {
    "a scalar of JSON": (NODE + '"a": "', "x", 400 * MIB, "longer than 16 MiB"),
    "a scalar of YAML": (YAML_NODE + "a: ", "x", 400 * MIB, "longer than 16 MiB"),
    "an array of JSON": (NODE + '"a": [', "[],", 16 * MIB, "more than 1,000,000 keys"),
    "an array of YAML": (YAML_NODE + "a:\n", "- 0\n", 12 * MIB, "more than 1,000,000 keys"),
    "an anchored array": (YAML_NODE + "a: &a\n", "- 0\n", 12 * MIB, "more than 1,000,000 keys"),
    "items that are no objects": (NODE + '"items": [', "{},", 16 * MIB, "more than 1,000,000 keys"),
    "spaces": (NODE, " ", 400 * MIB, "longer than 16 MiB"),
    "nesting in JSON": (NODE + '"a": ', "[", MIB, "more than 100 levels"),
    "nesting in YAML": (YAML_NODE + "a: ", "{a: ", MIB, "more than 100 levels"),
    "nested lists": ("", '{"items": [', MIB, "more than 100 levels"),
    "nested anchors": (YAML_NODE + "a: ", "&a [", MIB, "more than 100 levels"),
    "nesting by aliases": (YAML_NODE + "a: &a []\nb:\n", "- &a [*a]\n", 200, "more than 100 levels"),
    "aliases in many fields": (YAML_NODE + ANCHORS + "b:\n", "- *a9\n", 100, "aliases expand"),
    "aliases in many objects": (ANCHORS + "items:\n", "- {metadata: {}, kind: A, a: *a9}\n", 100, "aliases expand"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_an_object_beyond_a_limit_is_refused(tmp_path, case):
    start, part, copies, limit = TOO_LARGE[case]
    path, at_once = tmp_path / "large.gz", min(copies, MIB)
    path.write_bytes(gzip.compress(start.encode()) + gzip.compress(part.encode() * at_once) * (copies // at_once))
    assert limit in refusal_of(path)


def test_folders_beyond_the_limit_are_refused(tmp_path):
    written(tmp_path, as_json(OBJECTS), "a/" * 64 + "all.json")
    assert report_from(tmp_path, "status")["limits"]
    (tmp_path / ("a/" * 65)).mkdir()
    assert "nested more than 64 deep" in refusal_of(tmp_path)


@pytest.mark.parametrize("name", ["pods.json", "kubelet.log"])
def test_a_tar_archive_is_refused_by_the_size_that_it_declares(tmp_path, name):
    member = tarfile.TarInfo(name)
    member.size = 4 * 2**30
    (tmp_path / "bomb").write_bytes(gzip.compress(member.tobuf()) + gzip.compress(bytes(MIB)) * 4096)
    assert "unpacks to more than 1 GiB" in refusal_of(tmp_path / "bomb")


def test_so_is_a_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("pods.json", b" " * MIB)
        archive.filelist *= 2000  # Its index names the same bytes many times.
    assert "unpacks to more than 1 GiB" in refusal_of(tmp_path / "bomb")


def test_a_packed_file_is_refused_by_what_it_has_unpacked_to_unless_it_is_large_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_UNPACKED", MIB)
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(as_json(OBJECTS).encode() + b" " * 12 * MIB))
    assert "unpacks to more than" in cli("audit", f"--from={path}").stderr
    path.write_bytes(gzip.compress(as_json([*OBJECTS, os.urandom(MIB).hex()]).encode()))
    assert report_from(path, "status")["limits"]


@pytest.mark.parametrize("text_of", [as_json, as_yaml])
def test_the_largest_object_that_etcd_stores_is_read(tmp_path, text_of):
    schema = {f"field{number}": {"type": "string"} for number in range(500 if text_of is as_yaml else 50_000)}
    for _ in range(20):
        schema = {"properties": schema}
    large = [named("v1", "ConfigMap", "large", data={"a": "x" * (3 * MIB // 2)}), named("a/v1", "A", "a", spec=schema)]
    assert report_from(written(tmp_path, text_of(listed([*large, *OBJECTS]))), "status")["limits"]


def test_lists_that_jq_has_slurped_may_be_longer_than_any_object(tmp_path):
    pods = [named("v1", "Secret", f"s{number}", data={"a": "x" * MIB}) for number in range(20)]
    assert report_from(written(tmp_path, json.dumps([listed([*pods, *OBJECTS])])), "status")["limits"]


def test_the_manual_states_each_limit():
    manual = (REPOSITORY / "docs/reference/formats.md").read_text()
    for limit in (
        f"{parse.MOST_CHARACTERS >> 20} MiB",
        f"{parse.MOST_TOKENS:,} keys",
        f"{parse.MOST_LEVELS} levels",
        f"{parse.MOST_REPEATED >> 20} MiB plus {parse.MOST_TIMES_REPEATED} times",
        f"{files.MOST_FOLDER_LEVELS} levels",
        f"{files.MOST_UNPACKED >> 30} GiB, or {files.MOST_TIMES_UNPACKED} times",
    ):
        assert limit in manual
