"""How the commands that read a whole fleet scale, and that an agent does not notice its size."""

import contextlib
import json
import random
import re
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from nodeagent.base.names import EBS, HOSTNAME_LABEL, REPORT_ANNOTATION, ZONE_LABEL
from nodeagent.kube.api import VOLUME_ATTACHMENTS, in_namespace
from nodeagent.kube.kinds import OBJECT_KINDS
from nodeagent.limits.volume_attachment import attachment_name
from tests.lab import binaries
from tests.lab.chart import NAMESPACE
from tests.lab.control_plane import MUTABLE, WITH_CURRENT_CACHE
from tests.lab.lab import Lab, plane_with_chart
from tests.lab.pod_specs import away_from, container, requiring, spread_of
from tests.lab.process import VOLUME_LIMITS, run
from tests.lab.proxy import Proxy
from tests.lab.random_manifests import claim, storage_class, workload
from tests.lab.waiting import wait_for
from tests.lab.workloads import claim_object, pod_object, volume_object
from tools.bench import create_all, download, report

PODS_A_NODE, PODS_A_NAMESPACE = 10, 50
RUNS = 7  # The API server collects its garbage during some, which can double their time.
KINDS = "nodes,csinodes,pods,persistentvolumeclaims,persistentvolumes,storageclasses,volumeattachments"
# The pods are made with their nodeName, which `fit` doubts where they have an owner.
FIT = ["fit", "--allow-uncertain"]
COMMANDS = {"status": ["status"], "audit": ["audit"], "fit": [*FIT, "--drain", "--selector=pool=0"]}
NEW_WORKLOADS, NEW_REPLICAS = 100, 5
MOST_FOR_MANIFESTS, MOST_FOR_NEW_NODES = 1.3, 4  # Times the time of status.
MOST_HELP_CPU, MOST_OF_STATUS, MOST_GROWTH = 0.35, 0.5, 11


class Target(NamedTuple):
    least_lead: float  # Over kubectl.
    most_mib: int
    most_lag: float | None = None  # Behind the download.


TARGETS = {"status": Target(least_lead=18, most_mib=202, most_lag=2.5)}


def copies_of(model, first, last, variables=0):
    """Nodes like the model, in three zones and ten pools, each with its pods, claims, volumes and attachments."""
    node, csinode = model.read(), model.csinode()
    root_disk = re.search(r"vol-\w+", node["metadata"]["annotations"][REPORT_ANNOTATION])[0]
    env = [{"name": f"SETTING_{number}", "value": f"value-{number:016}"} for number in range(variables)]
    for number in range(first, last):
        name, labels = f"copy-{number}", {ZONE_LABEL: f"zone-{number % 3}", "pool": str(number % 10)}
        labels[HOSTNAME_LABEL] = name
        for item in (node, csinode):
            metadata = {"name": name, "labels": labels, "annotations": item["metadata"].get("annotations")}
            own = json.loads(json.dumps(metadata).replace(root_disk, f"vol-{number:017x}"))  # No two reports are alike.
            yield item | {"metadata": own}
        for disk in (f"{name}-{number}" for number in range(PODS_A_NODE)):
            yield from _pod_with_a_volume("default", disk, name, labels[ZONE_LABEL], env)


def _pod_with_a_volume(namespace, disk, node, zone, env=()):
    topology = {"nodeAffinity": {"required": requiring(ZONE_LABEL, "In", zone)}}
    yield volume_object(disk, {"csi": {"driver": EBS, "volumeHandle": disk}} | topology)
    yield claim_object(namespace, disk, disk)
    containers = [{"name": "main", "image": "none", "env": env}]
    yield pod_object(namespace, disk, [disk], nodeName=node, containers=containers)
    spec = {"attacher": EBS, "nodeName": node, "source": {"persistentVolumeName": disk}}
    metadata = {"name": attachment_name(disk, EBS, node)}
    yield {"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": metadata, "spec": spec}


def _agent_traffic(lab):
    """Of a start and one change."""
    node = lab.ec2_node(interfaces=2)
    node.add_driver()
    with Proxy([lab.plane.port]) as proxy:
        kubeconfig = lab.plane.write_kubeconfig(lab.folder / "proxied", node.new_token(), proxy.port)
        agent = node.start_agent(kubeconfig=kubeconfig)
        wait_for(lambda: len(node.events("LimitChanged")), 1)
        node.host.add_interface()
        wait_for(lambda: len(node.events("LimitChanged")), 2)
        agent.kill()
        return len(agent.requests()), proxy.bytes


