"""The agent's loop: gather, decide, enforce, publish."""

import logging
import time
from collections import Counter

from msgspec.structs import replace

from nodeagent.agent.cluster import AgentOptions, AgentWatches
from nodeagent.agent.enforcer import Enforcement, Enforcer
from nodeagent.agent.learner import Learner
from nodeagent.agent.metrics import AgentState
from nodeagent.agent.pacing import ApiWork, Wakeup
from nodeagent.agent.publisher import API_FAILING, Announcer, Publisher
from nodeagent.agent.reporter import Reporter
from nodeagent.agent.taints import Taints
from nodeagent.base.objects import Json
from nodeagent.host.events import watch_devices
from nodeagent.kube.api import Api, ApiError
from nodeagent.kube.node import AgentNode, Event
from nodeagent.limits.csinode import typed_csinode
from nodeagent.limits.report import EMPTY_REPORT, Report

log = logging.getLogger(__name__)

LONGEST_SLEEP = 60.0
STUCK_AFTER = 300.0
SAME_OUTAGE_WITHIN = 300.0  # Requests fail and recover one by one, and all that is one Event.


class Agent:
    def __init__(self, api: Api, options: AgentOptions) -> None:
        self._options = options
        self._wakeup = Wakeup(time)
        self._state = AgentState()
        self._api_errors: Counter[int] = Counter()
        self._has_device_events = False
        self._stopping = False
        self._last_pass = time.monotonic()
        self._had_api_problem = False
        self._outage_ends = 0.0
        api.on_error = self._count_error

        self.cluster = AgentWatches(api, options, self._wakeup.now)
        self._announcer = Announcer(api, options.node_name)
        self._learner = Learner(self.cluster, options, self._wakeup, self._announcer)
        self._reporter = Reporter(self.cluster, options, self._wakeup, self._learner)
        self._enforcer = Enforcer(self.cluster, options, self._wakeup)
        self._publisher = Publisher(self.cluster, self._wakeup, self._announcer)
        self._taints = Taints(self.cluster, options, self._wakeup, self._announcer)
        self._enforcing = ApiWork("write the CSINode", self._wakeup)
        self._untainting = ApiWork("lift a taint", self._wakeup)
        self._announcing = ApiWork("post an Event", self._wakeup)
        self._writing_tasks = (self._enforcing, self._publisher.task, self._untainting)

    def run(self) -> None:
        self._has_device_events = watch_devices(self._reporter.scanner.rescan_soon)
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
        for task in self._writing_tasks:
            if task.error:
                raise task.error
        return self._state.report or EMPTY_REPORT

    def stop(self) -> None:
        """Ends the loop after the pass under way, so that a swap is finished. The limits stay."""
        self._stopping = True
        self._wakeup.now()

    @property
    def api_problem(self) -> str | None:
        failing = (
            f"Cannot {task.name}: {task.error}" for task in self._writing_tasks if task.error and not task.conflicted
        )
        return self.cluster.problem or next(failing, None)

    def unhealthy(self) -> str | None:
        """Why the agent needs a restart, or None.

        An API server that is down is no reason: a restart would not cure it.
        """
        if time.monotonic() - self._last_pass > STUCK_AFTER + self._options.driver_timeout:
            return "the main loop is stuck"
        dead = [watch.resource for watch in self.cluster.watches if watch.thread.ident and not watch.thread.is_alive()]
        return f"the watch of {dead[0]} has ended" if dead else None

    def unready(self) -> str | None:
        if problem := self.unhealthy() or self.api_problem:
            return problem
        if self.cluster.node is None:
            return f"the Node {self._options.node_name} has not been seen"
        return "the first pass is under way" if self._state.report is None else None

    def state(self) -> AgentState:
        """The agent's state as the last pass left it.

        The failed requests are up to date, since the watches' threads count them too.
        """
        return replace(self._state, api_errors=self._api_errors.copy())

    def _count_error(self, error: ApiError) -> None:
        if error.status != 404:
            self._api_errors[error.status] += 1

    def _pass(self) -> None:
        self._last_pass = time.monotonic()
        node, csinode, report = self.cluster.node, self.cluster.csinode, None
        if node is not None and self.cluster.heard_from_all:
            decided = self._reporter.take(node, csinode, self._enforcer.changes_by_swap)
            report = self._observe(csinode, decided) if self._options.dry_run else self._act(node, csinode, decided)
        elif self.cluster.nodes.synced and node is None:
            log.warning("There is no Node named %s; waiting for it", self._options.node_name)
        self._state = self._current_state(report or self._state.report)

        self._announce_api_problem()
        if not self._options.dry_run:
            self._announcing.run(self._announcer.post_waiting)

    def _current_state(self, report: Report | None) -> AgentState:
        return AgentState(
            report=report,
            volumes=self._reporter.volumes,
            counts=typed_csinode(self.cluster.csinode).counts,
            attaches=self._learner.outcomes,
            sources_up=self._reporter.scanner.inputs.up | {"api": self.api_problem is None},
            source_durations={source.name: source.duration for source in self._reporter.scanner.sources},
            has_device_events=self._has_device_events,
            is_observe_only=self._options.observe_only or self._options.dry_run,
            node_writes=self._publisher.writes,
            csinode_writes=self._enforcer.writes,
            unreadable_reports=self._publisher.unreadable_reports,
        )

    def _announce_api_problem(self) -> None:
        problem, now = self.api_problem, time.monotonic()
        if problem and not self._had_api_problem and now >= self._outage_ends:
            self._announcer.say(Event("Warning", API_FAILING, problem))
        if problem or self._had_api_problem:
            self._outage_ends = now + SAME_OUTAGE_WITHIN
        self._had_api_problem = problem is not None

    def _observe(self, csinode: Json | None, decided: Report) -> Report:
        report = self._enforcer.observe(csinode, decided, "DryRun", "the agent runs with --dry-run").added_to(decided)
        self._announcer.say_changes(self._state.report or EMPTY_REPORT, report)
        return report

    def _act(self, node: AgentNode, csinode: Json | None, decided: Report) -> Report | None:
        """Enforces the limits, publishes the report and lifts the taints. Returns the report with its verdicts.

        The count comes first, since the scheduler reads the count. None where the pass must start again.
        """
        enforcement = self._enforce(node, csinode, decided)
        if enforcement is None:
            return None
        report = enforcement.added_to(decided)
        is_published = self._publisher.publish(node, report, enforcement.verdicts)
        self._lift_taints(self.cluster.node or node, enforcement.csinode, report, is_published)
        return report

    def _enforce(self, node: AgentNode, csinode: Json | None, decided: Report) -> Enforcement | None:
        if not self.cluster.csinodes.synced:
            cause = f"cannot read the CSINode: {self.cluster.csinodes.error}"
            return self._enforcer.observe(None, decided, API_FAILING, cause)
        published = node.report or EMPTY_REPORT
        enforcement = self._enforcing.run(lambda: self._enforcer.enforce(node, csinode, published, decided))
        if enforcement is not None or self._enforcing.conflicted:
            return enforcement
        return self._enforcer.observe(self.cluster.csinode, decided, API_FAILING, str(self._enforcing.error))

    def _lift_taints(self, node: AgentNode, csinode: Json | None, report: Report, is_published: bool) -> None:
        lacking = list(self._reporter.scanner.inputs.unread)
        if not is_published:
            lacking.append("the Node's status")
        self._untainting.run(lambda: self._taints.lift_unneeded(node, csinode, report, lacking))
