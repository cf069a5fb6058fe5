"""A restarting kubelet admits its running pods anew. None with a slot request may fail for it."""

import pytest

from nodeagent.base.names import EBS
from nodeagent.base.objects import name_of
from tests.lab.karpenter import SLOT_RESOURCE, Karpenter, slot_requests_of, start_controller, wait_for_requests
from tests.lab.kubelet import KubeletNode, let_pods_start
from tests.lab.pause import PAUSE
from tests.lab.waiting import wait_for

SLEEPING = [{"name": "main", "image": PAUSE, "imagePullPolicy": "Never"}]
PODS = 3


class RunningPods:
    def __init__(self, lab):
        let_pods_start(lab)
        self.lab, self.node = lab, KubeletNode(lab)
        self.plugin = self.node.add_driver(answer=25)
        self.agent = self.node.start_agent("--slot-resource")
        Karpenter(lab)
        self.controller = start_controller(lab)
        wait_for_requests(lab.workloads)
        self.pods = [lab.workloads.pod([lab.workloads.claim()], containers=SLEEPING) for _ in range(PODS)]
        assert [slot_requests_of(pod) for pod in self.pods] == [[1]] * PODS
        wait_for(lambda: [phase for phase, _ in self.states()], ["Running"] * PODS)

    def states(self):
        return [self._state_of(pod) for pod in self.pods]

    def _state_of(self, pod):
        status = self.lab.api.get(f"{self.lab.workloads.pods_path}/{name_of(pod)}")["status"]
        return status["phase"], [each.get("containerID") for each in status.get("containerStatuses", ())]

    def states_after_a_restart(self):
        """The kubelet takes the oldest pods first, so it has judged them all once a new one runs."""
        self.node.restart_kubelet(self.plugin)
        latest = self.lab.workloads.pod([], containers=SLEEPING, nodeName=self.node.name)
        wait_for(lambda: self._state_of(latest)[0], "Running")
        return self.states()

    def amount(self):
        return self.node.read()["status"]["allocatable"].get(SLOT_RESOURCE)


def test_running_pods_survive_a_limit_of_0_the_loss_of_the_agent_and_an_uninstall(lab):
    running = RunningPods(lab)
    node, before = running.node, running.states()

    lab.set_rules({"driver": EBS, "nodes": [node.name], "limit": 0})
    wait_for(lambda: (node.limit(), node.count()), (0, 0))
    assert (running.states_after_a_restart(), running.amount()) == (before, "1M")

    running.agent.kill()
    assert (running.states_after_a_restart(), running.amount()) == (before, "1M")

    running.controller.kill()
    pruned = lab.cli("prune").stdout
    assert [f"/{name_of(pod)}: " in pruned for pod in running.pods] == [True] * PODS
    assert (running.states_after_a_restart(), running.amount()) == (before, None)


@pytest.mark.slow
def test_an_amount_that_followed_the_limit_would_fail_them(lab):
    running = RunningPods(lab)
    running.agent.kill()
    running.node.patch_status({"status": {side: {SLOT_RESOURCE: "1"} for side in ("capacity", "allocatable")}})
    running.states_after_a_restart()
    wait_for(lambda: sorted(phase for phase, _ in running.states()), ["Failed", "Failed", "Running"])
