"""The child process behind --cloud-api on EC2. Takes the instance type, or "", and prints JSON."""

import json
import os
import sys
from collections.abc import Mapping

import boto3
import botocore.session
import urllib3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from drivers.cloud import MACHINE_TYPE
from drivers.ebs import driver
from nodeagent.base.objects import Json

TIMEOUT = 3


def metadata_endpoint(environment: Mapping[str, str]) -> str:
    is_ipv6 = environment.get("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "").lower() == "ipv6"
    usual = "http://[fd00:ec2::254]" if is_ipv6 else "http://169.254.169.254"
    return (environment.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or usual).rstrip("/")


def metadata(path: str) -> str:
    base = metadata_endpoint(os.environ)

    def call(method: str, url: str, headers: dict[str, str]) -> str:
        try:
            reply = urllib3.request(method, url, headers=headers, timeout=TIMEOUT, retries=False)
        except urllib3.exceptions.HTTPError:
            sys.exit("the metadata service did not respond; a hop limit of 1 keeps pods out")
        if reply.status != 200:
            sys.exit(f"the metadata service returned {reply.status}")
        return reply.data.decode().strip()

    token = call("PUT", f"{base}/latest/api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
    return call("GET", f"{base}/latest/meta-data/{path}", {"X-aws-ec2-metadata-token": token})


def _session(region: str) -> boto3.Session:
    """A boto3 session for the region. Its time-outs also hold for the call that turns a pod's role into credentials."""
    core = botocore.session.get_session()
    # One attempt: the agent retries, far more slowly than the SDK would.
    core.set_default_client_config(
        Config(connect_timeout=TIMEOUT, read_timeout=TIMEOUT, retries={"total_max_attempts": 1})
    )
    session = boto3.Session(botocore_session=core, region_name=region)
    try:
        if credentials := session.get_credentials():
            credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        sys.exit(f"cannot get credentials; a pod's role needs a route to STS, such as a VPC endpoint: {error}")
    return session


def describe(name: str) -> Json:
    name = name or metadata("instance-type")
    if driver.find_instance_type(name):
        return {MACHINE_TYPE: name}
    region = os.environ.get("AWS_REGION") or boto3.Session().region_name or metadata("placement/region")
    reply = _session(region).client("ec2").describe_instance_types(InstanceTypes=[name])
    machine = next(filter(None, map(driver.from_api, reply["InstanceTypes"])), None)
    return {MACHINE_TYPE: name, "row": machine.to_row()} if machine else {MACHINE_TYPE: name}


if __name__ == "__main__":
    print(json.dumps(describe(sys.argv[1])))
