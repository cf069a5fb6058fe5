"""Lifts the start-up taint, and the taint of a swap or a rescue that was left behind."""

import time
from collections.abc import Sequence

from nodeagent.agent.cluster import AgentOptions, AgentWatches
from nodeagent.agent.pacing import Wakeup
from nodeagent.agent.publisher import Announcer
from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.kube import csinode as csinodes
from nodeagent.kube.api import CSI_NODES
from nodeagent.kube.node import AgentNode, Event
from nodeagent.limits.csinode import typed_csinode
from nodeagent.limits.report import Report

# Longer than a swap takes: during a rollout the taint may belong to the other agent, which is still at work.
ABANDONED_AFTER_SECONDS = 5.0
RESCUE_ABANDONED_AFTER_SECONDS = 30.0


class Taints:
    def __init__(self, cluster: AgentWatches, options: AgentOptions, wakeup: Wakeup, announcer: Announcer) -> None:
        self._cluster = cluster
        self._options = options
        self._wakeup = wakeup
        self._announcer = announcer
        self._first_seen: dict[tuple[str, str], float] = {}  # By the Node's uid and the taint's key.

    def lift_unneeded(self, node: AgentNode, csinode: Json | None, report: Report, lacking: Sequence[str]) -> None:
        """Lifts each of our taints that is no longer needed.

        The report's verdicts were reached on `csinode`; `lacking` is what else keeps the limits from being complete.
        """
        uid = node.metadata.uid
        self._first_seen = {
            (uid, key): self._first_seen.get((uid, key), time.monotonic())
            for key in (names.SWAP_TAINT, names.RESCUE_TAINT, self._options.startup_taint)
            if node.has_taint(key)
        }
        if since := self._first_seen.get((uid, names.SWAP_TAINT)):
            self._lift_abandoned(since)
        if since := self._first_seen.get((uid, names.RESCUE_TAINT)):
            self._lift_rescue(since)
        if since := self._first_seen.get((uid, self._options.startup_taint)):
            waiting_for = [] if report.is_observe_only else [*lacking, *self._waiting_for(csinode, report)]
            self._lift_startup(since, waiting_for)

    def _lift_abandoned(self, since: float) -> None:
        if self._wakeup.reached(since + ABANDONED_AFTER_SECONDS) and not csinodes.is_unfinished(self._read_csinode()):
            self._lift(names.SWAP_TAINT)

    def _lift_rescue(self, since: float) -> None:
        if self._wakeup.reached(since + RESCUE_ABANDONED_AFTER_SECONDS):
            self._lift(names.RESCUE_TAINT)
            message = (
                f"Lifted {names.RESCUE_TAINT}, which the controller had left for {RESCUE_ABANDONED_AFTER_SECONDS:g} s"
            )
            self._announcer.say(Event("Warning", "RescueAbandoned", message))

    def _lift_startup(self, since: float, waiting_for: list[str]) -> None:
        key, timeout = self._options.startup_taint, self._options.startup_timeout
        if waiting_for and not self._wakeup.reached(since + timeout):
            return
        if csinodes.is_unfinished(self._cluster.csinode):  # It may have no taint but this one.
            return
        self._lift(key)
        if not waiting_for:
            message = "The agent only observes" if self._options.observe_only else "Volume limits are in force"
            self._announcer.say(Event("Normal", "StartupTaintLifted", message))
        else:
            message = f"Lifted {key} after {timeout:g} s, still waiting for {', '.join(waiting_for)}"
            self._announcer.say(Event("Warning", "StartupTimedOut", message))

    def _waiting_for(self, csinode: Json | None, report: Report) -> list[str]:
        """The CSI drivers that the start-up taint still waits for, each with the reason.

        With no --wait-for-driver, it waits for the drivers that the host or a rule knows, if the cluster has their
        CSIDriver, and for any whose limit is not enforced. A signature applies only once its CSI driver runs, so a
        driver that only a signature knows needs --wait-for-driver.
        """
        named = self._options.wait_for_drivers
        installed = [decision.driver for decision in report.drivers if self._cluster.csidrivers.get(decision.driver)]
        registered = typed_csinode(csinode).counts
        reasons = {
            decision.driver: decision.enforcement.reason
            for decision in report.drivers
            if decision.enforcement and not decision.enforcement.enforced and (decision.driver in named or not named)
        }
        reasons |= {driver: "DriverNotRegistered" for driver in named or installed if driver not in registered}
        return [f"{driver} ({reason})" for driver, reason in reasons.items()]

    def _read_csinode(self) -> Json | None:
        return self._cluster.api.find(f"{CSI_NODES}/{self._cluster.node_name}")

    def _lift(self, key: str) -> None:
        self._cluster.nodes.remember(csinodes.lift_taint(self._cluster.api, self._cluster.node_name, key))
        self._first_seen = {taint: at for taint, at in self._first_seen.items() if taint[1] != key}
