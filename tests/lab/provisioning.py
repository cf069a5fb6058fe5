"""Claims that the real PersistentVolume controller binds, and a stand-in for external-provisioner.

As the real provisioner does, the stand-in takes a claim that the controller has annotated with its name, waits for a
chosen node where the class says so, tells of each attempt in Events, and gives the node up on ResourceExhausted.
"""

import contextlib

from nodeagent.base.names import HOSTNAME_LABEL, ZONE_LABEL
from nodeagent.base.objects import dig, name_of, timestamp
from nodeagent.fleet.model.storage import NO_PROVISIONER, PROVISIONER, SELECTED_NODE
from nodeagent.kube.api import NODES, PERSISTENT_VOLUMES, STORAGE_CLASSES, in_namespace
from tests.lab.attaching import CONTROLLERS
from tests.lab.lab import plane_with_chart
from tests.lab.moving import MORE_CONTROLLERS, SOONER_DEAD, MovingCloud
from tests.lab.pod_specs import requiring
from tests.lab.waiting import repeating
from tests.lab.workloads import CLAIM_SPEC, claim_object, pod_object, volume_object

BINDING_CONTROLLERS = ("persistentvolume-binder", "ephemeral-volume", "resourcequota")
CLOUD_LABEL = "lab.example/cloud"
LATE, AT_ONCE = "WaitForFirstConsumer", "Immediate"
EXHAUSTED = "rpc error: code = ResourceExhausted desc = "


@contextlib.contextmanager
def binding_plane(flavour):
    # The scheduler can miss a change to a claim, and by default then leaves the pod for five minutes.
    with plane_with_chart(flavour, scheduler_flags=["--pod-max-in-unschedulable-pods-duration=10s"]) as plane:
        flags = [*SOONER_DEAD, "--pvclaimbinder-sync-period=1s"]
        plane.start_controller_manager(*CONTROLLERS, *MORE_CONTROLLERS, *BINDING_CONTROLLERS, flags=flags)
        yield plane


