"""Whatever the API server does, no limit rises or vanishes, the agent says what is wrong, and it recovers."""

import pytest

from nodeagent.base.names import EBS
from tests.lab import faults
from tests.lab.history import History
from tests.lab.proxy import Proxy
from tests.lab.waiting import wait_for


def guarded_node(lab):
    """Its limit of 23 needs both the host and a rule. Its driver says 26."""
    node = lab.ec2_node(interfaces=2)
    node.add_driver()
    lab.set_rules({"driver": EBS, "reserve": 2})
    return node


def wait_until_healthy(node, agent, limit):
    wait_for(lambda: (node.limit(), node.count(), agent.metric("source_up", source="api")), (limit, limit, 1))
    agent.wait_until_ready()


def test_an_api_server_that_is_killed_and_one_that_is_down_at_the_start(own_lab):
    plane, node = own_lab.plane, guarded_node(own_lab)
    late = own_lab.ec2_node(interfaces=3)
    late.add_driver()
    late.run_once()
    agent = node.start_agent()
    with History(node) as history, History(late) as late_history:
        plane.processes["kube-apiserver"].kill()
        late_agent = late.start_agent(ready=False)
        node.host.add_interface()
        for one in (agent, late_agent):
            wait_for(lambda one=one: one.metric("source_up", source="api"), 0)
            assert (one.status_of("/healthz"), one.status_of("/readyz")) == (200, 503)
        wait_for(lambda: agent.metric("slots", driver=EBS), 22)
        wait_for(lambda: late_agent.metric("api_errors_total", code="0") >= 12)
        assert late_agent.metric("api_errors_total", code="0") < 40

        plane.start_api_server()
        wait_until_healthy(node, agent, 22)
        wait_until_healthy(late, late_agent, 22)
    assert (history.numbers, late_history.numbers) == ({23, 22}, {22})
    assert [len(wait_for(lambda one=one: one.events("ApiFailing"))) for one in (node, late)] == [1, 1]


@pytest.mark.parametrize(("fault", "code"), [(faults.throttled, "429"), (faults.forbidden, "403")])
def test_an_api_server_that_refuses(lab, fault, code):
    node = guarded_node(lab)
    agent = node.start_agent()
    with History(node) as history:
        with fault(node):
            node.host.add_interface()
            wait_for(lambda: agent.metric("api_errors_total", code=code))
            wait_for(lambda: (agent.metric("source_up", source="api"), agent.metric("slots", driver=EBS)), (0, 22))
        wait_until_healthy(node, agent, 22)
    assert history.numbers == {23, 22}
    (event,) = wait_for(lambda: node.events("ApiFailing"))
    assert code in event


def test_a_restart_without_the_right_to_read_the_rules_keeps_them(lab):
    node = guarded_node(lab)
    node.run_once()
    with History(node) as history, faults.without_rules(node):
        agent = node.start_agent(ready=False)
        wait_for(lambda: agent.metric("source_up", source="override"), 0)
        node.host.add_interface()
        wait_for(node.count, 22)
    wait_until_healthy(node, agent, 22)
    assert history.numbers == {23, 22}


@pytest.mark.slow
def test_a_watch_that_goes_silent(lab):
    node = guarded_node(lab)
    proxy = lab.cleanup.enter_context(Proxy([lab.plane.port]))
    kubeconfig = lab.plane.write_kubeconfig(lab.folder / "proxied", node.new_token(), proxy.port)
    agent = node.start_agent("--watch-timeout=2", kubeconfig=kubeconfig)
    with History(node) as history:
        proxy.go_silent()
        lab.set_rules({"driver": EBS, "reserve": 3})
        wait_for(lambda: agent.metric("api_errors_total", code="0"))
        wait_until_healthy(node, agent, 22)
    assert history.numbers == {23, 22}
    (event,) = wait_for(lambda: node.events("ApiFailing"))
    assert "silent" in event


def test_a_watch_that_has_expired(own_lab):
    node = guarded_node(own_lab)
    agent = node.start_agent("--watch-timeout=1")
    with History(node) as history:
        with faults.paused(agent):
            # A new server knows no history, so the versions that the agent resumes from are too old.
            wait_for(lambda: not any(r["stage"] == "ResponseStarted" for r in agent.requests()))
            own_lab.set_rules({"driver": EBS, "reserve": 3})
            own_lab.plane.processes["kube-apiserver"].kill()
            own_lab.plane.start_api_server()
        wait_until_healthy(node, agent, 22)
    assert agent.metric("api_errors_total", code="410")
    assert history.numbers == {23, 22}


def test_a_write_that_conflicts_loses_nothing_of_the_other_writer(lab):
    node = guarded_node(lab)
    proxy = lab.cleanup.enter_context(Proxy([lab.plane.port]))
    kubeconfig = lab.plane.write_kubeconfig(lab.folder / "proxied", node.new_token(), proxy.port)
    agent = node.start_agent(kubeconfig=kubeconfig)
    wait_for(lambda: node.events("LimitChanged"))
    with History(node) as history:
        with proxy.holding_replies():
            node.set_entry("other.example", 5)
            node.host.add_interface()
            wait_for(lambda: any(request["responseStatus"]["code"] == 409 for request in agent.requests()))
        wait_until_healthy(node, agent, 22)
    assert agent.metric("api_errors_total", code="409")
    assert (history.numbers, node.count("other.example")) == ({23, 22}, 5)


def test_a_rotated_token(lab):
    node = guarded_node(lab)
    agent = node.start_agent()
    with History(node) as history:
        faults.revoke_token(node)
        node.host.add_interface()
        wait_for(lambda: agent.metric("api_errors_total", code="401"))
        lab.plane.write_kubeconfig(node.kubeconfig, node.new_token())
        wait_until_healthy(node, agent, 22)
    assert history.numbers == {23, 22}
    assert "401" in wait_for(lambda: node.events("ApiFailing"))[0]
