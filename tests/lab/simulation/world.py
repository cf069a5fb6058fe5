"""A cluster, its cloud and the product, put together. Times are seconds from the start."""

import random
from dataclasses import dataclass

from tests.lab.provider import FULL, Provider, Spell
from tests.lab.simulation.kubernetes import Kubernetes
from tests.lab.simulation.product import MUTABLE, Agent, Controller
from tests.lab.simulation.timeline import START, Timeline

EC2_DETACH_LAG = 12  # From the guest's loss of a disk until its slot is free.


@dataclass(frozen=True)
class Setting:
    capacities: dict  # By node, what it truly holds.
    answer: int = 25  # What the CSI driver says of each.
    driver: str = "disks.example"
    count_changes: str = MUTABLE
    is_before_1_32: bool = False
    batches: bool = False
    longest_call: float = 0  # Of the cloud's.
    latency: float = 0.01  # Of the API server's.
    has_rescue: bool = True
    fails_refused_pods: bool = False  # The kubelet does.


class World:
    def __init__(self, setting, seed=0, is_on=True):
        """With `is_on` false, learning and rescue are switched off."""
        self.timeline, self.provider, dice = Timeline(), Provider(), random.Random(seed)
        self.provider.capacity, self.provider.batches = dict(setting.capacities), setting.batches
        self.provider.attach_seconds = self.provider.detach_seconds = lambda: (
            dice.uniform(0.3, 1) * setting.longest_call
        )
        self.provider.refusal_seconds = lambda: dice.uniform(0, 0.3) * setting.longest_call
        counts = dict.fromkeys(setting.capacities, setting.answer)
        self.kubernetes = Kubernetes(self.timeline, self.provider, counts, setting.is_before_1_32, seed)
        self.kubernetes.fails_refused_pods = setting.fails_refused_pods
        self.agents = {
            name: Agent(self.kubernetes, node, setting, is_on) for name, node in self.kubernetes.nodes.items()
        }
        self.controller = Controller(self.kubernetes, self.agents, setting) if is_on and setting.has_rescue else None
        self.kubernetes.on_change = self._changed
        if self.controller:
            self.kubernetes.on_freed_slot = self.controller.note_freed_slot
        self.run_until = self.timeline.run_until

    def at(self, seconds, work, *arguments):
        self.timeline.after(START + seconds - self.timeline.now, work, *arguments)

    def add(self, seconds, workload):
        self.at(seconds, self.kubernetes.add, workload)

    def remove(self, seconds, workload):
        self.at(seconds, self.kubernetes.remove, workload)

    def bad_spell(self, start, end, nodes=None, error=FULL):
        self.provider.spells.append(Spell(START + start, START + end, error, nodes))

    def foreign_disks(self, start, end, node, count, are_seen):
        """They take what slots are free, up to `count`."""

        def attach():
            taken = max(0, min(count, self.provider.free(node)))
            self._change_disks(node, taken, taken if are_seen else 0)
            self.at(end, self._change_disks, node, 0, -taken if are_seen else 0)
            self.at(end + EC2_DETACH_LAG, self._change_disks, node, -taken, 0)

        self.at(start, attach)

    def restart(self, seconds, node, down_for):
        """Of that node's agent, or with None, of the controller."""
        if program := self.agents[node] if node else self.controller:
            self.at(seconds, program.restart, down_for)

    def running(self):
        """Each as its workload's name and its ordinal."""
        pods = (pod for pod in self.kubernetes.pods if pod.is_running and not pod.is_terminating)
        return {(pod.workload.name, pod.ordinal) for pod in pods}

    def _change_disks(self, node, in_the_cloud, in_the_guest):
        self.provider.foreign[node] += in_the_cloud
        self.agents[node].seen_disks += in_the_guest
        self.agents[node].wake()

    def _changed(self, node, workload):
        if node:
            self.agents[node.name].wake()
        if self.controller:
            self.controller.note_change(node, workload)
