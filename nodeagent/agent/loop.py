"""The agent's loop: gather, decide, enforce, publish."""

import logging
import time
from collections import Counter
from dataclasses import replace

from nodeagent.agent.announcer import API_FAILING, Announcer
from nodeagent.agent.cluster import Cluster
from nodeagent.agent.enforcer import Enforcer
from nodeagent.agent.options import AgentOptions
from nodeagent.agent.pacing import Task, Wakeup, WriteLimiter
from nodeagent.agent.reporter import Reporter
from nodeagent.agent.taints import Taints
from nodeagent.base.objects import Json
from nodeagent.host.events import watch_devices
from nodeagent.kube.api import Api, ApiError
from nodeagent.kube.events import Event
from nodeagent.kube.node import status_patch, write_status
from nodeagent.limits.enforcement import condition_for
from nodeagent.limits.report import EMPTY_REPORT, Report, UnreadableReportError, read_report
from nodeagent.limits.report_size import storable

log = logging.getLogger(__name__)

LONGEST_SLEEP = 60.0
STUCK_AFTER = 300.0
SAME_OUTAGE_WITHIN = 300.0  # Requests fail and recover one by one, and all that is one Event.


class Agent:
    def __init__(self, api: Api, options: AgentOptions) -> None:
        self.report: Report | None = None
        self.api_errors: Counter[int] = Counter()
        self.node_writes = 0
        self.unreadable_reports = 0
        self.has_device_events = False
        api.on_error = lambda error: self.api_errors.update([error.status] if error.status != 404 else [])

        self._options = options
        self._wakeup = Wakeup()
        self._stopping = False
        self._last_pass = time.monotonic()
        self._had_api_problem = False
        self._outage_ends = 0.0
        self._announced: Report | None = None
        self.cluster = Cluster(api, options, self._wakeup.now)
        self.reporter = Reporter(self.cluster, options, self._wakeup)
        self.enforcer = Enforcer(self.cluster, options, self._wakeup)
        self._announcer = Announcer(api, options.node_name)
        self._taints = Taints(self.cluster, options, self._wakeup, self._announcer)
        self._limiter = WriteLimiter(self._wakeup)
        self._enforcing = Task("write the CSINode", self._wakeup)
        self._publishing = Task("write the Node's status", self._wakeup)
        self._untainting = Task("lift a taint", self._wakeup)
        self._announcing = Task("post an Event", self._wakeup)

    def run(self) -> None:
        self.has_device_events = watch_devices(self.reporter.rescan_soon)
        for watch in self.cluster.watches:
            watch.thread.start()
        while not self._stopping:
            self._pass()
            self._wakeup.wait(LONGEST_SLEEP)

    def run_once(self) -> Report:
        for watch in self.cluster.watches:
            watch.load()
        if self.cluster.node is None:
            raise ApiError(404, f"there is no Node named {self._options.node_name!r}")
        self._pass()
        if self._enforcing.conflicted:
            self.cluster.csinodes.load()
            self._pass()
        for task in (self._enforcing, self._publishing, self._untainting):
            if task.error:
                raise task.error
        return self.report or EMPTY_REPORT

    def stop(self) -> None:
        """Ends the loop after the pass under way, so that a swap is finished. The limits stay."""
        self._stopping = True
        self._wakeup.now()

    @property
    def api_problem(self) -> str | None:
        tasks = (self._enforcing, self._publishing, self._untainting)
        failing = (f"Cannot {task.name}: {error}" for task in tasks if (error := task.error) and error.status != 409)
        return self.cluster.problem or next(failing, None)

    def unhealthy(self) -> str | None:
        """Only what a restart would cure: an API server that is down is not that."""
        if time.monotonic() - self._last_pass > STUCK_AFTER + self._options.driver_timeout:
            return "the main loop is stuck"
        dead = [watch.resource for watch in self.cluster.watches if watch.thread.ident and not watch.thread.is_alive()]
        return f"the watch of {dead[0]} has ended" if dead else None

    def unready(self) -> str | None:
        if problem := self.unhealthy() or self.api_problem:
            return problem
        if self.cluster.node is None:
            return f"the Node {self._options.node_name} has not been seen"
        return "the first pass is under way" if self.report is None else None

    def _pass(self) -> None:
        self._last_pass = time.monotonic()
        node, csinode = self.cluster.node, self.cluster.csinode
        if node is not None and self.cluster.heard_from_all:
            report = self.reporter.take(node, csinode)
            if self._options.dry_run:
                self._observe(csinode, report)
            else:
                self._act(node, csinode, report)
        elif self.cluster.nodes.synced and node is None:
            log.warning("There is no Node named %s; waiting for it", self._options.node_name)

        self._tell_api_problem()
        if not self._options.dry_run:
            self._announcing.run(self._announcer.post_waiting)

    def _tell_api_problem(self) -> None:
        problem, now = self.api_problem, time.monotonic()
        if problem and not self._had_api_problem and now >= self._outage_ends:
            self._announcer.say(Event("Warning", API_FAILING, problem))
        if problem or self._had_api_problem:
            self._outage_ends = now + SAME_OUTAGE_WITHIN
        self._had_api_problem = problem is not None

    def _observe(self, csinode: Json | None, report: Report) -> None:
        self.enforcer.observe(csinode, report, "DryRun", "the agent runs with --dry-run")
        report = self._with_verdicts(report)
        self._announcer.say_changes(self.report or EMPTY_REPORT, report)
        self.report = report

    def _act(self, node: Json, csinode: Json | None, report: Report) -> None:
        unreadable = None
        try:
            published = read_report(node)
        except UnreadableReportError as error:
            published, unreadable = None, str(error)

        # The count comes first: it is what the scheduler reads.
        if not self.cluster.csinodes.synced:
            self.enforcer.observe(None, report, API_FAILING, f"cannot read the CSINode: {self.cluster.csinodes.error}")
        elif not self._enforcing.run(lambda: self.enforcer.enforce(node, csinode, published or EMPTY_REPORT, report)):
            if self._enforcing.conflicted:
                return
            self.enforcer.observe(self.enforcer.csinode, report, API_FAILING, str(self._enforcing.error))

        judged = self._with_verdicts(report)
        stored, verdicts = storable(judged), self.enforcer.verdicts
        patch = status_patch(node, published, stored, condition_for(verdicts))
        is_published = not patch or (
            self._limiter.allows(stored)
            and self._publishing.run(lambda: self._publish(node, patch, published, stored, unreadable))
        )
        if not patch:
            self._publishing.error, self._announced = None, stored
        self.report = judged
        lacking = [*self.reporter.inputs.unread, *["the Node's status"] * (not is_published)]
        latest = self.cluster.node or node
        self._untainting.run(lambda: self._taints.lift_those_done(latest, self.enforcer.csinode, verdicts, lacking))

    def _publish(self, node: Json, patch: Json, old: Report | None, new: Report, unreadable: str | None) -> None:
        self.cluster.nodes.remember(write_status(self.cluster.api, node, patch))
        self._limiter.wrote(new)
        self.node_writes += 1
        if unreadable:
            self.unreadable_reports += 1
            self._announcer.say(Event("Warning", "ReportUnreadable", f"Replaced the report annotation: {unreadable}"))
        self._announcer.say_changes(self._announced or old or EMPTY_REPORT, new)
        self._announced = new

    def _with_verdicts(self, report: Report) -> Report:
        verdicts = self.enforcer.verdicts
        judged = tuple(replace(decision, enforcement=verdicts.get(decision.driver)) for decision in report.drivers)
        return replace(report, drivers=judged, unheld_pins=self.enforcer.unheld_pins)
