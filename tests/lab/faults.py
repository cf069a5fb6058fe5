"""Faults that last while a `with` block runs. Those of the API server are its own doing, set off by real objects."""

import contextlib
import http.client
import json
import os
import signal
import ssl
import stat

import grpc

from nodeagent.kube.api import MERGE, VOLUME_ATTACHMENTS, Api, in_namespace
from tests.lab.agent import ACCOUNT
from tests.lab.chart import NAMESPACE, path_of
from tests.lab.lab import denial
from tests.lab.waiting import wait_for

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def _wait_for_status(node, status, path=None):
    agent = Api(str(node.kubeconfig))
    wait_for(lambda: f"returned {status}" in (denial(agent.get, path or node.path) or ""), interval=0.1)


@contextlib.contextmanager
def _without(node, binding_path, checked_path):
    binding = node.lab.api.get(binding_path)
    node.lab.api.delete(binding_path)
    try:
        _wait_for_status(node, 403, checked_path)
        yield
    finally:
        del binding["metadata"]["resourceVersion"], binding["metadata"]["uid"]
        node.lab.api.create(path_of(binding), binding)


def forbidden(node):
    return _without(node, f"{RBAC}/clusterrolebindings/{ACCOUNT}", node.path)


def without_rules(node):
    binding = f"{RBAC}/namespaces/{NAMESPACE}/rolebindings/{ACCOUNT}"
    return _without(node, binding, in_namespace(NAMESPACE, "configmaps"))


@contextlib.contextmanager
def throttled(node):
    """API priority and fairness gives the agents a few seats, and requests that never end take them."""
    lab, version = node.lab, "flowcontrol.apiserver.k8s.io/v1"
    name = lab.unique("starved")
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    level = lab.create(
        version, "PriorityLevelConfiguration", {"name": name}, spec={"type": "Limited", "limited": limited}
    )
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": True, "namespaces": ["*"]}
    subject = {"kind": "ServiceAccount", "serviceAccount": {"namespace": NAMESPACE, "name": ACCOUNT}}
    spec = {
        "priorityLevelConfiguration": {"name": name},
        "matchingPrecedence": 10,
        "rules": [{"subjects": [subject], "resourceRules": [everything]}],
    }
    schema = lab.create(version, "FlowSchema", {"name": name}, spec=spec)
    with contextlib.ExitStack() as stack:
        stack.callback(lab.delete, level)
        stack.callback(lab.delete, schema)
        agent = Api(str(node.kubeconfig))

        def is_starved():
            stack.enter_context(_unfinished_patch(node))
            return "returned 429" in (denial(agent.get, node.path) or "")

        wait_for(is_starved, interval=0.2)
        yield


@contextlib.contextmanager
def _unfinished_patch(node):
    plane = node.lab.plane
    token = json.loads(node.kubeconfig.read_text())["users"][0]["user"]["token"]
    context = ssl.create_default_context(cafile=plane.ca_file)
    with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", plane.port, context=context)) as connection:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": MERGE, "Content-Length": "2"}
        connection.request("PATCH", node.path, headers=headers)
        yield


def revoke_token(node):
    """A token dies with the pod that it is bound to."""
    node.lab.api.delete(f"{node.agent_pod_path}?gracePeriodSeconds=0&")
    _wait_for_status(node, 401)


@contextlib.contextmanager
def paused(process):
    process.popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.popen.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def unreadable_sysfs(node):
    """A link to itself, since permissions do not stop root."""
    link = node.host.root / "sys/bus/pci/devices/0000:00:ff.0"
    link.symlink_to(link)
    try:
        yield
    finally:
        link.unlink()


@contextlib.contextmanager
def hung(plugin):
    plugin.answering.clear()
    try:
        yield
    finally:
        plugin.answering.set()


@contextlib.contextmanager
def garbled(plugin, call="NodeGetInfo", reply=b"\xff\xff\xff"):
    plugin.garbage[call] = reply
    if call == "GetInfo":
        plugin.renew_registrar()
    try:
        yield
    finally:
        del plugin.garbage[call]


@contextlib.contextmanager
def unavailable(plugin):
    """The plugin is reached, and cannot reach its cloud."""
    plugin.errors["NodeGetInfo"] = (grpc.StatusCode.UNAVAILABLE, "dial tcp: Connection refused")
    try:
        yield
    finally:
        del plugin.errors["NodeGetInfo"]


@contextlib.contextmanager
def emptied(node, folder):
    moved = (node.host.root / folder).rename(node.host.root / "moved")
    try:
        yield
    finally:
        moved.replace(node.host.root / folder)


@contextlib.contextmanager
def without_attachments(node):
    role = f"{RBAC}/clusterroles/{ACCOUNT}"
    rules = node.lab.api.get(role)["rules"]
    node.lab.api.patch(role, {"rules": [rule for rule in rules if rule["resources"] != ["volumeattachments"]]})
    try:
        _wait_for_status(node, 403, f"{VOLUME_ATTACHMENTS}/any")
        yield
    finally:
        node.lab.api.patch(role, {"rules": rules})


@contextlib.contextmanager
def stale(plugin):
    """The registrar has died and left its socket."""
    plugin.stop_registrar()
    os.mknod(plugin.registrar_socket, stat.S_IFSOCK | 0o600)
    try:
        yield
    finally:
        plugin.start_registrar()


@contextlib.contextmanager
def misnamed(plugin):
    name, plugin.name = plugin.name, "no/such\nname"
    plugin.renew_registrar()
    try:
        yield
    finally:
        plugin.name = name
