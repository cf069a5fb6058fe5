"""A source that fails keeps its last good input, the others still move the limit, and it recovers."""

import contextlib
import functools
import json
import re

import psutil
import pytest

from nodeagent.base.names import EBS, REPORT_ANNOTATION, STARTUP_TAINT
from tests.lab import faults
from tests.lab.history import History
from tests.lab.packages import install_drivers
from tests.lab.released import frozen
from tests.lab.waiting import wait_for

SOCKET = f"csi:{EBS}-reg.sock"
FORGERY = 'x\n2026-01-01 INFO forged\x1b[2J"} 1'
MOODY_DRIVER = """
import sys, time
from nodeagent.findings import Finding

class Driver:
    def inspect(self, node):
        mood = node.host_root / "mood"
        while mood.read_text() == "hangs":
            time.sleep(0.1)
        if mood.read_text() == "raises":
            raise RuntimeError(f"no luck at {time.time()}")
        if mood.read_text() == "exits":
            sys.exit(3)
        return [7] if mood.read_text() == "returns rubbish" else [Finding("ebs.csi.aws.com", 20)]
"""


def survive(node, agent, source, fault):
    """The source says 20, and a rule reserves one slot while it is failing."""
    wait_for(node.count, 20)
    with History(node) as history:
        with fault:
            wait_for(lambda: agent.metric("source_up", source=source), 0)
            node.lab.set_rules({"driver": EBS, "reserve": 1})
            wait_for(lambda: (node.limit(), node.count()), (19, 19))
            agent.wait_for_scans()
        wait_for(lambda: (agent.metric("source_up", source=source), node.report().get("problems")), (1, None))
    assert history.numbers == {20, 19}
    (event,) = node.events("SourceFailed")
    assert event.startswith(f"{source} failed (its last good data is still used)")
    return event


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (faults.stale, "nothing listens"),
        (functools.partial(faults.garbled, call="GetInfo"), "not a GetInfo reply"),
        (faults.misnamed, "not a valid CSI driver name"),
    ],
)
def test_a_csi_socket_that_fails(lab, fault, cause):
    node = lab.ec2_node()
    plugin = node.add_driver(answer=20)
    node.serve("gpu.example", kind="DRAPlugin")
    assert cause in survive(node, node.start_agent("--driver-timeout=3"), SOCKET, fault(plugin))
    assert [found["driver"] for found in node.report()["drivers"]] == [EBS]


@pytest.mark.parametrize(
    ("fault", "cause"), [(faults.hung, "did not respond within 1 s"), (faults.garbled, "not a NodeGetInfo reply")]
)
def test_a_call_for_a_hidden_answer_that_fails(lab, fault, cause):
    lab.add_policy_holder()
    lab.set_rules({"driver": EBS, "reserve": 1})
    node = lab.ec2_node()
    plugin = node.add_driver(answer=20)
    agent = node.start_agent("--driver-timeout=3")
    with History(node) as history:
        with fault(plugin):
            plugin.restart_registrar()
            wait_for(lambda: agent.metric("source_up", source=f"{SOCKET}/NodeGetInfo"), 0)
            lab.set_rules({"driver": EBS, "reserve": 2})
            wait_for(lambda: (node.limit(), node.count()), (18, 18))
            agent.wait_for_scans()
        assert plugin.calls["NodeGetInfo"] == 1
        plugin.restart_registrar()
        wait_for(lambda: (agent.metric("source_up", source="csi"), node.report().get("problems")), (1, None))
    assert history.numbers == {19, 18}
    assert any(cause in event for event in node.events("SourceFailed"))


def test_unreadable_sysfs(lab):
    node = lab.ec2_node(interfaces=7)
    node.add_driver()
    assert "OSError" in survive(node, node.start_agent(), "ebs", faults.unreadable_sysfs(node))


@pytest.mark.parametrize("folder", ["sys", "sys/class/nvme", "sys/bus/pci", "sys/class/dmi"])
def test_an_emptied_sysfs_is_a_failure_and_not_free_slots(lab, folder):
    node = lab.ec2_node(interfaces=4, disks=4)
    node.run_once()
    with faults.emptied(node, folder):
        node.run_once()
    assert node.limit() == 20
    assert "is sysfs" in node.report()["problems"]["ebs"]


def test_a_driver_need_not_guard_against_an_emptied_sysfs_and_its_devices_may_all_leave(lab):
    node, key = lab.node(), "attachable-volumes-csi-disks.acme.example"
    node.host.write("sys/class/dmi/id", sys_vendor="Acme")
    node.host.write("sys/block/sda", size=1)
    disks = [node.host.write(f"sys/block/vd{letter}", serial=letter) for letter in "abc"]
    agent = node.start_agent(env=install_drivers(lab.folder, acme=frozen("acme_limits.py") + "Driver = AcmeDriver"))
    with faults.emptied(node, "sys/block"):
        wait_for(lambda: "acme" in node.report().get("problems", ()))
        assert (node.limit(key), agent.metric("source_up", source="override")) == (13, 1)
    for disk in disks:
        node.host.unplug(disk)
    wait_for(lambda: (node.limit(key), node.report().get("problems")), (16, None))


