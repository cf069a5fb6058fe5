"""Seeded clusters that are healthy but for a few faults."""

from nodeagent.base import names
from nodeagent.base.objects import labels_of
from nodeagent.fleet.model.storage import SELECTED_NODE
from tests.lab.healthy import HOUR, MINUTE, RWO, HealthyCluster, condition, stamp, taint


class TroubledCluster(HealthyCluster):
    def __init__(self, seed, has_agents):
        super().__init__(seed, has_agents)
        self.faults = self._rng.sample(FAULTS, self._rng.choice([0, 1, 1, 1, 2, 3]))
        for fault in self.faults:
            fault(self)
        for machine in self._machines:  # As kubelets write them.
            machine.node["status"]["conditions"][0]["lastHeartbeatTime"] = stamp(0)
            if self._rng.random() < 0.7:
                annotations = machine.node["metadata"]["annotations"]
                annotations["volumes.kubernetes.io/controller-managed-attach-detach"] = "true"
                if machine.csinode["spec"]["drivers"]:
                    annotations["csi.volume.kubernetes.io/nodeid"] = "{}"

    def _waiting(self, machine, claim):
        return self._pod(machine, [claim], 20 * MINUTE, "ContainerCreating")

    def _unscheduled(self, claims, reasons):
        pod, message = self._pod(None, claims, HOUR), f"0/{len(self._machines)} nodes are available: {reasons}."
        pod["status"]["conditions"] = [condition("PodScheduled", False, HOUR, reason="Unschedulable", message=message)]
        self._event(pod, "FailedScheduling", message, MINUTE, first_age=HOUR)
        return pod

    def _attach_that_fails(self, error):
        machine = self._with_room()
        claim = self._bound_claim(self._block, machine)
        attachment = self._attach(machine, claim, 20 * MINUTE, is_attached=False)
        attachment["status"]["attachError"] = {"message": error, "time": stamp(5)}
        self._event(self._waiting(machine, claim), "FailedAttachVolume", f"AttachVolume.Attach failed: {error}", 5)

    def refused_attach(self):
        self._attach_that_fails("rpc error: code = ResourceExhausted desc = AttachmentLimitExceeded")

    def failing_attach(self):
        self._attach_that_fails("rpc error: code = Internal desc = the disk is not ready")

    def failing_mount(self):
        pod, _ = self._mounted(None, self._rng.choice(self._drivers[:-1]), 20 * MINUTE, waiting="ContainerCreating")
        self._event(pod, "FailedMount", "MountVolume.MountDevice failed: fsck found errors", 10, first_age=19 * MINUTE)

    def silent_mount(self):
        self._mounted(age=20 * MINUTE, waiting="ContainerCreating")

    def volume_of_another_pod(self):
        there, here = self.settled[0], self.settled[2]
        pod = self._waiting(here, self._mounted(there)[1])
        self._event(pod, "FailedAttachVolume", "Multi-Attach error for volume: it is used by another pod", 20 * MINUTE)

    def dead_node(self):
        machine = self._linux_node()
        pod, _ = self._mounted(machine)
        pod["metadata"] |= {"deletionTimestamp": stamp(20 * MINUTE), "deletionGracePeriodSeconds": 30}
        machine.node["status"]["conditions"] = [condition("Ready", "Unknown", 26 * MINUTE)]
        machine.taints.append(taint("node.kubernetes.io/unreachable", "NoExecute", timeAdded=stamp(25 * MINUTE)))

    def missing_driver(self):
        machine = self._linux_node()
        machine.csinode["spec"]["drivers"], machine.csinode["metadata"]["annotations"] = None, {}
        claim = self._bound_claim(self._block, machine)
        attachment = self._attach(machine, claim, 20 * MINUTE, is_attached=False)
        error = f"CSINode {machine.name} does not contain driver {self._block}"
        attachment["status"]["attachError"] = {"message": error, "time": stamp(5)}
        self._waiting(machine, claim)

    def missing_claim(self):
        claim = self._claim(self._block)
        self.objects.remove(claim)
        self._unscheduled([claim], f'persistentvolumeclaim "{claim["metadata"]["name"]}" not found')

    def missing_class(self):
        claim = self._claim(self._block)
        claim["spec"]["storageClassName"] = "gone"
        self._unscheduled([claim], "pod has unbound immediate PersistentVolumeClaims")

    def failing_provisioner(self):
        claim = self._claim(self._block, HOUR, annotations={SELECTED_NODE: self._with_room().name})
        self._pod(None, [claim], HOUR)
        self._event(claim, "ProvisioningFailed", "failed to provision volume: rpc error: code = Internal", 10)

    def empty_zone(self):
        claim = self._bound_claim(self._block, self.settled[0])
        term = {"matchExpressions": [{"key": names.ZONE_LABEL, "operator": "In", "values": ["zone-z"]}]}
        self.objects[-1]["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        self._unscheduled([claim], "4 node(s) had volume node affinity conflict")

    def too_many_volumes(self):
        self._unscheduled([self._claim(self._block) for _ in range(130)], "4 node(s) exceed max volume count")

    def pod_failed_at_the_limit(self):
        machine = self._with_room()
        pod = self._pod(machine, [self._bound_claim(self._block, machine)])
        pod["status"] = {"phase": "Failed", "reason": "VolumeAttachmentLimitExceeded"}

    def count_too_high(self):
        self.settled[0].csinode["spec"]["drivers"][0]["allocatable"] = {"count": 200}

    def rolling_update(self):
        pod, claim = self._mounted(owner=("ReplicaSet", "wiki-77c9"))
        assert claim["spec"]["accessModes"] == [RWO]
        pod["metadata"]["labels"] = {"pod-template-hash": "77c9"}
        template = {"spec": {key: pod["spec"][key] for key in ("containers", "volumes")}}
        spec = {"replicas": 1, "strategy": {"type": "RollingUpdate"}, "template": template}
        self._add("Deployment", "wiki", "shop", spec=spec)

    def crashing_agent(self):
        if agent := self.settled[1].agent:
            agent["status"]["conditions"][-1] = condition("Ready", False, 5)
            agent["status"]["containerStatuses"][0]["restartCount"] = 3

    def agents_gone(self):
        self.objects = [item for item in self.objects if labels_of(item) != names.AGENT_LABELS]

    def holder_gone(self):
        self.objects = [item for item in self.objects if item["metadata"]["name"] != "holder"]

    def _rules(self, rule):
        metadata = {"labels": {names.OVERRIDES_LABEL: ""}}
        self._add("ConfigMap", self._name("rules"), names.PRODUCT, metadata=metadata, data={"a": f"rules: [{rule}]"})

    def rule_for_no_node(self):
        self._rules(f"{{driver: {self._block}, nodes: [gone], limit: 5}}")

    def sound_rule(self):
        self._rules(f"{{driver: {self._block}, nodes: [{self.settled[0].name}], reserve: 0}}")


def faultless_on_ec2():
    clusters = (TroubledCluster(seed, has_agents=False) for seed in range(99))
    return next(cluster for cluster in clusters if cluster.cloud == names.EBS and not cluster.faults)


FAULTS = [method for name, method in vars(TroubledCluster).items() if not name.startswith("_")]
