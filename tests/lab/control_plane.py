"""A real etcd, API server, scheduler and controller manager, on loopback."""

import json
import secrets
from dataclasses import dataclass

import urllib3
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nodeagent.kube.api import Api, is_served, release_of
from nodeagent.kube.installed import ADMISSION
from tests.lab import binaries
from tests.lab.process import Process, free_port, run
from tests.lab.waiting import wait_for

SERVICE_RANGE = "198.51.100.0/24"
POLICIES = "mutatingadmissionpolicies"


@dataclass(frozen=True)
class Flavour:
    version: str
    gates: str = ""

    @property
    def gate_flags(self):
        return [f"--feature-gates={self.gates}"] if self.gates else []


def _newest():
    """A cluster with a mutable count and MutatingAdmissionPolicy. Gates are set only where the release lacks them."""
    given = binaries.given_release()
    on_from = {"MutableCSINodeAllocatableCount": (1, 35), "MutatingAdmissionPolicy": (1, 36)}
    gates = ",".join(f"{gate}=true" for gate, release in on_from.items() if given is None or given < release)
    return Flavour(binaries.GIVEN if given else binaries.CURRENT, gates)


MUTABLE = _newest()
MUTABLE_WITHOUT_POLICY = Flavour(binaries.CURRENT, "MutableCSINodeAllocatableCount=true")  # As 1.35 is by default.
IMMUTABLE = Flavour(binaries.CURRENT)
IMMUTABLE_WITH_POLICY = Flavour(binaries.CURRENT, "MutatingAdmissionPolicy=true")
OLD = Flavour(binaries.OLD)

# It has all the filters, and gives a pod the node that it prefers whenever they pass that.
BY_PREFERENCE = "by-preference"
_BY_PREFERENCE_PROFILE = {
    "schedulerName": BY_PREFERENCE,
    "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeAffinity", "weight": 1}]}},
}
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}
# With no kubelet and no controller manager, these would taint every node, refuse pods and keep claims for ever.
WITHOUT_KUBELET = [
    "--bind-address=127.0.0.1",
    "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount,StorageObjectInUseProtection",
]
# A current etcd tells the API server's cache on request that nothing has changed. The lab's is too old to be asked, so
# without this the cache of a kind lags from any other kind's change until its own next one.
WITH_CURRENT_CACHE = ["--experimental-watch-progress-notify-interval=250ms"]


def api_as(manager, kubeconfig):
    """The agent tells its own writes from others' by the field manager."""
    api = Api(str(kubeconfig))
    api.field_manager = manager
    return api


class ControlPlane:
    def __init__(
        self, folder, flavour=MUTABLE, *, port=None, server_flags=WITHOUT_KUBELET, etcd_flags=(), scheduler_flags=()
    ):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.flavour = flavour
        self.port = port or free_port()
        self.processes = {}
        self._server_flags = server_flags
        self._etcd_flags = etcd_flags
        self._scheduler_flags = scheduler_flags
        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        self._token = secrets.token_hex(16)
        self.kubeconfig = self.write_kubeconfig(folder / "admin.kubeconfig", self._token)

    def __enter__(self):
        try:
            self._write_credentials()
            self._start_etcd()
            self.start_api_server()
            self.start_scheduler()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.kill()

    @property
    def ca_file(self):
        return self.folder / "certs/apiserver.crt"

    @property
    def release(self):
        return release_of(self.api.get("/version"))

    @property
    def policy_version(self):
        """The newest API version in which it serves MutatingAdmissionPolicy, or None."""
        served = (each for each in ("v1", "v1beta1") if is_served(self.api, f"{ADMISSION}/{each}/{POLICIES}"))
        return next(served, None)

    def write_kubeconfig(self, path, token, port=None):
        cluster = {"server": f"https://127.0.0.1:{port or self.port}", "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
        draft = path.with_suffix(".draft")
        draft.touch(0o600)
        draft.write_text(json.dumps(config))
        return draft.replace(path)

    def kubectl(self, *arguments, **options):
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/kubectl"]
        return run(binaries.program("kubectl"), *flags, *arguments, **options)

    def start_api_server(self):
        key = self.folder / "service-accounts.key"
        serves_policy = "MutatingAdmissionPolicy=true" in self.flavour.gates
        server = self._start(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            f"--secure-port={self.port}",
            f"--cert-dir={self.folder}/certs",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            f"--token-auth-file={self.folder}/tokens.csv",
            "--authorization-mode=Node,RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://127.0.0.1",
            f"--audit-policy-file={self.folder}/audit-policy.json",
            f"--audit-log-path={self.folder}/audit.log",
            "--audit-log-maxsize=10000",
            *(["--runtime-config=admissionregistration.k8s.io/v1beta1=true"] if serves_policy else []),
            *self._server_flags,
        )

        def is_ready():
            assert server.running, server.log[-3000:]
            try:
                with urllib3.PoolManager(ca_certs=str(self.ca_file), retries=False, timeout=5) as pool:
                    return pool.request("GET", f"https://127.0.0.1:{self.port}/readyz").status == 200
            except urllib3.exceptions.HTTPError:
                return False

        wait_for(is_ready, timeout=120, interval=0.2)
        self.api, self.kubelet_api = api_as("lab", self.kubeconfig), api_as("kubelet", self.kubeconfig)
        wait_for(lambda: self.api.find("/api/v1/namespaces/default"))

    def start_scheduler(self):
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 500, "burst": 500},
            "podMaxBackoffSeconds": 1,
            "profiles": [{"schedulerName": "default-scheduler"}, _BY_PREFERENCE_PROFILE],
        }
        (self.folder / "scheduler.json").write_text(json.dumps(config))
        flags = [f"--config={self.folder}/scheduler.json", "--secure-port=0", *self._scheduler_flags]
        self._start("kube-scheduler", *flags)

    def start_controller_manager(self, *controllers, flags=()):
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            f"--root-ca-file={self.ca_file}",
            f"--flex-volume-plugin-dir={self.folder}/flex",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
            *flags,
        )

    def _start(self, name, *flags):
        command = [binaries.program(name, self.flavour.version), *flags, *self.flavour.gate_flags]
        self.processes[name] = Process(command, self.folder / f"{name}.log")
        return self.processes[name]

    def _start_etcd(self):
        peer = f"http://127.0.0.1:{free_port()}"
        command = [
            binaries.program("etcd"),
            f"--data-dir={self.folder}/etcd",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--heartbeat-interval=100",
            "--election-timeout=500",
            *self._etcd_flags,
        ]
        env = {"ETCD_UNSUPPORTED_ARCH": "arm64"}
        self.processes["etcd"] = Process(command, self.folder / "etcd.log", env)

    def _write_credentials(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (self.folder / "service-accounts.key").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        (self.folder / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