def cost_of(*command):
    """Seconds, and the peak in MiB."""
    started = time.monotonic()
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:  # Its rusage would include this process's own memory.
            marks = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max([peak, *map(int, marks)])
            time.sleep(0.02)
    assert process.returncode == 0
    return time.monotonic() - started, peak / 1024


def _median_and_spread(seconds):
    return f"{statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"


def beside_baselines(lab, size, targets=None, arguments_by_name=COMMANDS):
    """Returns each command's seconds. `targets` has the Target of some commands.

    There are two baselines: kubectl gets the nodes, pods and storage objects as JSON, once, and download.py fetches the
    lists and discards them. The commands and the download each run RUNS times, in a shuffled order. A time is the
    median, and the memory is the highest peak. `make bench` compiles the bytecode first.
    """
    config, cache = f"--kubeconfig={lab.plane.kubeconfig}", f"--cache-dir={lab.folder}"
    kubectl, kubectl_peak = cost_of(binaries.program("kubectl"), "get", KINDS, "-A", "-ojson", config, cache)
    report(f"kubectl at {size}", f"{kubectl:.1f} s, {kubectl_peak:.0f} MiB")

    paths = (kind.path.format(NAMESPACE) for kind in OBJECT_KINDS if not kind.is_optional)  # Those are not installed.
    commands = {name: [VOLUME_LIMITS, *arguments, config] for name, arguments in arguments_by_name.items()}
    commands["download"] = [sys.executable, "-P", download.__file__, lab.plane.kubeconfig, *paths]
    costs = {name: [] for name in commands}
    for name in random.Random(0).sample(list(commands) * RUNS, len(commands) * RUNS):
        costs[name].append(cost_of(*commands[name]))
    downloads = [seconds for seconds, _ in costs.pop("download")]
    report(f"downloading the lists at {size}", _median_and_spread(downloads))

    times = {}
    for name, runs in costs.items():
        seconds, peaks = zip(*runs, strict=True)
        times[name], target = statistics.median(seconds), (targets or {}).get(name)
        lead, lag = kubectl / times[name], times[name] / statistics.median(downloads)
        figures = f"{_median_and_spread(seconds)}, {lead:.1f}x faster than kubectl, {max(peaks):.0f} MiB"
        report(f"{name} at {size}", figures, target and lead >= target.least_lead and max(peaks) <= target.most_mib)
        report(
            f"{name} against the download",
            f"{lag:.2f}x",
            lag <= target.most_lag if target and target.most_lag else None,
        )
    return times


def report_growth(small, large):
    for name in large:
        growth = large[name] / small[name]
        report(f"{name} at ten times the size", f"{growth:.1f}x the time", growth <= MOST_GROWTH)


def _hold_a_volume(lab):
    """Makes a pod whose volume a live pod has on another node, and returns its name."""
    disk = "copy-0-0"
    lab.api.patch(f"{VOLUME_ATTACHMENTS}/{attachment_name(disk, EBS, 'copy-0')}/status", {"status": {"attached": True}})
    lab.api.create(in_namespace("default", "pods"), pod_object("default", "waiting", [disk], nodeName="copy-1"))
    return "pod/default/waiting"


