"""A machine whose disks come and go in every order that Kubernetes allows, on a simulated clock.

The host trees and the drivers are the real ones. What is assumed of the timing:

- A disk and its volume's listing, or the end of its VolumeAttachment, are at most LAG apart.
- An attach ends within eight minutes, or is refused for good. A detach may be slow.
- A restart forgets a detaching volume. Where its disk has no name to look it up by, that leaves within LAG. Where it
  has a whole handle, it leaves with its VolumeAttachment: after that, it is like a foreign disk that came meanwhile.
"""

import contextlib
import itertools
from dataclasses import dataclass, field

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from drivers.azure import AzureDriver
from drivers.ebs.driver import EbsDriver
from drivers.gce.driver import GceDriver
from nodeagent.findings import NodeView
from tests.lab.hosts import Host, short_folder

GRACE, LAG, LONGEST_OUTAGE = 120, 100, 60
MOST_VOLUMES = 6

lags = st.sampled_from([0, 1, 10, LAG])
waits = st.sampled_from([0, 1, 10, LAG, GRACE + 10, 240])


class Ec2:
    driver, boot_disks, has_names = EbsDriver, 1, True
    has_whole_handles = True
    counts_within = LONGEST_OUTAGE + 30

    def __init__(self, host):
        self.host = host.as_ec2()

    def handle(self, number):
        return f"vol-0a{number:015x}"

    def plug(self, number):
        return self.host.add_ebs_disk(self.handle(number))


class Xen(Ec2):
    has_names = has_whole_handles = False
    counts_within = 1800  # Each volume that comes within a disk's grace, and is slow to attach, hides it for a while.

    def __init__(self, host):
        self.host = host.as_ec2(xen=True)

    def plug(self, _number):
        return self.host.add_xen_disk()


class Azure(Xen):
    driver, boot_disks = AzureDriver, 0

    def __init__(self, host):
        self.host = host.as_azure(nvme=True)

    def plug(self, _number):
        taken = {path.name for path in (self.host.root / "sys/block").iterdir()}
        return self.host.add_azure_namespace(next(n for n in itertools.count(2) if f"nvme0n{n}" not in taken))


class Gce:
    driver, boot_disks, has_names = GceDriver, 1, True
    has_whole_handles = False
    counts_within = Ec2.counts_within + GRACE

    def __init__(self, host):
        self.host = host.as_gce()

    def handle(self, number):
        return f"projects/{('p', 'UNSPECIFIED')[number % 2]}/zones/z/disks/disk-{number}"

    def plug(self, number):
        return self.host.add_gce_disk(f"disk-{number}")


class GceWithFickleUdev(Gce):
    has_names = False
    counts_within = Xen.counts_within


CLOUDS = [Ec2, Xen, Gce, GceWithFickleUdev, Azure]


class LookupFailedError(Exception):
    pass


@dataclass
class Volume:
    number: int
    facts: set = field(default_factory=set)  # Of: attachment, refused, confirmed, disk, attached, in use.
    steps: list = field(default_factory=list)  # To come: the time, the fact, and whether it then holds.
    is_leaving: bool = False
    disk: object = None


