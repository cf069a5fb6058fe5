"""One node of the lab: its host tree, its objects in the API server, its plugins and its agent."""

import functools
import itertools
import json
import signal

from nodeagent.base import names
from nodeagent.kube.api import CSI_NODES, NODES, STRATEGIC, in_namespace, retry_on_conflict
from tests.lab.agent import ACCOUNT, AgentProcess, agent_pod, token_for
from tests.lab.chart import NAMESPACE
from tests.lab.csi_plugin import CsiPlugin
from tests.lab.process import VOLUME_LIMITS, dying_after, run

EBS_KEY = "attachable-volumes-csi-ebs.csi.aws.com"
_pod_numbers = itertools.count()


class Node:
    def __init__(self, lab, name, host):
        self.lab = lab
        self.name = name
        self.host = host
        self.path = f"{NODES}/{name}"
        self.csinode_path = f"{CSI_NODES}/{name}"
        self.agent_pod_path = None

    def create(self, labels=None, taints=None, annotations=None, resources=None):
        resources = {"cpu": "64", "memory": "256Gi", "pods": "500"} | (resources or {})
        metadata = {"name": self.name, "labels": {"kubernetes.io/hostname": self.name} | (labels or {})}
        metadata["annotations"] = annotations
        status = {"capacity": resources, "allocatable": resources}
        self.lab.create("v1", "Node", metadata, spec={"taints": taints}, status=status)
        self.lab.create("storage.k8s.io/v1", "CSINode", {"name": self.name}, spec={"drivers": []})
        return self

    def serve(self, driver=names.EBS, answer=26, **options):
        plugin = CsiPlugin(self.host.root, driver, answer, **options)
        self.lab.cleanup.callback(plugin.stop)
        return plugin.start()

    def add_driver(self, driver=names.EBS, answer=26, **spec):
        """A running plugin, its CSIDriver, and its entry. The node lab leaves that last write to a kubelet."""
        self.lab.csi_driver(driver, **spec)
        plugin = self.serve(driver, answer)
        self.set_entry(driver, answer)
        return plugin

    def set_entry(self, driver, answer):
        entry = {"name": driver, "nodeID": "lab-node", "topologyKeys": ["topology.lab.example/zone"]}
        if answer > 0:
            entry["allocatable"] = {"count": min(answer, 2**31 - 1)}
        self._replace_entry(driver, [entry])

    def register_again(self, plugin):
        """As after a restart of the registrar."""
        plugin.stop_registrar()
        self.remove_entry(plugin.name)
        plugin.start_registrar()
        self.set_entry(plugin.name, plugin.answer)

    def write_count(self, count, driver=names.EBS):
        """As something other than the kubelet and the product."""
        entry = {"name": driver, "allocatable": {"count": count}}
        self.lab.api.patch(self.csinode_path, {"spec": {"drivers": [entry]}}, STRATEGIC)

    def remove_entry(self, driver):
        self._replace_entry(driver, [])

    def _replace_entry(self, driver, entries):
        def attempt():
            csinode = self.csinode()
            others = [entry for entry in csinode["spec"]["drivers"] or () if entry["name"] != driver]
            updated = csinode | {"spec": {"drivers": others + entries}}
            return self.lab.plane.kubelet_api.replace(self.csinode_path, updated)

        retry_on_conflict(attempt)

    def list_volumes(self, driver, attached=None, in_use=None):
        """Sets what the attach controller and the kubelet report in the Node's status."""
        prefix = f"kubernetes.io/csi/{driver}^"
        status = {}
        if attached is not None:
            status["volumesAttached"] = [{"name": prefix + handle, "devicePath": ""} for handle in attached]
        if in_use is not None:
            status["volumesInUse"] = [prefix + handle for handle in in_use]
        self.lab.api.patch(f"{self.path}/status", {"status": status})

    def patch_status(self, patch):
        """As someone other than the product."""
        arguments = ["node", self.name, "--subresource=status", f"--patch={json.dumps(patch)}"]
        self.lab.plane.kubectl("patch", *arguments)

    def new_token(self, arguments=()):
        pod = agent_pod(f"agent-{self.name}-{next(_pod_numbers)}", self.name)
        pod["spec"]["containers"][0]["args"] = arguments
        self.lab.apply(pod)
        name = pod["metadata"]["name"]
        self.agent_pod_path = in_namespace(NAMESPACE, "pods", name)
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.lab.api.patch(f"{self.agent_pod_path}/status", {"status": ready}, STRATEGIC)
        return token_for(self.lab.api, ACCOUNT, name)

    @functools.cached_property
    def kubeconfig(self):
        return self.lab.plane.write_kubeconfig(self.lab.folder / f"{self.name}.kubeconfig", self.new_token())

    def run_arguments(self, kubeconfig=None):
        kubeconfig = kubeconfig or self.kubeconfig
        return ["run", f"--kubeconfig={kubeconfig}", f"--node-name={self.name}", f"--host-root={self.host.root}"]

    def start_agent(self, *flags, ready=True, **options):
        agent = AgentProcess(self, flags, **options)
        self.lab.cleanup.callback(agent.kill)
        return agent.wait_until_ready() if ready else agent

    def run_until_killed(self, writes, *flags):
        """Runs an agent that dies right after that many writes."""
        agent = self.start_agent(*flags, ready=False, env=dying_after(writes))
        assert agent.popen.wait(60) == -signal.SIGKILL

    def run_once(self, *flags, **options):
        return run(VOLUME_LIMITS, *self.run_arguments(), "--once", *flags, **options)

    def read(self):
        return self.lab.api.get(self.path)

    def csinode(self):
        return self.lab.api.get(self.csinode_path)

    def published(self):
        status = self.read()["status"]
        keys, allocatable = (
            {key: text for key, text in status[section].items() if key.startswith("attachable-")}
            for section in ("capacity", "allocatable")
        )
        assert keys == allocatable
        return keys

    def limit(self, key=EBS_KEY):
        text = self.published().get(key)
        return None if text is None else int(text)

    def entry(self, driver=names.EBS):
        drivers = (self.lab.api.find(self.csinode_path) or {}).get("spec", {}).get("drivers")
        return next((entry for entry in drivers or () if entry["name"] == driver), None)

    def count(self, driver=names.EBS):
        return (self.entry(driver) or {}).get("allocatable", {}).get("count")

    def csinode_annotations(self):
        annotations = self.csinode()["metadata"].get("annotations", {})
        return {key: text for key, text in annotations.items() if "volumelimits.io/" in key}

    def pin(self, driver=names.EBS):
        return self.csinode_annotations().get(f"pin.volumelimits.io/{driver}")

    def report(self):
        return json.loads(self.read()["metadata"].get("annotations", {}).get("volumelimits.io/report", "{}"))

    def condition(self):
        conditions = self.read()["status"].get("conditions", ())
        return next((condition for condition in conditions if condition["type"] == "VolumeLimitsEnforced"), {})

    def reason(self):
        return self.condition().get("reason")

    def taints(self):
        return [taint["key"] for taint in self.read()["spec"].get("taints", ())]

    def events(self, reason):
        selector = f"involvedObject.name={self.name},reason={reason}"
        events = self.lab.api.items(in_namespace("default", "events"), fieldSelector=selector)
        return [event["message"] for event in sorted(events, key=lambda e: int(e["metadata"]["resourceVersion"]))]
