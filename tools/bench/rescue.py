"""How soon a stuck pod is replaced, beside the kubelet's own remedy, and what rescue costs the controller."""

import itertools
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from nodeagent.base.objects import name_of, timestamp
from nodeagent.base.quantities import quantity
from nodeagent.kube.api import VOLUME_ATTACHMENTS, in_namespace
from tests.lab import sandbox
from tests.lab.controller import Controller
from tests.lab.process import run
from tests.lab.waiting import repeating, wait_for
from tools.bench import create_all, report
from tools.bench.scale import copies_of, lab_and_model

SLOWEST_MEDIAN = 9.4
SCRAPE_SECONDS, SCRAPES = 30, 4


def stuck_pods():
    """The time from the cloud's first refusal until the replacement pod has a node, beside a real kubelet.

    stuck_pod.py plays the rounds, for a StatefulSet and for a ReplicaSet, with rescue's default settings. The agent
    learns of a pending attach from the kubelet's status updates, so each pod comes at a random moment between two
    updates. The far rounds have a distant API server and slow cloud calls, and leave out the time that the first
    refusal takes. The baseline is one round with no agent and no rescue, in which the kubelet fails the pod.
    """
    measured = json.loads(
        run(sys.executable, "-m", sandbox.__name__, "-m", "tools.bench.stuck_pod", timeout=2400).stdout
    )
    kubelet = measured["kubelet"]
    report("first refusal to replacement bound, by the kubelet alone", f"{kubelet:.0f} s")
    for kind, seconds in measured["near"].items():
        is_met = statistics.median(seconds) <= SLOWEST_MEDIAN and max(seconds) <= min(30, kubelet / 4)
        report(f"the same with rescue, for a {kind}", _beside(kubelet, seconds), is_met)
    for kind, seconds in measured["far"].items():
        report(f"for a {kind}, with the API server 50 ms away and calls of 5 s", _beside(kubelet, seconds))


def _beside(kubelet, seconds):
    median, slowest = statistics.median(seconds), max(seconds)
    return f"median {median:.1f} s ({kubelet / median:.1f}x sooner), slowest {slowest:.1f} s ({kubelet / slowest:.1f}x)"


def controller_cpu():
    """The CPU of the leader with rescue on, at 1,000 nodes and 10,000 pods, of which two change every second.

    It is measured while every attach works, and again while one pod is stuck. Each figure is a mean of two minutes,
    with a scrape every SCRAPE_SECONDS.
    """
    with lab_and_model() as (lab, model):
        create_all(lab.api, copies_of(model, 0, 1000))
        paths = [f"{VOLUME_ATTACHMENTS}/{name_of(item)}/status" for item in lab.api.items(VOLUME_ATTACHMENTS)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda path: lab.api.patch(path, {"status": {"attached": True}}) and None, paths))
        controller = Controller(lab, {"rescue": {"enabled": True}}, ["--rescue"]).start()
        leader, numbers = controller.leader(), itertools.count()

        def change_a_pod():
            number = next(numbers)
            path = in_namespace("default", "pods", f"copy-{number % 1000}-0/status")
            lab.api.patch(path, {"status": {"phase": "Running", "message": str(number)}})

        with repeating(change_a_pod, interval=0.5):
            report("the controller's CPU while every attach works", f"{_millicores(leader):.0f}m")
            error = {"message": "AttachmentLimitExceeded", "time": timestamp()}
            lab.api.patch(paths[0], {"status": {"attached": False, "attachError": error}})
            wait_for(lambda: leader.metric("rescue_pods_left_alone", reason="NoOwner"), 1, interval=2)
            used = _millicores(leader)
    (deployment,) = (item for item in controller.items if item["kind"] == "Deployment")
    request = 1000 * quantity(deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"])
    report("with one stuck pod", f"{used:.0f}m, of a request of {request:.0f}m", used <= request)


def _millicores(replica):
    """Scrapes included."""
    process, started = psutil.Process(replica.popen.pid), time.monotonic()
    before = sum(process.cpu_times()[:2])
    for _ in range(SCRAPES):
        replica.get("/metrics")
        time.sleep(SCRAPE_SECONDS)
    return 1000 * (sum(process.cpu_times()[:2]) - before) / (time.monotonic() - started)
