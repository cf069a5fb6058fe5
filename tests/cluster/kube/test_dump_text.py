"""The text that a dump keeps of the real API server's objects, beside the manual's table, and the ids that it masks."""

import base64
import json
import re
from collections import defaultdict

import msgspec
import pytest

from nodeagent.base import names
from nodeagent.base.names import AZURE, EBS, GCE
from nodeagent.kube.saved.kinds import SAVED_KINDS
from nodeagent.limits.volume_attachment import attachment_name
from tests.lab import REPOSITORY
from tests.lab.karpenter import add_crds
from tests.lab.pod_specs import container
from tests.lab.saving import dump, live, saved

NAMES = "The names of objects, of containers and of the kubeconfig's context"
HANDLES = "Volume handles"
LABELS = "The labels of nodes, pods, namespaces and PersistentVolumes"
SELECTORS = "Taints, tolerations and selectors"
OURS = "Our own annotations and ConfigMaps"
VERDICT = "The scheduler's verdict on a waiting pod with volumes"
CREATION = "Why a container of such a pod cannot be created"
WARNINGS = "The warnings of a pod that waits for its volumes, and of its claims"
ATTACHES = "The error of an attach or a detach that has not ended"
OVERLAY = "Why Karpenter has dropped a NodeOverlay"
MESSAGES = "All other messages in a status"
EVENTS = "The messages of all other Events"
OTHER_LABELS = "The labels of claims and of StorageClasses"
ANNOTATIONS = "Other annotations and ConfigMaps"
PROGRAMS = "Images, commands, arguments and environments"
SETTINGS = "Addresses, paths, attributes and parameters of nodes, volumes and StorageClasses"


