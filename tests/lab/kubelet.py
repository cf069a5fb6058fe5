"""A real kubelet and containerd. They start only inside the sandbox."""

import contextlib
import json
import os
import shutil
import threading
from pathlib import Path

from nodeagent.base import names
from tests.lab import binaries, pause, sandbox
from tests.lab.hosts import Host
from tests.lab.node import Node
from tests.lab.process import Process, free_port, run
from tests.lab.waiting import wait_for

CONTAINERD_SOCKET = Path("/run/containerd/containerd.sock")
KUBELET_DIR = Path("/var/lib/kubelet")

_CONTAINERD_CONFIG = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause.PAUSE}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{sandbox.cni_folder()}"
conf_dir = "/run/cni"
"""
_POD_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "lab",
    "plugins": [
        {"type": "ptp", "ipam": {"type": "host-local", "subnet": "203.0.113.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}
    ],
}


def _assert_in_sandbox():
    assert os.environ.get(sandbox.MARKER), "a kubelet runs only in the sandbox: use `make test-node`"


@contextlib.contextmanager
def containerd():
    _assert_in_sandbox()
    Path("/run/cni").mkdir()
    Path("/run/cni/lab.conflist").write_text(json.dumps(_POD_NETWORK))
    Path("/run/containerd.toml").write_text(_CONTAINERD_CONFIG)
    process = Process(["containerd", "--config=/run/containerd.toml"], Path("/var/log/containerd.log"))
    try:
        wait_for(CONTAINERD_SOCKET.exists)
        yield process
    finally:
        process.kill()


def ctr(*arguments, **options):
    return run("ctr", f"--address={CONTAINERD_SOCKET}", "--namespace=k8s.io", *arguments, **options)


def let_pods_start(lab):
    """Without this image no pod starts, which keeps the other tests quick."""
    ctr("images", "import", pause.write_archive(lab.folder))
    lab.cleanup.callback(ctr, "images", "remove", pause.PAUSE)


class KubeletNode(Node):
    """A node that a real kubelet registers. Its sysfs is still simulated."""

    def __init__(self, lab, taints=(), status_seconds=2, name=None):
        _assert_in_sandbox()
        super().__init__(lab, name or lab.unique("node"), Host(lab.folder / "host"))
        self._status_seconds = status_seconds
        self._taints = [{"key": key, "effect": "NoSchedule"} for key in taints]
        self.host.kubelet_dir.parent.mkdir(parents=True)
        self.host.kubelet_dir.symlink_to(KUBELET_DIR)
        shutil.rmtree(KUBELET_DIR / "plugins_registry", ignore_errors=True)
        lab.cleanup.callback(lab.api.delete, self.path)
        lab.cleanup.callback(lab.api.delete, self.csinode_path)
        self.start_kubelet()

    def start_kubelet(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
            "address": sandbox.NODE_ADDRESS,
            "port": free_port(),
            "healthzPort": 0,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "featureGates": {"KubeletInUserNamespace": True},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "failCgroupV1": False,
            "makeIPTablesUtilChains": False,
            "localStorageCapacityIsolation": False,
            "evictionHard": {"memory.available": "1Mi"},
            "resolvConf": "",
            "volumePluginDir": "/run/volume-plugins",
            "nodeStatusUpdateFrequency": f"{self._status_seconds}s",
            "registerWithTaints": self._taints,
        }
        path = self.lab.folder / "kubelet.json"
        path.write_text(json.dumps(config))
        flavour = self.lab.plane.flavour
        command = [
            binaries.program("kubelet", flavour.version),
            f"--config={path}",
            f"--kubeconfig={self.lab.plane.kubeconfig}",
            f"--hostname-override={self.name}",
            f"--node-ip={sandbox.NODE_ADDRESS}",
            *flavour.gate_flags,
        ]
        self.kubelet = Process(command, self.lab.folder / "kubelet.log")
        self.lab.cleanup.callback(self.kubelet.kill)
        wait_for(self._is_registered)

    def restart_kubelet(self, plugin):
        """Returns once the new kubelet has registered the plugin, or has failed to."""
        self.kubelet.kill()
        told = plugin.calls["NotifyRegistrationStatus"]
        self.start_kubelet()
        wait_for(lambda: plugin.calls["NotifyRegistrationStatus"] > told)

    def power_off(self):
        """Ends the kubelet and every container, and drops the pods' mounts, as a machine's restart does."""
        self.kubelet.kill()

        def kill_containers():
            running = [line.split()[0] for line in ctr("tasks", "list").stdout.splitlines() if "RUNNING" in line]
            for container in running:
                ctr("tasks", "kill", "--signal=KILL", container, check=False)  # It may have ended with its sandbox.
            return running

        wait_for(kill_containers, [])
        mounted = run("findmnt", "--noheadings", "--list", "--output=TARGET").stdout.split()
        for path in reversed(mounted):
            if Path(path).is_relative_to(KUBELET_DIR / "pods"):
                run("umount", "--no-mtab", "--lazy", path, check=False)  # A shared mount is listed twice.

    def add_driver(self, driver=names.EBS, answer=26, **spec):
        self.lab.csi_driver(driver, **spec)
        plugin = self.serve(driver, answer)
        wait_for(lambda: self.entry(driver))
        return plugin

    def _is_registered(self):
        assert self.kubelet.running, self.kubelet.log[-3000:]
        return self.lab.api.find(self.path) and self.lab.api.find(self.csinode_path)


@contextlib.contextmanager
def pods_arriving(node):
    """Pods of one volume each keep coming, and none ever leaves: the last count on the node is also the highest."""
    workloads, done = node.lab.workloads, threading.Event()

    def arrive():
        while not done.wait(0.2):
            workloads.pod([workloads.claim()], node)

    thread = threading.Thread(target=arrive)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
