"""The agent learns from refusals, and `status` names what they leave stuck."""

import contextlib
import json
import time

import pytest

from nodeagent.base.names import EBS, FORGET_ANNOTATION, INSTANCE_TYPE_LABEL, REPORT_ANNOTATION, VSPHERE
from nodeagent.base.timing import in_background
from nodeagent.limits.learning import LearnedLimit
from nodeagent.limits.report import Report
from nodeagent.limits.report_format import encode_report
from tests.lab import chart
from tests.lab.attaching import Cloud
from tests.lab.history import History
from tests.lab.waiting import wait_for

AWS_FULL = "rpc error: code = Internal desc = AttachmentLimitExceeded: no more\x1b[2J " + "x" * 900


def problems(lab):
    shown = json.loads(lab.cli("status", "-ojson").stdout)
    return {problem["kind"]: problem for problem in shown["problems"]}


def test_a_refusal_becomes_the_limit_until_more_attach(attaching_lab):
    cloud = Cloud(attaching_lab, EBS)
    cloud.attacher.refusal = (None, AWS_FULL)
    node = cloud.node(holds=5, labels={INSTANCE_TYPE_LABEL: "x1.big"})
    cloud.fill(node, 5)
    agent = node.start_agent()
    cloud.workload("StatefulSet", "db", node)
    wait_for(lambda: (node.limit(), node.count(), node.reason()), (5, 5, "Enforced"))
    assert "refuses more than 5 volumes: rpc error" in wait_for(lambda: node.events("LimitLearned"))[0]
    assert agent.metric("learned_slots", driver=EBS) == 5
    assert agent.metric("attaches_failing", driver=EBS, cause="full") == 1
    assert "-251  learned: the cloud refused a volume with 5 attached" in attaching_lab.cli("explain", node.name).stdout

    named = problems(attaching_lab)
    assert (named["LimitLearned"]["rule"], "This limit is a guess" in named["LimitLearned"]["message"]) == (None, True)
    stuck = named["PodStuck"]["message"]
    assert ("no more\\x1b[2J" in stuck, "x" * 700 in stuck) == (True, False)
    assert stuck.endswith(
        f"The CSINode count keeps its replacement away: `kubectl delete pod -n {cloud.namespace} db-0`"
    )

    agent.kill()
    with History(node) as history:
        node.start_agent().wait_for_scans()
    assert history.numbers == {5}
    cloud.attacher.capacity[node.name] = 6
    wait_for(lambda: (node.count(), node.report().get("ceilings")), (256, None))


