"""The package works outside the checkout, and takes drivers from other packages."""

import re
import shutil
import sys

import pytest

from nodeagent.base.names import EBS
from tests.lab import REPOSITORY
from tests.lab.manual import assert_prints_what_is_shown, commands_of
from tests.lab.needs import need_program
from tests.lab.process import run


def build_wheel(source, folder):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", f"--outdir={folder}", source)
    return next(folder.glob("*.whl"))


def wheel(folder):
    return build_wheel(REPOSITORY, folder)


def checkout(folder):
    return shutil.copytree(REPOSITORY, folder / "repository", ignore=shutil.ignore_patterns(".git", ".venv"))


def git_url(folder):
    clone = checkout(folder)
    for command in (["init"], ["add", "."], ["-c", "user.name=lab", "-c", "user.email=", "commit", "--message=Copy"]):
        run("git", *command, cwd=clone)
    return f"git+{clone.as_uri()}"


def assert_the_readmes_examples_hold(program, folder):
    shutil.copytree(REPOSITORY / "examples", folder / "examples")
    examples = [command for command in commands_of(REPOSITORY / "README.md") if command.shown]
    assert len(examples) == 2
    for command in examples:
        assert_prints_what_is_shown(command, folder, [program])


@pytest.mark.slow
@pytest.mark.parametrize("source", [checkout, wheel, git_url])
def test_pipx_installs_a_command_that_prints_what_the_readme_shows(tmp_path, source):
    folders = {f"PIPX_{name}": str(tmp_path / name) for name in ("HOME", "BIN_DIR", "MAN_DIR")}
    run(sys.executable, "-m", "pipx", "install", source(tmp_path), env=folders, cwd=tmp_path)
    assert sorted(path.name for path in (tmp_path / "BIN_DIR").iterdir()) == ["kubectl-volume_limits", "volume-limits"]
    assert_the_readmes_examples_hold(tmp_path / "BIN_DIR/volume-limits", tmp_path)


@pytest.mark.slow
def test_the_demo_stops_the_scheduler_at_the_true_limit():
    shown = run(need_program("make"), "--old-file=.venv/ready", "demo", cwd=REPOSITORY).stdout
    assert re.findall(r"places (\d+) of", shown) == ["26", "23", "22", "20"]
    assert "it runs on the node spare" in shown


def test_a_fresh_install_publishes_a_limit_and_makes_the_page(lab, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", f"--python={venv}/bin/python", "install", "--no-compile"]
    run(*pip, f"--constraint={REPOSITORY}/constraints.txt", wheel(tmp_path), cwd=tmp_path)
    assert_the_readmes_examples_hold(venv / "bin/volume-limits", tmp_path)

    node = lab.ec2_node(interfaces=2)
    node.add_driver(answer=26)
    run(venv / "bin/volume-limits", *node.run_arguments(), "--once", cwd=tmp_path)
    assert (node.limit(), node.count()) == (25, 25)
    assert "problems" not in node.report()

    node.set_entry(EBS, 30)
    page = lab.cli("status", "-o", "html", program=venv / "bin/volume-limits", cwd=tmp_path).stdout
    assert all(words in page for words in (node.name, ".stranded {", "problems.md#notenforced"))


def test_the_example_driver_in_the_docs_is_picked_up(lab, tmp_path):
    page = (REPOSITORY / "docs/reference/drivers.md").read_text()
    package = tmp_path / "package"
    package.mkdir()
    for text, name in re.findall(r"```(?:python|toml)\n(# (\S+)\n.*?)```", page, re.DOTALL):
        (package / name).write_text(text)
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", f"--target={site}", build_wheel(package, tmp_path))

    node = lab.node()
    node.host.write("sys/class/dmi/id", sys_vendor="Acme")
    for disk, serial in (("vda", "boot"), ("vdb", "forgotten"), ("vdc", "pod-volume")):
        node.host.write(f"sys/block/{disk}", serial=serial)
    node.list_volumes("disks.acme.example", attached=["pod-volume"])
    node.run_once(env={"PYTHONPATH": str(site)})
    assert node.published() == {"attachable-volumes-csi-disks.acme.example": "14"}


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_every_dependency_of_the_image_has_a_wheel_for_both_architectures(tmp_path, machine):
    """The image's base has no compiler."""
    platforms = [f"--platform=manylinux_2_{glibc}_{machine}" for glibc in range(17, 37)]
    wanted = [f"--constraint={REPOSITORY}/constraints.txt", f"{wheel(tmp_path)}[aws,gce]"]
    flags = ["--python-version=3.11", "--only-binary=:all:", f"--platform=manylinux2014_{machine}", *platforms]
    run(sys.executable, "-m", "pip", "download", *flags, f"--dest={tmp_path}", *wanted)
    assert list(tmp_path.glob(f"grpcio-*{machine}*.whl"))
