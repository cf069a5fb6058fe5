"""Seeded clusters in which nothing needs a person, as whole objects in a dump."""

import itertools
import json
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.names import AZURE, EBS, GCE
from nodeagent.findings import Device, Finding
from nodeagent.fleet.model.storage import SELECTED_NODE
from nodeagent.kube.saved.kinds import FORMAT_VERSION, RECORD_FIELD, SAVED_KINDS, list_name
from nodeagent.limits.decision import decide
from nodeagent.limits.enforcement import ENFORCED, EnforcementStatus
from nodeagent.limits.inputs import Input
from nodeagent.limits.report import Report, key_values
from nodeagent.limits.report_format import encode_report
from nodeagent.limits.volume_attachment import attachment_name

NOW = 1_780_000_000
MINUTE, HOUR, DAY = 60, 3600, 86400
ZONES = ("zone-a", "zone-b")
RWO, RWX = "ReadWriteOnce", "ReadWriteMany"

CEPH, LONGHORN, NFS, EFS = "rbd.csi.ceph.com", "driver.longhorn.io", "nfs.csi.k8s.io", "efs.csi.aws.com"
SECRETS, LOCAL = "secrets-store.csi.k8s.io", "kubernetes.io/no-provisioner"
ATTACHING, SHARED = (EBS, GCE, AZURE, CEPH, LONGHORN), (NFS, EFS)
# By cloud, each machine type with the limit that the CSI driver reports.
MACHINES = {
    EBS: {"m5.large": 26, "m6i.xlarge": 26, "m7i.large": 31},
    GCE: {"n2-standard-8": 127, "n4-standard-8": 15},
    AZURE: {"Standard_D4s_v5": 8, "Standard_D8s_v5": 16},
    None: {"metal": None},
}
SHARE_WITH_INTERFACES = ("m5.large", "m6i.xlarge")
USUAL_USE = 6  # Slots. Only a node that is meant to be full uses more.


