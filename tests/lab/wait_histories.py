"""Seeded random histories of storage faults on the real controllers. Each look is judged by the objects alone.

Every workload but the innocent ones can only ever wait for a volume: one node always has room and is never touched.
"""

import contextlib
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from unittest import mock

from msgspec.structs import replace

from nodeagent.base.objects import dig, key_of, name_of
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.volumes import volume_problems
from nodeagent.fleet.problems.waits.diagnosis import subjects_in
from nodeagent.kube.api import EVENTS, PODS
from nodeagent.kube.snapshots import list_fleet, read_events
from nodeagent.rules import attach_errors, wait_errors
from tests.lab.chart import NAMESPACE
from tests.lab.node_statuses import OBSTACLES
from tests.lab.provisioning import AT_ONCE, CLOUD_LABEL, EXHAUSTED, LATE, ProvisioningCloud
from tests.lab.waiting import wait_for
from tests.lab.workloads import is_terminating

MOUNT_ERRORS = (
    "MountVolume.MountDevice failed: rpc error: code = Internal desc = rbd image pool/vol is still being used",
    "MountVolume.MountDevice failed: 'fsck' found errors on device /dev/sdb but could not correct them",
    'MountVolume.SetUp failed for volume "tls" : secret "tls" not found',
    "MountVolume.SetUp failed: mount failed: exit status 32 mount.nfs: Connection timed out",
    "MountVolume.SetUp failed: rpc error: code = Unknown desc = words that no table has",
)
PROVISIONING_ERRORS = (EXHAUSTED + "no enough space left on VG", "VolumeLimitExceeded", "words that no table has")
TOO_MUCH_CPU = [{"name": "main", "image": "none", "resources": {"requests": {"cpu": "1000"}}}]
INNOCENTS = {
    "cpu": {"containers": TOO_MUCH_CPU},
    "gate": {"schedulingGates": [{"name": "example.com/queue"}]},
    **{obstacle.replace(" ", "-"): {} for obstacle in OBSTACLES},
}
# The clocks of a pod and of its first Event have whole seconds, and the scheduler takes a moment to begin.
LEEWAY_SECONDS = 5


@contextlib.contextmanager
def without_known_errors(folder):
    """As if every data file of known errors were empty."""
    files = {
        (wait_errors, "KNOWN_ERRORS", wait_errors._known_errors): "version: 1",
        (attach_errors, "KNOWN_ERRORS", attach_errors._known_errors): "{version: 1, drivers: {}, anyDriver: {}}",
        (attach_errors, "BUILT_IN", attach_errors._built_in): "{version: 1, refusals: {}}",
    }
    with contextlib.ExitStack() as stack:
        for number, ((module, name, cached), text) in enumerate(files.items()):
            (folder / f"empty{number}.yaml").write_text(text)
            stack.enter_context(mock.patch.object(module, name, folder / f"empty{number}.yaml"))
            cached.cache_clear()
            stack.callback(cached.cache_clear)
        yield


class History:
    """Each step adds a workload and gives it a fault, or repairs an earlier fault."""

    def __init__(self, lab, seed):
        self._dice = random.Random(seed)
        self.cloud = cloud = ProvisioningCloud(lab, poll_seconds=0.5)
        self.faults = Counter()
        self._repairs = []
        self._anchor = cloud.node_in("anchor", count=200)
        storage_class = cloud.storage_class("innocent", mode=self._dice.choice([LATE, AT_ONCE]))
        cloud.statuses.obstacles = {obstacle.replace(" ", "-"): obstacle for obstacle in OBSTACLES}
        on_the_anchor = {"nodeSelector": {"kubernetes.io/hostname": self._anchor.name}}
        for name, spec in INNOCENTS.items():
            cloud.stateful_set(name, storage_class, **on_the_anchor, **spec)

    def play(self, steps, longest_pause):
        faults = [self._empty_zone, self._lost_local_volume, self._missing_class, self._no_capacity]
        faults += [self._failing_mount, self._hung_mount, self._failing_provisioner, self._no_volume_left]
        for step in range(steps):
            if self._repairs and self._dice.random() < 0.3:
                self._repairs.pop(self._dice.randrange(len(self._repairs)))()
            fault = self._dice.choice(faults)
            self.faults[fault.__name__] += 1
            self._repairs.append(fault(f"app{step}"))
            time.sleep(self._dice.uniform(0, longest_pause))

    def _running_on_a_node_of_its_own(self, name, storage_class):
        cloud, node = self.cloud, self.cloud.node_in(name, count=200)
        preference = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]}]}
        affinity = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}]}
        cloud.stateful_set(name, storage_class, affinity={"nodeAffinity": affinity}, schedulerName="by-preference")
        wait_for(lambda: [phase for _, phase in cloud.places(name)], ["Running"], timeout=240)
        return node

    def _take_away(self, node):
        """Cordons it, and may remove it. Its pods go as in a drain."""
        cloud, removes = self.cloud, self._dice.random() < 0.7
        cloud.lab.api.patch(node.path, {"spec": {"unschedulable": True}})
        cloud.lab.api.delete(f"{cloud.pods_path}?fieldSelector=spec.nodeName%3D{node.name}&")
        if removes:
            cloud.remove_node(node)
        return removes

    def _empty_zone(self, name):
        self._take_away(self._running_on_a_node_of_its_own(name, self.cloud.storage_class(name)))
        return lambda: self.cloud.node_in(name, count=200)

    def _lost_local_volume(self, name):
        cloud = self.cloud
        node = self._running_on_a_node_of_its_own(name, cloud.local_class(name))
        if self._take_away(node):
            return lambda: cloud.node_in(name, name=node.name, count=200)
        return lambda: cloud.kubectl("uncordon", node.name)

    def _missing_class(self, name):
        self.cloud.stateful_set(name, self.cloud.class_name(name), replicas=self._dice.choice([1, 2]))
        return lambda: self.cloud.storage_class(name)

    def _no_capacity(self, name):
        cloud = self.cloud
        driver = f"{name}.{cloud.driver}"  # So that the scheduler heeds the capacity of this class alone.
        cloud.lab.csi_driver(driver, storageCapacity=True)
        cloud.stateful_set(name, cloud.storage_class(name, provisioner=driver))
        return lambda: cloud.kubectl("scale", "statefulset", name, "--replicas=0")

    def _no_volume_left(self, name):
        storage_class = self.cloud.static_class(name)
        self.cloud.stateful_set(name, storage_class)
        return lambda: self.cloud.static_volume(f"data-{name}-0", storage_class)

    def _failing_provisioner(self, name):
        self.cloud.errors[f"data-{name}-0"] = self._dice.choice(PROVISIONING_ERRORS)
        self._add(name)
        return lambda: self.cloud.errors.pop(f"data-{name}-0")

    def _failing_mount(self, name):
        volume = self.cloud.volume_of(f"data-{name}-0")
        self.cloud.statuses.mount_errors[volume] = self._dice.choice(MOUNT_ERRORS)
        self._add(name)
        return lambda: self.cloud.statuses.mount_errors.pop(volume)

    def _hung_mount(self, name):
        volume = self.cloud.volume_of(f"data-{name}-0")
        self.cloud.statuses.hung_mounts.add(volume)
        self._add(name)
        return lambda: self.cloud.statuses.hung_mounts.discard(volume)

    def _add(self, name):
        storage_class = self.cloud.storage_class(name, mode=self._dice.choice([LATE, AT_ONCE]))
        self.cloud.stateful_set(name, storage_class, nodeSelector={CLOUD_LABEL: self.cloud.namespace})


