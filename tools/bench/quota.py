"""What the slot quota adds to the creation of a pod, and the controller's memory."""

import time

import psutil

from nodeagent.kube.api import NAMESPACES
from tests.lab.controller import Controller
from tests.lab.quota import SLOTS, Team, running_controller
from tests.lab.waiting import wait_for
from tests.lab.webhook import add_webhook
from tests.lab.workloads import pod_object
from tools.bench import MIB, create_all, median_and_p95, report, timed
from tools.bench.scale import lab_and_model
from tools.bench.workloads import workloads_on

SAMPLES = 60
MOST_MIB = 293


def _medians(lab, pods):
    """Of a namespace with that many pods under a slot quota, and of one behind an allow-all webhook."""
    guarded, baseline = Team(lab), Team(lab)
    create_all(lab.api, (pod_object(guarded.namespace, f"pod-{n}", [f"data-{n}"]) for n in range(pods)))
    guarded.set_quota({SLOTS: 9999})
    wait_for(guarded.used, str(pods).replace("000", "k") if pods % 1000 == 0 else str(pods))
    add_webhook(lab, baseline, delay=0)
    samples = {guarded: [], baseline: []}
    for _ in range(SAMPLES):
        for team, seconds in samples.items():
            pod = pod_object(team.namespace, lab.unique("new"), [team.claim()])
            time.sleep(0.1)
            seconds.append(timed(lab.api.create, team.pods_path, pod))
    return [median_and_p95(seconds)[0] for seconds in samples.values()]


def lone_create():
    """The time to create one pod under a slot quota, in a namespace of 500 pods and in one of 5,000.

    The baseline is a namespace behind a webhook that allows all. The two take turns, a tenth of a second apart, and
    each figure is a median of SAMPLES. The scheduler is stopped.
    """
    with running_controller(flags=()) as controller:
        lab, ratios = controller.lab, []
        lab.controller = controller
        lab.plane.processes["kube-scheduler"].kill()
        for pods in (500, 5000):
            cost, base = _medians(lab, pods)
            figures = f"median {cost:.1f} ms; through an allow-all webhook {base:.1f} ms ({cost / base:.1f}x)"
            report(f"a lone pod create among {pods} in its namespace", figures, cost <= 3 * base)
            ratios.append(cost / base)
    report("the same with ten times the pods", f"{ratios[1] / ratios[0]:.2f}x", ratios[1] <= 1.25 * ratios[0])


def memory():
    """The highest resident memory of one replica with quota and rescue, at 2,000 nodes and 20,000 pods.

    The replica is scraped, and its memory read, every five seconds for a minute. Every pod has a volume, requests and
    anti-affinity, and is under one slot quota. No attach is answered, so that rescue keeps reading the fleet.
    """
    with lab_and_model() as (lab, model):
        create_all(lab.api, workloads_on(model, 0, 2000, with_stateless=False))
        values = {"quota": {"enabled": True}, "rescue": {"enabled": True}}
        controller = Controller(lab, values, ["--quota", "--rescue"])
        (replica,) = controller.start().replicas
        metadata = {"name": "slots", "namespace": "default"}
        lab.create("v1", "ResourceQuota", metadata, spec={"hard": {SLOTS: 99999}})
        wait_for(lambda: lab.api.get(f"{NAMESPACES}/default/resourcequotas/slots")["status"].get("used"))
        process, sizes = psutil.Process(replica.popen.pid), []
        for _ in range(12):
            scrape = timed(replica.get, "/metrics")
            sizes.append(process.memory_info().rss / MIB)
            time.sleep(5)
    figures = f"at most {max(sizes):.0f} MiB; a scrape takes {scrape:.1f} s"
    report("the controller at 2,000 nodes and 20,000 pods", figures, max(sizes) <= MOST_MIB)
