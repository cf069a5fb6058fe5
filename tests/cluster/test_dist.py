"""`make release`, and the one version number that it builds from."""

import re
import shutil
import tarfile

import pytest
import yaml

from tests.lab import REPOSITORY, chart
from tests.lab.control_plane import ControlPlane
from tests.lab.needs import need_program
from tests.lab.process import run
from tools import manifest

IMAGE_REPOSITORY = "registry.example:5000/storage/volume-limits"


def images(text):
    return set(re.findall(r'^ +image: "?([^"\s]+)', text, re.MULTILINE))


def make_release(checkout, *variables, check=True):
    # The copy shares this .venv, so make must not install into it.
    command = [need_program("make"), "--old-file=.venv/ready", "release", *variables]
    return run(*command, cwd=checkout, env={"MAKEFLAGS": "", "IMAGE_REPOSITORY": ""}, check=check)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the repository with a new version, released over a file of an earlier version."""
    copy = tmp_path_factory.mktemp("release") / "repository"
    shutil.copytree(REPOSITORY, copy, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "dist"))
    (copy / ".venv").symlink_to(REPOSITORY / ".venv")
    project = copy / "pyproject.toml"
    project.write_text(project.read_text().replace(f'version = "{manifest.version()}"', 'version = "9.10.0rc1"'))
    (copy / "dist").mkdir()
    (copy / "dist/volume-limits-0.0.1.tgz").touch()
    make_release(copy, f"IMAGE_REPOSITORY={IMAGE_REPOSITORY}")
    return copy


def test_the_chart_and_the_plain_manifest_have_the_projects_version():
    version = manifest.version()
    described = yaml.safe_load((chart.CHART / "Chart.yaml").read_text())
    found = described["version"], described["appVersion"], images((manifest.PLAIN / "volume-limits.yaml").read_text())
    assert found == (manifest.chart_version(version), version, {f"volume-limits:{version}"}), "run `make manifest`"


@pytest.mark.parametrize(
    ("version", "expected"), [("1.20.0", "1.20.0"), ("1.2.0b3", "1.2.0-b.3"), ("1.2.0.dev0", "1.2.0-dev.0")]
)
def test_the_charts_version_is_one_that_helm_takes(version, expected):
    assert manifest.chart_version(version) == expected


@pytest.mark.parametrize("version", ["1.2", "1.02.0", "1.2.0-rc.1", "1.2.0+local", "1.2.0.post1"])
def test_a_version_that_cannot_name_every_file_is_refused(version):
    with pytest.raises(SystemExit, match=r"Write it as 1\.2\.0"):
        manifest.chart_version(version)


def test_dist_holds_the_new_version_alone_with_its_checksums(checkout):
    files = [
        "volume-limits-9.10.0-rc.1.tgz",
        "volume-limits-9.10.0rc1-holder-policy-v1.yaml",
        "volume-limits-9.10.0rc1-holder-policy-v1beta1.yaml",
        "volume-limits-9.10.0rc1.yaml",
        "volume_limits-9.10.0rc1-py3-none-any.whl",
    ]
    assert sorted(path.name for path in (checkout / "dist").iterdir()) == ["SHA256SUMS", *files]
    checked = run(need_program("sha256sum"), "--strict", "-c", "SHA256SUMS", cwd=checkout / "dist", env={"LC_ALL": "C"})
    assert checked.stdout.splitlines() == [f"{name}: OK" for name in files]


def test_only_the_released_files_name_the_registry(checkout):
    (package,) = checkout.glob("dist/*.tgz")
    for text in (chart.helm("template", package).stdout, (checkout / "dist/volume-limits-9.10.0rc1.yaml").read_text()):
        assert images(text) == {f"{IMAGE_REPOSITORY}:9.10.0rc1"}
    assert images((checkout / "daemonset/plain/volume-limits.yaml").read_text()) == {"volume-limits:9.10.0rc1"}
    with tarfile.open(package) as archive:
        assert b"# The image's tag." in archive.extractfile("volume-limits/values.yaml").read()


def test_a_repository_with_a_tag_is_refused_and_dist_stays(checkout):
    refused = make_release(checkout, f"IMAGE_REPOSITORY={IMAGE_REPOSITORY}:latest", check=False)
    assert (refused.returncode, "with no tag" in refused.stderr) == (2, True)
    assert (checkout / "dist/SHA256SUMS").exists()


@pytest.mark.slow
def test_kubectl_applies_the_released_manifest_to_an_empty_cluster(checkout, tmp_path):
    with ControlPlane(tmp_path) as plane:
        for name in ("volume-limits-9.10.0rc1.yaml", "volume-limits-9.10.0rc1-holder-policy-v1beta1.yaml"):
            assert plane.kubectl("apply", "-f", checkout / "dist" / name).stderr == ""
        namespace = plane.api.get(f"/api/v1/namespaces/{chart.NAMESPACE}")
        assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "privileged"
        assert plane.api.find(f"/apis/apps/v1/namespaces/{chart.NAMESPACE}/daemonsets/volume-limits-agent")