class Planter:
    """Makes objects with a marker of its own in each free-text field, and notes the table's row for each marker."""

    def __init__(self, lab):
        self.lab, self.namespace = lab, lab.namespace().namespace
        self.markers = defaultdict(list)

    def __call__(self, row):
        self.markers[row].append(f"marker{sum(map(len, self.markers.values()))}x")
        return self.markers[row][-1]

    def add(self, kind, labels=None, status=None, metadata=None, **fields):
        saved_kind, name = SAVED_KINDS[kind], (metadata or {}).get("name") or self(NAMES)
        own = {"name": name, "annotations": {"note": self(ANNOTATIONS)}}
        own |= {"labels": {"team": self(labels)}} if labels else {}
        if kind in ("Pod", "PersistentVolumeClaim", "Event", "Deployment"):
            own["namespace"] = self.namespace
        item = self.lab.create(saved_kind.api_version, kind, own | (metadata or {}), **fields)
        if status:
            self.lab.api.patch(f"{self.path_of(item)}/status", {"status": status})
        return item

    def path_of(self, item):
        root, _, resource = SAVED_KINDS[item["kind"]].path.rpartition("/")
        within = f"/namespaces/{self.namespace}" if "namespace" in item["metadata"] else ""
        return f"{root}{within}/{resource}/{item['metadata']['name']}"

    def condition(self, kind, status, row=MESSAGES):
        when = "2026-01-01T00:00:00Z"
        return {"type": kind, "status": status, "reason": "Why", "message": self(row), "lastTransitionTime": when}

    def program(self):
        texts = {"image": self(PROGRAMS), "command": [self(PROGRAMS)], "args": [self(PROGRAMS)]}
        return container() | texts | {"env": [{"name": "A", "value": self(PROGRAMS)}], "workingDir": self(PROGRAMS)}

    def event(self, about, kind, row):
        involved = {"kind": about["kind"]} | {key: about["metadata"][key] for key in ("name", "namespace", "uid")}
        metadata = {"name": self.lab.unique("event")}
        self.add("Event", None, None, metadata, involvedObject=involved, type=kind, reason="Why", message=self(row))

    def pod(self, node, claim, phase, waiting=None, verdict=MESSAGES, error=MESSAGES, warning=EVENTS):
        volumes = [{"name": "host", "hostPath": {"path": f"/{self(SETTINGS)}"}}]
        if claim:
            volumes.append({"name": "data", "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}})
        spec = {"containers": [self.program() | {"name": self(NAMES)}], "volumes": volumes, "nodeName": node}
        spec |= {"nodeSelector": {"a": self(SELECTORS)}, "tolerations": [{"key": "a", "value": self(SELECTORS)}]}
        spec["schedulerName"] = "none"
        scheduled = self.condition("PodScheduled", str(bool(node)), verdict)
        status = {
            "phase": phase,
            "message": self(MESSAGES),
            "conditions": [scheduled, self.condition("Ready", "False")],
        }
        if waiting:
            state = {"state": {"waiting": {"reason": waiting, "message": self(error)}}}
            state |= {"lastState": {"terminated": {"message": self(MESSAGES)}}} if phase == "Running" else {}
            status["containerStatuses"] = [{"name": spec["containers"][0]["name"], "image": self(PROGRAMS), **state}]
        pod = self.add("Pod", LABELS, status, spec=spec)
        self.event(pod, "Warning", warning)
        self.event(pod, "Normal", EVENTS)

    def claim(self, warning):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        claim = self.add(
            "PersistentVolumeClaim", OTHER_LABELS, {"conditions": [self.condition("Resizing", "True")]}, spec=spec
        )
        self.event(claim, "Warning", warning)
        return claim

    def attachment(self, node, is_attached, is_deleted):
        status = {"attached": is_attached, "attachmentMetadata": {"devicePath": self(SETTINGS)}}
        status["attachError"] = {"message": self(MESSAGES if is_attached else ATTACHES)}
        status["detachError"] = {"message": self(ATTACHES if is_deleted else MESSAGES)}
        spec = {"attacher": EBS, "nodeName": node, "source": {"persistentVolumeName": "a"}}
        attachment = self.add("VolumeAttachment", None, status, {"finalizers": ["example.com/a"]}, spec=spec)
        if is_deleted:
            self.lab.api.delete(self.path_of(attachment))

    def plant_all(self):
        lab = self.lab
        self.add("Namespace", LABELS)
        status = {"conditions": [self.condition("Ready", "False")], "nodeInfo": {"machineID": self(SETTINGS)}}
        status |= {
            "addresses": [{"type": "Hostname", "address": self(SETTINGS)}],
            "images": [{"names": [self(PROGRAMS)]}],
        }
        spec = {
            "providerID": self(SETTINGS),
            "taints": [{"key": "a", "value": self(SELECTORS), "effect": "NoSchedule"}],
        }
        node = self.add("Node", LABELS, status, spec=spec)["metadata"]["name"]
        self.add("CSINode", spec={"drivers": [{"name": EBS, "nodeID": self(SETTINGS)}]})
        self.add("CSIDriver", spec={"tokenRequests": [{"audience": self(SETTINGS)}]})
        self.add(
            "StorageClass",
            OTHER_LABELS,
            provisioner=EBS,
            parameters={"kmsKeyId": self(SETTINGS)},
            mountOptions=[self(SETTINGS)],
        )
        size = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}}
        csi = {"driver": EBS, "volumeHandle": self(HANDLES), "volumeAttributes": {"a": self(SETTINGS)}}
        for source in ({"csi": csi}, {"nfs": {"server": self(SETTINGS), "path": f"/{self(SETTINGS)}"}}):
            self.add("PersistentVolume", LABELS, {"message": self(MESSAGES)}, spec=size | source)
        self.attachment(node, is_attached=False, is_deleted=False)
        self.attachment(node, is_attached=True, is_deleted=True)

        self.claim(EVENTS)
        self.pod("", self.claim(WARNINGS), "Pending", verdict=VERDICT, warning=WARNINGS)
        self.pod(node, self.claim(WARNINGS), "Pending", "ContainerCreating", warning=WARNINGS)
        self.pod(node, self.claim(EVENTS), "Pending", "CreateContainerConfigError", error=CREATION)
        self.pod(node, self.claim(EVENTS), "Pending", "ImagePullBackOff")
        self.pod(node, self.claim(EVENTS), "Running", "CrashLoopBackOff")
        self.pod(node, self.claim(EVENTS), "Failed")
        self.pod("", None, "Pending")
        self.pod(node, None, "Pending", "CreateContainerConfigError")

        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "a"}}]
        template = {"metadata": {"labels": {"a": "a"}, "annotations": {"a": self(ANNOTATIONS)}}}
        template["spec"] = {"containers": [self.program()], "volumes": volumes}
        spec = {"replicas": 0, "selector": {"matchLabels": {"a": "a"}}, "template": template}
        metadata = {"annotations": {names.IGNORE_ANNOTATION: self(OURS)}}
        self.add("Deployment", None, {"conditions": [self.condition("Available", "False")]}, metadata, spec=spec)
        lab.set_overrides({"a": f"# {self(OURS)}"})
        lab.set_overrides(
            {"a": self(ANNOTATIONS), "b": f"rules: [driver: {self(ANNOTATIONS)}]"}, name="other", labelled=False
        )
        conditions = [self.condition("ValidationSucceeded", "False", OVERLAY), self.condition("Ready", "True")]
        self.add("NodeOverlay", None, {"conditions": conditions}, spec={"requirements": []})


