"""What the reports say of a real kubelet's mounts. After each remedy the pod runs, and the report is green."""

import os
import time
from pathlib import Path

import pytest

from nodeagent.base.objects import dig
from tests.lab import mount_faults as faults
from tests.lab.control_plane import MUTABLE, OLD
from tests.lab.mount_faults import Fault
from tests.lab.mounting import MountingCloud, container, no_known_errors
from tests.lab.pause import SLEEP
from tests.lab.process import run
from tests.lab.waiting import wait_for
from tests.lab.workloads import pod_object

ON_BOTH_RELEASES = pytest.mark.parametrize("attaching_lab", [MUTABLE, OLD], ids=["current", "old"], indirect=True)


@pytest.fixture
def cloud(attaching_lab):
    return MountingCloud(attaching_lab)


def start_all(cloud, *makers):
    """Returns the faults by the names of their pods."""
    names = [make.__name__.replace("_", "-") for make in makers]
    return {name: make(cloud, name) for name, make in zip(names, makers, strict=True)}


def assert_reported(cloud, expected):
    """Waits until `audit` has just these problems, and returns them. `explain pod` and a dump must say the same."""
    wait_for(lambda: _differences(cloud.problems(), expected), {}, interval=1)
    found = cloud.problems()
    for name, problem in found.items():
        answer = cloud.explain(name)
        assert (answer["state"], answer["kind"]) == ("waiting", problem["kind"])
        assert (answer["mountCause"], answer["endsByItself"]) == (problem.get("cause"), problem["endsByItself"])
        assert f"{answer['cause']}. {answer['advice']}" == problem["message"]

    dump = cloud.dump()
    assert _differences(cloud.problems_from(dump), expected) == {}
    with no_known_errors(cloud.lab.folder):
        without_table = cloud.problems_from(dump)
    assert set(without_table) == set(found)
    assert {problem.get("cause") for problem in without_table.values()} <= {"other", None}
    return found


def _differences(found, expected):
    return {name: found.get(name) for name in {*found, *expected} if not _tells(found.get(name), expected.get(name))}


def _tells(problem, fault):
    if not (problem and fault):
        return False
    told = problem["kind"], problem.get("cause"), problem["endsByItself"]
    has_words = all(words in problem["message"] for words in fault.words)
    return has_words and told == (fault.kind, fault.cause, fault.ends_by_itself)


def assert_reported_until_fixed(cloud, expected):
    """The commands of these remedies only show where to look."""
    found, commands = assert_reported(cloud, expected), set(cloud.printed_commands())
    assert commands == {command for problem in found.values() for command in problem["commands"]}
    for command in commands:
        shown = cloud.lab.paste(command)
        assert any(name in shown for name in expected), shown
    for fault in expected.values():
        fault.fix()
    assert_running(cloud, *expected)


def assert_running(cloud, *names):
    wait_for(lambda: [name for name in names if not cloud.is_running(name)], [], timeout=200)
    assert cloud.problems() == {}


def test_mounts_that_fail_or_hang(cloud):
    makers = faults.missing_secret, faults.damaged_file_system, faults.missing_inline_driver, faults.hanging_mount
    expected = start_all(cloud, *makers)
    assert cloud.problems(later=0) == {}
    assert_reported_until_fixed(cloud, expected)


@pytest.mark.slow
@ON_BOTH_RELEASES
def test_missing_sources_and_bad_sub_paths(cloud):
    makers = (
        faults.missing_secret_of_the_driver,
        faults.missing_host_path,
        faults.missing_local_path,
        faults.bad_sub_path,
        faults.bad_sub_path_after_an_init_container,
    )
    assert_reported_until_fixed(cloud, start_all(cloud, *makers))


@pytest.mark.slow
def test_errors_of_csi_drivers(cloud):
    makers = (
        faults.still_in_use,
        faults.wrong_file_system,
        faults.unreachable_server,
        faults.missing_mount_helper,
        faults.failing_inline_volume,
    )
    assert_reported_until_fixed(cloud, start_all(cloud, *makers))


@pytest.mark.slow
@ON_BOTH_RELEASES
def test_running_pods_that_lack_their_volumes_after_a_restart_of_their_node(cloud):
    plugin, folder = cloud.new_plugin(), cloud.new_folder()
    cloud.start("mount", cloud.csi_claim(plugin.name))
    cloud.start("sub-path", cloud.host_path_claim(folder), containers=[container(sub_path="logs")])
    assert_running(cloud, "mount", "sub-path")

    cloud.kubelet_node.power_off()
    (folder / "logs").rmdir()
    expected = {
        "mount": faults.failing(plugin, faults.STAGE, faults.FSCK_FAILED, "fileSystem", "RUN fsck MANUALLY"),
        "sub-path": faults.link_out_of_the_volume(folder),
    }
    cloud.kubelet_node.start_kubelet()
    wait_for(lambda: set(cloud.problems()), set(expected), interval=1)
    assert cloud.problems(later=0) == {}
    assert [dig(cloud.read(name), "status", "phase") for name in expected] == ["Running", "Running"]
    assert_reported_until_fixed(cloud, expected)


