"""Seeded random histories of rollouts, drains and faults, played side by side on real controllers in real time."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime

from nodeagent.base.objects import dig, key_of, name_of
from nodeagent.fleet.model.nodes import read_node
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.volumes import volume_problems
from nodeagent.fleet.problems.waits.diagnosis import subjects_in
from nodeagent.kube import kinds
from nodeagent.kube.api import NODES, PODS
from nodeagent.kube.snapshots import list_fleet, read_events
from nodeagent.limits.volumes import ListedHandles
from tests.lab.chart import NAMESPACE
from tests.lab.moving import MovingCloud, evicted_after
from tests.lab.provider import THROTTLED, Spell
from tests.lab.waiting import wait_for
from tests.lab.workloads import is_terminating

SHUTDOWN_SECONDS, DETACH_SECONDS = 30, 20
BUSY = (13, "rpc error: code = Internal desc = the volume is busy")
RECREATE = {"type": "Recreate"}


class History:
    """Four nodes and five workloads. A healthy history has only drains, and rollouts that can finish."""

    def __init__(self, lab, seed, is_healthy):
        self.is_healthy, self._dice = is_healthy, random.Random(seed)
        self.cloud = cloud = MovingCloud(lab, namespace=f"history-{seed}", poll_seconds=1)
        self._nodes = [cloud.node() for _ in range(4)]
        self._timers = []
        strategy = RECREATE if is_healthy else {}
        for kind, name, options in [
            ("Deployment", "wiki", {"strategy": strategy}),
            ("Deployment", "mail", {"strategy": RECREATE}),
            ("Deployment", "alone", {"strategy": strategy, "claim": cloud.bound_claim("alone", "ReadWriteOncePod")}),
            ("StatefulSet", "db", {"replicas": 2}),
            ("StatefulSet", "queue", {}),
        ]:
            template = evicted_after(self._dice.choice([0, 30, 300, None]))
            cloud.with_claim(kind, name, self._dice.choice(self._nodes), template=template, **options)
        self._volumes = [
            cloud.volume_of(claim) for claim in ("wiki", "mail", "alone", "v0-db-0", "v0-db-1", "v0-queue-0")
        ]

    def play(self, seconds):
        cloud, dice, end = self.cloud, self._dice, time.monotonic() + seconds
        wait_for(lambda: [pod["status"]["phase"] for pod in cloud.pods()], ["Running"] * 6, timeout=120, interval=1)
        cloud.statuses.status_seconds, cloud.statuses.shutdown_seconds = 10, SHUTDOWN_SECONDS
        cloud.attacher.attach_seconds, cloud.attacher.detach_seconds = dice.uniform(5, 20), DETACH_SECONDS
        cloud.attacher.timeout = dice.choice([15, 360])
        faults = [self._death, self._deletion, self._throttling, self._bad_detaches, self._stuck_unmounts, self._outage]
        while time.monotonic() < end:
            if not self.is_healthy and dice.random() < 0.5:
                dice.choice(faults)(dice.uniform(30, 300))
            dice.choice([self._drain, self._drain, self._rollout])()
            time.sleep(dice.uniform(10, 90))
        for timer in self._timers:
            timer.cancel()

    def _after(self, seconds, work, *arguments):
        self._timers.append(threading.Timer(seconds, work, arguments))
        self._timers[-1].start()

    def _cordon(self, node, is_cordoned=True):
        if node in self._nodes:
            self.cloud.lab.api.patch(node.path, {"spec": {"unschedulable": is_cordoned}})

    def _drain(self):
        node, cloud = self._dice.choice(self._nodes), self.cloud
        self._cordon(node)
        for pod in cloud.pods():
            if pod["spec"].get("nodeName") == node.name:
                cloud.lab.api.delete(f"{cloud.pods_path}/{name_of(pod)}")
        self._after(SHUTDOWN_SECONDS + 10, self._cordon, node, False)

    def _rollout(self):
        workload = self._dice.choice(["deploy/wiki", "deploy/mail", "deploy/alone", "sts/db", "sts/queue"])
        self.cloud.kubectl("rollout", "restart", workload)

    def _death(self, seconds):
        name = self._dice.choice(self._nodes).name
        self.cloud.statuses.dead.add(name)
        self._after(2 * seconds, self._revive, name)

    def _revive(self, name):
        if any(node.name == name for node in self._nodes):
            self.cloud.statuses.dead.discard(name)

    def _deletion(self, _seconds):
        node = self._nodes.pop(self._dice.randrange(len(self._nodes)))
        self.cloud.statuses.dead.add(node.name)
        self.cloud.kubectl("delete", f"node/{node.name}", f"csinode/{node.name}")
        self._nodes.append(self.cloud.node())

    def _throttling(self, seconds):
        self.cloud.attacher.spells.append(Spell(time.monotonic(), time.monotonic() + seconds, THROTTLED))

    def _bad_detaches(self, seconds):
        attacher, volumes = self.cloud.attacher, self._dice.sample(self._volumes, 4)
        attacher.stalled_detaches |= set(volumes[:2])
        attacher.detach_errors |= dict.fromkeys(volumes[2:], BUSY)
        self._after(seconds, attacher.stalled_detaches.clear)
        self._after(seconds, attacher.detach_errors.clear)

    def _stuck_unmounts(self, seconds):
        self.cloud.statuses.stuck_unmounts |= set(self._dice.sample(self._volumes, 3))
        self._after(seconds, self.cloud.statuses.stuck_unmounts.clear)

    def _outage(self, seconds):
        self.cloud.attacher.is_down = True
        self._after(seconds, setattr, self.cloud.attacher, "is_down", False)


@dataclass
class Tally:
    looks: int = 0
    healthy_moves: set = field(default_factory=set)  # The pods that were seen to wait in a healthy history.
    long_waits: set = field(default_factory=set)  # The pods that waited over two minutes.
    kinds: Counter = field(default_factory=Counter)  # Under which those were named, once a look.
    unnamed: list = field(default_factory=list)
    false_alarms: list = field(default_factory=list)


def play(lab, healthy_seeds, other_seeds, seconds):
    histories = [History(lab, seed, seed in healthy_seeds) for seed in (*healthy_seeds, *other_seeds)]
    by_namespace, tally = {history.cloud.namespace: history for history in histories}, Tally()
    with ThreadPoolExecutor(len(histories)) as pool:
        playing = [pool.submit(history.play, seconds) for history in histories]
        while not all(each.done() for each in playing):
            _look(lab.api, by_namespace, tally)
            time.sleep(1)
        for each in playing:
            each.result()
    return tally


def _look(api, histories, tally):
    """A pod counts as waiting if it did both before the diagnosis and after."""
    before = _waiting_pods(api, histories)
    fleet = Fleet(list_fleet(api, NAMESPACE, extras=[kinds.DEPLOYMENTS]))
    fleet.add_events(*read_events(api, subjects_in(fleet)))
    found = {each.subject: each for each in volume_problems(fleet)}
    tally.looks += 1
    for uid in before.keys() & _waiting_pods(api, histories).keys():
        pod, seconds = before[uid]
        if histories[pod["metadata"]["namespace"]].is_healthy:
            tally.healthy_moves.add(uid)
        if seconds > 120:
            tally.long_waits.add(uid)
            if (problem := found.get(f"pod/{key_of(pod)}")) and not problem.is_warning:
                tally.kinds[problem.kind.value] += 1
            else:
                tally.unnamed.append((key_of(pod), round(seconds), _circumstances(fleet, key_of(pod))))
    for history in (history for history in histories.values() if history.is_healthy):
        own = (each for each in found.values() if each.driver == history.cloud.driver)
        tally.false_alarms += [each for each in own if not each.is_warning or each.subject.startswith("pod/")]


def _circumstances(fleet, key):
    pod = fleet.snapshot.pods[key]
    return pod, fleet.snapshot.nodes.get(pod.node), [fleet.attachments.of(volume) for volume in fleet.volumes_of(pod)]


def _waiting_pods(api, histories):
    """By uid, each pod that lacks a volume, with the seconds for which it has. This uses none of the diagnosis."""
    listed = {name_of(node): read_node(node).listed for node in api.items(NODES)}
    waiting = {}
    for pod in api.items(PODS):
        history, conditions = histories.get(pod["metadata"]["namespace"]), dig(pod, "status", "conditions") or ()
        scheduled = next((each for each in conditions if each["type"] == "PodScheduled"), None)
        if not history or not scheduled or pod["status"]["phase"] != "Pending" or is_terminating(pod):
            continue
        (volume,) = (
            history.cloud.volume_of(each["persistentVolumeClaim"]["claimName"]) for each in pod["spec"]["volumes"]
        )
        if node := pod["spec"].get("nodeName"):
            lacks_it = volume not in listed.get(node, {}).get(history.cloud.driver, ListedHandles()).attached
        else:
            lacks_it = "ReadWriteOncePod" in scheduled.get("message", "")
        if lacks_it:
            since = (
                pod["metadata"]["creationTimestamp"] if volume.endswith("alone") else scheduled["lastTransitionTime"]
            )
            waiting[pod["metadata"]["uid"]] = pod, time.time() - datetime.fromisoformat(since).timestamp()
    return waiting