@dataclass
class Tally:
    looks: int = 0
    faults: Counter = field(default_factory=Counter)
    long_waits: set = field(default_factory=set)  # Pods, by uid.
    innocents: set = field(default_factory=set)
    kinds: Counter = field(default_factory=Counter)  # With their causes, once a look.
    kinds_without_data: Counter = field(default_factory=Counter)
    missed: list = field(default_factory=list)
    false_alarms: list = field(default_factory=list)


def play(lab, seeds, steps, longest_pause, later):
    """Each look sets the clock `later` seconds ahead, so that short histories can stand for long ones."""
    histories, tally = [History(lab, seed) for seed in seeds], Tally()
    namespaces = {history.cloud.namespace for history in histories}
    with ThreadPoolExecutor(len(histories)) as pool:
        playing = [pool.submit(history.play, steps, longest_pause) for history in histories]
        while not all(each.done() for each in playing) or len(tally.innocents) < len(INNOCENTS) * len(histories):
            _look(lab, namespaces, later, tally)
            assert tally.looks < 5000
            time.sleep(0.5)
        for each in playing:
            each.result()
    _look(lab, namespaces, later, tally)
    tally.faults = sum((history.faults for history in histories), Counter())
    return tally


def _look(lab, namespaces, later, tally):
    """A pod counts only if it was in the same state before the diagnosis and after."""
    api = lab.api
    before = _pending_pods(api, namespaces, later)
    snapshot = list_fleet(api, NAMESPACE)
    snapshot = replace(snapshot, taken_at=snapshot.taken_at + later)
    events = read_events(api, subjects_in(Fleet(snapshot)))
    found = _problems(snapshot, events)
    with without_known_errors(lab.folder):
        found_without_data = _problems(snapshot, events)
    after = _pending_pods(api, namespaces, later)

    tally.looks += 1
    for uid, (subject, is_innocent) in before.items() & after.items():
        (tally.innocents if is_innocent else tally.long_waits).add(uid)
        for problems, kinds in ((found, tally.kinds), (found_without_data, tally.kinds_without_data)):
            problem = problems.get(subject)
            if problem and is_innocent:
                tally.false_alarms.append((subject, problem.message))
            elif problem:
                kinds[f"{problem.kind} {problem.cause_name or ''}".strip()] += 1
            elif not is_innocent:
                tally.missed.append((subject, snapshot.pods.get(subject.removeprefix("pod/")), events[0].get(uid)))


def _problems(snapshot, events):
    fleet = Fleet(snapshot)
    fleet.add_events(*events)
    return {problem.subject: problem for problem in volume_problems(fleet) if not problem.is_warning}


def _pending_pods(api, namespaces, later):
    """By uid, the pods that have waited two minutes, and whether for no volume. This uses none of the diagnosis."""
    reasons = {reason for (reason, _), _ in OBSTACLES.values()}
    obstructed = {event["involvedObject"].get("uid") for event in api.items(EVENTS) if event["reason"] in reasons}
    pending = {}
    for pod in api.items(PODS):
        metadata, app = pod["metadata"], dig(pod, "metadata", "labels", "app")
        if metadata["namespace"] not in namespaces or pod["status"]["phase"] != "Pending" or is_terminating(pod):
            continue
        age = time.time() + later - datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
        # Until it has met its obstacle, even such a pod waits for its volume.
        has_met_it = name_of(pod) == "gate-0" or "Insufficient cpu" in str(pod["status"])
        has_met_it |= metadata["uid"] in obstructed and "containerStatuses" in pod["status"]
        if age > 120 + LEEWAY_SECONDS and (app not in INNOCENTS or has_met_it):
            pending[metadata["uid"]] = f"pod/{key_of(pod)}", app in INNOCENTS
    return pending
