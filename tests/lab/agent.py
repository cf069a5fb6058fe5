"""The real agent as a child process, with the chart's service account and a token bound to its pod."""

import json

from nodeagent.kube.api import in_namespace
from tests.lab.chart import NAMESPACE
from tests.lab.process import VOLUME_LIMITS, free_port
from tests.lab.served import Served
from tests.lab.waiting import wait_for

ACCOUNT = "volume-limits-agent"
LABELS = {"app.kubernetes.io/name": "volume-limits", "app.kubernetes.io/component": "agent"}


def token_for(api, account, pod=None):
    spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}} if pod else {}
    path = in_namespace(NAMESPACE, "serviceaccounts", account)
    return api.create(f"{path}/token", {"spec": spec})["status"]["token"]


def agent_pod(name, node_name):
    spec = {
        "nodeName": node_name,
        "serviceAccountName": ACCOUNT,
        "automountServiceAccountToken": False,
        "containers": [{"name": "agent", "image": "none", "imagePullPolicy": "Never"}],
    }
    metadata = {"name": name, "namespace": NAMESPACE, "labels": LABELS}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class AgentProcess(Served):
    def __init__(self, node, flags, env=None, kubeconfig=None, program=VOLUME_LIMITS):
        self.port = self.metrics_port = free_port()
        self._node = node
        self._audit_log = node.lab.plane.folder / "audit.log"
        self._audit_offset = self._audit_log.stat().st_size
        command = [program, *node.run_arguments(kubeconfig), f"--metrics-addr=127.0.0.1:{self.port}"]
        log_path = node.lab.folder / f"agent-{self.port}.log"
        super().__init__([*command, "--rescan-interval=0.2", *flags], log_path, env)

    def wait_until_ready(self):
        wait_for(lambda: self.status_of("/readyz"), 200)
        return self

    def wait_for_scans(self, count=3):
        """Each scan changes the time that a driver took."""
        seen = set()
        wait_for(lambda: seen.add(self.metric("source_duration_seconds", source="ebs")) or len(seen) > count)

    def requests(self):
        """What the API server's audit log holds from this node's agents since this one started."""
        with open(self._audit_log) as log:
            log.seek(self._audit_offset)
            entries = [json.loads(line) for line in log if line.endswith("}\n") and line.startswith('{"kind":"Event"')]
        node_name = "authentication.kubernetes.io/node-name"
        own = (entry for entry in entries if entry["user"].get("extra", {}).get(node_name) == [self._node.name])
        return list({entry["auditID"]: entry for entry in own}.values())

    def writes(self):
        """The paths of the writes that were meant to last."""
        return [
            entry["requestURI"].partition("?")[0]
            for entry in self.requests()
            if entry["verb"] not in ("get", "list", "watch") and "dryRun" not in entry["requestURI"]
        ]
