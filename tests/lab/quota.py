"""The controller with quota, and namespaces and projects for it."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

from nodeagent.base.names import EBS, PROJECT_LABEL, QUOTA_ANNOTATION, SLOT_QUOTA_LABEL
from nodeagent.base.objects import dig, labels_of
from nodeagent.kube.api import NAMESPACES, PROJECT_QUOTAS, VALIDATING_WEBHOOKS, in_namespace
from tests.lab import chart
from tests.lab.control_plane import MUTABLE
from tests.lab.controller import Controller
from tests.lab.lab import Lab, denial, plane_with_chart
from tests.lab.node import EBS_KEY
from tests.lab.waiting import wait_for
from tests.lab.workloads import Workloads, claim_object, pod_object

SLOTS = f"volumelimits.io/{EBS_KEY}"
RESERVATION_TIMEOUT = 12
CONFIGURATION = f"{VALIDATING_WEBHOOKS}/volume-limits-quota"
BARE_PATHS = ["/slots", "/slots", "/check"]
EXCEEDED = "exceeded quota"


@contextlib.contextmanager
def running_controller(
    replicas=2,
    flags=(f"--reservation-timeout={RESERVATION_TIMEOUT}", "--lease-duration=3"),
    more_controllers=(),
    manager_flags=(),
    **options,
):
    with plane_with_chart(MUTABLE, **options) as plane, Lab(plane) as lab:
        controller = Controller(lab, {"quota": {"enabled": True}}, ["--quota", *flags])
        controllers = ("resourcequota", "namespace", "garbagecollector", "replicaset", "job", *more_controllers)
        plane.start_controller_manager(*controllers, flags=manager_flags)
        controller.start(replicas)
        # The policy is loaded once it holds back a namespace that has no quota.
        blocked = Team(lab)
        blocked.set_quota({"secrets": 1}, name="project")
        blocked.join("none")
        wait_for(lambda: "does not belong" in (blocked.denial([], dry_run=True) or ""))
        yield controller


def webhook_paths(lab):
    return [webhook["clientConfig"]["service"].get("path") for webhook in lab.api.get(CONFIGURATION)["webhooks"]]


def secret_paths(lab):
    """The webhooks' paths, once they all hold a secret."""

    def if_secret():
        paths = webhook_paths(lab)
        return all((path or "").count("/") == 2 for path in paths) and paths

    return wait_for(if_secret)


def add_pod_of_a_released_replica(lab):
    """The pod that a replica of a release would run in. It is there until it is deleted."""
    pod = pod_object(chart.NAMESPACE, lab.unique("controller"), schedulerName="none")
    pod["metadata"]["labels"] = {"app.kubernetes.io/name": "volume-limits", "app.kubernetes.io/component": "controller"}
    pod["spec"]["containers"][0]["args"] = ["controller", "--quota"]
    return lab.apply(pod)


def scope(name, operator, *values):
    return {"scopeSelector": {"matchExpressions": [{"scopeName": name, "operator": operator, "values": values}]}}


class Team(Workloads):
    """A new namespace."""

    def __init__(self, lab, project=None, asks=None, name=None):
        super().__init__(lab, name or lab.unique("team"))
        self.path = f"{NAMESPACES}/{self.namespace}"
        self.quotas_path = in_namespace(self.namespace, "resourcequotas")
        metadata = {"name": self.namespace, "labels": {PROJECT_LABEL: project.name} if project else {}}
        lab.create("v1", "Namespace", metadata | {"annotations": {QUOTA_ANNOTATION: json.dumps(asks)} if asks else {}})

    def join(self, project_name):
        self.lab.api.patch(self.path, {"metadata": {"labels": {PROJECT_LABEL: project_name}}})

    def ask(self, asks):
        text = asks if isinstance(asks, str) else json.dumps(asks)
        self.lab.api.patch(self.path, {"metadata": {"annotations": {QUOTA_ANNOTATION: text}}})

    def is_labelled(self):
        return SLOT_QUOTA_LABEL in labels_of(self.lab.api.get(self.path))

    def create_quota(self, hard, name="slots", **spec):
        metadata = {"name": name, "namespace": self.namespace}
        return self.lab.create("v1", "ResourceQuota", metadata, spec={"hard": hard, **spec})

    def set_quota(self, hard, name="slots", **spec):
        """Returns once it is enforced."""
        created = self.create_quota(hard, name, **spec)
        self.wait_until_enforced(name)
        return created

    def wait_until_enforced(self, name="project"):
        def is_enforced():
            quota = self.quota(name)
            hard, status = dig(quota, "spec", "hard") or {}, dig(quota, "status") or {}
            return quota and status.get("hard", {}) == hard and hard.keys() <= status.get("used", {}).keys()

        wait_for(is_enforced)
        return self

    def quota(self, name="project"):
        return self.lab.api.find(f"{self.quotas_path}/{name}")

    def grant(self):
        quota = self.quota()
        return quota and quota["spec"].get("hard", {})

    def used(self, key=SLOTS, name="slots"):
        return dig(self.quota(name), "status", "used", key)

    def denial(self, volumes, dry_run=False, name=None, **spec):
        """Tries to create a pod, and returns why it was refused, if it was."""
        pod = pod_object(self.namespace, name or self.lab.unique("pod"), volumes, schedulerName="none", **spec)
        return denial(self.lab.api.create, self.pods_path, pod, dry_run=dry_run)

    def claim_denial(self, name=None, **spec):
        claim = claim_object(self.namespace, name or self.lab.unique("claim"), **spec)
        return denial(self.lab.api.create, in_namespace(self.namespace, "persistentvolumeclaims"), claim)

    def kubectl(self, *arguments, **options):
        """Returns the warnings."""
        return self.lab.plane.kubectl(*arguments, f"--namespace={self.namespace}", **options).stderr

    def events(self, reason):
        events = self.lab.api.items(in_namespace(self.namespace, "events"), fieldSelector=f"reason={reason}")
        return [event["message"] for event in events]


class Project:
    def __init__(self, lab, hard, default=None, name=None, **spec):
        self.lab = lab
        self.name = name or lab.unique("project")
        self.path = f"{PROJECT_QUOTAS}/{self.name}"
        spec |= {"hard": hard, "namespaceDefault": default or {}}
        lab.create("volumelimits.io/v1alpha1", "ProjectQuota", {"name": self.name}, spec=spec)

    def add(self, asks=None, **options):
        """A new member, once its quota is enforced."""
        return Team(self.lab, self, asks, **options).wait_until_enforced()

    def edit(self, **spec):
        self.lab.api.patch(self.path, {"spec": spec})

    def status(self, *path):
        return dig(self.lab.api.get(self.path), "status", *path)


def storage_class(lab, provisioner=EBS, **metadata):
    name = lab.unique("class")
    lab.create("storage.k8s.io/v1", "StorageClass", {"name": name, **metadata}, provisioner=provisioner)
    return name


def unbound_claims(team, count):
    class_name = storage_class(team.lab)
    names = [f"data-{number}" for number in range(count)]
    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(lambda name: team.claim_denial(name, storageClassName=class_name), names))
    return names


def create_all(team, claims, gap=0, midway=lambda: None):
    """One pod a claim, side by side. Returns the refusals."""
    with ThreadPoolExecutor(len(claims)) as pool:
        futures = []
        for index, claim in enumerate(claims):
            futures.append(pool.submit(team.denial, [claim]))
            time.sleep(gap)
            if index == 12:
                midway()
    return [future.result() for future in futures if future.result()]
