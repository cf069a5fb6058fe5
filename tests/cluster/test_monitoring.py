"""A real Prometheus scrapes the agent."""

import contextlib
import json
import re

import urllib3

from tests.lab.chart import CHART
from tests.lab.needs import need_program
from tests.lab.process import Process, free_port, run
from tests.lab.waiting import wait_for

# tests/cluster/test_rescue.py reads these.
OF_THE_CONTROLLER = {"volume_limits_unattached_slots_used", "volume_limits_rescue_pods_left_alone"}


def start_prometheus(lab, agent, node):
    """Returns a function that runs a query."""
    target = {"targets": [f"127.0.0.1:{agent.port}"], "labels": {"node": node.name}}
    job = {"job_name": "volume-limits", "scrape_interval": "500ms", "static_configs": [target]}
    (lab.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={lab.folder}/prometheus.yml", f"--storage.tsdb.path={lab.folder}/tsdb"]
    command = [need_program("prometheus"), *flags, f"--web.listen-address={address}"]
    lab.cleanup.callback(Process(command, lab.folder / "prometheus.log").kill)
    pool = lab.cleanup.enter_context(urllib3.PoolManager(retries=False))

    def query(expression):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            reply = pool.request("GET", f"http://{address}/api/v1/query", fields={"query": expression})
            return reply.status == 200 and [float(found["value"][1]) for found in reply.json()["data"]["result"]]

    return query


def test_the_metrics_pass_promtool_and_every_dashboard_query_has_data(lab):
    node = lab.ec2_node(interfaces=3)
    node.add_driver()
    agent = node.start_agent()
    metrics = agent.get("/metrics").data.decode()
    run(need_program("promtool"), "check", "metrics", input=metrics)
    for name in (
        set(re.findall(r"(?<!:)volume_limits_\w+", (CHART / "files/alerts.yaml").read_text())) - OF_THE_CONTROLLER
    ):
        assert f"\n{name}{{" in metrics

    query = start_prometheus(lab, agent, node)
    wait_for(lambda: query("volume_limits_slots"), [24])
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    expressions = [re.sub(r"\$\w+", ".*", target["expr"]) for panel in panels for target in panel["targets"]]
    assert query(expressions[0]) == [24]
    wait_for(lambda: [expression for expression in expressions if not query(expression)], [])
