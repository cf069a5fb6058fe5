"""One test's share of a control plane. All that it makes goes again when it closes."""

import contextlib
import functools
import itertools
import os

import yaml

from nodeagent.kube.api import CSI_DRIVERS, CSI_NODES, NAMESPACES, Api, ApiError, in_namespace
from nodeagent.kube.csinode import probe
from tests.lab import binaries, chart
from tests.lab.agent import token_for
from tests.lab.control_plane import ControlPlane
from tests.lab.controller import Controller
from tests.lab.hosts import Host, short_folder
from tests.lab.node import Node
from tests.lab.preloaded import run_preloaded
from tests.lab.process import run
from tests.lab.proxy import Proxy
from tests.lab.waiting import wait_for
from tests.lab.workloads import Workloads

RBAC = "rbac.authorization.k8s.io"

_numbers = itertools.count(1)


@contextlib.contextmanager
def plane_with_chart(flavour, **options):
    """A control plane with the chart's RBAC and guard policy, and no holder."""
    with short_folder() as folder, ControlPlane(folder, flavour, **options) as plane:
        chart.install(plane, {"holderPolicy": {"enabled": False}})
        yield plane


def denial(attempt, *arguments, **options):
    """The API server's error for that call, or None if it went through."""
    try:
        attempt(*arguments, **options)
    except ApiError as error:
        return str(error)
    return None


