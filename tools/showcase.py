"""A saved fleet of any size to draw, whose nodes are copies of three that real agents have reported on.

`python -m tools.showcase` makes the manual's picture of it.
"""

import json
import random
from pathlib import Path

from nodeagent.base import names
from nodeagent.base.names import EBS
from nodeagent.base.objects import timestamp
from nodeagent.limits.volume_attachment import attachment_name
from tests.lab import REPOSITORY
from tests.lab.browser import chromium
from tests.lab.chart import NAMESPACE
from tests.lab.control_plane import MUTABLE
from tests.lab.lab import Lab, plane_with_chart
from tests.lab.saving import dump, saved
from tests.lab.workloads import claim_object, pod_object, volume_object

ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
# The machine type, its interfaces and disks, and the CSI driver's answer.
POOLS = {"databases": ("r5.4xlarge", 4, 2, 26), "search": ("m7i.large", 1, 1, 31), "web": ("t3a.xlarge", 2, 1, 9)}
FULLNESS = {"databases": (0.7, 1.1), "search": (0.2, 0.9), "web": (0, 1.1)}
REFUSAL = "rpc error: code = ResourceExhausted desc = AttachmentLimitExceeded: no more volumes can be attached"


def model_dump(lab):
    for pool, (machine_type, interfaces, disks, answer) in POOLS.items():
        labels = {"pool": pool, names.INSTANCE_TYPE_LABEL: machine_type}
        node = lab.ec2_node(machine_type, interfaces=interfaces, disks=disks, name=pool, labels=labels)
        node.add_driver(answer=answer)
        node.run_once()
    return json.loads(dump(lab).read_text())


def _named(model, kind, name):
    return next(item for item in model["items"] if (item["kind"], item["metadata"]["name"]) == (kind, name))


def _volume_on(node, disk, status):
    metadata = {"name": attachment_name(disk, EBS, node)}
    spec = {"attacher": EBS, "nodeName": node, "source": {"persistentVolumeName": disk}}
    attachment = {"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": metadata, "spec": spec}
    volume = volume_object(disk, {"csi": {"driver": EBS, "volumeHandle": disk}})
    return [volume, claim_object("shop", disk, disk), attachment | {"status": status}]


def _node_like(model, pool, name, zone, share):
    node, csinode = _named(model, "Node", pool), _named(model, "CSINode", pool)
    labels = node["metadata"]["labels"] | {names.ZONE_LABEL: zone}
    yield node | {"metadata": node["metadata"] | {"name": name, "labels": labels}}
    yield csinode | {"metadata": {"name": name}}
    agent = next(item for item in model["items"] if item["kind"] == "Pod")
    metadata = {"name": f"agent-{name}", "namespace": NAMESPACE, "labels": names.AGENT_LABELS}
    yield agent | {"metadata": metadata, "spec": agent["spec"] | {"nodeName": name}}

    limit = csinode["spec"]["drivers"][0]["allocatable"]["count"]
    disks = [f"{name}-{number}" for number in range(round(limit * min(share, 1)))]
    for disk in disks:
        yield from _volume_on(name, disk, {"attached": True})
    requests = [{"name": "main", "resources": {"requests": {"cpu": "60"}}}]
    yield pod_object("shop", name, disks, nodeName=name, containers=requests) | {"status": {"phase": "Running"}}


def stuck_pod(node, name="ledger-0", message=REFUSAL):
    pod = pod_object("shop", name, [name], nodeName=node) | {"status": {"phase": "Pending"}}
    pod["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": "StatefulSet", "controller": True}]
    return [pod, *_volume_on(node, name, {"attachError": {"message": message, "time": timestamp()}})]


def node_name(number):
    return f"ip-10-0-{number // 250}-{number % 250 + 4}"


def fleet_like(model, nodes):
    """A dump of so many nodes. The first is full."""
    rng, pools = random.Random(0), list(POOLS)
    items = [item for item in model["items"] if item["kind"] not in ("Node", "CSINode", "Pod")]
    for number in range(nodes):
        pool, zone = pools[number % 3], ZONES[(number + number // 3) % 3]
        items += _node_like(model, pool, node_name(number), zone, rng.uniform(*FULLNESS[pool]) if number else 1)
    return model | {"items": items}


def page_of(document, folder, *arguments):
    source, page = Path(folder, "fleet.json"), Path(folder, "page.html")
    source.write_text(json.dumps(document))
    status, html = saved(source, *arguments, "-o", "html")
    assert status == 0
    page.write_text(html)
    return page


if __name__ == "__main__":
    with plane_with_chart(MUTABLE) as plane, Lab(plane) as lab, chromium() as browser:
        fleet = fleet_like(model_dump(lab), 120)
        fleet["items"] += stuck_pod(node_name(0))
        browser.open(page_of(fleet, lab.folder, "status"))
        browser.screenshot(REPOSITORY / "docs/tasks/page.png", down_to="#fleet")
