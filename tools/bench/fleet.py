"""What one edit makes many agents write."""

import json
import threading
import time

from nodeagent.agent.cluster import AgentOptions
from nodeagent.agent.loop import Agent
from nodeagent.base.names import EBS
from nodeagent.kube.api import Api
from tests.lab.control_plane import MUTABLE
from tests.lab.lab import Lab, plane_with_chart
from tests.lab.waiting import wait_for
from tools.bench import report


def one_edit():
    """Counts the writes, in the API server's audit log, after an edit that changes the limits of 20 nodes of 200.

    The 200 agents' loops run as threads of this process. Dry runs and Events count as writes.
    """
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
