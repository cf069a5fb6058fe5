"""Faults and hot-plugs at random."""

import contextlib
import random
import time

import pytest

from nodeagent.base.names import EBS, REPORT_ANNOTATION
from tests.lab import faults
from tests.lab.history import History
from tests.lab.waiting import wait_for

ROUNDS = 15


class Soak:
    """Each round mixes faults with one change. The limit may only ever be the old right one or the new right one."""

    def __init__(self, lab, rng):
        self.lab, self.rng = lab, rng
        self.node = lab.ec2_node()
        self.plugin = self.node.add_driver(answer=22)
        self.devices = []
        self.set_reserve(1)
        self.start_agent()

    @property
    def limit(self):
        return min(22, 26 - len(self.devices)) - self.reserve

    def start_agent(self):
        self.agent = self.node.start_agent("--driver-timeout=3", "--watch-timeout=5", ready=False)

    def set_reserve(self, reserve):
        self.reserve = reserve
        self.lab.set_rules({"driver": EBS, "reserve": reserve})

    @contextlib.contextmanager
    def broken_rules(self):
        self.lab.set_overrides({"rules.yaml": "rules: {"})
        yield
        self.set_reserve(self.reserve)

    @contextlib.contextmanager
    def agent_killed(self):
        self.agent.kill()
        if self.rng.random() < 0.5:
            self.start_agent()
        yield
        if not self.agent.running:
            self.start_agent()

    @contextlib.contextmanager
    def corrupt_report(self):
        self.lab.api.patch(self.node.path, {"metadata": {"annotations": {REPORT_ANNOTATION: "{"}}})
        yield

    @contextlib.contextmanager
    def api_server_down(self):
        self.lab.plane.processes["kube-apiserver"].kill()
        yield
        self.lab.plane.start_api_server()

    def hot_plug(self):
        host = self.node.host
        if len(self.devices) > self.rng.randint(3, 9):
            host.unplug(self.devices.pop(self.rng.randrange(len(self.devices))))
        elif self.rng.random() < 0.5:
            self.devices.append(host.add_interface())
        else:
            self.devices.append(host.add_ebs_disk(f"vol-0{self.rng.getrandbits(64):016x}"))

    def choose_faults(self):
        node, plugin = self.node, self.plugin
        groups = [
            [faults.hung(plugin), faults.garbled(plugin), faults.stale(plugin), faults.misnamed(plugin)],
            [faults.unreadable_sysfs(node)],
            [self.broken_rules()],
            [self.corrupt_report()],
            [self.agent_killed()],
            [faults.forbidden(node), faults.throttled(node), faults.without_rules(node), self.api_server_down()],
        ]
        return [self.rng.choice(group) for group in groups if self.rng.random() < 0.4]

    def wait_until_right(self):
        def state():
            return self.node.limit(), self.node.count(), self.node.report().get("problems"), self.node.reason()

        self.agent.wait_until_ready()
        wait_for(lambda: self.node.read()["metadata"]["annotations"][REPORT_ANNOTATION] != "{")
        wait_for(state, (self.limit, self.limit, None, "Enforced"), timeout=120)

    def play_round(self):
        before = self.limit
        with History(self.node) as history:
            with contextlib.ExitStack() as stack:
                edits_rule = self.rng.random() < 0.3
                if edits_rule:
                    self.set_reserve(self.rng.randint(0, 3))
                for fault in self.choose_faults():
                    stack.enter_context(fault)
                if not edits_rule:
                    self.hot_plug()
                if self.agent.running:  # Long enough for the faults to be met.
                    wait_for(lambda: self.agent.status_of("/healthz"), 200)
                    time.sleep(self.rng.uniform(0, 2))
            self.wait_until_right()
        assert history.numbers <= {before, self.limit}


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_soak(own_lab, seed):
    own_lab.add_policy_holder()
    soak = Soak(own_lab, random.Random(seed))
    for _ in range(4):
        soak.hot_plug()
    soak.wait_until_right()
    for _ in range(ROUNDS):
        soak.play_round()