def test_the_log_level_reaches_drivers_and_not_libraries(lab):
    talkative = (
        "import logging\nclass Driver:\n    inspect = lambda *_: logging.getLogger(__name__).debug('here') or []"
    )
    env = install_drivers(lab.folder, talkative=talkative)
    node = lab.node()
    assert "DEBUG   here" not in node.run_once(env=env).stderr
    log = node.run_once("--log-level=debug", env=env).stderr
    assert "DEBUG   here" in log
    assert "HTTP/1.1" not in log


@pytest.mark.parametrize("mood", ["raises", "hangs", "exits", "returns rubbish"])
def test_a_third_party_driver_that_fails(lab, mood):
    node = lab.ec2_node()
    node.add_driver()

    def set_mood(text):
        (node.host.root / "draft").write_text(text)
        (node.host.root / "draft").replace(node.host.root / "mood")

    @contextlib.contextmanager
    def fault():
        set_mood(mood)
        yield
        threads = psutil.Process(agent.popen.pid).num_threads()
        agent.wait_for_scans(10)
        assert psutil.Process(agent.popen.pid).num_threads() < threads + 8
        set_mood("fine")

    set_mood("fine")
    agent = node.start_agent("--driver-timeout=3", env=install_drivers(lab.folder, moody=MOODY_DRIVER))
    survive(node, agent, "moody", fault())


def test_a_driver_that_cannot_be_imported_stops_no_other(lab):
    node = lab.ec2_node(interfaces=2)
    agent = node.start_agent(env=install_drivers(lab.folder, broken="import not_installed"))
    assert (node.limit(), agent.metric("source_up", source="broken")) == (25, 0)
    assert "failed to load: ModuleNotFoundError" in wait_for(lambda: node.events("SourceFailed"))[0]


IMPOSSIBLE_SETTING = {"driver": EBS, "field": "limit", "value": "max", "configMap": "a", "key": "b", "position": 1}
IMPOSSIBLE_INPUTS = {"override:overrides/rules.yaml": {"settings": [IMPOSSIBLE_SETTING]}}


@pytest.mark.parametrize(
    "text",
    [
        "{not json",
        '{"version": 2, "limits": []}',
        '{"version": 1, "drivers": 7}',
        pytest.param(
            json.dumps({"version": 1, "keys": [], "drivers": [], "inputs": IMPOSSIBLE_INPUTS}), id="limit: max"
        ),
    ],
)
def test_a_restart_under_an_unreadable_report_and_a_broken_rule_raises_nothing(lab, text):
    node = lab.ec2_node()
    node.add_driver()
    lab.set_rules({"driver": EBS, "limit": 20})
    node.run_once()
    lab.set_overrides({"rules.yaml": "rules: ["})
    lab.api.patch(node.path, {"metadata": {"annotations": {REPORT_ANNOTATION: text}}})
    with History(node) as history:
        agent = node.start_agent()
        assert (node.report()["version"], agent.metric("unreadable_reports_total")) == (1, 1)
        assert len(wait_for(lambda: node.events("ReportUnreadable"))) == 1
        agent.kill()
        for _ in range(7):
            node.host.add_interface()
        node.start_agent()
    assert history.numbers == {20, 19}
    lab.set_rules({"driver": EBS, "limit": 22})
    wait_for(node.limit, 22)


def test_an_agent_killed_after_any_write_and_restarted_under_a_broken_rule(lab):
    lab.add_policy_holder()
    node = lab.ec2_node()
    node.add_driver()
    lab.set_rules({"driver": EBS, "reserve": 2})
    node.run_once()
    lab.set_overrides({"rules.yaml": "rules:\n\t- driver: x"})
    for writes, limit in ((1, 23), (2, 22)):
        with History(node) as history:
            node.host.add_interface()
            node.run_until_killed(writes)
            node.run_once()
        assert history.numbers == {limit + 1, limit}
        assert (node.limit(), node.count(), node.pin()) == (limit, limit, str(limit))


def test_two_agents_on_one_node_agree_or_at_least_do_not_fight(lab):
    node = lab.ec2_node(interfaces=2)
    node.add_driver()
    old, new = node.start_agent(), node.start_agent()
    with History(node) as history:
        node.host.add_interface()
        wait_for(lambda: [agent.metric("slots", driver=EBS) for agent in (old, new)], [24, 24])
        wait_for(lambda: (node.limit(), node.count()), (24, 24))
    assert history.numbers == {25, 24}

    new.kill()
    other = node.start_agent("--instance-type=m5d.large")  # As a release with another table would.
    for agent in (old, other):
        agent.wait_for_scans(10)
    writes = len(other.writes())
    other.wait_for_scans(10)
    assert len(other.writes()) == writes < 60


