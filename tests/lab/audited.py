"""Small clusters as saved objects, for what `audit` advises."""

import itertools
import json

import yaml

from nodeagent.base import names
from nodeagent.base.names import EBS, GCE
from tests.lab import chart
from tests.lab.saving import report_from, saved
from tests.lab.workloads import claim_object, pod_object, volume_object

STORAGE = "storage.k8s.io/v1"
GKE_POOL = "cloud.google.com/gke-nodepool"
CLASSES = {
    "hyperdisk": (GCE, {"type": "hyperdisk-balanced"}),
    "pd": (GCE, {"type": "pd-balanced"}),
    "dynamic": (GCE, {"type": "dynamic"}),
    "dynamic-pd": (GCE, {"type": "dynamic", "disk-type-preference": "pd-type"}),
    "dynamic-extreme": (GCE, {"type": "dynamic", "hyperdisk-type": "hyperdisk-extreme"}),
    "gp3": (EBS, {"type": "gp3"}),
}


class AuditedCluster:
    def __init__(self, folder, release="1.34"):
        self.objects = []
        self._path = folder / "cluster.json"
        self._release = release
        self._numbers = itertools.count()
        for name, (driver, parameters) in CLASSES.items():
            self.add(STORAGE, "StorageClass", {"name": name}, provisioner=driver, parameters=parameters)
        self.csi_driver("files.example", attachRequired=False)
        self.add("v1", "ConfigMap", {"name": "kube-root-ca.crt", "namespace": chart.NAMESPACE})
        for namespace in ("kube-system", "default"):  # Pods of several namespaces show that none was left out.
            self.objects.append(pod_object(namespace, "other"))

    def add(self, api_version, kind, metadata, **fields):
        self.objects.append({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})

    def csi_driver(self, name, **spec):
        self.add(STORAGE, "CSIDriver", {"name": name}, spec=spec)

    def node(self, name, machine_type, count, labels=None, driver=None, taints=()):
        """The CSI driver is that of the machine type's cloud, unless one is given."""
        labels = {names.INSTANCE_TYPE_LABEL: machine_type} | (labels or {})
        status = {"nodeInfo": {"kubeletVersion": f"v{self._release}.1"}, "allocatable": {"pods": "110"}}
        spec = {"taints": [{"key": key, "effect": "NoSchedule"} for key in taints]}
        self.add("v1", "Node", {"name": name, "labels": labels}, spec=spec, status=status)
        entry = {"name": driver or (EBS if "." in machine_type else GCE), "allocatable": {"count": count}}
        self.add(STORAGE, "CSINode", {"name": name}, spec={"drivers": [entry]})

    def claim(self, storage_class, attached_to=None, **volume_spec):
        name, driver = f"volume-{next(self._numbers)}", CLASSES[storage_class][0]
        self.objects.append(volume_object(name, {"csi": {"driver": driver, "volumeHandle": name}, **volume_spec}))
        self.objects.append(claim_object("shop", name, name, storageClassName=storage_class))
        if attached_to:
            spec = {"attacher": driver, "nodeName": attached_to, "source": {"persistentVolumeName": name}}
            self.add(STORAGE, "VolumeAttachment", {"name": name}, spec=spec, status={"attached": True})
        return name

    def running(self, node, storage_class, volumes=1, **volume_spec):
        claims = [self.claim(storage_class, node, **volume_spec) for _ in range(volumes)]
        pod = pod_object("shop", f"pod-{next(self._numbers)}", claims, nodeName=node)
        self.objects.append(pod | {"status": {"phase": "Running"}})

    def waiting(self, storage_class, **spec):
        pod = pod_object("shop", f"pod-{next(self._numbers)}", [self.claim(storage_class)], **spec)
        self.objects.append(pod | {"status": {"phase": "Pending"}})

    def agent(self, node, *arguments, namespace=chart.NAMESPACE):
        pod = pod_object(namespace, f"agent-{node}", nodeName=node, containers=[{"name": "agent", "args": arguments}])
        pod["metadata"]["labels"] = names.AGENT_LABELS
        self.objects.append(pod | {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})

    def install_rules(self, rules):
        self.objects += config_maps_of({"overrides": {"rules": rules}})

    def _saved(self):
        self._path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": self.objects}))
        return self._path

    def audit(self, *flags):
        """The exit status and the output."""
        return saved(self._saved(), "audit", *flags)

    def report(self, *flags):
        return report_from(self._saved(), "audit", *flags)

    def findings(self, *flags):
        report = self.report(*flags)
        return [each for each in report["problems"] + report["warnings"] if each["kind"] != "NotChecked"]

    def values(self, *flags):
        return yaml.safe_load(self.audit("-o", "values", *flags)[1])


def config_maps_of(values):
    """The ConfigMaps of rules that the chart makes of the values. helm first checks the values against its schema."""
    return [item for item in chart.render(values) if names.OVERRIDES_LABEL in item["metadata"].get("labels", {})]
