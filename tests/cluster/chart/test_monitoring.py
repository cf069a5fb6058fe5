"""A real Prometheus scrapes the agent and the controller."""

import contextlib
import json
import re

import urllib3

from nodeagent.base.names import EBS, ZONE_LABEL
from nodeagent.kube.installed import controller_lease
from tests.lab.attaching import Cloud
from tests.lab.chart import CHART, NAMESPACE
from tests.lab.controller import Controller
from tests.lab.needs import need_program
from tests.lab.process import Process, free_port, run
from tests.lab.quota import SLOTS, Team
from tests.lab.waiting import wait_for


def start_prometheus(lab, agent, node, controller):
    """Returns a function that runs a query."""
    targets = {
        "volume-limits": {"targets": [f"127.0.0.1:{agent.port}"], "labels": {"node": node.name}},
        "volume-limits-controller": {"targets": [f"127.0.0.1:{controller.metrics_port}"]},
    }
    jobs = [{"job_name": name, "scrape_interval": "2s", "static_configs": [each]} for name, each in targets.items()]
    (lab.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": jobs}))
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


def test_the_metrics_pass_promtool_and_every_dashboard_query_has_data(own_lab):
    lab, values = own_lab, {"quota": {"enabled": True}, "rescue": {"enabled": True}}
    lab.plane.start_controller_manager("resourcequota")
    (controller,) = Controller(lab, values, ["--quota", "--rescue", "--pool-label=team"]).start().replicas
    node = lab.ec2_node(interfaces=3, labels={ZONE_LABEL: "a", "team": "db"})
    node.add_driver()
    node.add_driver("files.example", answer=4, attachRequired=False)
    agent = node.start_agent()
    team = Team(lab)
    team.set_quota({SLOTS: 26})
    team.pod([team.claim()], nodeName=node.name)
    team.pod([team.claim() for _ in range(24)])
    assert "exceeded quota" in team.denial([team.claim(), team.claim()])

    query = start_prometheus(lab, agent, node, controller)
    for expression, amounts in {
        f'volume_limits_slots{{driver="{EBS}"}}': [24],
        f'volume_limits_fleet_usable_slots{{zone="a", driver="{EBS}"}}': [23],
        f'volume_limits_pool_slots{{pool="db", zone="a", driver="{EBS}"}}': [24],
        f'volume_limits_pool_free_slots{{pool="db", zone="a", driver="{EBS}"}}': [23],
        f'volume_limits_pool_spare_slots{{pool="db", zone="a", driver="{EBS}"}}': [-1],
        f'volume_limits_fleet_pods_waiting{{zone="a", driver="{EBS}"}}': [1],
        f'volume_limits_fleet_pods_blocked{{kind="PodFitsNowhere", namespace="{team.namespace}"}}': [1],
        f'volume_limits_quota_used{{namespace="{team.namespace}"}}': [25],
        'volume_limits_admissions_total{webhook="slots", result="allowed"}': [2],
        'volume_limits_admissions_total{webhook="slots", result="refused"}': [1],
    }.items():
        wait_for(lambda expression=expression: query(expression), amounts)
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    expressions = [re.sub(r"\$\w+", ".*", target["expr"]) for panel in panels for target in panel["targets"]]
    assert all("volume_limits_pool_" in expression for expression in expressions[:3])
    assert sorted(query(expressions[3])) == [4, 24]  # Free slots, by driver.
    wait_for(lambda: [expression for expression in expressions if not query(expression)], [])

    metrics = [served.get("/metrics").data.decode() for served in (agent, controller)]
    for text in metrics:
        run(need_program("promtool"), "check", "metrics", input=text)
    queries = "\n".join([(CHART / "files/alerts.yaml").read_text(), *expressions])
    queried = {name.removesuffix("_bucket") for name in re.findall(r"(?<!:)volume_limits_\w+", queries)}
    assert queried - set(re.findall(r"^# TYPE (\w+) ", "".join(metrics), re.MULTILINE)) == set()


def test_the_controller_counts_the_pods_that_a_learned_limit_holds_back(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    node = cloud.node(holds=2, answer=5)
    cloud.fill(node, 2)
    node.start_agent()
    cloud.bare_pod("refused", node)
    wait_for(lambda: node.count(cloud.driver), 2)
    lab.cleanup.callback(lab.api.delete, controller_lease(NAMESPACE))
    controller = Controller(lab, {"monitoring": {"fleetMetrics": True}}, ["--fleet-metrics"]).start().leader()

    def waiting_and_held():
        waiting = controller.metric("fleet_pods_waiting", zone="", driver=cloud.driver)
        return waiting, controller.metric("fleet_pods_held_back", node=node.name, driver=cloud.driver)

    cloud.pod([cloud.bound_claim() for _ in range(6)])
    wait_for(waiting_and_held, (1, None))
    cloud.pod([cloud.bound_claim()])
    wait_for(waiting_and_held, (2, 1))
