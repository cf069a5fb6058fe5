"""The csi driver, against plugins on real sockets."""

import socket
import threading

import pytest

from drivers.csi import CsiDriver
from nodeagent.findings import Failure, NodeView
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


@pytest.mark.parametrize(("answer", "slots"), [(7, 7), (0, None), (-1, None), (2**62, 999_999_999)])
def test_an_answer_of_zero_or_less_is_no_opinion(host, serve, answer, slots):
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
    failure = inspect(host)["a.example"]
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
            assert "did not answer" in inspect(host, driver, timeout=0.06)["hung"].message
        assert threading.active_count() - before <= 16


def test_a_driver_whose_registrar_answers_is_failing_and_not_gone(host, serve):
    serve().endpoint_socket.unlink()
    assert inspect(host)["a.example"].absent is False