def test_pods_that_wait_for_something_else_are_no_problem(cloud):
    lab = cloud.lab
    runtime = lab.create("node.k8s.io/v1", "RuntimeClass", {"name": lab.unique("absent")}, handler="absent")
    no_registry = f"127.0.0.1:{lab.plane.port}"  # The lab's API server.
    variable = {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "password"}}}
    specs = {
        "image": {"containers": [container(image=f"{no_registry}/absent:1", imagePullPolicy="Always")]},
        "sandbox": {"runtimeClassName": runtime["metadata"]["name"]},
        "init": {"initContainers": [container("prepare")]},
        "crash": {"containers": [container(command=[SLEEP, "no number"])]},
        "variable": {"containers": [container(env=[variable])]},
    }
    for name, spec in specs.items():
        cloud.start(name, cloud.host_path_claim(cloud.new_folder()), **spec)

    wait_for(lambda: cloud.states("image") in (["ErrImagePull"], ["ImagePullBackOff"]))
    wait_for(lambda: "FailedCreatePodSandBox" in cloud.reasons("sandbox"))
    wait_for(lambda: cloud.states("init"), ["running", "PodInitializing"])
    wait_for(lambda: "BackOff" in cloud.reasons("crash"))
    wait_for(lambda: cloud.states("variable"), ["CreateContainerConfigError"])
    assert (cloud.problems(), cloud.problems_from(cloud.dump())) == ({}, {})
    assert {name: cloud.explain(name)["kind"] for name in specs} == dict.fromkeys(specs)


def slow_volume(lab, seconds):
    """Returns a folder whose change of ownership takes at least so long, and the one file in it.

    The file has many links at the end of a very deep path. Each is quick to make, and slow to reach by its whole path.
    """
    root = lab.folder / "slow"
    root.mkdir()
    run("mount", "--no-mtab", "--types=tmpfs", "--options=nr_inodes=0,mode=755", "tmpfs", root)
    lab.cleanup.callback(run, "umount", "--no-mtab", "--lazy", root)
    deepest = Path(root, *["d"] * 1900)
    run("mkdir", "--parents", deepest)
    file = deepest / "file"
    file.touch()

    path, tries, started = str(file), 1000, time.thread_time()
    for _ in range(tries):  # What the kubelet does to each link.
        os.lstat(path)
        os.lchown(path, -1, 0)
        os.chmod(path, 0o600)
    links = int(seconds * tries / (time.thread_time() - started))
    folder = os.open(deepest, os.O_DIRECTORY)
    for number in range(links):
        os.link("file", str(number), src_dir_fd=folder, dst_dir_fd=folder)
    os.close(folder)
    return root, file


def start_with_fs_group(cloud, folder):
    """Starts the StatefulSet `db`, and returns once the kubelet has spent 30 s on the change of ownership."""
    fields = {"containers": [container()], "securityContext": {"fsGroup": 2000}, "terminationGracePeriodSeconds": 1}
    pod, labels = pod_object("", "", [cloud.local_claim(folder)], **fields), {"app": "db"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod["spec"]}}
    cloud.lab.create("apps/v1", "StatefulSet", {"name": "db", "namespace": cloud.namespace}, spec=spec)
    wait_for(lambda: "Setting volume ownership" in cloud.kubelet_node.kubelet.log, timeout=90)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_slow_change_of_ownership(cloud):
    folder, file = slow_volume(cloud.lab, seconds=40)
    start_with_fs_group(cloud, folder)
    words = ["changing the owner of every file", "taking longer than expected", "Wait until the pod runs"]
    assert_reported(cloud, {"db-0": Fault("ownershipChange", words, ends_by_itself=True)})
    (command,) = cloud.printed_commands()
    assert_running(cloud, "db-0")

    first = dig(cloud.read("db-0"), "metadata", "uid")
    assert file.stat().st_gid == 2000
    os.chown(file, -1, 0)
    cloud.lab.paste(command)
    wait_for(lambda: dig(cloud.read("db-0"), "metadata", "uid") != first and cloud.is_running("db-0"))
    assert (file.stat().st_gid, cloud.problems()) == (0, {})


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("attaching_lab", [OLD], ids=["old"], indirect=True)
def test_a_slow_change_of_ownership_of_which_the_kubelet_posts_no_event(cloud):
    folder, _ = slow_volume(cloud.lab, seconds=40)
    start_with_fs_group(cloud, folder)
    words = ["reports no error", "The pod sets fsGroup", "OnRootMismatch"]
    assert_reported(cloud, {"db-0": Fault(None, words, kind="WaitUnexplained")})
    assert_running(cloud, "db-0")
