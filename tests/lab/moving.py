"""Volumes that move between nodes, beside the real controllers that roll pods out and that notice a dead node."""

import contextlib
import json
import re

from nodeagent.base.names import ZONE_LABEL
from nodeagent.base.objects import dig, name_of
from nodeagent.kube.api import VOLUME_ATTACHMENTS
from tests.lab.attaching import CONTROLLERS, MANAGED, Cloud
from tests.lab.lab import plane_with_chart
from tests.lab.process import with_clock_off
from tests.lab.waiting import wait_for

MORE_CONTROLLERS = ("deployment", "nodelifecycle", "taint-eviction-controller", "podgc")
SOONER_DEAD = ("--node-monitor-grace-period=20s", "--node-monitor-period=2s")
LATER = 130  # Seconds. A command whose clock is so far ahead takes every wait for one of over two minutes.


@contextlib.contextmanager
def moving_plane(flavour, flags=SOONER_DEAD):
    with plane_with_chart(flavour) as plane:
        plane.start_controller_manager(*CONTROLLERS, *MORE_CONTROLLERS, flags=flags)
        yield plane


def evicted_after(seconds):
    """The part of a pod's spec that says how long it stays on a dead node. None is for good."""
    toleration = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
    return {"tolerations": [toleration | {"tolerationSeconds": seconds}]}


def _names(entry, subject):
    return re.search(rf"\s{subject}([,:]|$)", entry, re.MULTILINE)


class MovingCloud(Cloud):
    """A Cloud in a zone of its own, with nodes that send heartbeats, and stand-ins as exacting as the real ones."""

    def __init__(self, lab, needs_attach=True, **options):
        super().__init__(lab, **options)
        self.needs_attach = needs_attach
        self.attacher.looks_up_objects = self.statuses.is_exacting = True
        self.statuses.keep_alive()
        lab.csi_driver(self.driver, attachRequired=needs_attach)

    def node(self, has_driver=True, name=None, count=25, labels=None):
        node = self.lab.node({ZONE_LABEL: self.namespace} | (labels or {}), name=name, annotations=MANAGED)
        if has_driver:
            node.set_entry(self.driver, count)
        self.statuses.nodes[node.name] = node
        self.statuses.report_ready(node.name)
        return node

    def with_claim(self, kind, name, node, claim=None, template=None, **spec):
        """A workload of this zone whose pods all name one claim. A StatefulSet's get their own unless one is given."""
        template = {"nodeSelector": {ZONE_LABEL: self.namespace}} | (template or {})
        if kind == "StatefulSet" and claim is None:
            return self.workload(kind, name, node, template=template, **spec)
        template["volumes"] = [claim or self.bound_claim(name)]
        return self.workload(kind, name, node, template=template, volumes=0, **spec)

    def running(self, kind, name, node, **options):
        """Returns the workload's first pod, once all run on that node."""
        self.with_claim(kind, name, node, **options)
        wait_for(lambda: self.places(name), [(node.name, "Running")] * options.get("replicas", 1))
        return self.pods_of(name)[0]

    def pending_pod(self, name):
        """The workload's pod that waits, once the scheduler has judged it."""

        def judged():
            pending = (pod for pod in self.pods_of(name) if pod["status"]["phase"] == "Pending")
            return next((pod for pod in pending if pod["status"].get("conditions")), None)

        return wait_for(judged)

    def kubectl(self, *arguments):
        return self.lab.plane.kubectl("-n", self.namespace, *arguments)

    def move(self, pod):
        """As a drain does."""
        self.kubectl("cordon", pod["spec"]["nodeName"])
        self.kubectl("delete", "pod", name_of(pod), "--wait=false")

    def power_off(self, node):
        """Returns once the node has its NoExecute taint."""
        self.statuses.dead.add(node.name)
        wait_for(lambda: any(each["effect"] == "NoExecute" for each in dig(node.read(), "spec", "taints") or ()))

    def attachments(self):
        return [each for each in self.lab.api.items(VOLUME_ATTACHMENTS) if each["spec"]["attacher"] == self.driver]

    def cli(self, *arguments, later=LATER, **options):
        return self.lab.cli(*arguments, env=with_clock_off(later), **options).stdout

    def findings(self, later=LATER):
        """By subject, what `audit` says of this cloud's pods, workloads and attachments, less the leftovers."""
        report = json.loads(self.cli("audit", "-o", "json", later=later))
        items = [each | {"isProblem": part == "problems"} for part in ("problems", "warnings") for each in report[part]]
        own = (each for each in items if each["driver"] == self.driver or f"/{self.namespace}/" in each["subject"])
        return {each["subject"]: each for each in own if "heldBy" in each}

    def finding(self, pod, kind, later=LATER):
        """Waits until `audit` and `explain pod` say the same of the pod, under that kind."""
        subject = f"pod/{self.namespace}/{name_of(pod)}"

        def kinds_and_agreement():
            found.clear()
            found.update(self.findings(later).get(subject, {"kind": None}))
            answer = json.loads(self.cli("explain", subject, "-o", "json", later=later))
            answer["message"] = f"{answer['cause']}. {answer['advice']}"
            differences = [
                key for key in ("message", "commands", "heldBy", "endsByItself") if answer[key] != found.get(key)
            ]
            return found["kind"], answer["kind"], differences

        found = {}
        wait_for(kinds_and_agreement, (kind, kind, []), interval=0.5)
        return found

    def remedy(self, subject, later=LATER):
        """The commands that the text of `audit` prints in the worst entry of that subject, which is a pattern."""
        entries = self.cli("audit", "-o", "wide", later=later).split("\n\n")
        entry = next(each for each in entries if _names(each, subject))
        commands = re.findall(r"^ +(kubectl .*)$", entry, re.MULTILINE)
        assert len(commands) == entry.count("kubectl ") > 0, entry
        return commands

    def paste(self, commands):
        for command in commands:
            self.lab.paste(command)

    def run_remedy(self, subject, later=LATER):
        self.paste(self.remedy(subject, later))

    def recovers(self, name, *nodes, timeout=120):
        """Waits until the workload has one running pod on each of the nodes and no other, and no pod is reported."""
        wait_for(
            lambda: sorted(self.places(name), key=str),
            sorted((node.name, "Running") for node in nodes),
            timeout=timeout,
        )
        wait_for(lambda: [subject for subject in self.findings() if subject.startswith("pod/")], [], timeout=timeout)
