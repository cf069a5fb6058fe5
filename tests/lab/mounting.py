"""Pods that a real kubelet mounts volumes for and runs, and what the reports say of them."""

import contextlib
import json
import re
import shutil
from unittest import mock

from nodeagent.base.objects import dig
from nodeagent.kube.api import in_namespace
from nodeagent.rules import wait_errors
from tests.lab.attaching import Cloud
from tests.lab.kubelet import KUBELET_DIR, KubeletNode, let_pods_start
from tests.lab.pause import PAUSE
from tests.lab.process import with_clock_off
from tests.lab.saving import report_from
from tests.lab.workloads import pod_object

LATER = 130  # Seconds by which the reports' clock is ahead, so that each wait is due.


def container(name="main", sub_path=None, **fields):
    """A container that sleeps, and mounts the pod's first volume."""
    mounts = [{"name": "v0", "mountPath": "/v0", "subPath": sub_path}]
    return {"name": name, "image": PAUSE, "imagePullPolicy": "Never", "volumeMounts": mounts} | fields


@contextlib.contextmanager
def no_known_errors(folder):
    """Empties wait_errors.yaml, for the reports that run in this process."""
    table = folder / "wait_errors.yaml"
    table.write_text("version: 1\n")
    wait_errors._known_errors.cache_clear()
    try:
        with mock.patch.object(wait_errors, "KNOWN_ERRORS", table):
            yield
    finally:
        wait_errors._known_errors.cache_clear()


class MountingCloud(Cloud):
    """A namespace and one node. Only the cloud's own CSI driver needs an attach."""

    def __init__(self, lab):
        super().__init__(lab)
        let_pods_start(lab)
        self.kubelet_node = KubeletNode(lab, status_seconds=1)
        lab.cleanup.callback(self._leave_nothing_to_the_next_kubelet)

    def _leave_nothing_to_the_next_kubelet(self):
        self.kubelet_node.power_off()
        for folder in ("pods", "plugins/kubernetes.io"):
            shutil.rmtree(KUBELET_DIR / folder, ignore_errors=True)

    def new_driver(self):
        """The name of a CSI driver that needs no attach, takes inline volumes too, and has no plugin yet."""
        driver = f"{self.lab.unique('files')}.example"
        self.lab.csi_driver(driver, attachRequired=False, volumeLifecycleModes=["Persistent", "Ephemeral"])
        return driver

    def new_plugin(self):
        return self.kubelet_node.add_driver(self.new_driver())

    def csi_claim(self, driver, **source):
        name = self.lab.unique("data")
        return self.bound_claim(name, csi={"driver": driver, "volumeHandle": self.volume_of(name), **source})

    def local_claim(self, path):
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [self.kubelet_node.name]}
        affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}}
        return self.bound_claim(csi=None, local={"path": str(path)}, nodeAffinity=affinity)

    def host_path_claim(self, path):
        return self.bound_claim(csi=None, hostPath={"path": str(path), "type": "Directory"})

    def new_folder(self):
        folder = self.lab.folder / self.lab.unique("folder")
        folder.mkdir()
        return folder

    def add_secret(self, name, namespace=None):
        self.lab.create("v1", "Secret", {"name": name, "namespace": namespace or self.namespace})

    def start(self, name, *volumes, **spec):
        """By default one container mounts all the volumes."""
        mounts = [{"name": f"v{index}", "mountPath": f"/v{index}"} for index in range(len(volumes))]
        spec = {"containers": [container(volumeMounts=mounts)], "nodeName": self.kubelet_node.name} | spec
        self.lab.apply(pod_object(self.namespace, name, volumes, **spec))

    def read(self, name):
        return self.lab.api.find(f"{self.pods_path}/{name}") or {}

    def states(self, name):
        """Of each container, the reason for which it waits, or else `running` or `terminated`."""
        status = self.read(name).get("status", {})
        statuses = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        return [dig(each, "state", "waiting", "reason") or next(iter(each["state"])) for each in statuses]

    def is_running(self, name):
        return self.states(name)[-1:] == ["running"]

    def reasons(self, name):
        """Of the pod's Events."""
        events = self.lab.api.items(in_namespace(self.namespace, "events"), fieldSelector=f"involvedObject.name={name}")
        return {event["reason"] for event in events}

    def cli(self, *arguments, later=LATER):
        return self.lab.cli(*arguments, env=with_clock_off(later)).stdout

    def problems(self, later=LATER):
        """What `audit` says, by the name of the pod."""
        return self._problems_in(json.loads(self.cli("audit", "-o", "json", later=later)))

    def dump(self):
        path = self.lab.folder / "dump.json"
        path.write_text(self.cli("dump"))
        return path

    def problems_from(self, dump):
        """This report runs in the test's own process."""
        return self._problems_in(report_from(dump, "audit"))

    def _problems_in(self, report):
        prefix = f"pod/{self.namespace}/"
        assert [each for each in report["warnings"] if each["subject"].startswith(prefix)] == []
        return {each["subject"].removeprefix(prefix): each for each in report["problems"]}

    def explain(self, name):
        return json.loads(self.cli("explain", f"pod/{self.namespace}/{name}", "-o", "json"))

    def printed_commands(self):
        """The lines of the text of `audit` that are commands."""
        return re.findall(r"^ +(kubectl .*)$", self.cli("audit"), re.MULTILINE)