def messages_in(schema, path=""):
    """The paths of the fields named `message` that a schema has."""
    info = msgspec.inspect.type_info(schema) if isinstance(schema, type) else schema
    for field in getattr(info, "fields", ()):
        yield from [f"{path}.message"] if field.name == "message" else messages_in(field.type, f"{path}.{field.name}")
    for inner in (*getattr(info, "types", ()), getattr(info, "item_type", None)):
        yield from messages_in(inner, path) if inner else ()


def test_the_manuals_table_matches_the_markers_that_survive(lab):
    add_crds(lab)
    planter = Planter(lab)
    planter.plant_all()
    text = dump(lab).read_text()
    survivors = {row: {marker in text for marker in markers} for row, markers in planter.markers.items()}
    manual = (REPOSITORY / "docs/reference/formats.md").read_text()
    table = re.findall(r"^\| (.+) \| (kept|left out) \|$", manual, re.MULTILINE)
    assert survivors == {row: {fate == "kept"} for row, fate in table}


def test_those_are_all_the_kinds_of_which_a_report_reads_a_message():
    with_messages = {kind.kind for kind in SAVED_KINDS.values() if any(messages_in(kind.schema))}
    assert with_messages == {"Node", "Pod", "Event", "VolumeAttachment", "NodeOverlay"}


ACCOUNT, PROJECT, SUBSCRIPTION = "481516234207", "acme-prod-4711", "3f2a9c1e-77b0-4d5e-9a41-0c6de2f1b8a3"
AZURE_DISK = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/a/providers/Microsoft.Compute/disks/data"


@pytest.mark.parametrize(
    ("secret", "driver", "handle", "error"),
    [
        (ACCOUNT, EBS, "vol-1", f"arn:aws:sts::{ACCOUNT}:assumed-role/csi is not authorized"),
        (PROJECT, GCE, f"projects/{PROJECT}/zones/a/disks/data", f"The user lacks a permission in '{PROJECT}'"),
        (SUBSCRIPTION, AZURE, AZURE_DISK, f"AuthorizationFailed over {AZURE_DISK.upper()}"),
    ],
)
@pytest.mark.parametrize("output", ["json", "yaml"])
def test_an_id_is_masked_in_every_field_and_the_findings_stay(lab, secret, driver, handle, error, output):
    node = lab.node({"owner": secret}, name=f"node-{secret}")
    node.add_driver(driver)
    rules = f"rules: [{{driver: {driver}, nodeSelector: {{owner: '{secret}'}}, limit: 5}}]".encode("utf-16")
    in_product = {"name": "rules", "namespace": names.PRODUCT, "labels": {names.OVERRIDES_LABEL: ""}}
    lab.create("v1", "ConfigMap", in_product, binaryData={"a": base64.b64encode(rules).decode()})
    workloads, name = lab.workloads, attachment_name(handle, driver, node.name)
    if driver == AZURE:  # Only its name leads to the VolumeAttachment of an inline volume.
        volume = {"azureDisk": {"diskName": "data", "diskURI": handle, "kind": "Managed"}}
        workloads.pod([volume], nodeName=node.name)
        source = {
            "inlineVolumeSpec": {"accessModes": ["ReadWriteOnce"], "csi": {"driver": driver, "volumeHandle": handle}}
        }
        in_use = {"status": {"volumesInUse": [f"kubernetes.io/csi/{driver}^{handle}"]}}
        lab.api.patch(f"/api/v1/nodes/{node.name}/status", in_use)
    else:
        workloads.pod([workloads.claim(driver, handle)], nodeName=node.name)
        source = {"persistentVolumeName": f"{workloads.namespace}-pv0"}
    spec = {"attacher": driver, "nodeName": node.name, "source": source}
    lab.create("storage.k8s.io/v1", "VolumeAttachment", {"name": name}, spec=spec)
    failure = {"status": {"attached": False, "attachError": {"message": error}}}
    lab.api.patch(f"{SAVED_KINDS['VolumeAttachment'].path}/{name}/status", failure)

    path = dump(lab, "-o", output)
    (mask,) = set(re.findall("masked[0-9a-f]+", path.read_text()))
    assert secret not in path.read_text().lower()
    assert name not in path.read_text()
    assert mask not in dump(lab).read_text()
    expected = live(lab, "audit", "-ojson")[1]
    assert [each["kind"] for each in json.loads(expected)["problems"]] == ["AttachFailing"]
    assert saved(path, "audit", "-ojson")[1] == re.sub(secret, mask, expected, flags=re.IGNORECASE)