class Machine(RuleBasedStateMachine):
    """`agent_class(grace, remembered)` has `look(machine)`, which gives the foreign disks, and `next_look`."""

    def __init__(self, cloud_class, agent_class):
        super().__init__()
        self.cleanup = contextlib.ExitStack()
        self.cloud = cloud_class(Host(self.cleanup.enter_context(short_folder())))
        self.now = self.started = 0
        self.volumes, self.foreign_disks = [], {}
        self.outage_ends = -LONGEST_OUTAGE
        self.numbers = itertools.count()
        self.agent_class, self.agent = agent_class, agent_class(GRACE, None)
        self.driver, self.scan, self.has_failed = cloud_class.driver(), None, False
        self.counted = self.agent.look(self)

    def devices(self):
        if self.scan is None:
            view = NodeView(self.cloud.host.root, **getattr(self.cloud, "view_fields", {}))
            object.__setattr__(view, "provider_id", "gce://p/z/machine")  # The first release lacks the field.
            (finding,) = self.driver.inspect(view)
            self.scan = [device for device in finding.devices if device.kind == "disk"]
        return self.scan

    def listed(self, fact):
        return frozenset(self.cloud.handle(volume.number) for volume in self.volumes if fact in volume.facts)

    def attachment(self, handle):
        if self.now < self.outage_ends:
            raise LookupFailedError
        if handle not in self.listed("attachment"):
            return None
        error = {"attachError": {"message": "rpc error: code = Internal"}} if handle in self.listed("refused") else {}
        return {"status": {"attached": handle in self.listed("confirmed"), **error}}

    @precondition(lambda self: len(self.volumes) < MOST_VOLUMES)
    @rule(cloud_takes=waits, news_takes=waits, disk_is_late=st.booleans(), kubelet_takes=waits)
    def attach(self, cloud_takes, news_takes, disk_is_late, kubelet_takes):
        disk, attached = cloud_takes, cloud_takes + news_takes
        if disk_is_late:
            attached, disk = cloud_takes, cloud_takes + min(news_takes, LAG)
        in_use = min(kubelet_takes, disk + LAG)
        self.volumes.append(Volume(next(self.numbers)))
        times = {"attachment": 0, "disk": disk, "confirmed": attached, "attached": attached, "in use": in_use}
        self._plan(self.volumes[-1], times, holds=True)

    @precondition(lambda self: len(self.volumes) < MOST_VOLUMES)
    @rule(cloud_takes=waits, kubelet_takes=lags)
    def attach_in_vain(self, cloud_takes, kubelet_takes):
        self.volumes.append(Volume(next(self.numbers)))
        self._plan(self.volumes[-1], {"attachment": 0, "refused": cloud_takes, "in use": kubelet_takes}, holds=True)

    @precondition(lambda self: self._staying())
    @rule(data=st.data(), unlisted=lags, unused=lags, cloud_takes=waits | st.just(900), lag=lags)
    def detach(self, data, unlisted, unused, cloud_takes, lag):
        volume = self._staying()[data.draw(st.integers(0, len(self._staying()) - 1))]
        volume.is_leaving, ended = True, max(unlisted, unused) + cloud_takes
        # EC2 waits for the guest to let go of a disk.
        orders = [0, ended - lag] if isinstance(self.cloud, Ec2) else [0, ended - lag, ended + lag]
        disk = max(0, data.draw(st.sampled_from(orders)))
        self._plan(volume, {"attached": unlisted, "in use": unused, "disk": disk, "attachment": ended}, holds=False)

    @precondition(lambda self: len(self.foreign_disks) < 3)
    @rule()
    def plug_a_foreign_disk(self):
        self.foreign_disks[self.cloud.plug(next(self.numbers))], self.scan = self.now, None
        self.wait(0)

    @precondition(lambda self: self.foreign_disks)
    @rule(oldest=st.booleans())
    def unplug_a_foreign_disk(self, oldest):
        disk = list(self.foreign_disks)[0 if oldest else -1]
        del self.foreign_disks[disk]
        self.cloud.host.unplug(disk)
        self.scan = None
        self.wait(0)

    @precondition(lambda self: self.now >= self.outage_ends + LONGEST_OUTAGE)
    @rule(seconds=st.sampled_from([1, LONGEST_OUTAGE]))
    def fail_lookups(self, seconds):
        self.outage_ends = self.now + seconds

    @precondition(lambda self: isinstance(self.cloud, GceWithFickleUdev))
    @rule()
    def lose_or_regain_udevs_database(self):
        database, hidden = self.cloud.host.root / "run/udev/data", self.cloud.host.root / "hidden"
        source, target = (hidden, database) if any(hidden.glob("*")) else (database, hidden)
        target.mkdir(exist_ok=True)
        for entry in list(source.iterdir()):
            entry.rename(target / entry.name)
        self.scan = None
        self.wait(0)

    @rule(down_for=waits)
    def restart(self, down_for):
        self.now += down_for
        self._take_steps()
        for volume in self.volumes:
            if volume.is_leaving and not volume.facts & {"attached", "in use"}:
                self._hasten_forgotten(volume)
        self.agent, self.started = self.agent_class(GRACE, self.counted), self.now
        self.wait(0)

    @rule(seconds=waits | st.just(700))
    def wait(self, seconds):
        end = self.now + seconds
        while True:
            self._take_steps()
            self._look()
            if self.now == end:
                return
            steps = (at for volume in self.volumes for at, _, _ in volume.steps)
            self.now = min(end, max(self.agent.next_look or end, self.now + 1), *steps)

    def teardown(self):
        """Once all is quiet, the count is exact."""
        with self.cleanup:
            if not self.has_failed:
                last_step = max((at for volume in self.volumes for at, _, _ in volume.steps), default=self.now)
                self.wait(max(last_step, self.outage_ends) - self.now + 3 * GRACE)
                assert len(self.counted) == self.cloud.boot_disks + len(self.foreign_disks), "the count ends up wrong"

    def _staying(self):
        return [volume for volume in self.volumes if not volume.steps and not volume.is_leaving]

    def _hasten_forgotten(self, volume):
        if not self.cloud.has_names:
            latest = self.now + LAG
        elif self.cloud.has_whole_handles:
            latest = next((at for at, fact, _ in volume.steps if fact == "attachment"), self.now)
        else:
            return
        volume.steps = [(min(at, latest), fact, holds) for at, fact, holds in volume.steps]

    def _plan(self, volume, times, holds):
        volume.steps = [(self.now + delay, fact, holds) for fact, delay in times.items()]
        self.wait(0)

    def _take_steps(self):
        for volume in self.volumes:
            for _, fact, holds in (step for step in volume.steps if step[0] <= self.now):
                volume.facts = volume.facts | {fact} if holds else volume.facts - {fact}
            volume.steps = [step for step in volume.steps if step[0] > self.now]
            if ("disk" in volume.facts) != (volume.disk is not None):
                volume.disk = self.cloud.host.unplug(volume.disk) if volume.disk else self.cloud.plug(volume.number)
                self.scan = None
        self.volumes = [volume for volume in self.volumes if volume.steps or not volume.is_leaving]

    def _look(self):
        self.has_failed = True
        before, truth = len(self.counted), self.cloud.boot_disks + len(self.foreign_disks)
        self.counted = self.agent.look(self)
        count = len(self.counted)
        assert min(before, truth) <= count <= max(before, truth), "a pod's volume moved the limit"
        due = sum(
            max(since, self.started) + self.cloud.counts_within < self.now for since in self.foreign_disks.values()
        )
        assert count >= self.cloud.boot_disks + due, "a foreign disk is not counted in time"
        self.has_failed = False


def explore(cloud_class, agent_class, examples, *, shrink=True):
    options = settings(
        max_examples=examples,
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
    )
    run_state_machine_as_test(lambda: Machine(cloud_class, agent_class), settings=options)
