"""Writes the keys, the report and the condition to the Node's status, when they have changed."""

from collections.abc import Mapping

from nodeagent.agent.announcer import Announcer
from nodeagent.agent.cluster import Cluster
from nodeagent.agent.pacing import ApiWork, Wakeup, WriteLimiter
from nodeagent.base.objects import Json
from nodeagent.kube.events import Event
from nodeagent.kube.node import status_patch, write_status
from nodeagent.limits.enforcement import Verdict, condition_for
from nodeagent.limits.report import EMPTY_REPORT, Report
from nodeagent.limits.report_format import UnreadableReportError, read_report, readable_report
from nodeagent.limits.report_size import storable


class Publisher:
    def __init__(self, cluster: Cluster, wakeup: Wakeup, announcer: Announcer) -> None:
        self.task = ApiWork("write the Node's status", wakeup)
        self.writes = 0
        self.unreadable_reports = 0
        self._cluster = cluster
        self._announcer = announcer
        self._limiter = WriteLimiter(wakeup)
        self._announced: Report | None = None

    def publish(self, node: Json, report: Report, verdicts: Mapping[str, Verdict | None]) -> bool:
        """Whether the Node now holds the report."""
        # One that the Node already holds has been found to fit.
        stored = report if report == readable_report(node) else storable(report)
        patch = status_patch(node, readable_report(node), stored, condition_for(verdicts))
        if not patch:
            self.task.error, self._announced = None, stored
            return True
        if not self._limiter.allows(stored):
            return False
        written = self.task.run(lambda: write_status(self._cluster.api, node, patch))
        if written is None:
            return False
        self._cluster.nodes.remember(written)
        self._limiter.wrote(stored)
        self.writes += 1
        self._announce(node, stored)
        return True

    def _announce(self, old_node: Json, report: Report) -> None:
        try:
            replaced = read_report(old_node)
        except UnreadableReportError as error:
            replaced = None
            self.unreadable_reports += 1
            self._announcer.say(Event("Warning", "ReportUnreadable", f"Replaced the report annotation: {error}"))
        self._announcer.say_changes(self._announced or replaced or EMPTY_REPORT, report)
        self._announced = report
