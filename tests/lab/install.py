"""The chart installed by helm beside a real kubelet: from the image, or with its programs as child processes."""

import base64
import contextlib

import yaml

from nodeagent.kube.api import DAEMON_SETS, DEPLOYMENTS, STRATEGIC, in_namespace
from tests.lab import chart, image, pause, sandbox
from tests.lab.control_plane import WITHOUT_KUBELET, ControlPlane
from tests.lab.hosts import short_folder
from tests.lab.kubelet import KubeletNode, ctr, let_pods_start
from tests.lab.lab import Lab
from tests.lab.needs import need
from tests.lab.process import VOLUME_LIMITS, free_port
from tests.lab.served import Served
from tests.lab.waiting import wait_for

CONTROLLER = "volume-limits-controller"
_OF_THE_POD = ("--host-root", "--metrics-addr", "--listen", "--tls-")  # The lab gives these flags its own values.
_CONTROLLERS = ["daemonset", "deployment", "replicaset", "job", "garbagecollector", "serviceaccount", "resourcequota"]
_CONTROLLERS += ["namespace", "root-ca-cert-publisher", "endpoint", "endpointslice"]
# The sandbox's network is its own. With no kube-proxy, the API server calls a webhook's pod directly.
_SERVER_FLAGS = [
    "--bind-address=0.0.0.0",
    "--enable-aggregator-routing",
    "--kubelet-preferred-address-types=InternalIP",
    "--disable-admission-plugins=TaintNodesByCondition",
]


@contextlib.contextmanager
def cluster_with_image(flavour):
    need(image.ARCHIVE.exists(), "the image, which `make test-full` builds")
    ctr("images", "import", image.ARCHIVE)
    with short_folder() as folder, ControlPlane(folder, flavour, port=443, server_flags=_SERVER_FLAGS) as plane:
        plane.start_controller_manager(*_CONTROLLERS)
        with Lab(plane) as lab:
            let_pods_start(lab)
            yield lab


@contextlib.contextmanager
def empty_cluster(flavour):
    """With no kube-proxy, its API server calls a webhook's endpoint directly."""
    flags = [*WITHOUT_KUBELET, "--enable-aggregator-routing"]
    with short_folder() as folder, ControlPlane(folder, flavour, server_flags=flags) as plane, Lab(plane) as lab:
        let_pods_start(lab)
        yield Install(lab)


def _flags_of(workload):
    _, *flags = workload["spec"]["template"]["spec"]["containers"][0]["args"]
    return [flag for flag in flags if not flag.startswith(_OF_THE_POD)]


class Install:
    def __init__(self, lab):
        self.lab = lab
        self.node = KubeletNode(lab)
        self.agent = self.controller = None

    def helm(self, values):
        chart.install(self.lab.plane, values)

    @property
    def has_controller(self):
        return any(self.lab.api.items(DEPLOYMENTS))

    def start_agent(self, *flags):
        """The agent has the DaemonSet's flags, and its pod is ready while it runs."""
        (daemon_set,) = self.lab.api.items(DAEMON_SETS)
        self.agent = self.node.start_agent(*_flags_of(daemon_set), *flags)
        self.set_agent_ready(True)

    def set_agent_ready(self, is_ready):
        """The pod runs no agent, so an image that cannot start stands in for a failing probe."""
        path, container = self.node.agent_pod_path, {"name": "agent", "image": pause.PAUSE if is_ready else "none"}
        self.lab.api.patch(path, {"spec": {"containers": [container]}}, STRATEGIC)
        wait_for(
            lambda: [each["ready"] for each in self.lab.api.get(path)["status"].get("containerStatuses", ())],
            [is_ready],
        )

    def start_controller(self):
        lab, port = self.lab, free_port()
        for name, data in lab.api.get(in_namespace(chart.NAMESPACE, "secrets", CONTROLLER))["data"].items():
            (lab.folder / name).write_bytes(base64.b64decode(data))
        (deployment,) = lab.api.items(DEPLOYMENTS)
        tls = [f"--tls-cert-file={lab.folder}/tls.crt", f"--tls-private-key-file={lab.folder}/tls.key"]
        addresses = [f"--listen={sandbox.NODE_ADDRESS}:{port}", f"--metrics-addr=127.0.0.1:{(metrics := free_port())}"]
        command = [VOLUME_LIMITS, "controller", *_flags_of(deployment), *tls, *addresses]
        self.controller = Served(command, lab.folder / "controller.log")
        self.controller.metrics_port = metrics
        lab.cleanup.callback(self.controller.kill)
        wait_for(lambda: self.controller.status_of("/readyz"), 200)
        metadata = {
            "name": CONTROLLER,
            "namespace": chart.NAMESPACE,
            "labels": {"kubernetes.io/service-name": CONTROLLER},
        }
        endpoints = {"endpoints": [{"addresses": [sandbox.NODE_ADDRESS]}], "ports": [{"name": "https", "port": port}]}
        lab.create("discovery.k8s.io/v1", "EndpointSlice", metadata, addressType="IPv4", **endpoints)

    def stop_programs(self):
        for program in filter(None, (self.agent, self.controller)):
            program.kill()

    def uninstall(self):
        """Runs the command of the chart's job, in the job's place."""
        config = f"--kubeconfig={self.lab.plane.kubeconfig}"
        hooks = filter(None, yaml.safe_load_all(chart.helm("get", "hooks", chart.RELEASE, config).stdout))
        (job,) = (item for item in hooks if item["kind"] == "Job")
        self.agent.stop()
        self.lab.api.delete(self.node.agent_pod_path)
        self.lab.cli("prune", *_flags_of(job))
        chart.helm("uninstall", chart.RELEASE, "--no-hooks", config)
        self.stop_programs()
