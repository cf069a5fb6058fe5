"""Small clusters for `fit`, as objects. Each function gives a list of them."""

import itertools
import json

import yaml

from nodeagent.base.names import EBS, HOSTNAME_LABEL, ZONE_LABEL
from nodeagent.fleet.reports.fit import plan_drain
from nodeagent.fleet.scheduling.placement import Move
from tests.lab.pod_specs import container, requiring
from tests.lab.random_manifests import storage_class
from tests.lab.workloads import claim_object, pod_object, volume_object
from tests.unit.fleets import fleet_of
from tests.unit.helpers import cli

EBS_ZONE = "topology.ebs.csi.aws.com/zone"
_numbers = itertools.count()


def node(name, zone="north", slots=4, taints=(), pool="db", **resources):
    metadata = {"name": name, "labels": {HOSTNAME_LABEL: name, ZONE_LABEL: zone, EBS_ZONE: zone, "pool": pool}}
    status = {"allocatable": {"cpu": "4", "pods": "99"} | resources}
    entry = {"name": EBS, "allocatable": {"count": slots}}
    return [
        {"kind": "Node", "metadata": metadata, "spec": {"taints": list(taints)}, "status": status},
        {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [entry]}},
    ]


def pod(name, on, volumes=1, zone=None, owner=None, cpu="0", **spec):
    """Its app is its name, less any digits at the end."""
    disks = [f"disk{next(_numbers)}" for _ in range(volumes)]
    topology = {"nodeAffinity": {"required": requiring(EBS_ZONE, "In", *zone.split())}} if zone else {}
    made = pod_object(
        "shop", name, disks, name.rstrip("0123456789"), nodeName=on, containers=[container(cpu=cpu)], **spec
    )
    made["metadata"]["ownerReferences"] = [owner] if owner else []
    sources = (volume_object(disk, {"csi": {"driver": EBS, "volumeHandle": disk}} | topology) for disk in disks)
    return [made, *sources, *(claim_object("shop", disk, disk) for disk in disks)]


def fleet(*parts):
    return fleet_of(list(itertools.chain(*parts)))


def drained(*parts):
    return plan_drain(fleet(node("a"), *parts), Move(["a"])).document()


def saved(folder, *parts):
    """A file for --from. It has a default StorageClass that binds late, and shows that it has every namespace."""
    namespaces = [{"kind": "Namespace", "metadata": {"name": name}} for name in ("shop", "bank")]
    finished = [pod_object(name, "finished") | {"status": {"phase": "Succeeded"}} for name in ("shop", "bank")]
    lists = [
        {"kind": f"{kind}List", "items": []}
        for kind in ("LimitRange", "PriorityClass", "RuntimeClass", "VolumeAttachment")
    ]
    path = folder / "cluster.json"
    path.write_text(
        json.dumps([*namespaces, *finished, *lists, storage_class("late", is_default=True), *itertools.chain(*parts)])
    )
    return path


def as_yaml(manifests):
    return yaml.safe_dump_all(json.loads(json.dumps(manifests)))


def fit_of(folder, manifests, *parts, flags=()):
    """The answer of `fit -f`, whose exit status must agree with its verdict."""
    done = cli("fit", "-f-", "-nshop", "-ojson", f"--from={saved(folder, *parts)}", *flags, input=as_yaml(manifests))
    assert done.stdout, done.stderr
    answer = json.loads(done.stdout)
    assert done.exit_code == (answer["verdict"] != "fits")
    return answer