def test_forget_drops_the_ceilings_of_the_nodes_that_it_names(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    node, other = cloud.node(holds=2, labels={"pool": cloud.namespace}), cloud.node(labels={"pool": cloud.namespace})
    cloud.fill(node, 2)
    agent, refused = node.start_agent(), cloud.bare_pod("bare", node)
    wait_for(lambda: node.count(cloud.driver), 2)
    lab.delete(refused)
    wait_for(lambda: agent.metric("attaches_failing", driver=cloud.driver, cause="full"), 0)
    assert "no Node named 'nosuch'" in lab.cli("forget", node.name, "nosuch", check=False).stderr
    assert lab.cli("forget", check=False).returncode == 2

    agent.kill()
    unanswered = lab.cli("forget", node.name, "--timeout=0", check=False)
    assert (unanswered.returncode, "The request stays" in unanswered.stderr) == (1, True)
    with agent_starting_late(node):
        lines = lab.cli("forget", "-l", f"pool={cloud.namespace}").stdout.splitlines()
    assert sorted(lines) == sorted(
        [f"{node.name}: dropped the learned limit of 2 for {cloud.driver}", f"{other.name}: has no learned limit"]
    )
    assert (node.count(cloud.driver), FORGET_ANNOTATION in node.read()["metadata"]["annotations"]) == (256, False)


@contextlib.contextmanager
def agent_starting_late(node):
    """Once a new request to forget is on the Node."""

    def request():
        return node.read()["metadata"]["annotations"].get(FORGET_ANNOTATION)

    earlier = request()
    started = in_background(lambda: wait_for(lambda: request() != earlier) and node.start_agent())
    yield
    started()


def test_migrated_vsphere_volumes_come_off_the_count(lab):
    node = lab.node()
    node.add_driver(VSPHERE, answer=59)
    node.list_volumes(VSPHERE, attached=["[ds] kubevols/a.vmdk", "[ds] kubevols/b.vmdk", "6f1c-first-class-disk"])
    node.start_agent()
    wait_for(lambda: node.count(VSPHERE), 57)
    node.list_volumes(VSPHERE, attached=["6f1c-first-class-disk"])
    wait_for(lambda: node.count(VSPHERE), 59)


def test_a_refusal_that_ends_when_a_detach_does_teaches_nothing(attaching_lab):
    cloud = Cloud(attaching_lab)
    node = cloud.node(holds=5)
    cloud.fill(node, 4)
    leaving = cloud.fill(node, 1)
    agent = node.start_agent()
    cloud.attacher.stalled_detaches.add(
        cloud.volume_of(leaving["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"])
    )
    attaching_lab.delete(leaving)
    wait_for(lambda: len(node.read()["status"]["volumesAttached"]), 4)

    with History(node, cloud.driver) as history:
        cloud.workload("StatefulSet", "db", node)
        wait_for(lambda: len(cloud.attacher.refused_at[cloud.volume_of("v0-db-0")]), 4)
        assert agent.metric("attaches_failing", driver=cloud.driver, cause="full") == 1
        cloud.attacher.stalled_detaches.clear()  # The error now stands for 8 s on a node that has room.
        wait_for(lambda: cloud.places("db"), [(node.name, "Running")])
    assert (history.numbers, node.events("LimitLearned")) == ({256}, [])


@pytest.mark.slow
def test_an_agent_that_starts_during_a_detach_learns_nothing_until_that_has_ended(attaching_lab):
    cloud = Cloud(attaching_lab)
    node = cloud.node(holds=3)
    cloud.fill(node, 2)
    leaving = cloud.fill(node, 1)
    node.run_once()
    claim = leaving["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
    cloud.attacher.stalled_detaches.add(cloud.volume_of(claim))
    attaching_lab.delete(leaving)
    wait_for(lambda: [len(node.read()["status"][key]) for key in ("volumesAttached", "volumesInUse")], [2, 2])

    node.start_agent()
    with History(node, cloud.driver) as history:
        cloud.workload("StatefulSet", "db", node)
        wait_for(lambda: len(cloud.attacher.refused_at[cloud.volume_of("v0-db-0")]), 4)
        cloud.attacher.stalled_detaches.clear()
        wait_for(lambda: cloud.places("db"), [(node.name, "Running")])
    assert history.numbers == {256}
    cloud.workload("StatefulSet", "more", node)
    wait_for(lambda: node.count(cloud.driver), 3)


def test_a_learned_limit_is_shown_and_planned_with_while_its_trial_reaches_the_drivers_own(lab):
    node = lab.node()
    node.add_driver(answer=6)
    learned_limit = LearnedLimit(2, trial=4, quiet_since=1, widened_at=int(time.time()), machine_type="")
    report = encode_report(Report(learned_limits={EBS: learned_limit}))
    lab.api.patch(node.path, {"metadata": {"annotations": {REPORT_ANNOTATION: report}}})
    node.run_once()
    assert node.count() == 6
    assert "is testing now" in problems(lab)["LimitLearned"]["message"]
    assert "refused a volume with 2 attached; on trial" in lab.cli("explain", node.name).stdout
    assert json.loads(lab.cli("fit", "--volumes=1", f"--driver={EBS}", "-ojson").stdout)["room"] == 2


def test_other_errors_are_reported_and_an_admin_can_teach_the_message(attaching_lab):
    lab, cloud = attaching_lab, Cloud(attaching_lab)
    cloud.attacher.refusal = (13, "rpc error: code = Internal desc = Out of bays")
    node = cloud.node(holds=2)
    cloud.fill(node, 2)
    agent = node.start_agent()
    cloud.workload("ReplicaSet", "web", node)
    wait_for(lambda: agent.metric("attaches_failing", driver=cloud.driver, cause="other"), 1)
    assert problems(lab).keys() == {"AttachFailing"}

    agent.kill()
    (config_map,) = chart.render({"refusals": {cloud.driver: ["out of bays"]}}, "--show-only=templates/refusals.yaml")
    lab.apply(config_map)
    assert f": `kubectl cordon {node.name}`, then" in problems(lab)["PodStuck"]["message"]
    (lab.folder / "refusals.yaml").write_text(config_map["data"]["refusals.yaml"])
    node.start_agent(f"--refusals={lab.folder}/refusals.yaml")
    wait_for(lambda: node.count(cloud.driver), 2)
    assert node.run_once("--no-learn", "--dry-run").stdout.endswith("=256\n")


def test_nothing_is_asked_while_nothing_is_pending(attaching_lab):
    cloud = Cloud(attaching_lab)
    node = cloud.node()
    cloud.fill(node, 2)
    leaving = cloud.fill(node, 1)
    agent = node.start_agent()
    attaching_lab.delete(leaving)
    wait_for(lambda: agent.metric("slots_used", driver=cloud.driver), 2)
    before = len(agent.requests())
    agent.wait_for_scans(10)
    assert [request["requestURI"] for request in agent.requests()[before:]] == []
