"""--cloud-api and the table's generator, through the real SDKs."""

import json
import sys
from dataclasses import replace

import pytest

from drivers.ebs.cloud_api import metadata_endpoint
from drivers.ebs.driver import TABLE, EbsDriver
from drivers.gce.driver import GceDriver
from nodeagent.findings import NodeView
from tests.lab import clouds
from tests.lab.clouds import SILENT, CannedServer
from tests.lab.process import run

MACHINE_TYPE_PATH = "/compute/v1/projects/p/zones/z/machineTypes/q9-standard-4"


@pytest.fixture(scope="module")
def moto_url(tmp_path_factory):
    with clouds.moto(tmp_path_factory.mktemp("moto")) as url:
        yield url


def ec2_error(status, code):
    return status, f"<Response><Errors><Error><Code>{code}</Code><Message>No</Message></Error></Errors></Response>"


def use(monkeypatch, environment):
    for name, text in environment.items():
        monkeypatch.setenv(name, text)


def test_the_table_is_what_the_generator_writes(moto_url, tmp_path):
    output = tmp_path / "table.csv"
    command = [sys.executable, "-m", "drivers.ebs.generate", "us-east-1", f"--output={output}"]
    run(*command, env={"AWS_ENDPOINT_URL": moto_url})
    assert output.read_text() == TABLE.read_text()


def test_an_ec2_type_that_the_table_lacks_is_described(moto_url):
    without_table = (
        "from drivers.ebs import cloud_api, driver\nimport json\ndriver.find_instance_type = lambda _: None\n"
    )
    with CannedServer(clouds.ec2_metadata("m7i.large")) as metadata:
        env = {"AWS_ENDPOINT_URL": moto_url, "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{metadata.address}"}
        answer = run(sys.executable, "-c", without_table + "print(json.dumps(cloud_api.describe('')))", env=env)
    assert json.loads(answer.stdout) == {"machineType": "m7i.large", "row": "m7i.large,32,dedicated,3"}


def test_the_type_of_a_xen_machine_is_asked_once_and_only_with_the_flag(host, monkeypatch):
    view = NodeView(host.as_ec2(xen=True).root)
    with CannedServer(clouds.ec2_metadata("m4.large")) as metadata:
        use(monkeypatch, {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{metadata.address}"})
        assert EbsDriver().inspect(view)[0].slots is None
        assert metadata.asked == []

        found = EbsDriver().inspect(replace(view, cloud_api=True))
        assert (found[0].slots, found[0].machine_type) == (39, "m4.large")
        assert EbsDriver().inspect(replace(view, cloud_api=True, previous=found)) == found
        assert metadata.asked == ["/latest/api/token", "/latest/meta-data/instance-type"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (ec2_error(403, "UnauthorizedOperation"), "UnauthorizedOperation"),
        (ec2_error(503, "RequestLimitExceeded"), "RequestLimitExceeded"),
        (SILENT, "timeout"),
    ],
)
def test_a_cloud_that_refuses_is_reported_and_not_asked_again_soon(host, monkeypatch, reply, cause):
    view, driver = NodeView(host.as_ec2("z99.large").root, cloud_api=True, timeout=60), EbsDriver()
    with CannedServer({"/": reply}) as ec2:
        use(monkeypatch, {"AWS_ENDPOINT_URL": f"http://{ec2.address}", "AWS_REGION": "us-east-1"})
        for _ in range(3):
            finding, failure = driver.inspect(view)
            assert (finding.unknown_type, failure.part) == (True, "cloud-api")
            assert cause in failure.message
        assert ec2.asked == ["/"]


@pytest.mark.parametrize(
    ("reply", "slots", "causes"),
    [
        ({"maximumPersistentDisks": 32, "maximumPersistentDisksSizeGb": "1024"}, 31, []),
        ({}, None, []),
        ((403, {"error": {"message": "denied"}}), None, ["403"]),
    ],
)
def test_a_gce_type_that_the_table_lacks(host, monkeypatch, reply, slots, causes):
    with CannedServer(clouds.gce_metadata("q9-standard-4") | {MACHINE_TYPE_PATH: reply}) as server:
        use(monkeypatch, clouds.gce_environment(server))
        finding, *failures = GceDriver().inspect(NodeView(host.as_gce().root, cloud_api=True, timeout=120))
    assert server.asked.count(MACHINE_TYPE_PATH) == 1
    assert (finding.slots, finding.capacity_bytes) == (slots, slots and 2**40)
    assert all(cause in failure.message for cause, failure in zip(causes, failures, strict=True))


def test_a_pod_role_that_cannot_reach_sts_fails_within_our_timeout_and_says_so(host, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("not-a-real-token")
    role = {"AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/lab", "AWS_WEB_IDENTITY_TOKEN_FILE": f"{tmp_path}/token"}
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with CannedServer({"/": SILENT}) as sts:
        use(monkeypatch, role | {"AWS_ENDPOINT_URL": f"http://{sts.address}", "AWS_REGION": "us-east-1"})
        _, failure = EbsDriver().inspect(NodeView(host.as_ec2("z99.large").root, cloud_api=True, timeout=60))
    assert ("STS" in failure.message, "timeout" in failure.message, sts.asked) == (True, True, ["/"])


@pytest.mark.parametrize(
    ("environment", "address"),
    [
        ({}, "169.254.169.254"),
        ({"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE": "IPv6"}, "[fd00:ec2::254]"),
        (
            {"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE": "IPv6", "AWS_EC2_METADATA_SERVICE_ENDPOINT": "http://[::1]/"},
            "[::1]",
        ),
    ],
)
def test_the_metadata_services_address_is_chosen_as_the_sdk_does(environment, address):
    assert metadata_endpoint(environment) == f"http://{address}"
