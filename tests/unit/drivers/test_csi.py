"""The csi driver, against plugins on real sockets."""

import os
import socket
import stat
import threading

import pytest

from drivers.csi import CsiDriver
from nodeagent.findings import CsiRecord, Failure, NodeView
from tests.lab import faults
from tests.lab.csi_plugin import CsiPlugin


@pytest.fixture
def serve(host):
    plugins = []

    def start(name="a.example", answer=7, **options):
        plugins.append(CsiPlugin(host.root, name, answer, **options).start())
        return plugins[-1]

    yield start
    for plugin in plugins:
        plugin.stop()


def inspect(host, driver=None, **view):
    readings = (driver or CsiDriver()).inspect(NodeView(host.root, **view))
    return {r.part.removesuffix("-reg.sock"): r if isinstance(r, Failure) else r.slots for r in readings}


@pytest.mark.parametrize(("answer", "slots"), [(7, 7), (0, None), (-1, None), (2**62, None)])
def test_an_answer_of_zero_or_less_or_too_large_to_be_a_limit_is_no_opinion(host, serve, answer, slots):
    """aws-ebs-csi-driver 1361"""
    plugin = serve(answer=answer)
    assert inspect(host) == {"a.example": slots}
    assert plugin.calls == {"GetInfo": 1, "NodeGetInfo": 1}


def test_a_path_too_long_for_a_socket_address_works(host, serve):
    name, folder = "a" * 50 + ".example", "var/snap/microk8s/common/var/lib/kubelet"
    serve(name, kubelet_dir=folder)
    assert inspect(host, kubelet_dir=host.root / "/" / folder) == {name: 7}


def test_other_plugins_and_plain_files_are_passed_over(host, serve):
    plugin = serve(kind="DRAPlugin")
    (plugin.registrar_socket.parent / "notes.txt").touch()
    assert inspect(host) == {}
    assert plugin.calls == {"GetInfo": 1}


def test_a_stale_socket_is_absent_and_the_others_go_on(host, serve):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(serve().registrar_socket.with_name("stale-reg.sock")))
    serve("b.example").endpoint_socket.unlink()
    found = inspect(host)
    assert (found["a.example"], found["stale"].absent, found["b.example"].absent) == (7, True, False)


@pytest.mark.parametrize("call", ["GetInfo", "NodeGetInfo"])
@pytest.mark.parametrize("reply", [b"", b"\xff\xff\xff", b"<html>"])
def test_garbage_is_a_failure(host, serve, call, reply):
    serve().garbage[call] = reply
    (failure,) = (reading for reading in inspect(host).values() if isinstance(reading, Failure))
    assert failure.message.startswith(call)
    assert not failure.absent


def test_an_invalid_name_is_a_failure(host, serve):
    serve("no/name\x1b[2J", label="odd")
    assert inspect(host)["odd"].message == r"'no/name\x1b[2J' is not a valid CSI driver name"


def test_a_hung_plugin_times_out_and_no_threads_pile_up(host, serve):
    with socket.socket(socket.AF_UNIX) as hung:
        registry = host.kubelet_dir / "plugins_registry"
        registry.mkdir(parents=True)
        hung.bind(str(registry / "hung-reg.sock"))
        hung.listen(100)
        driver, before = CsiDriver(), threading.active_count()
        for _ in range(30):
            assert "did not respond" in inspect(host, driver, timeout=0.06)["hung"].message
        assert threading.active_count() - before <= 16


def test_a_driver_whose_registrar_answers_is_failing_and_not_gone(host, serve):
    serve().endpoint_socket.unlink()
    assert inspect(host)["a.example"].absent is False


def records(**fields):
    return {"csi_records": {"a.example": CsiRecord(is_registered=True, **fields)}}


def test_an_answer_that_the_csinode_shows_is_taken_from_there(host, serve):
    plugin, driver = serve(answer=3), CsiDriver()
    assert inspect(host, driver, **records(count=7, is_shown=True, ask_every=0.001)) == {"a.example": 7}
    plugin.restart_registrar()
    assert inspect(host, driver, **records(count=5, is_shown=True, ask_every=0.001)) == {"a.example": 5}
    assert inspect(host, driver, **records(count=5, is_shown=True, ask_every=0.001)) == {"a.example": 5}
    assert plugin.calls["NodeGetInfo"] == 0


def test_behind_a_pin_a_plugin_is_asked_once_for_each_new_registration_and_not_after_a_restart(host, serve):
    plugin, driver, pinned = serve(answer=3), CsiDriver(), records(count=7)
    assert inspect(host, driver, **pinned) == {"a.example": 7}
    plugin.restart_registrar()
    assert inspect(host, driver, **pinned) == {"a.example": 3}
    plugin.answer = 2
    previous = driver.inspect(NodeView(host.root, **pinned))
    assert inspect(host, CsiDriver(), previous=previous, **pinned) == {"a.example": 3}
    assert plugin.calls["NodeGetInfo"] == 1


