"""The child process behind --cloud-api on GCE. Takes the machine type, or "", and prints JSON."""

import json
import os
import sys

import urllib3

from drivers.cloud import MACHINE_TYPE
from drivers.gce import driver
from nodeagent.base.objects import Json

TIMEOUT = 3


def metadata(path: str) -> str:
    url = f"http://{os.environ.get('GCE_METADATA_HOST', 'metadata.google.internal')}/computeMetadata/v1/{path}"
    try:
        reply = urllib3.request("GET", url, headers={"Metadata-Flavor": "Google"}, timeout=TIMEOUT, retries=False)
    except urllib3.exceptions.HTTPError:
        sys.exit("the metadata service did not respond")
    if reply.status != 200:
        sys.exit(f"the metadata service returned {reply.status} for {path}")
    return reply.data.decode().strip().rpartition("/")[2]


def describe(name: str) -> Json:
    name = name or metadata("instance/machine-type")
    if driver.find_machine_type(name):
        return {MACHINE_TYPE: name}
    from google.cloud import compute_v1  # Takes 1.5 s and 100 MiB, so only where the table cannot answer.

    project, zone = metadata("project/project-id"), metadata("instance/zone")
    client = compute_v1.MachineTypesClient(client_options={"api_endpoint": os.environ.get("GCE_COMPUTE_ENDPOINT")})
    machine = client.get(project=project, zone=zone, machine_type=name, timeout=TIMEOUT, retry=None)
    # An absent field reads as 0.
    limits = {"disks": machine.maximum_persistent_disks, "gibibytes": machine.maximum_persistent_disks_size_gb}
    return {MACHINE_TYPE: name} | {field: amount for field, amount in limits.items() if amount}


if __name__ == "__main__":
    print(json.dumps(describe(sys.argv[1])))
