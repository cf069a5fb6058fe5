"""One agent: how soon it acts, and what it costs.

The node is a simulated EC2 machine with 30 devices. All drivers and signatures are loaded, and the chart's admission
policies are on.
"""

import contextlib
import statistics
import sys
import time
from collections import Counter

import psutil

from nodeagent.base.names import EBS
from nodeagent.host.events import SHORTEST_PAUSE
from nodeagent.kube.api import CSI_NODES, in_namespace
from nodeagent.limits.csinode import entries_of
from tests.lab import sandbox
from tests.lab.control_plane import MUTABLE
from tests.lab.hosts import kernel_events
from tests.lab.in_pod import program_in_pod
from tests.lab.lab import Lab, plane_with_chart
from tests.lab.process import run
from tests.lab.waiting import wait_for
from tools.bench import MIB, NORMAL_RESCAN, median_and_p95, report, timed

SAMPLES = 100
IDLE_MINUTES = 6
MEMORY_TARGET_MIB = 40


@contextlib.contextmanager
def _lab_with_holder():
    with plane_with_chart(MUTABLE) as plane, Lab(plane) as lab:
        lab.add_policy_holder()
        yield lab


def _busy_node(lab):
    """30 devices: 5 interfaces, the root, and 24 volumes of pods."""
    node = lab.ec2_node("m7i.large", interfaces=5)
    node.add_driver(answer=40)
    handles = [f"vol-0a{number:015x}" for number in range(24)]
    for handle in handles:
        node.host.add_ebs_disk(handle)
    node.list_volumes(EBS, attached=handles, in_use=handles)
    return node


class _Changes:
    """Times each change until a watch shows its count."""

    def __init__(self, node):
        self._node, api = node, node.lab.api
        self._rules = node.lab.set_rules({"driver": EBS, "reserve": 0})
        wait_for(node.count, 31)
        version = api.get(CSI_NODES)["metadata"]["resourceVersion"]
        self._events = api.stream(CSI_NODES, 30, watch="true", resourceVersion=version)
        self._disk = None

    def _until(self, count):
        next(event for event in self._events if entries_of(event["object"])[EBS].count == count)

    def override(self, number):
        reserve = 1 - number % 2
        path = in_namespace(self._rules["metadata"]["namespace"], "configmaps", "overrides")
        self._node.lab.api.patch(path, {"data": {"rules.yaml": f"rules: [{{driver: {EBS}, reserve: {reserve}}}]"}})
        self._until(31 - reserve)

    def device(self, number, send_event):
        host = self._node.host
        self._disk = host.unplug(self._disk) if self._disk else host.add_ebs_disk(f"vol-0b{number:015x}")
        return timed(lambda: (send_event(), self._until(30 if self._disk else 31)))


def _spaced(measure):
    """Far enough apart not to be one storm of events."""
    return [time.sleep(1.5 * SHORTEST_PAUSE) or measure(number) for number in range(SAMPLES)]


def latency():
    """The time from a rule's edit, or from a device event, until a watch shows the new count in the CSINode.

    Each figure is of SAMPLES changes, spaced so that the agent takes each alone. The device event is a real one, from a
    loop device. The baselines are a bare PATCH of a CSINode, and a real kubelet's own refresh, which kubelet_refresh.py
    times.
    """
    with _lab_with_holder() as lab:
        node, bare = _busy_node(lab), lab.node()
        patches = _spaced(lambda n: timed(lab.api.patch, bare.csinode_path, {"metadata": {"labels": {"n": str(n)}}}))
        node.start_agent(NORMAL_RESCAN)
        changes = _Changes(node)
        samples = {"override": _spaced(lambda number: timed(changes.override, number))}
        with kernel_events(lab.folder) as send_event:
            samples["device event"] = _spaced(lambda number: changes.device(number, send_event))
    refreshes = run(sys.executable, "-m", sandbox.__name__, "-m", "tools.bench.kubelet_refresh").stdout.split()
    kubelet = 1000 * statistics.median(map(float, refreshes))

    base, base_p95 = median_and_p95(patches)
    report("one bare PATCH", f"median {base:.1f} ms, p95 {base_p95:.1f} ms")
    for name, seconds in samples.items():
        median, p95 = median_and_p95(seconds)
        figures = f"median {median:.1f} ms ({median / base:.1f}x), p95 {p95:.1f} ms ({p95 / base:.1f}x)"
        report(f"{name} to count", figures, median <= 6.1 * base and p95 <= 20 * base)
        # Out of reach while a dry run checks the holder before each change.
        report(f"{name} to count, against the aim of three PATCHes", f"{median / base:.1f}x", median <= 3 * base)
        sooner = kubelet / median
        report(f"{name} against the kubelet's refresh", f"{sooner:.0f}x sooner than {kubelet:.0f} ms", sooner >= 50)


def memory():
    """The resident memory of an agent that finds its cluster as a pod does.

    A rule changes the limit 1,000 times. After every tenth change the agent is scraped, and its memory is read.
    """
    with _lab_with_holder() as lab:
        node = _busy_node(lab)
        program = program_in_pod(lab.plane, lab.folder / "account", node.new_token())
        agent = node.start_agent(NORMAL_RESCAN, program=program)
        changes, sizes = _Changes(node), {}
        for number in range(1000):
            changes.override(number)
            if number % 10 == 9:
                agent.get("/metrics")
                sizes[number + 1] = psutil.Process(agent.popen.pid).memory_info().rss / MIB
    figures = ", ".join(f"{sizes[count]:.1f} MiB after {count}" for count in (100, 500, 1000))
    is_met = sizes[1000] <= MEMORY_TARGET_MIB and sizes[1000] - sizes[500] < 1
    report("resident memory in a pod", f"{figures} changes", is_met)


def idle():
    """The CPU time, requests and writes of two agents on whose nodes nothing changes.

    The figures for a minute are means of IDLE_MINUTES. One agent gets four probes and scrapes a minute, as the chart
    sets them, and the other gets none.
    """
    with _lab_with_holder() as lab:
        agents = {name: _busy_node(lab).start_agent(NORMAL_RESCAN) for name in ("idle", "idle, probed and scraped")}
        time.sleep(5)

        def totals(agent):
            cpu = time.clock_gettime(((~agent.popen.pid) << 3) | 2)  # That process's CPU clock.
            return Counter(cpu=1000 * cpu, requests=len(agent.requests()), writes=len(agent.writes()))

        before = {name: totals(agent) for name, agent in agents.items()}
        for path in ["/readyz", "/healthz", "/readyz", "/metrics"] * IDLE_MINUTES:  # At the chart's rates.
            time.sleep(15)
            agents["idle, probed and scraped"].get(path)
        for name, agent in agents.items():
            spent = totals(agent) - before[name]
            cpu, requests = spent["cpu"] / IDLE_MINUTES, spent["requests"] / IDLE_MINUTES
            figures = f"{cpu:.1f} ms of CPU and {requests:.1f} requests a minute, {spent['writes']} writes"
            report(name, figures, cpu <= 20 and requests <= 2 and not spent["writes"])
