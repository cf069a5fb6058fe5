"""Looks at the attaches that are pending on this node, and keeps the ceilings that their refusals teach."""

import functools
import time
from collections import defaultdict
from collections.abc import Mapping

from nodeagent.agent.announcer import Announcer
from nodeagent.agent.cluster import Cluster
from nodeagent.agent.options import AgentOptions
from nodeagent.agent.pacing import Task, Wakeup
from nodeagent.base.text import brief, plural
from nodeagent.kube.events import Event
from nodeagent.limits.attaches import Attaches, AttachOutcome
from nodeagent.limits.learning import Ceiling, learn
from nodeagent.limits.volumes import ListedHandles


class Learner:
    def __init__(self, cluster: Cluster, options: AgentOptions, wakeup: Wakeup, announcer: Announcer) -> None:
        self.outcomes: Mapping[str, AttachOutcome] = {}  # By CSI driver.
        self.ceilings: Mapping[str, Ceiling] = {}
        self._cluster = cluster
        self._options = options
        self._wakeup = wakeup
        self._announcer = announcer
        self._attaches: defaultdict[str, Attaches] = defaultdict(lambda: Attaches(options.refusals))
        self._foreign_slots: Mapping[str, int] = {}
        self._lookups = Task("read a pending VolumeAttachment", wakeup)

    def recall(self, ceilings: Mapping[str, Ceiling]) -> None:
        if self._options.learn:
            self.ceilings = ceilings

    def update(self, volumes: Mapping[str, ListedHandles], foreign_slots: Mapping[str, int]) -> None:
        drivers = sorted({*volumes, *self._attaches, *self.ceilings})
        for driver in drivers:
            self._attaches[driver].see(volumes.get(driver, ListedHandles()), time.monotonic())
            if foreign_slots.get(driver) != self._foreign_slots.get(driver):
                self._attaches[driver].start_over()
            self._look_if_due(driver)
        self._foreign_slots = foreign_slots
        self.outcomes = {driver: self._attaches[driver].outcome(time.monotonic()) for driver in drivers}
        if self._options.learn:
            self.ceilings = {driver: ceiling for driver in drivers if (ceiling := self._next_ceiling(driver))}

    def _look_if_due(self, driver: str) -> None:
        attaches = self._attaches[driver]
        if self._cluster.nodes.error:  # The Node's lists may be out of date.
            attaches.start_over()
        elif attaches.next_look is not None and self._wakeup.reached(attaches.next_look):
            read = functools.partial(self._cluster.attachment, driver)
            self._lookups.run(lambda: attaches.look(read, time.monotonic()))
            if self._lookups.error is None:
                self._wakeup.at(attaches.next_look)

    def _next_ceiling(self, driver: str) -> Ceiling | None:
        old, outcome = self.ceilings.get(driver), self.outcomes[driver]
        # A driver that says nothing just now has not seen a device leave.
        foreign_slots = self._foreign_slots.get(driver, old.foreign_slots if old else 0)
        new = learn(old, outcome, foreign_slots, time.time())
        if new and outcome.confirmed_refusal and (old is None or new.limit < old.limit):
            message = f"{driver}: the cloud refuses more than {plural(new.volumes, 'volume')}"
            self._announcer.say(Event("Warning", "LimitLearned", f"{message}: {brief(outcome.confirmed_refusal)}"))
        if new and new.trial_starts is not None:
            self._wakeup.at(time.monotonic() + new.trial_starts - time.time())
        return new