def test_outside_text_stays_text(lab):
    node = lab.ec2_node()
    node.host.write("sys/class/dmi/id", product_name=FORGERY)
    node.host.add_ebs_disk(f"vol-{FORGERY}")
    node.serve("a.example", label='a\x1b[2J"\nb').garbage["GetInfo"] = b"\xff"
    lab.set_overrides({"rules": json.dumps({"rules": [{"driver": EBS, FORGERY: 1}]})})
    env = install_drivers(lab.folder, rude=f"raise RuntimeError({FORGERY!r})")
    agents = [node.start_agent(f"--log-format={kind}", "--log-level=debug", env=env) for kind in ("text", "json")]
    events = wait_for(lambda: len(found := node.events("SourceFailed")) >= 3 and found)
    assert agents[0].metric("source_up", source='csi:a\\x1b[2J"\\nb-reg.sock') == 0
    assert all(json.loads(line)["message"] for line in agents[1].log.splitlines())

    local = lab.cli("explain", "--local", f"--host-root={node.host.root}").stdout
    for text in (
        agents[0].log,
        "\n".join(events),
        lab.cli("explain", node.name).stdout,
        lab.cli("status").stdout,
        local,
    ):
        assert "forged" in text
        assert "\x1b" not in text
        assert "\n2026-01-01" not in text


@pytest.mark.parametrize("socket", ["registrar_socket", "endpoint_socket"])
def test_a_socket_out_of_sight_does_not_raise_the_count_above_the_drivers_answer(lab, socket):
    node = lab.ec2_node()
    getattr(node.add_driver(answer=20), socket).unlink()
    node.run_once()
    assert (node.limit(), node.count()) == (20, 20)
    shown = lab.cli("validate", "-", "--against-cluster", "-ojson", input=f"rules: [{{driver: {EBS}, reserve: 1}}]")
    assert [(change["before"], change["after"]) for change in json.loads(shown.stdout)["changes"]] == [(20, 19)]


def test_a_fall_that_reached_only_the_count_survives_a_restart_under_a_broken_rule(lab):
    node = lab.ec2_node()
    node.add_driver()
    lab.set_rules({"driver": EBS, "limit": 20})
    node.run_once()
    lab.set_rules({"driver": EBS, "limit": 10})
    node.run_until_killed(1)
    lab.set_overrides({"rules.yaml": "rules: ["})
    node.run_once()
    assert (node.limit(), node.count()) == (10, 10)
    assert "SourceFailing" in lab.cli("status", env={"POD_NAMESPACE": "default"}).stdout


def test_a_new_node_keeps_its_taint_while_a_rule_cannot_be_read(lab):
    node = lab.ec2_node(taints=[{"key": STARTUP_TAINT, "effect": "NoSchedule"}])
    node.add_driver()
    lab.set_overrides({"rules.yaml": "rules: ["})
    node.run_once()
    assert node.taints() == [STARTUP_TAINT]
    lab.set_rules({"driver": EBS, "limit": 10})
    node.run_once()
    assert (node.taints(), node.count()) == ([], 10)


@pytest.mark.parametrize("fault", [faults.unreadable_sysfs, functools.partial(faults.emptied, folder="sys")])
def test_a_new_node_keeps_its_taint_while_sysfs_cannot_be_read(lab, fault):
    node = lab.ec2_node(interfaces=6, taints=[{"key": STARTUP_TAINT, "effect": "NoSchedule"}])
    node.add_driver()
    with fault(node):
        (node.host.root / "sys").mkdir(exist_ok=True)
        node.run_once()
        assert (node.taints(), node.count()) == ([STARTUP_TAINT], 26)
        node.run_once("--startup-timeout=0")
    assert node.taints() == []
    assert re.search(r"still waiting for .*ebs", node.events("StartupTimedOut")[0])


def test_1500_keys_that_match_one_node_are_published_and_survive_a_restart_broken(lab):
    node = lab.ec2_node()
    node.add_driver()
    keys = {
        f"rules-of-team-{number:04}.yaml": f"rules: [{{driver: {EBS}, reserve: {number % 7}}}]"
        for number in range(1500)
    }
    lab.set_overrides(keys)
    node.run_once()
    assert (node.limit(), node.count()) == (25, 25)
    lab.set_overrides(dict.fromkeys(keys, "rules: ["))
    node.host.add_interface()
    node.run_once()
    assert (node.limit(), node.count()) == (24, 24)
    assert len(node.read()["metadata"]["annotations"][REPORT_ANNOTATION]) <= 128 * 1024