def test_behind_a_pin_the_saved_answer_of_a_registration_that_was_missed_is_not_taken_for_the_next(host, serve):
    plugin, driver = serve(answer=25), CsiDriver()
    assert inspect(host, driver, **records(count=25)) == {"a.example": 25}
    for plugin.answer in (12, 10):
        plugin.restart_registrar()
    assert inspect(host, driver, **records(count=12)) == {"a.example": 10}
    assert inspect(host, driver, **records(count=12)) == {"a.example": 10}
    assert plugin.calls["NodeGetInfo"] == 1


def test_only_a_driver_with_an_update_period_is_asked_again_and_not_before_its_time(host, serve):
    plugin, driver = serve(answer=7), CsiDriver()
    inspect(host, driver, **records(count=7))
    plugin.answer = 5
    for ask_every, slots in ((None, 7), (3600, 7), (1e-9, 5)):
        assert inspect(host, driver, **records(count=7, ask_every=ask_every)) == {"a.example": slots}
    assert plugin.calls["NodeGetInfo"] == 1


@pytest.mark.parametrize("fault", [faults.hung, faults.garbled, faults.unavailable])
def test_a_call_that_reached_the_plugin_is_not_repeated(host, serve, fault):
    plugin, driver = serve(), CsiDriver()
    with fault(plugin):
        previous = driver.inspect(NodeView(host.root, timeout=3))
    finding, failure = previous
    assert (finding.slots, failure.part) == (None, "a.example-reg.sock/NodeGetInfo")
    assert driver.inspect(NodeView(host.root)) == previous
    assert CsiDriver().inspect(NodeView(host.root, previous=[finding])) == previous
    assert inspect(host, driver, **records(count=7, is_shown=True)) == {"a.example": 7}
    assert plugin.calls["NodeGetInfo"] == 1


@pytest.mark.parametrize("is_stale", [False, True])
def test_a_failed_connection_is_retried(host, serve, is_stale):
    plugin, driver = serve(), CsiDriver()
    moved = plugin.endpoint_socket.rename(plugin.endpoint_socket.with_name("moved"))
    if is_stale:
        os.mknod(plugin.endpoint_socket, stat.S_IFSOCK | 0o600)
    assert isinstance(inspect(host, driver)["a.example"], Failure)
    moved.replace(plugin.endpoint_socket)
    assert inspect(host, driver) == {"a.example": 7}


def test_a_registrar_is_asked_once_and_its_death_is_still_seen(host, serve):
    plugin, driver = serve(), CsiDriver()
    assert [inspect(host, driver) for _ in range(3)] == [{"a.example": 7}] * 3
    assert plugin.calls["GetInfo"] == 1
    plugin.registrar_socket.with_name("kept").hardlink_to(plugin.registrar_socket)
    plugin.stop_registrar()
    plugin.registrar_socket.with_name("kept").rename(plugin.registrar_socket)
    assert inspect(host, driver)["a.example"].absent


def test_a_call_whose_process_dies_at_its_start_is_made_again(host, serve, monkeypatch):
    plugin, driver = serve(), CsiDriver()
    inspect(host, driver, **records(count=7))
    plugin.answer = 5
    with monkeypatch.context() as patched:
        patched.setenv("PYTHONHOME", str(host.root))
        assert "process that calls" in inspect(host, driver, **records(count=7, ask_every=1e-9))["a.example"].message
    assert inspect(host, driver, **records(count=7, ask_every=1e-9)) == {"a.example": 5}


def test_a_plugin_whose_folder_is_not_mounted_is_quietly_left_to_the_kubelets_record(host, serve):
    plugin, driver = serve(), CsiDriver()
    plugin.endpoint_socket.parent.rename(host.root / "out-of-reach")
    assert inspect(host, driver, csi_records={}) == {"a.example": None}
    assert inspect(host, driver, **records(count=7, is_shown=True)) == {"a.example": 7}
    plugin.restart_registrar()
    assert inspect(host, driver, **records(count=9, ask_every=1e-9)) == {"a.example": 9}
    assert inspect(host, driver, **records(count=9, ask_every=1e-9)) == {"a.example": 9}


@pytest.mark.parametrize("call", ["open", "listdir"])
def test_a_socket_that_is_denied_names_selinux_too(host, serve, monkeypatch, call):
    def deny(*_):
        raise PermissionError

    serve()
    with monkeypatch.context() as patched:  # Permissions do not stop root.
        patched.setattr(os, call, deny)
        (failure,) = inspect(host).values()
    assert "SELinux" in failure.message
