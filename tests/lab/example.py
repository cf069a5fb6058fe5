"""The cluster of the manual's examples. `python -m tests.lab.example` saves it as examples/cluster.json.

The API server, the scheduler and the controllers are real. The machines, their kubelets and the cloud are simulated.
"""

import contextlib
import hashlib

from nodeagent.base import names
from nodeagent.base.names import EBS
from tests.lab import REPOSITORY
from tests.lab.control_plane import IMMUTABLE, ControlPlane
from tests.lab.hosts import short_folder
from tests.lab.lab import Lab
from tests.lab.pod_specs import preferring
from tests.lab.provisioning import LATE, ProvisioningCloud
from tests.lab.saving import dump
from tests.lab.waiting import wait_for
from tests.lab.workloads import CLAIM_SPEC

SAVED = REPOSITORY / "examples/cluster.json"
CONTROLLERS = ("attachdetach", "statefulset", "persistentvolume-binder")
REFUSAL = (8, "rpc error: code = ResourceExhausted desc = AttachmentLimitExceeded")
FULL, SPARE, OTHER_ZONE = "ip-10-0-1-17", "ip-10-0-1-52", "ip-10-0-2-40"


class Example(ProvisioningCloud):
    """Three nodes on EC2. One has gained two network interfaces since its CSI driver started, and refuses a volume."""

    def __init__(self, lab):
        super().__init__(lab, driver=EBS, namespace="shop")
        self.attacher.refusal = REFUSAL
        self.attacher.capacity[FULL] = 24
        self._add_machine(FULL, "m5.4xlarge", "us-east-1a", count=26, interfaces=3)
        self._add_machine(SPARE, "m5.4xlarge", "us-east-1a", count=26)
        self._add_machine(OTHER_ZONE, "m7i.4xlarge", "us-east-1b", count=31)
        fields = {"provisioner": EBS, "volumeBindingMode": LATE, "parameters": {"topology": names.ZONE_LABEL}}
        lab.create("storage.k8s.io/v1", "StorageClass", {"name": "gp3"}, **fields)
        for name, node, replicas in (("archive", FULL, 3), ("search", SPARE, 2), ("backups", OTHER_ZONE, 1)):
            self._add_stateful_set(name, node, replicas, disks=8)
            wait_for(lambda: self.places(name), [(node, "Running")] * replicas)  # noqa: B023
        self._add_stateful_set("orders", FULL, replicas=1, disks=1)
        wait_for(lambda: "PodStuck" in lab.cli("audit").stdout)
        for name, node in self.statuses.nodes.items():
            for volume in sorted(self.attacher.held[name]):
                node.host.add_ebs_disk(volume)

    def volume_of(self, claim):
        return f"vol-0{hashlib.sha256(claim.encode()).hexdigest()[:16]}"

    def _add_machine(self, name, machine_type, zone, count, interfaces=1):
        labels = {names.ZONE_LABEL: zone, names.INSTANCE_TYPE_LABEL: machine_type, names.OS_LABEL: "linux"}
        node = self.node(name=name, count=count, labels=labels)
        node.host.as_ec2(machine_type, interfaces=interfaces)
        node.serve(EBS, count)
        resources = {"cpu": "16", "memory": "64Gi", "pods": "110"}
        kubelet = {"kubeletVersion": self.lab.api.get("/version")["gitVersion"]}
        node.patch_status({"status": {"capacity": resources, "allocatable": resources, "nodeInfo": kubelet}})

    def _add_stateful_set(self, name, node, replicas, disks):
        claim = CLAIM_SPEC | {"storageClassName": "gp3"}
        claim_names = ["data"] if disks == 1 else [f"disk{number}" for number in range(disks)]
        templates = [{"metadata": {"name": each}, "spec": claim} for each in claim_names]
        pod_spec = {"nodeSelector": None, "affinity": {"nodeAffinity": preferring(node)}}
        spec = {"volumeClaimTemplates": templates, "serviceName": name, "podManagementPolicy": "Parallel"}
        self._workload("StatefulSet", name, [], pod_spec, replicas=replicas, **spec)


@contextlib.contextmanager
def example_cluster(flavour=IMMUTABLE, **options):
    """With nothing of volume-limits installed."""
    flags = ["--pod-max-in-unschedulable-pods-duration=10s"]
    with short_folder() as folder, ControlPlane(folder, flavour, scheduler_flags=flags, **options) as plane:
        plane.start_controller_manager(*CONTROLLERS, flags=["--pvclaimbinder-sync-period=1s"])
        with Lab(plane) as lab:
            yield Example(lab)


if __name__ == "__main__":
    with example_cluster() as example:
        SAVED.write_text(dump(example.lab).read_text())
