"""Many nodes: what one agent asks for, what one edit writes, and how `status` scales."""

import json
import re
import subprocess
import threading
import time
from pathlib import Path

from nodeagent.agent.loop import Agent
from nodeagent.agent.options import AgentOptions
from nodeagent.base.names import EBS
from nodeagent.kube.api import Api
from nodeagent.limits.attachments import attachment_name
from tests.lab import binaries
from tests.lab.bench import create_all, report
from tests.lab.control_plane import MUTABLE
from tests.lab.lab import Lab, plane_with_chart
from tests.lab.process import VOLUME_LIMITS
from tests.lab.proxy import Proxy
from tests.lab.waiting import wait_for
from tests.lab.workloads import claim_object, pod_object, volume_object

PODS_A_NODE = 10
KINDS = "nodes,csinodes,pods,persistentvolumeclaims,persistentvolumes,storageclasses,volumeattachments"


def one_edit():
    with plane_with_chart(MUTABLE) as plane, Lab(plane) as lab:
        nodes = [lab.ec2_node(labels={"pool": "db" if number < 20 else "web"}) for number in range(200)]
        kept = {"driver": EBS, "reserve": 1}
        lab.set_rules(kept)
        agents = []
        for node in nodes:
            node.set_entry(EBS, 26)
            agents.append(Agent(Api(str(node.kubeconfig)), AgentOptions(node.name, host_root=node.host.root)))
            threading.Thread(target=agents[-1].run, daemon=True).start()
            wait_for(lambda node=node: node.events("LimitChanged"))

        offset, started = (plane.folder / "audit.log").stat().st_size, time.monotonic()
        version = lab.set_rules({"driver": EBS, "nodeSelector": {"pool": "db"}, "limit": 9}, kept)["metadata"]
        wait_for(lambda: [node.count() for node in nodes[:20]], [9] * 20)
        took = time.monotonic() - started
        wait_for(lambda: all(a.cluster.config_maps.version >= int(version["resourceVersion"]) for a in agents))
        time.sleep(5)  # For any needless write to show.
        lines = (plane.folder / "audit.log").read_bytes()[offset:].splitlines()
        writes = [entry for entry in map(json.loads, lines) if entry["verb"] in ("patch", "create")]
        writers = {entry["user"]["extra"]["authentication.kubernetes.io/node-name"][0] for entry in writes}
        for agent in agents:
            agent.stop()
    figures = f"{len(writers)} nodes wrote, in {len(writes)} requests with dry runs and Events; done in {took:.1f} s"
    report("one edit that changes 20 of 200 nodes", figures, writers == {node.name for node in nodes[:20]})


def _copies_of(model, first, last):
    """Nodes like the model, each with its pods, claims, volumes and attachments."""
    node, csinode = model.read(), model.csinode()
    for name in (f"copy-{number}" for number in range(first, last)):
        for item in (node, csinode):
            yield item | {"metadata": {"name": name, "annotations": item["metadata"].get("annotations")}}
        for disk in (f"{name}-{number}" for number in range(PODS_A_NODE)):
            yield volume_object(disk, {"csi": {"driver": EBS, "volumeHandle": disk}})
            yield claim_object("default", disk, disk)
            yield pod_object("default", disk, [disk], nodeName=name)
            spec = {"attacher": EBS, "nodeName": name, "source": {"persistentVolumeName": disk}}
            metadata = {"name": attachment_name(disk, EBS, name)}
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


def _cost(*command):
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


def scale():
    with plane_with_chart(MUTABLE) as plane, Lab(plane) as lab:
        plane.processes["kube-scheduler"].kill()
        model = lab.ec2_node(interfaces=2)
        model.add_driver()
        model.run_once()
        create_all(lab.api, _copies_of(model, 0, 10))
        few = _agent_traffic(lab)
        times = []
        for first, count in ((10, 500), (500, 5000)):
            create_all(lab.api, _copies_of(model, first, count))
            config = f"--kubeconfig={plane.kubeconfig}"
            seconds, peak = _cost(VOLUME_LIMITS, "status", config)
            cache = f"--cache-dir={lab.folder}"
            base, base_peak = _cost(binaries.program("kubectl"), "get", KINDS, "-A", "-ojson", config, cache)
            figures = f"{seconds:.1f} s, {peak:.0f} MiB; kubectl {base:.1f} s, {base_peak:.0f} MiB"
            report(f"status at {count} nodes and {count * PODS_A_NODE} pods", figures, seconds <= base and peak <= 300)
            times.append(seconds)
        report("status at ten times the size", f"{times[1] / times[0]:.1f}x the time", times[1] <= 11 * times[0])
        many = _agent_traffic(lab)
    figures = f"{few[0]} requests and {few[1]} bytes at 10 nodes; {many[0]} and {many[1]} at 5000"
    report("one agent's start and one change", figures, many[0] == few[0] and abs(many[1] / few[1] - 1) < 0.1)
