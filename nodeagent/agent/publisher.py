"""Writes the limits, the report and the condition to the Node, and announces changes in the log and in Events."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from nodeagent.agent.cluster import AgentWatches
from nodeagent.agent.pacing import ApiWork, Wakeup, WriteLimiter
from nodeagent.kube.api import Api
from nodeagent.kube.node import AgentNode, Event, post_event, status_patch, write_status
from nodeagent.limits.decision import Decision, Step
from nodeagent.limits.enforcement import HOLDER_MISSING, OBSERVE_ONLY, EnforcementStatus, condition_for
from nodeagent.limits.report import EMPTY_REPORT, Report
from nodeagent.limits.report_format import UnreadableReportError, storable

log = logging.getLogger(__name__)

QUIET_SECONDS = 600  # A problem that comes and goes is not announced again within this time.
MOST_WAITING = 30
API_FAILING = "ApiFailing"


class Announcer:
    def __init__(self, api: Api, node_name: str) -> None:
        self._api = api
        # `kubectl describe node` finds a Node's Events by its name in the place of the uid.
        self._about = {"apiVersion": "v1", "kind": "Node", "name": node_name, "uid": node_name}
        self._waiting: deque[Event] = deque(maxlen=MOST_WAITING)
        self._warned_at: dict[Event, float] = {}

    def say(self, event: Event) -> None:
        if event.type == "Warning":
            now = time.monotonic()
            self._warned_at = {old: at for old, at in self._warned_at.items() if now - at < QUIET_SECONDS}
            if event in self._warned_at:
                return
            self._warned_at[event] = now
        log.log(logging.WARNING if event.type == "Warning" else logging.INFO, "%s", event.message)
        self._waiting.append(event)

    def say_changes(self, old: Report, new: Report) -> None:
        """Announces what has changed between two reports.

        At start, `old` is the report on the Node, so that a restarted agent repeats nothing.
        """
        for source, message in new.problems.items():
            if old.problems.get(source) != message:
                kept = (
                    "its last good data is still used" if source in new.inputs else "the other sources are still used"
                )
                self.say(Event("Warning", "SourceFailed", f"{source} failed ({kept}): {message}"))
        for driver in sorted({decision.driver for decision in (*old.drivers, *new.drivers)}):
            was, now = (report.decision_for(driver) or Decision(driver, None) for report in (old, new))
            if was.limit != now.limit:
                self.say(Event("Normal", "LimitChanged", _limit_change(was, now, new.answers.get(driver))))
            for event in _new_warnings(was, now):
                self.say(event)
        for driver in sorted({*new.unheld_pins} - {*old.unheld_pins}):
            self.say(Event("Warning", "HolderMissing", f"{driver}: {HOLDER_MISSING}"))
        for source in old.problems.keys() - new.problems.keys():
            log.info("%s no longer fails", source)

    def post_waiting(self) -> None:
        while self._waiting:
            post_event(self._api, self._about, self._waiting[0])
            self._waiting.popleft()


def _limit_change(old: Decision, new: Decision, answer: int | None) -> str:
    """The new limit, the old one and the cause. Before the first limit, the CSI driver's own has stood."""
    now = "has no limit" if new.limit is None else f"has the limit {new.limit}"
    if old.limit is not None:
        was = f"was {old.limit}"
    else:
        was = "had none" if answer is None else f"the CSI driver reports {answer}"
    came = [step for step in new.arithmetic if step not in old.arithmetic]
    gone = [step for step in old.arithmetic if step not in new.arithmetic]
    causes = [f"{word} {_steps_text(steps)}" for word, steps in (("Now:", came), ("Before:", gone)) if steps]
    return ". ".join([f"{new.driver} {now} ({was})", *causes])


def _steps_text(steps: Iterable[Step]) -> str:
    return ", ".join(f"{step.text} ({step.amount})" for step in steps)


def _new_warnings(old: Decision, new: Decision) -> Iterator[Event]:
    for warning in new.warnings:
        if warning not in old.warnings:
            yield Event("Warning", "LimitWarning", f"{new.driver}: {warning}")
    verdict = new.enforcement
    known = (old.enforcement and old.enforcement.reason, API_FAILING, OBSERVE_ONLY)  # An outage has its own Event.
    if verdict and not verdict.enforced and verdict.reason not in known:
        yield Event("Warning", verdict.reason, f"{new.driver}: {verdict.message}")


class Publisher:
    def __init__(self, cluster: AgentWatches, wakeup: Wakeup, announcer: Announcer) -> None:
        self.task = ApiWork("write the Node's status", wakeup)
        self.writes = 0
        self.unreadable_reports = 0
        self._cluster = cluster
        self._announcer = announcer
        self._limiter = WriteLimiter(wakeup)
        self._announced: Report | None = None

    def publish(self, node: AgentNode, report: Report, verdicts: Mapping[str, EnforcementStatus | None]) -> bool:
        """Writes what has changed. Returns whether the Node now holds the report."""
        # A report that the Node already holds is known to fit.
        stored = report if report == node.report else storable(report)
        patch = status_patch(node, stored, condition_for(verdicts))
        if not patch:
            self.task.error, self._announced = None, stored
            return True
        if not self._limiter.allows(stored):
            return False
        written = self.task.run(lambda: write_status(self._cluster.api, node.metadata.name, patch))
        if written is None:
            return False
        self._cluster.nodes.remember(written)
        self._limiter.wrote(stored)
        self.writes += 1
        self._announce(node, stored)
        return True

    def _announce(self, old_node: AgentNode, report: Report) -> None:
        try:
            replaced = old_node.decode_report()
        except UnreadableReportError as error:
            replaced = None
            self.unreadable_reports += 1
            self._announcer.say(Event("Warning", "ReportUnreadable", f"Replaced the report annotation: {error}"))
        self._announcer.say_changes(self._announced or replaced or EMPTY_REPORT, report)
        self._announced = report
