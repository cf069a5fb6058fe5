"""What the slot request adds to the creation of a pod."""

import time

from tests.lab.control_plane import MUTABLE
from tests.lab.karpenter import Karpenter, slot_requests_of, start_controller, wait_for_requests
from tests.lab.lab import Lab, plane_with_chart
from tests.lab.quota import Team
from tests.lab.webhook import add_webhook
from tests.lab.workloads import pod_object
from tools.bench import median_and_p95, report, timed

SAMPLES = 100


def _calls(replica):
    return replica.metric("admissions_total", webhook="request-slots", result="allowed")


def _medians(lab, teams, claim_age):
    samples = {team: [] for team in teams}
    for _ in range(SAMPLES):
        for team, seconds in samples.items():
            time.sleep(0.1 - claim_age)
            pod = pod_object(team.namespace, lab.unique("new"), [team.claim()])
            time.sleep(claim_age)
            seconds.append(timed(lab.api.create, team.pods_path, pod))
    return [median_and_p95(seconds)[0] for seconds in samples.values()]


def pod_create():
    """The time to create a pod that gets a slot request, when its claim is there and right after its claim.

    The baseline is a namespace behind one mutating webhook that allows all, whereas a slot request takes three calls,
    so that it comes after every other webhook. The two namespaces take turns, and each figure is a median of SAMPLES.
    The scheduler is stopped. Last, pods with no volumes are created, and none may reach the webhook.
    """
    with plane_with_chart(MUTABLE) as plane, Lab(plane) as lab:
        karpenter, node, served, baseline = Karpenter(lab), lab.node(), Team(lab), Team(lab)
        node.add_driver()
        node.run_once("--slot-resource")
        selector = {"matchLabels": {"kubernetes.io/metadata.name": served.namespace}}
        lab.controller = start_controller(lab, namespaceSelector=selector)
        wait_for_requests(served)
        karpenter.is_running = False
        plane.processes["kube-scheduler"].kill()
        add_webhook(lab, baseline, delay=0, kind="MutatingWebhookConfiguration")

        for what, claim_age in (("whose claim is there", 0.1), ("right after its claim", 0)):
            cost, base = _medians(lab, (served, baseline), claim_age)
            figures = f"median {cost:.1f} ms; through an allow-all webhook {base:.1f} ms ({cost / base:.2f}x)"
            has_requests = all(slot_requests_of(pod) == [1] for pod in served.pods())
            report(f"a slot request for a pod {what}", figures, has_requests and cost <= 1.5 * base)

        (replica,) = lab.controller.replicas
        before = _calls(replica)
        for _ in range(SAMPLES):
            served.pod([{"emptyDir": {}}])
        calls = _calls(replica) - before
        report(f"calls of that webhook for {SAMPLES} pods with no volumes", f"{calls:g}", before > 0 and calls == 0)