def _add_a_namespace(lab):
    """Makes a namespace whose pods are like those in `default`, each on another node, and returns its name."""
    name = lab.namespace("shop").namespace
    for number in range(0, 5000, 5000 // PODS_A_NAMESPACE):
        create_all(lab.api, _pod_with_a_volume(name, f"{name}-{number}", f"copy-{number}", f"zone-{number % 3}"))
    return name


def _beside_status(lab, what, *arguments, most=MOST_OF_STATUS):
    config = f"--kubeconfig={lab.plane.kubeconfig}"
    pairs = [
        (cost_of(VOLUME_LIMITS, *arguments, config), cost_of(VOLUME_LIMITS, "status", config)) for _ in range(RUNS)
    ]
    own, status = ([seconds for seconds, _ in costs] for costs in zip(*pairs, strict=True))
    share = statistics.median(own) / statistics.median(status)
    figures = f"{_median_and_spread(own)}, {share:.2f} of the time of status, {_median_and_spread(status)}"
    report(what, figures, share <= most)


def _explain_beside_status(lab, size, pod):
    wait_for(
        lambda: "VolumeHeldByPod" in run(VOLUME_LIMITS, "explain", pod, f"--kubeconfig={lab.plane.kubeconfig}").stdout
    )
    _beside_status(lab, f"explain pod at {size}", "explain", pod)


def fit_beside_status(lab, size):
    """The manifests are StatefulSets whose pods have a volume, requests, anti-affinity and spread."""
    lab.apply(storage_class("late", is_default=True))
    manifests = []
    for name in (f"new-{number}" for number in range(NEW_WORKLOADS)):
        spec = {"affinity": away_from(name), "topologySpreadConstraints": [spread_of(name)]}
        spec["containers"] = [container(cpu="1", memory="2Gi")]
        manifests.append(workload("StatefulSet", name, spec, [claim("data")], replicas=NEW_REPLICAS))
    path = lab.folder / "manifests.yaml"
    path.write_text(yaml.safe_dump_all(json.loads(json.dumps(manifests))))
    what = f"fit -f with {NEW_WORKLOADS * NEW_REPLICAS} new pods at {size}"
    _beside_status(lab, what, "fit", "-f", path, "-ndefault", most=MOST_FOR_MANIFESTS)
    whole_zone = (*FIT, "--drain", f"--selector={ZONE_LABEL}=zone-0", "--add-like=copy-0")
    _beside_status(lab, f"fit --add-like for a zone at {size}", *whole_zone, most=MOST_FOR_NEW_NODES)


def help_cpu():
    """The CPU time of `--help` and of `status --help`, each as a median of RUNS runs."""

    def cpu_of(*arguments):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        run(VOLUME_LIMITS, *arguments)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    whole, one = (statistics.median(cpu_of(*words, "--help") for _ in range(RUNS)) for words in ([], ["status"]))
    report("CPU of --help", f"{whole:.2f} s", whole <= MOST_HELP_CPU)
    report("CPU of status --help", f"{one:.2f} s")


@contextlib.contextmanager
def lab_and_model():
    with plane_with_chart(MUTABLE, etcd_flags=WITH_CURRENT_CACHE) as plane, Lab(plane) as lab:
        plane.processes["kube-scheduler"].kill()
        model = lab.ec2_node(interfaces=2)
        model.add_driver()
        model.run_once()
        yield lab, model


def many_nodes():
    """The commands at 500 and at 5,000 nodes, and one agent's traffic at 10 and at 5,000.

    Each node has a report of its own and ten pods, and each pod has a claim, a volume and a VolumeAttachment. No
    attacher runs, so the commands must find out why each pod waits. `fit --drain` drains a tenth of the nodes.
    `beside_baselines` says how these are timed.

    At 5,000 nodes, four more commands each take turns with `status`, for medians of RUNS runs: `fit -f`, `fit
    --add-like` for one zone of three, `explain pod` for a pod whose volume another node's pod holds, and `status -n`
    for a namespace with one pod on each of PODS_A_NAMESPACE nodes.

    The agent's traffic is that of its start and of one new network interface. A proxy counts the bytes.
    """
    with lab_and_model() as (lab, model):
        create_all(lab.api, copies_of(model, 0, 10))
        few = _agent_traffic(lab)
        create_all(lab.api, copies_of(model, 10, 500))
        small = beside_baselines(lab, "500 nodes")
        create_all(lab.api, copies_of(model, 500, 5000))
        large = beside_baselines(lab, "5,000 nodes", TARGETS)
        report_growth(small, large)
        fit_beside_status(lab, "5,000 nodes")
        _explain_beside_status(lab, "5,000 nodes", _hold_a_volume(lab))
        what = f"status -n for {PODS_A_NAMESPACE} pods at 5,000 nodes"
        _beside_status(lab, what, "status", "-n", _add_a_namespace(lab))
        many = _agent_traffic(lab)
    figures = f"{few[0]} requests and {few[1]} bytes at 10 nodes; {many[0]} and {many[1]} at 5000"
    report("one agent's start and one change", figures, many[0] == few[0] and abs(many[1] / few[1] - 1) < 0.1)


def large_pods():
    """The commands at 1,000 nodes, as in `many_nodes`, with pods that a long environment makes large."""
    with lab_and_model() as (lab, model):
        create_all(lab.api, copies_of(model, 0, 1000, variables=62))
        size = len(lab.plane.kubectl("get", "--raw=/api/v1/namespaces/default/pods/copy-0-0").stdout)
        beside_baselines(lab, f"1,000 nodes, with pods of {size / 1000:.1f} KB", TARGETS)
