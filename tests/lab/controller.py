"""The real controller as child processes, behind the chart's own webhooks, RBAC and certificate."""

import base64
import datetime
import functools
import re

import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from nodeagent.kube.installed import controller_lease
from tests.lab import chart
from tests.lab.process import VOLUME_LIMITS, free_port
from tests.lab.proxy import Proxy
from tests.lab.served import Served
from tests.lab.waiting import wait_for

NAME = "volume-limits-controller"
HOST_NAME = f"{NAME}.{chart.NAMESPACE}.svc"
_LAB_VALUES = {"holderPolicy": {"enabled": False}}


def render_controller(values=None):
    """What the chart adds to the lab's release for the controller."""
    items = chart.render(_LAB_VALUES | (values or {"controller": {"enabled": True}}), api_versions=[chart.GUARD_API])
    return [item for item in items if (item["kind"], item["metadata"]["name"]) not in _installed()]


@functools.cache
def _installed():
    return {
        (item["kind"], item["metadata"]["name"]) for item in chart.render(_LAB_VALUES, api_versions=[chart.GUARD_API])
    }


def write_certificate(items, folder):
    (secret,) = (item for item in items if item["kind"] == "Secret")
    for name, data in secret["data"].items():
        (folder / name).write_bytes(base64.b64decode(data))


def expire_certificate(folder):
    """Replaces the certificate with one that signs itself and has expired, and returns that as a CA bundle."""
    old = x509.load_pem_x509_certificate((folder / "tls.crt").read_bytes())
    key = serialization.load_pem_private_key((folder / "tls.key").read_bytes(), None)
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(old.subject, old.subject, key.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(now - datetime.timedelta(2)).not_valid_after(now - datetime.timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST_NAME)]), critical=False)
    text = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    (folder / "tls.crt").write_bytes(text)
    return base64.b64encode(text).decode()


class Replica(Served):
    def __init__(self, folder, flags, env=None, program=VOLUME_LIMITS):
        self.port, self.metrics_port = free_port(), free_port()
        self._folder = folder
        tls = [f"--tls-cert-file={folder}/tls.crt", f"--tls-private-key-file={folder}/tls.key"]
        command = [program, "controller", f"--listen=127.0.0.1:{self.port}", *tls, *flags]
        if program == VOLUME_LIMITS:  # The first release serves no metrics.
            command.append(f"--metrics-addr=127.0.0.1:{self.metrics_port}")
        super().__init__(command, folder / f"controller-{self.port}.log", env)

    def request(self, method, path, **options):
        ca_file = str(self._folder / "ca.crt")
        with urllib3.HTTPSConnectionPool("127.0.0.1", self.port, ca_certs=ca_file, server_hostname=HOST_NAME) as pool:
            return pool.request(method, path, retries=False, timeout=30, **options)

    def is_ready(self):
        assert self.running, self.log
        try:
            return self.request("GET", "/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False


class Controller:
    def __init__(self, lab, values=None, flags=(), round_trip=0):
        """`round_trip` puts the API server so many seconds away."""
        self.lab = lab
        self.replicas = []
        self.balancer = lab.cleanup.enter_context(Proxy([]))
        self.items = render_controller(values)
        write_certificate(self.items, lab.folder)
        for item in self.items:
            if item["kind"] == "Service":
                item["spec"] = {"type": "ExternalName", "externalName": "127.0.0.1"}
            for webhook in item.get("webhooks", ()):
                webhook["clientConfig"]["service"]["port"] = self.balancer.port
            if item["kind"] not in ("Deployment", "PodDisruptionBudget"):
                lab.apply(item)
        self._flags = [f"--kubeconfig={lab.kubeconfig_of(NAME, round_trip)}", *flags]

    def start(self, replicas=1, env=None, program=VOLUME_LIMITS):
        """Starts replicas until that many run."""
        self.replicas = [replica for replica in self.replicas if replica.running]
        for _ in range(replicas - len(self.replicas)):
            self.replicas.append(Replica(self.lab.folder, self._flags, env, program))
            self.lab.cleanup.callback(self.replicas[-1].kill)
        for replica in self.replicas:
            wait_for(replica.is_ready)
        self.balancer.ports = [replica.port for replica in self.replicas]
        return self

    def leader(self):
        running = [replica for replica in self.replicas if replica.running]
        return wait_for(lambda: next((replica for replica in running if "is now the leader" in replica.log), None))

    def kill(self):
        for replica in self.replicas:
            replica.kill()


def start_pod_events(lab, env=None):
    controller = Controller(lab, {"monitoring": {"podEvents": True}}, ["--pod-events"])
    lab.cleanup.callback(lab.api.delete, controller_lease(chart.NAMESPACE))
    return controller.start(env=env).leader()


def blocked_pods(controller):
    samples = re.findall(r'_pods_blocked{kind="(\w+)",namespace="(.*)"} (.*)', controller.get("/metrics").data.decode())
    return {(kind, namespace): float(count) for kind, namespace, count in samples}
