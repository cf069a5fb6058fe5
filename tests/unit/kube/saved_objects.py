"""Objects for the tests of --from, and ways to write them."""

import json

import yaml

from nodeagent.base import names
from tests.lab import REPOSITORY
from tests.lab.pod_specs import container
from tests.lab.random_fleet import RandomFleet
from tests.lab.saving import report_from
from tests.lab.workloads import claim_object, pod_object, volume_object

RELEASED_DUMP = REPOSITORY / "tests/released/9aa0af2/dump-v1.json"


def named(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


RULES = named("v1", "ConfigMap", "rules", data={"a": "rules: [{driver: a.example, nodes: [gone], limit: 1}]"})
RULES["metadata"] |= {"namespace": "volume-limits", "labels": {names.OVERRIDES_LABEL: "", "née": "0123"}}
FLEET = RandomFleet(5)
OBJECTS = [
    *FLEET.objects,
    RULES,
    named("storage.k8s.io/v1", "CSIDriver", names.EBS),
    named("storage.k8s.io/v1", "StorageClass", "gp3", provisioner=names.EBS),
]
KINDS = sorted({item["kind"] for item in OBJECTS})


def listed(items):
    return {"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}}


def typed_list(kind):
    """As the API server answers: the items have no kind."""
    own = [item for item in OBJECTS if item["kind"] == kind]
    bare = [{field: given for field, given in item.items() if field not in ("apiVersion", "kind")} for item in own]
    return {"apiVersion": own[0]["apiVersion"], "items": bare, "kind": f"{kind}List"}


def as_json(document):
    return json.dumps(document, indent=4, ensure_ascii=False) + "\n"


def as_yaml(document):
    return yaml.safe_dump(document, allow_unicode=True)


def written(folder, text, name="saved", **options):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, **{"encoding": "utf-8"} | options)
    return path


def answers(path):
    return [report_from(path, *question) for question in (["status"], ["fit", "--drain", *FLEET.drained])]


def small_cluster():
    """The node `old` has the only pod with a volume. The node `new` has slots, and a pod that takes all its CPU."""

    def running(namespace, name, node, claims=()):
        pod = pod_object(namespace, name, claims, nodeName=node, containers=[container(cpu="1")])
        return pod | {"status": {"phase": "Running"}, "metadata": pod["metadata"] | {"managedFields": [{}]}}

    def bound(claim):
        source = {"csi": {"driver": names.EBS, "volumeHandle": claim}, "claimRef": {"namespace": "shop"}}
        return [
            each | {"status": {"phase": "Bound"}}
            for each in (volume_object(claim, source), claim_object("shop", claim, claim))
        ]

    entry = {"name": names.EBS, "allocatable": {"count": 5}}
    attached = {"attacher": names.EBS, "nodeName": "old", "source": {"persistentVolumeName": "data"}}
    return [
        *OBJECTS[-2:],
        *(named("v1", "Node", name, status={"allocatable": {"cpu": "1", "pods": "9"}}) for name in ("old", "new")),
        *(named("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [entry]}) for name in ("old", "new")),
        named("storage.k8s.io/v1", "VolumeAttachment", "attachment", spec=attached, status={"attached": True}),
        *bound("data"),
        *bound("spare"),
        running("shop", "db", "old", ["data"]),
        running("web", "web", "new"),
        running("kube-system", "dns", "old"),
    ]
