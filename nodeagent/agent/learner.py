"""Looks at the attaches that are pending on this node, and keeps the limits that their refusals teach."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping

from nodeagent.agent.cluster import AgentOptions, AgentWatches
from nodeagent.agent.pacing import ApiWork, Wakeup
from nodeagent.agent.publisher import Announcer
from nodeagent.base.text import brief, plural
from nodeagent.kube.node import Event
from nodeagent.limits.learning import LearnedLimit, Machine, faulty_volumes, learn
from nodeagent.limits.pending_attaches import FORGET_DEPARTED_AFTER_SECONDS, AttachOutcome, PendingAttaches
from nodeagent.limits.report import Report
from nodeagent.limits.volume_attachment import Attachment
from nodeagent.limits.volumes import ListedHandles


class Learner:
    def __init__(self, cluster: AgentWatches, options: AgentOptions, wakeup: Wakeup, announcer: Announcer) -> None:
        self.outcomes: Mapping[str, AttachOutcome] = {}  # By CSI driver.
        self.learned_limits: Mapping[str, LearnedLimit] = {}
        self.forgotten = ""  # The last request to forget that has been obeyed.
        self._cluster = cluster
        self._options = options
        self._wakeup = wakeup
        self._clock = wakeup.clock
        self._announcer = announcer
        self._attaches: defaultdict[str, PendingAttaches] = defaultdict(lambda: PendingAttaches(options.refusals))
        self._machines: Mapping[str, Machine] = {}
        self._lookups = ApiWork("read a pending VolumeAttachment", wakeup)
        self._started_at = self._clock.monotonic()
        self._earlier_detaches: list[Attachment] | None = None  # None until they have been listed.

    def recall(self, report: Report, is_new_node: bool) -> None:
        if is_new_node:  # It has had no time to attach a volume and to let it go.
            self._earlier_detaches = []
        self.forgotten = report.forgotten
        if self._options.learn:
            self.learned_limits = report.learned_limits

    def forget(self, request: str) -> None:
        """Drops the learned limits, once for each request of `volume-limits forget`."""
        if request and request != self.forgotten:
            if self.learned_limits:
                self._announcer.say(Event("Normal", "LimitForgotten", "Dropped the learned limits, as requested"))
            self.learned_limits, self.forgotten = {}, request
            self._attaches.clear()

    def update(self, volumes: Mapping[str, ListedHandles], machine_for: Callable[[str], Machine]) -> None:
        machines = {driver: machine_for(driver) for driver in sorted({*volumes, *self._attaches, *self.learned_limits})}
        for driver, machine in machines.items():
            attaches = self._attaches[driver]
            attaches.answer = machine.answer
            attaches.see(volumes.get(driver, ListedHandles()), self._clock.monotonic())
            if machine != self._machines.get(driver):
                attaches.start_over()
            self._look_if_due(driver)
        self._machines = machines
        self.outcomes = {driver: self._attaches[driver].outcome(self._clock.monotonic()) for driver in machines}
        if self._options.learn:
            self.learned_limits = {driver: learned for driver in machines if (learned := self._learn(driver))}

    def _look_if_due(self, driver: str) -> None:
        attaches = self._attaches[driver]
        if self._cluster.nodes.error:  # The Node's lists may be out of date.
            attaches.start_over()
        elif attaches.next_look is not None and self._wakeup.reached(attaches.next_look):
            read = functools.partial(self._cluster.attachment, driver)
            read_earlier = functools.partial(self._read_earlier_detaches, driver)
            self._lookups.run(lambda: attaches.look(read, read_earlier, self._clock.monotonic()))
            if self._lookups.error is None:
                self._wakeup.at(attaches.next_look)

    def _read_earlier_detaches(self, driver: str) -> list[Attachment]:
        """The detaches that may have begun before this agent did. The Node lists none of them.

        The list is long, so it is read at most once, and only when a refusal comes soon after the start.
        """
        if not self._options.learn or self._clock.monotonic() > self._started_at + FORGET_DEPARTED_AFTER_SECONDS:
            return []
        if self._earlier_detaches is None:
            self._earlier_detaches = self._cluster.deleted_attachments()
        else:
            still_there = (self._cluster.attachment_named(detach.name) for detach in self._earlier_detaches)
            self._earlier_detaches = [detach for detach in still_there if detach and detach.is_deleted]
        return [detach for detach in self._earlier_detaches if detach.driver == driver]

    def _learn(self, driver: str) -> LearnedLimit | None:
        """Returns the CSI driver's next learned limit, announces a lower limit, and wakes the agent for a trial."""
        old, outcome, now = self.learned_limits.get(driver), self.outcomes[driver], self._clock.time()
        self._attaches[driver].mark_faulty(faulty_volumes(old, outcome))
        new = learn(old, outcome, self._machines[driver], now)
        if new and (new.quiet_since is not None or (old and new.volumes < old.volumes)):
            self._attaches[driver].end_the_run()  # The run is only a suspect's repeats, or was about a higher limit.
        if new and outcome.proof and (old is None or new.limit < old.limit):
            message = f"{driver}: the cloud refuses more than {plural(new.volumes, 'volume')}"
            self._announcer.say(Event("Warning", "LimitLearned", f"{message}: {brief(outcome.proof.message)}"))
        for learned in (new, new and new.replaced):
            # A trial that is in use does not widen, so its time may have passed.
            if learned and learned.next_step is not None and learned.next_step > now:
                self._wakeup.at(self._clock.monotonic() + learned.next_step - now)
        return new