def stamp(age):
    return datetime.fromtimestamp(NOW - age, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def condition(kind, status, age, **fields):
    return {"type": kind, "status": str(status), "lastTransitionTime": stamp(age), **fields}


def taint(key, effect="NoSchedule", **fields):
    return {"key": key, "effect": effect, **fields}


@dataclass
class Machine:
    """A node's objects, with what the generator needs to know of the node."""

    node: dict
    csinode: dict
    limit: int | None
    used: int = 0
    agent: dict = field(default_factory=dict)

    @property
    def name(self):
        return self.node["metadata"]["name"]

    @property
    def labels(self):
        return self.node["metadata"]["labels"]

    @property
    def taints(self):
        return self.node["spec"]["taints"]


class HealthyCluster:
    def __init__(self, seed, has_agents):
        self.objects = []
        self.has_agents = has_agents
        self._rng = rng = random.Random(seed)
        self._numbers = itertools.count()
        self._machines = []
        self._minor = rng.choice([31, 34, 36])
        self.cloud = rng.choice([EBS, EBS, GCE, AZURE, None])
        self._block = self.cloud or rng.choice([CEPH, LONGHORN])
        others = rng.sample([CEPH, LONGHORN, EFS if self.cloud == EBS else NFS], rng.randint(1, 3))
        self._drivers = list(dict.fromkeys([self._block, *others, SECRETS]))

        self._install()
        # The Linux nodes that neither come nor go.
        self.settled = [self._linux_node(ZONES[number % 2]) for number in range(rng.randint(4, 5))]
        for machine in self.settled:
            self._mounted(machine, rng.choice([*self._drivers[:-1], LOCAL]))
        for ingredient in INGREDIENTS:
            if rng.random() < 0.3:
                ingredient(self)
        if rng.random() < 0.3:
            self._waits_for_cpu()  # Last, since the scheduler's verdict counts all the nodes.

    def save(self, path, later=0):
        """Writes the dump, as taken that many seconds later with nothing changed."""
        counts = {list_name(kind, namespace): 0 for kind in SAVED_KINDS for namespace in (names.PRODUCT, "kube-system")}
        for item in self.objects:
            counts[list_name(item["kind"], item["metadata"].get("namespace"))] += 1
        policies = ["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"] if self._minor < 36 else []
        record = {
            "version": FORMAT_VERSION,
            "takenAt": stamp(-later),
            "namespace": names.PRODUCT,
            "server": {"major": "1", "minor": str(self._minor), "gitVersion": f"v1.{self._minor}.2"},
            "counts": counts,
            "forbidden": {},
            "notServed": ["NodePool", "NodeOverlay", *policies],
            "leases": {},
        }
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", RECORD_FIELD: record, "items": self.objects}))
        return path

    # Objects

    def _add(self, kind, name, namespace=None, age=DAY, metadata=None, **fields):
        own = {"name": name, "uid": f"uid-{next(self._numbers)}", "creationTimestamp": stamp(age)}
        own |= {"namespace": namespace} if namespace else {}
        item = {"apiVersion": SAVED_KINDS[kind].api_version, "kind": kind, "metadata": own | (metadata or {}), **fields}
        self.objects.append(item)
        return item

    def _name(self, stem):
        return f"{stem}-{next(self._numbers)}"

    def _install(self):
        for name in ("shop", "kube-system", names.PRODUCT):
            self._add("Namespace", name, metadata={"labels": {"kubernetes.io/metadata.name": name}})
        for driver in self._drivers:
            modes = ["Ephemeral" if driver == SECRETS else "Persistent"]
            self._add("CSIDriver", driver, spec={"attachRequired": driver in ATTACHING, "volumeLifecycleModes": modes})
        for driver in (*self._drivers[:-1], LOCAL):
            mode = "WaitForFirstConsumer" if driver in (self._block, LOCAL) else "Immediate"
            self._add("StorageClass", _class_of(driver), provisioner=driver, volumeBindingMode=mode)
        if not self.has_agents:
            return
        template = {
            "spec": {"containers": [{"name": "agent", "args": ["run"]}], "tolerations": [{"operator": "Exists"}]}
        }
        template["spec"]["nodeSelector"] = {names.OS_LABEL: "linux"}
        metadata = {"labels": names.AGENT_LABELS, "generation": 1}
        fields = {"spec": {"template": template}, "status": {"observedGeneration": 1}}
        self._add("DaemonSet", "volume-limits-agent", names.PRODUCT, metadata=metadata, **fields)
        has_pin = [{"name": "pinned", "expression": f"object.metadata.annotations.exists(k, '{names.PIN_PREFIX}' < k)"}]
        if self._minor >= 36:
            self._add("MutatingAdmissionPolicy", "holder", spec={"matchConditions": has_pin})
            self._add("MutatingAdmissionPolicyBinding", "holder", spec={"policyName": "holder"})
        else:
            self._add("MutatingWebhookConfiguration", "holder", webhooks=[{"name": "hold", "matchConditions": has_pin}])

    def _node(self, stem, labels, drivers, age=DAY, taints=()):
        machine_type, limit = self._rng.choice(list(MACHINES[self.cloud].items()))
        name = self._name(stem)
        labels = {names.HOSTNAME_LABEL: name, names.INSTANCE_TYPE_LABEL: machine_type, "pool": stem} | labels
        status = {
            "allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"},
            "conditions": [condition("Ready", True, age, reason="KubeletReady")],
            "nodeInfo": {"kubeletVersion": f"v1.{self._minor}.2"},
            "volumesAttached": [],
            "volumesInUse": [],
        }
        metadata = {"labels": labels, "annotations": {}}
        node = self._add("Node", name, age=age, metadata=metadata, spec={"taints": list(taints)}, status=status)
        entries = [
            {"name": driver, "nodeID": name} | ({"allocatable": {"count": limit}} if driver == self.cloud else {})
            for driver in drivers
        ]
        csinode = self._add("CSINode", name, age=age, metadata={"annotations": {}}, spec={"drivers": entries or None})
        self._machines.append(Machine(node, csinode, limit))
        return self._machines[-1]

    def _linux_node(self, zone=None, age=DAY, has_drivers=True, has_report=True):
        """With agents, a node that has a report has a ready agent too."""
        labels = {names.OS_LABEL: "linux", names.ZONE_LABEL: zone or self._rng.choice(ZONES)}
        machine = self._node("node", labels, self._drivers if has_drivers else [], age)
        if self.has_agents and has_report:
            self._start_agent(machine, age)
            self._write_report(machine, has_drivers)
        return machine

    def _start_agent(self, machine, age, waiting=None):
        machine.agent = self._pod(machine, [], age, waiting, ("DaemonSet", "volume-limits-agent"), names.PRODUCT)
        machine.agent["metadata"]["labels"] = names.AGENT_LABELS
        machine.agent["spec"]["containers"][0]["args"] = ["run"]

    def _write_report(self, machine, has_drivers):
        """The agent lowers and pins the count of a machine whose further network interfaces take slots."""
        machine_type, answer, inputs = machine.labels[names.INSTANCE_TYPE_LABEL], machine.limit, {}
        if self.cloud:
            interfaces = self._rng.randint(1, 3) if machine_type in SHARE_WITH_INTERFACES else 0
            devices = (Device("disk", "root"), *(Device("interface", f"eth{number}") for number in range(interfaces)))
            inputs["host"] = Input((Finding(self.cloud, answer + 1, devices=devices),))
        for driver in self._drivers if has_drivers else ():
            inputs[f"csi:{driver}"] = Input((Finding(driver, answer if driver == self.cloud else 0, origin="csi"),))
        verdict = ENFORCED if has_drivers else EnforcementStatus(False, "DriverNotRegistered", "it has no entry")
        decisions = [replace(each, enforcement=verdict) if each.limit else each for each in decide(inputs)]
        report = Report(tuple(key_values(decisions)), tuple(decisions), machine_type, inputs=inputs)
        machine.node["metadata"]["annotations"][names.REPORT_ANNOTATION] = encode_report(report)
        if self.cloud and has_drivers and (limit := report.decision_for(self.cloud).limit) != answer:
            machine.limit = machine.csinode["spec"]["drivers"][0]["allocatable"]["count"] = limit
            pinned = {names.PIN_PREFIX + self.cloud: str(limit), names.ANSWER_PREFIX + self.cloud: str(answer)}
            machine.csinode["metadata"]["annotations"] = pinned

    def _claim(self, driver, age=DAY, **metadata):
        """A claim with no volume."""
        spec = {"accessModes": [RWX if driver in SHARED else RWO], "storageClassName": _class_of(driver)}
        spec["resources"] = {"requests": {"storage": "1Gi"}}
        metadata["finalizers"] = ["kubernetes.io/pvc-protection"]
        name = self._name("data")
        return self._add("PersistentVolumeClaim", name, "shop", age, metadata, spec=spec, status={"phase": "Pending"})

    def _bound_claim(self, driver, machine):
        """A claim whose volume can be used on that node. The volume's name is its handle too."""
        claim, name = self._claim(driver), self._name("pv")
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        claim["spec"]["volumeName"], claim["status"]["phase"] = name, "Bound"
        spec = {key: claim["spec"][key] for key in ("accessModes", "storageClassName")}
        spec["claimRef"] = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
        spec |= {"local": {"path": "/mnt/a"}} if driver == LOCAL else {"csi": {"driver": driver, "volumeHandle": name}}
        if key := {LOCAL: names.HOSTNAME_LABEL, self.cloud: names.ZONE_LABEL}.get(driver):
            term = {"matchExpressions": [{"key": key, "operator": "In", "values": [machine.labels[key]]}]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        self._add("PersistentVolume", name, spec=spec, status={"phase": "Bound"})
        return claim

    def _attach(self, machine, claim, age=DAY, is_attached=True, is_in_use=True):
        """Returns the VolumeAttachment, or None for a volume that needs none."""
        volume = claim["spec"]["volumeName"]
        driver = next(each for each in (*self._drivers, LOCAL) if _class_of(each) == claim["spec"]["storageClassName"])
        if driver not in ATTACHING:
            return None
        machine.used += driver == self._block
        listed = f"kubernetes.io/csi/{driver}^{volume}"
        if is_attached:
            machine.node["status"]["volumesAttached"].append({"name": listed, "devicePath": ""})
        if is_in_use:
            machine.node["status"]["volumesInUse"].append(listed)
        manager = {"manager": "csi-attacher", "subresource": "status", "time": stamp(max(age - 3, 0))}
        metadata = {"finalizers": [f"external-attacher/{driver.replace('.', '-')}"], "managedFields": [manager]}
        spec = {"attacher": driver, "nodeName": machine.name, "source": {"persistentVolumeName": volume}}
        name = attachment_name(volume, driver, machine.name)
        return self._add("VolumeAttachment", name, None, age, metadata, spec=spec, status={"attached": is_attached})

    def _pod(self, machine, claims, age=DAY, waiting=None, owner=("StatefulSet", "db"), namespace="shop"):
        """A running pod, or one whose container is `waiting` for that reason. With no node, a pod with no status."""
        kind, owner_name = owner
        reference = {"apiVersion": "batch/v1" if kind == "Job" else "apps/v1", "kind": kind, "name": owner_name}
        metadata = {"ownerReferences": [reference | {"uid": f"uid-{owner_name}", "controller": True}]}
        claim_names = [claim["metadata"]["name"] for claim in claims]
        spec = {
            "containers": [{"name": "main", "image": "app:1", "resources": {"requests": {"cpu": "20m"}}}],
            "volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claim_names],
        }
        pod = self._add("Pod", self._name(owner_name), namespace, age, metadata, spec=spec, status={"phase": "Pending"})
        if machine is None:
            return pod
        spec["nodeName"] = machine.name
        state = {"waiting": {"reason": waiting}} if waiting else {"running": {"startedAt": stamp(age)}}
        conditions = [
            condition("PodScheduled", True, age),
            condition("PodReadyToStartContainers", waiting != "ContainerCreating", age),
            condition("Ready", not waiting, age),
        ]
        containers = [{"name": "main", "state": state, "ready": not waiting, "restartCount": 0}]
        phase = "Pending" if waiting else "Running"
        pod["status"] = {"phase": phase, "conditions": conditions, "containerStatuses": containers}
        return pod

    def _event(self, about, reason, message, age, kind="Warning", first_age=None, uid=None):
        metadata, first_age = about["metadata"], first_age or age
        involved = {"kind": about["kind"], "namespace": "shop", "name": metadata["name"], "uid": uid or metadata["uid"]}
        fields = {"involvedObject": involved, "type": kind, "reason": reason, "message": message}
        fields |= {"firstTimestamp": stamp(first_age), "lastTimestamp": stamp(age)}
        self._add("Event", self._name(metadata["name"]), "shop", first_age, **fields)

    def _with_room(self):
        return self._rng.choice([machine for machine in self.settled if machine.used < USUAL_USE])

    def _mounted(self, machine=None, driver=None, age=DAY, **fields):
        """Returns a pod whose volume is attached, and its claim."""
        machine = machine or self._with_room()
        claim = self._bound_claim(driver or self._block, machine)
        self._attach(machine, claim, age)
        return self._pod(machine, [claim], age, **fields), claim

    # Storage

    def _inline_volumes(self):
        pod = self._pod(self._with_room(), [], *self._rng.choice([(DAY, None), (HOUR, "ImagePullBackOff")]))
        pod["spec"]["volumes"] = [
            {"name": "secrets", "csi": {"driver": SECRETS, "readOnly": True}},
            {"name": "files", "nfs": {"server": "files.example", "path": "/"}},
        ]

    def _deployment(self):
        driver = self._rng.choice(self._drivers[:-1])
        name = self._name("web")
        pod, claim = self._mounted(driver=driver, owner=("ReplicaSet", f"{name}-5d8f"))
        pod["metadata"]["labels"] = {"pod-template-hash": "5d8f"}
        if driver in SHARED:
            self._pod(self._with_room(), [claim], owner=("ReplicaSet", f"{name}-5d8f"))
        template = {"spec": {key: pod["spec"][key] for key in ("containers", "volumes")}}
        strategy = {"type": "RollingUpdate" if driver in SHARED else "Recreate"}
        spec = {"replicas": 2 if driver in SHARED else 1, "strategy": strategy, "template": template}
        self._add("Deployment", name, "shop", spec=spec)

    def _unused_claim(self):
        claim = self._claim(self._rng.choice([self._block, LOCAL]))
        message = "waiting for first consumer to be created before binding"
        self._event(claim, "WaitForFirstConsumer", message, 10, "Normal", DAY)

    def _full_node(self):
        """Only on a machine whose limit is sure, and small enough for a quick test."""
        machine = self._linux_node()
        if machine.limit is None or machine.limit > 16:
            return
        if self._rng.random() < 0.5:
            self._job_that_just_finished(machine)
        claims = [self._bound_claim(self._block, machine) for _ in range(machine.limit - machine.used)]
        for claim in claims:
            self._attach(machine, claim)
        self._pod(machine, claims)

    # Other kinds of node

    def _windows_node(self):
        labels = {names.OS_LABEL: "windows", names.ZONE_LABEL: ZONES[0]}
        machine = self._node("windows", labels, [self.cloud] if self.cloud else [], taints=[taint("os")])
        if self.cloud:
            pod, _ = self._mounted(machine)
            pod["spec"] |= {"nodeSelector": {names.OS_LABEL: "windows"}, "tolerations": [{"operator": "Exists"}]}

    def _virtual_node(self):
        key, value = (names.EKS_COMPUTE_LABEL, "fargate") if self.cloud == EBS else ("type", "virtual-kubelet")
        machine = self._node("virtual", {names.OS_LABEL: "linux", key: value}, [], taints=[taint(key)])
        del machine.labels[names.INSTANCE_TYPE_LABEL]
        self.objects.remove(machine.csinode)
        claims = [self._bound_claim(EFS, machine)] if EFS in self._drivers else []
        self._pod(machine, claims)["spec"]["tolerations"] = [{"operator": "Exists"}]

    # Jobs

    def _finished_job(self, machine, age):
        """Returns its claim."""
        claim = self._bound_claim(self._block, machine)
        pod = self._pod(machine, [claim], age + 10 * MINUTE, owner=("Job", "backup"))
        ended = {"exitCode": 0, "reason": "Completed", "finishedAt": stamp(age)}
        pod["status"]["phase"] = "Succeeded"
        pod["status"]["conditions"][1:] = [condition("Ready", False, age, reason="PodCompleted")]
        pod["status"]["containerStatuses"][0] |= {"state": {"terminated": ended}, "ready": False}
        return claim

    def _job_that_finished_long_ago(self):
        self._finished_job(self._with_room(), HOUR)

    def _job_that_just_finished(self, machine=None):
        """Its volume is still in use, or is unmounted, or is being detached."""
        machine, step = machine or self._with_room(), self._rng.randrange(3)
        attachment = self._attach(machine, self._finished_job(machine, 8), 10 * MINUTE, is_in_use=step == 0)
        if step == 2:
            self._detach(machine, attachment)

    def _detach(self, machine, attachment):
        """The controller manager takes the volume off the Node's list first."""
        attachment["metadata"]["deletionTimestamp"] = stamp(3)
        machine.node["status"]["volumesAttached"].pop()

    # Events that no longer hold

    def _stale_events(self):
        pod, claim = self._mounted(age=40 * MINUTE, waiting=self._rng.choice([None, "ImagePullBackOff"]))
        self._event(claim, "ProvisioningFailed", "failed to provision volume: rpc error: code = Internal", 39 * MINUTE)
        self._event(claim, "ProvisioningSucceeded", "Successfully provisioned volume", 38 * MINUTE, "Normal")
        self._event(pod, "FailedScheduling", "0/4 nodes are available: 4 node(s) exceed max volume count.", 40 * MINUTE)
        self._event(
            pod, "FailedMount", 'MountVolume.SetUp failed for volume "tls" : secret "tls" not found', 35 * MINUTE
        )

    def _events_of_an_earlier_pod(self):
        pod, _ = self._mounted(age=20, waiting="ContainerCreating")
        message = 'MountVolume.MountDevice failed for volume "data" : rpc error: code = Internal'
        self._event(pod, "FailedMount", message, 30, first_age=20 * MINUTE, uid="uid-earlier")

    # Pods that have not started

    def starting_pod(self, machine=None):
        """Its volume is being attached. Returns the VolumeAttachment."""
        machine = machine or self._with_room()
        claim = self._bound_claim(self._block, machine)
        self._pod(machine, [claim], 12, "ContainerCreating")
        return self._attach(machine, claim, 11, is_attached=False)

    def _pod_whose_volume_is_being_made(self):
        machine = self._with_room()
        machine.used += 1
        claim = self._claim(self._block, 6, annotations={SELECTED_NODE: machine.name})
        self._pod(None, [claim], 6)
        self._event(claim, "ExternalProvisioning", "Waiting for a volume to be created", 5, "Normal")

    def _waits_for_an_image(self):
        self._mounted(age=HOUR, waiting=self._rng.choice(["ErrImagePull", "ImagePullBackOff"]))

    def _waits_for_a_large_image(self):
        """The kubelet writes no status while it pulls, so only the Events show that the volumes are mounted."""
        pod, _ = self._mounted(age=6 * MINUTE, waiting="ContainerCreating")
        self._event(pod, "Pulling", 'Pulling image "app:1"', 6 * MINUTE - 10, "Normal")

    def _waits_for_the_network(self):
        pod, _ = self._mounted(age=15 * MINUTE, waiting="ContainerCreating")
        message = "Failed to create pod sandbox: rpc error: code = Unknown desc = failed to setup network for sandbox"
        self._event(pod, "FailedCreatePodSandBox", message, 20, first_age=14 * MINUTE)

    def _waits_for_a_gate(self):
        pod = self._pod(None, [self._claim(self._block, HOUR)], HOUR)
        pod["spec"]["schedulingGates"] = [{"name": "example.com/queue"}]
        message = "Scheduling is blocked due to non-empty scheduling gates"
        pod["status"]["conditions"] = [
            condition("PodScheduled", False, HOUR, reason="SchedulingGated", message=message)
        ]

    def _waits_for_cpu(self):
        """Other pods take the CPU of every node that the pod's volume allows."""
        home, is_bound = self.settled[0], self._rng.random() < 0.6
        claim = self._bound_claim(self._block, home) if is_bound else self._claim(self._block, HOUR)
        verdicts = []
        for machine in self._machines:
            is_elsewhere = machine.labels.get(names.ZONE_LABEL) != home.labels[names.ZONE_LABEL]
            if machine.node["spec"].get("unschedulable"):
                verdicts.append("node(s) were unschedulable")
            elif machine.taints:
                verdicts.append(f"node(s) had untolerated taint {{{machine.taints[0]['key']}: }}")
            elif is_bound and self.cloud and is_elsewhere:
                verdicts.append("node(s) had volume node affinity conflict")
            else:
                verdicts.append("Insufficient cpu")
                self._pod(machine, [])["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "3"
        counted = ", ".join(sorted(f"{verdicts.count(verdict)} {verdict}" for verdict in set(verdicts)))
        message = f"0/{len(verdicts)} nodes are available: {counted}."
        pod = self._pod(None, [claim], HOUR)
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2"
        pod["status"]["conditions"] = [condition("PodScheduled", False, HOUR, reason="Unschedulable", message=message)]
        self._event(pod, "FailedScheduling", message, 2 * MINUTE, first_age=HOUR)

    # Nodes that come and go

    def _node_that_is_not_ready_yet(self):
        machine = self._linux_node(age=5, has_drivers=False, has_report=False)
        machine.node["status"]["conditions"] = [condition("Ready", False, 5, reason="KubeletNotReady")]
        machine.taints.append(taint("node.kubernetes.io/not-ready"))

    def _node_whose_agent_is_starting(self):
        """The DaemonSet controller may not have created the pod yet."""
        age = self._rng.choice([20, 100, 200])
        machine = self._linux_node(age=age, has_drivers=self._rng.random() < 0.5, has_report=False)
        if self.has_agents and age > 20:
            self._start_agent(machine, age, "ContainerCreating")
        if self.has_agents and self._rng.random() < 0.5:
            machine.taints.append(taint(names.STARTUP_TAINT))

    def _node_whose_csi_driver_is_starting(self):
        machine = self._linux_node(age=50, has_drivers=False)
        if self.has_agents and self._rng.random() < 0.5:
            machine.taints.append(taint(names.STARTUP_TAINT))
        else:
            message = f"CSINode {machine.name} does not contain driver {self._block}"
            self.starting_pod(machine)["status"]["attachError"] = {"message": message, "time": stamp(2)}

    def _agent_that_is_being_replaced(self):
        machine = self._linux_node()
        if self.has_agents:
            self.objects.remove(machine.agent)
            self._start_agent(machine, 15, "ContainerCreating")

    def _node_that_is_being_drained(self):
        """One pod is ending. Another has ended, and its replacement waits for the volume to be detached."""
        target = self._with_room()
        machine = self._linux_node(target.labels[names.ZONE_LABEL])
        machine.node["spec"]["unschedulable"] = True
        machine.taints.append(taint("node.kubernetes.io/unschedulable"))
        _delete(self._mounted(machine)[0], 10)
        claim = self._bound_claim(self._block, machine)
        self._detach(machine, self._attach(machine, claim, is_in_use=False))
        target.used += 1
        replacement = self._pod(target, [claim], 6, "ContainerCreating")
        message = (
            f'Multi-Attach error for volume "{claim["spec"]["volumeName"]}" Volume is already exclusively attached'
        )
        self._event(replacement, "FailedAttachVolume", message, 6)

    def _node_that_is_being_scaled_down(self):
        """Its DaemonSets' pods are evicted too, and so its CSI drivers are no longer registered."""
        machine = self._linux_node()
        machine.taints.append(taint(self._rng.choice(["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"])))
        if self._rng.random() < 0.5:
            machine.csinode["spec"]["drivers"] = None
        if self.has_agents:
            _delete(machine.agent, 5)
            machine.agent["status"]["conditions"][-1] = condition("Ready", False, 4)

    def _node_that_is_shutting_down(self):
        machine = self._linux_node()
        status, key = self._rng.choice([(False, "not-ready"), ("Unknown", "unreachable")])
        machine.node["status"]["conditions"] = [condition("Ready", status, 30)]
        machine.taints.append(taint(f"node.kubernetes.io/{key}"))
        machine.taints.append(taint(f"node.kubernetes.io/{key}", "NoExecute", timeAdded=stamp(25)))
        if self.has_agents:
            machine.agent["status"]["conditions"][-1] = condition("Ready", False, 30)
            machine.agent["status"]["phase"] = "Running" if status else "Failed"

    def _node_that_was_just_deleted(self):
        """Its VolumeAttachment is being detached, or waits for the controller manager's six minutes."""
        machine = self._linux_node(has_report=False)
        attachment = self._attach(machine, self._bound_claim(self._block, machine))
        if self._rng.random() < 0.5:
            self._detach(machine, attachment)
        self._machines.remove(machine)
        self.objects.remove(machine.node)
        self.objects.remove(machine.csinode)


def _class_of(driver):
    return driver.replace("/", "-")


def _delete(pod, age):
    pod["metadata"] |= {"deletionTimestamp": stamp(age - 30), "deletionGracePeriodSeconds": 30}


INGREDIENTS = (
    HealthyCluster._inline_volumes,
    HealthyCluster._deployment,
    HealthyCluster._unused_claim,
    HealthyCluster._full_node,
    HealthyCluster._windows_node,
    HealthyCluster._virtual_node,
    HealthyCluster._job_that_finished_long_ago,
    HealthyCluster._job_that_just_finished,
    HealthyCluster._stale_events,
    HealthyCluster._events_of_an_earlier_pod,
    HealthyCluster.starting_pod,
    HealthyCluster._pod_whose_volume_is_being_made,
    HealthyCluster._waits_for_an_image,
    HealthyCluster._waits_for_a_large_image,
    HealthyCluster._waits_for_the_network,
    HealthyCluster._waits_for_a_gate,
    HealthyCluster._node_that_is_not_ready_yet,
    HealthyCluster._node_whose_agent_is_starting,
    HealthyCluster._node_whose_csi_driver_is_starting,
    HealthyCluster._agent_that_is_being_replaced,
    HealthyCluster._node_that_is_being_drained,
    HealthyCluster._node_that_is_being_scaled_down,
    HealthyCluster._node_that_is_shutting_down,
    HealthyCluster._node_that_was_just_deleted,
)
