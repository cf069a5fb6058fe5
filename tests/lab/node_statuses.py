"""What the controllers need of a kubelet, on the nodes that have none."""

import time

from nodeagent.base.objects import name_of, timestamp
from nodeagent.fleet.model.nodes import read_node
from nodeagent.kube.api import STRATEGIC, in_namespace
from nodeagent.limits.volumes import ListedHandles
from tests.lab.waiting import repeating
from tests.lab.workloads import claims_of, is_terminating

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
HEARTBEAT_SECONDS = 2
# Each has the kubelet's Event, and the reason for which the container waits.
OBSTACLES = {
    "no image": (("Failed", "Error: ErrImagePull"), "ImagePullBackOff"),
    "a slow pull": (("Pulling", 'Pulling image "none"'), "ContainerCreating"),
    "no network": (
        ("FailedCreatePodSandBox", "Failed to create pod sandbox: failed to setup network"),
        "ContainerCreating",
    ),
}


class NodeStatuses:
    """Lists the volumes of each node's pods as in use, starts a pod once they are attached, and ends a deleted one."""

    def __init__(self, cloud, poll_seconds):
        self.nodes = {}
        self.paused = False
        self.status_seconds = 0  # Between two updates of `volumesInUse`. A kubelet's default is 10.
        self.shutdown_seconds = 1  # A ReplicaSet's next pod is already being placed meanwhile.
        self.is_exacting = False  # It then mounts only what the Node lists as attached, of a registered CSI driver.
        self.dead = set()  # Nodes, by name.
        self.stuck_unmounts = set()  # Volumes that stay mounted on the node once their pod is gone,
        self.stuck_unpublishes = set()  # and those that stay mounted in the pod, which then stays too.
        self.mount_errors = {}  # By volume.
        self.hung_mounts = set()  # A kubelet says nothing of those.
        self.obstacles = {}  # By the label `app`, what keeps its pods from starting once they have their volumes.
        self._reported_at = 0
        self._cloud = cloud
        self._api = cloud.lab.plane.kubelet_api
        self._in_use = {}
        self._deleted_at = {}
        self._told = set()
        self._is_reported_ready = {}
        cloud.lab.cleanup.enter_context(repeating(self._sync, poll_seconds))

    def keep_alive(self):
        """Sends the nodes' heartbeats from now on."""
        self._cloud.lab.cleanup.enter_context(repeating(self._beat, HEARTBEAT_SECONDS))

    def report_ready(self, name):
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp(), "lastTransitionTime": timestamp()}
        self._api.patch(f"{self.nodes[name].path}/status", {"status": {"conditions": [ready]}}, STRATEGIC)
        self._is_reported_ready[name] = True

    def _beat(self):
        for name in list(self._is_reported_ready):
            if name in self.dead:
                self._is_reported_ready[name] = False
                continue
            lease = self._api.find(f"{LEASES}/{name}") or {"metadata": {"name": name}}
            self._api.save(LEASES, lease | {"spec": {"renewTime": timestamp().replace("Z", ".000000Z")}})
            if not self._is_reported_ready[name]:
                self.report_ready(name)

    def _sync(self):
        if self.paused:
            return
        in_use = {name: self._in_use.get(name, set()) & self.stuck_unmounts for name in self.nodes.keys() - self.dead}
        for pod in self._cloud.pods():
            node = pod["spec"].get("nodeName")
            if node not in in_use:
                continue
            volumes = set(map(self._cloud.volume_of, claims_of(pod)))
            in_use[node] |= volumes if self._cloud.needs_attach else set()
            if is_terminating(pod):
                self._end_once_stopped(pod, volumes)
            elif pod["status"]["phase"] == "Pending" and self._has_attached(node, volumes):
                self._mount_and_start(pod, volumes)
        if time.monotonic() >= self._reported_at + self.status_seconds:
            self._reported_at = time.monotonic()
            self._report(in_use)

    def _has_attached(self, name, volumes):
        node, driver = self.nodes[name], self._cloud.driver
        if not self.is_exacting:
            return volumes <= self._cloud.attacher.held[name]
        listed = read_node(node.read()).listed.get(driver, ListedHandles())
        return node.entry(driver) and (not self._cloud.needs_attach or volumes <= listed.attached & listed.in_use)

    def _mount_and_start(self, pod, volumes):
        if failing := volumes & self.mount_errors.keys():
            self._tell_once(pod, "FailedMount", self.mount_errors[min(failing)])
        elif obstacle := self.obstacles.get(pod["metadata"].get("labels", {}).get("app")):
            event, waiting = OBSTACLES[obstacle]
            self._tell_once(pod, *event)
            self._write_status(pod, "Pending", {"waiting": {"reason": waiting}})
        elif not volumes & self.hung_mounts:
            self._write_status(pod, "Running", {"running": {}}, conditions=[{"type": "Ready", "status": "True"}])

    def _end_once_stopped(self, pod, volumes):
        deleted_at = self._deleted_at.setdefault(pod["metadata"]["uid"], time.monotonic())
        if time.monotonic() > deleted_at + (self.shutdown_seconds if pod["status"]["phase"] == "Running" else 1):
            self._write_status(pod, "Failed", {"terminated": {"exitCode": 143}})
            if not volumes & self.stuck_unpublishes:
                self._api.delete(f"{self._cloud.pods_path}/{name_of(pod)}?gracePeriodSeconds=0&")

    def _write_status(self, pod, phase, state, **more):
        container = {"name": "main", "image": "none", "imageID": "", "restartCount": 0, "state": state}
        status = {"phase": phase, "containerStatuses": [container | {"ready": phase == "Running"}], **more}
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._api.patch(f"{self._cloud.pods_path}/{name_of(pod)}/status", patch, STRATEGIC)

    def _tell_once(self, pod, reason, message):
        about = {"kind": "Pod"} | {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
        if (about["uid"], message) not in self._told:
            event = {"metadata": {"generateName": "kubelet-"}, "involvedObject": about, "lastTimestamp": timestamp()}
            event |= {"type": "Normal" if reason == "Pulling" else "Warning", "reason": reason, "message": message}
            self._api.create(in_namespace(about["namespace"], "events"), event)
            self._told.add((about["uid"], message))

    def _report(self, in_use):
        for name, volumes in in_use.items():
            if volumes != self._in_use.get(name):
                self.nodes[name].list_volumes(self._cloud.driver, in_use=sorted(volumes))
                self._in_use[name] = volumes
