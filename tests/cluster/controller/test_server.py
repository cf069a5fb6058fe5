"""The controller's server and its holder."""

import json

import pytest

from nodeagent.base.names import EBS
from tests.lab.controller import Replica, render_controller, write_certificate
from tests.lab.waiting import wait_for


@pytest.fixture(scope="module")
def replica(tmp_path_factory):
    folder = tmp_path_factory.mktemp("controller")
    write_certificate(render_controller(), folder)
    process = Replica(folder, [])
    wait_for(process.is_ready)
    yield process
    assert process.stop() == 0


def test_the_webhook_holds_pins_and_fails_open(lab):
    controller = lab.add_webhook_holder()
    node = lab.node()
    pins = {f"pin.volumelimits.io/{EBS}": "0", "pin.volumelimits.io/odd.example": "-1"}
    lab.api.patch(node.csinode_path, {"metadata": {"annotations": pins}})
    node.set_entry("odd.example", 7)
    node.set_entry(EBS, 0)
    assert (node.count(), node.count("odd.example")) == (0, 7)

    controller.kill()
    node.set_entry(EBS, 26)
    assert node.count() == 26


def test_a_renewed_certificate_is_picked_up_without_a_restart(replica):
    folder = replica.log_path.parent
    (folder / "tls.crt").write_text("half written")
    assert replica.is_ready()

    old_authority = (folder / "ca.crt").read_text()
    write_certificate(render_controller(), folder)
    assert (folder / "ca.crt").read_text() != old_authority
    assert replica.is_ready()


def review(item):
    return json.dumps({"request": {"uid": "1", "operation": "CREATE", "kind": {"kind": "CSINode"}, "object": item}})


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        pytest.param(b"\xff{", 400, "not an AdmissionReview", id="not JSON"),
        pytest.param("{}", 400, "missing required field `request`", id="no request"),
        pytest.param("[" * 100_000, 400, "not an AdmissionReview", id="deep"),
        pytest.param('{"other":' + "[" * 100_000, 400, "not an AdmissionReview", id="deep in a field"),
        pytest.param(review({"spec": {"drivers": [7]}}), 400, "the object is malformed", id="odd object"),
        pytest.param(" " * (7 * 2**20 + 1), 413, "Maximum request body size", id="oversized"),
    ],
)
def test_a_bad_request_gets_a_clear_error(replica, body, status, cause):
    reply = replica.request("POST", "/hold", body=body)
    assert reply.status == status
    assert cause in reply.data.decode()