class ProvisioningCloud(MovingCloud):
    """A cloud of several zones. Its pods select its own nodes by a label that is not the zone's."""

    def __init__(self, lab, poll_seconds=0.2, **options):
        super().__init__(lab, poll_seconds=poll_seconds, **options)
        self.errors = {}  # By claim, why provisioning fails.
        self.claims_path = in_namespace(self.namespace, "persistentvolumeclaims")
        self._told = set()
        lab.cleanup.callback(self._delete_storage)
        lab.cleanup.enter_context(repeating(self._provision, poll_seconds))

    def zone(self, letter):
        return f"{self.namespace}-{letter}"

    def node_in(self, letter, **options):
        return self.node(labels={ZONE_LABEL: self.zone(letter), CLOUD_LABEL: self.namespace}, **options)

    def remove_node(self, node):
        """As a cloud's controller does once the machine is gone."""
        self.statuses.dead.add(node.name)
        self.kubectl("delete", f"node/{node.name}", f"csinode/{node.name}", "--ignore-not-found")

    def class_name(self, name):
        return f"{self.namespace}-{name}"

    def storage_class(self, name="zonal", mode=LATE, topology=ZONE_LABEL, provisioner=None, **fields):
        """`topology` is the node label to which its volumes are tied."""
        metadata = {"name": self.class_name(name)}
        fields |= {"provisioner": provisioner or self.driver, "volumeBindingMode": mode}
        self.lab.create("storage.k8s.io/v1", "StorageClass", metadata, parameters={"topology": topology}, **fields)
        return metadata["name"]

    def local_class(self, name="local"):
        return self.storage_class(name, topology=HOSTNAME_LABEL)

    def static_class(self, name="static"):
        return self.storage_class(name, provisioner=NO_PROVISIONER)

    def publish_capacity(self, storage_class, capacity):
        """The scheduler heeds it only for a CSIDriver that says `storageCapacity`."""
        fields = {"storageClassName": storage_class, "capacity": capacity, "nodeTopology": {}}
        metadata = {"name": self.lab.unique("capacity"), "namespace": self.namespace}
        self.lab.api.patch(f"/apis/storage.k8s.io/v1/csidrivers/{self.driver}", {"spec": {"storageCapacity": True}})
        return self.lab.create("storage.k8s.io/v1", "CSIStorageCapacity", metadata, **fields)

    def new_claim(self, name, storage_class, **spec):
        self.lab.apply(claim_object(self.namespace, name, storageClassName=storage_class, **spec))
        return name

    def static_volume(self, claim, storage_class, **spec):
        source = {"csi": {"driver": self.driver, "volumeHandle": self.volume_of(claim)}}
        return self.lab.apply(volume_object(self.volume_of(claim), source | {"storageClassName": storage_class} | spec))

    def stateful_set(self, name, storage_class, size="1Gi", replicas=1, **pod_spec):
        """Its claims are data-NAME-0 and so on."""
        claim = CLAIM_SPEC | {"storageClassName": storage_class, "resources": {"requests": {"storage": size}}}
        templates = [{"metadata": {"name": "data"}, "spec": claim}]
        spec = {"volumeClaimTemplates": templates, "serviceName": name, "podManagementPolicy": "Parallel"}
        return self._workload("StatefulSet", name, [], pod_spec, replicas=replicas, **spec)

    def replica_set(self, name, *volumes, **pod_spec):
        return self._workload("ReplicaSet", name, volumes, pod_spec)

    def _workload(self, kind, name, volumes, pod_spec, **spec):
        pod_spec = pod_object("", "", volumes, **{"nodeSelector": {CLOUD_LABEL: self.namespace}} | pod_spec)["spec"]
        spec |= {"selector": {"matchLabels": {"app": name}}}
        spec |= {"template": {"metadata": {"labels": {"app": name}}, "spec": pod_spec}}
        return self.lab.create("apps/v1", kind, {"name": name, "namespace": self.namespace}, spec=spec)

    def _provision(self):
        for claim in self.lab.api.items(self.claims_path):
            annotations = claim["metadata"].get("annotations", {})
            if annotations.get(PROVISIONER) == self.driver and not claim["spec"].get("volumeName"):
                storage_class = self.lab.api.get(f"{STORAGE_CLASSES}/{claim['spec']['storageClassName']}")
                if SELECTED_NODE in annotations or storage_class["volumeBindingMode"] == AT_ONCE:
                    self._attempt(claim, storage_class, annotations.get(SELECTED_NODE))

    def _attempt(self, claim, storage_class, node_name):
        api, name = self.lab.api, name_of(claim)
        self._tell_once(claim, "Normal", "Provisioning", "External provisioner is provisioning volume for claim")
        node = api.find(f"{NODES}/{node_name}") if node_name else {}
        error = (
            self.errors.get(name) if node is not None else f'failed to get target node: node "{node_name}" not found'
        )
        if error:
            self._tell_once(claim, "Warning", "ProvisioningFailed", error)
            if node_name and error.startswith(EXHAUSTED):
                api.patch(f"{self.claims_path}/{name}", {"metadata": {"annotations": {SELECTED_NODE: None}}})
            return

        path, uid = f"{PERSISTENT_VOLUMES}/{self.volume_of(name)}", claim["metadata"]["uid"]
        if present := api.find(path):
            if dig(present, "spec", "claimRef", "uid") != uid:  # The volume of an earlier claim of that name.
                api.delete(path)
            return
        key = storage_class["parameters"]["topology"]
        source = {
            "csi": {"driver": self.driver, "volumeHandle": self.volume_of(name)},
            "claimRef": {"namespace": self.namespace, "name": name, "uid": uid},
            "storageClassName": name_of(storage_class),
            "capacity": claim["spec"]["resources"]["requests"],
            "nodeAffinity": {"required": requiring(key, "In", node["metadata"]["labels"][key])} if node else None,
        }
        api.create(PERSISTENT_VOLUMES, volume_object(self.volume_of(name), source))

    def _tell_once(self, claim, event_type, reason, message):
        about = {"kind": "PersistentVolumeClaim"} | {
            key: claim["metadata"][key] for key in ("namespace", "name", "uid")
        }
        if (about["uid"], message) not in self._told:
            event = {"metadata": {"generateName": "provisioner-"}, "involvedObject": about, "type": event_type}
            event |= {"reason": reason, "message": message, "firstTimestamp": timestamp(), "lastTimestamp": timestamp()}
            self.lab.api.create(in_namespace(self.namespace, "events"), event)
            self._told.add((about["uid"], message))

    def _delete_storage(self):
        self.lab.api.delete(self.claims_path)
        for volume in self.lab.api.items(PERSISTENT_VOLUMES):
            if dig(volume, "spec", "csi", "driver") == self.driver:
                self.lab.api.delete(f"{PERSISTENT_VOLUMES}/{name_of(volume)}")