class Lab:
    def __init__(self, plane):
        self.plane = plane
        self.cleanup = contextlib.ExitStack()
        self.folder = self.cleanup.enter_context(short_folder())
        self.log_folders = [self.folder]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    @property
    def api(self):
        return self.plane.api

    def logs(self):
        paths = (path for folder in self.log_folders for path in folder.glob("*.log"))
        return {path.name: path.read_text(errors="replace")[-6000:] for path in paths}

    def apply(self, item):
        created = self.api.create(chart.path_of(item), item)
        self.cleanup.callback(self.delete, created)
        return created

    def create(self, api_version, kind, metadata, **fields):
        return self.apply({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})

    def delete(self, item):
        now = "?gracePeriodSeconds=0&" if item["kind"] == "Pod" else ""
        self.api.delete(f"{chart.path_of(item)}/{item['metadata']['name']}{now}")

    def unique(self, prefix):
        return f"{prefix}-{next(_numbers)}"

    def node(self, labels=None, taints=None, name=None, annotations=None, resources=None):
        name = name or self.unique("node")
        node = Node(self, name, Host(self.folder / f"h{next(_numbers)}"))
        return node.create(labels, taints, annotations, resources)

    def ec2_node(self, instance_type="m5.large", *, interfaces=1, disks=1, **options):
        node = self.node(**options)
        node.host.as_ec2(instance_type, interfaces=interfaces, disks=disks)
        return node

    def namespace(self, name=None, **metadata):
        """Nothing here finishes deleting one, so no two tests may give the same name."""
        name = name or self.unique("team")
        self.create("v1", "Namespace", {"name": name, **metadata})
        return Workloads(self, name)

    @functools.cached_property
    def workloads(self):
        return self.namespace()

    def csi_driver(self, name, **spec):
        if not self.api.find(f"{CSI_DRIVERS}/{name}"):
            self.create("storage.k8s.io/v1", "CSIDriver", {"name": name}, spec=spec)

    def set_overrides(self, data, name="overrides", labelled=True):
        path = in_namespace(chart.NAMESPACE, "configmaps", name)
        metadata = {"name": name, "namespace": chart.NAMESPACE}
        metadata["labels"] = {"volumelimits.io/overrides": ""} if labelled else {}
        if self.api.find(path):
            return self.api.replace(path, {"metadata": metadata, "data": data})
        return self.create("v1", "ConfigMap", metadata, data=data)

    def set_rules(self, *rules, **options):
        return self.set_overrides({"rules.yaml": yaml.safe_dump({"rules": list(rules)})}, **options)

    def kubeconfig_of(self, account, round_trip=0):
        path, token = self.folder / f"{account}.kubeconfig", token_for(self.api, account)
        return self.plane.write_kubeconfig(path, token, self.api_port(round_trip))

    def api_port(self, round_trip):
        """One at which the API server is so many seconds away."""
        return self.cleanup.enter_context(Proxy([self.plane.port], round_trip)).port if round_trip else self.plane.port

    def reader(self, *resources):
        """The kubeconfig of an account that may only get, and list those resources, or else all."""
        name = self.unique("reader")
        verbs = {"get": ["*"], "list": resources or ["*"]}
        rules = [{"apiGroups": ["*"], "resources": kinds, "verbs": [verb]} for verb, kinds in verbs.items()]
        self.create(f"{RBAC}/v1", "ClusterRole", {"name": name}, rules=rules)
        return self._account_with(name, name)

    def viewer(self):
        """The kubeconfig of an account that has the chart's ClusterRole for those who only read."""
        return self._account_with(self.unique("viewer"), "volume-limits-viewer")

    def _account_with(self, name, cluster_role):
        account = {"name": name, "namespace": chart.NAMESPACE}
        self.create("v1", "ServiceAccount", account)
        role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": cluster_role}
        subjects = [account | {"kind": "ServiceAccount"}]
        self.create(f"{RBAC}/v1", "ClusterRoleBinding", {"name": name}, roleRef=role, subjects=subjects)
        kubeconfig = self.kubeconfig_of(name)
        wait_for(lambda: denial(Api(str(kubeconfig)).get, f"{NAMESPACES}/default"), None)
        return kubeconfig

    def cli(self, *arguments, kubeconfig=None, program=None, **options):
        arguments = [*arguments, f"--kubeconfig={kubeconfig or self.plane.kubeconfig}"]
        return run(program, *arguments, **options) if program else run_preloaded(*arguments, **options)

    def paste(self, command):
        """Runs a line in a shell that has kubectl, and returns what it prints."""
        path = f"{os.path.dirname(binaries.program('kubectl'))}:{os.environ['PATH']}"
        env = {"PATH": path, "KUBECONFIG": str(self.plane.kubeconfig), "HOME": str(self.folder)}
        return run("sh", "-c", command, env=env).stdout

    def forbid(self, expression, attempt):
        """Has the API server refuse matching updates of CSINodes, and waits until it refuses `attempt`."""
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["csinodes"]}
        validation = {"expression": f"!({expression})", "reason": "Forbidden"}
        version, name = "admissionregistration.k8s.io/v1", self.unique("forbid")
        spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
        self.create(version, "ValidatingAdmissionPolicy", {"name": name}, spec=spec)
        spec = {"policyName": name, "validationActions": ["Deny"]}
        self.create(version, "ValidatingAdmissionPolicyBinding", {"name": name}, spec=spec)
        wait_for(lambda: denial(attempt))

    def add_policy_holder(self):
        self.cleanup.callback(self.wait_for_holder, False)
        self._policy = [self.apply(item) for item in chart.holder_policy(self.plane.policy_version)]
        self.wait_for_holder(True)

    def add_webhook_holder(self):
        self.cleanup.callback(self.wait_for_holder, False)
        controller = Controller(self).start()
        self.wait_for_holder(True)
        return controller

    def remove_policy_holder(self):
        for item in self._policy:
            self.delete(item)
        self.wait_for_holder(False)

    def wait_for_holder(self, present):
        """The API server takes a moment to load or drop a policy or a webhook."""
        name = f"holder-check-{os.getpid()}"
        csinode = self.api.create(CSI_NODES, {"metadata": {"name": name}, "spec": {"drivers": []}})

        def has_holder():
            with contextlib.suppress(ApiError):  # A 503, until the server has read the CSINode's schema.
                return probe(self.api, csinode).has_holder

        try:
            wait_for(has_holder, present, interval=0.1)
        finally:
            self.api.delete(f"{CSI_NODES}/{name}")
