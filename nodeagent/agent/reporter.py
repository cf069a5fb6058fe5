"""Turns the latest scan and the learned limits into a report, and takes over the previous agent's report."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from nodeagent.agent.cluster import AgentOptions, AgentWatches
from nodeagent.agent.learner import Learner
from nodeagent.agent.pacing import Wakeup
from nodeagent.agent.scanner import Scanner
from nodeagent.base.names import CSI_PREFIX, FORGET_ANNOTATION, is_dns_name, slot_resource, volume_keys
from nodeagent.base.objects import Json
from nodeagent.base.quantities import MAX_COUNT, quantity
from nodeagent.base.schema import unix_time
from nodeagent.findings import CsiRecord, NodeView
from nodeagent.kube.node import AgentNode
from nodeagent.limits.answers import Answer, CountHistory, answers_in
from nodeagent.limits.csinode import entries_of, typed_csinode
from nodeagent.limits.decision import Decision, decide, foreign_slots_by_driver
from nodeagent.limits.inputs import findings_in
from nodeagent.limits.learning import Machine
from nodeagent.limits.report import EMPTY_REPORT, Report, key_values
from nodeagent.limits.volumes import ListedHandles, uncounted_volumes

NEW_NODE_SECONDS = 120


class Reporter:
    def __init__(self, cluster: AgentWatches, options: AgentOptions, wakeup: Wakeup, learner: Learner) -> None:
        self.scanner = Scanner(cluster, options, wakeup)
        self.volumes: Mapping[str, ListedHandles] = {}
        self._cluster = cluster
        self._options = options
        self._learner = learner
        self._held: Mapping[str, int] = {}

    def take(self, node: AgentNode, csinode: Json | None, changes_by_swap: bool) -> Report:
        if not self.scanner.has_scanned:
            self._recall(node, csinode)
        volumes = self.volumes = node.volumes
        self.scanner.scan(node.metadata.name, self._view(node, csinode), volumes, learned=self._learner.learned_limits)
        self._learn(node, changes_by_swap)
        if not self.scanner.inputs.problems:
            self._held = {}

        uncounted = uncounted_volumes(volumes)
        decisions = decide(self.scanner.all_inputs, self._held, self._learner.learned_limits, uncounted)
        keys = [] if self._options.observe_only else [*key_values(decisions), *self._slot_resources(decisions)]
        return Report(
            keys=tuple(sorted(keys)),
            drivers=decisions,
            machine_type=self.scanner.inputs.machine_type,
            inputs=self.scanner.inputs.good,
            problems=self.scanner.inputs.problems,
            held=self._held,
            recorded=self.scanner.recorded,
            learned_limits=self._learner.learned_limits,
            forgotten=self._learner.forgotten,
            uncounted=uncounted,
            present_drivers=tuple(decision.driver for decision in decisions if decision.driver in self.scanner.present),
            is_observe_only=self._options.observe_only,
            landmarks=tuple(sorted(self.scanner.landmarks.seen)),
        )

    def _slot_resources(self, decisions: Iterable[Decision]) -> set[str]:
        """A CSI driver with no limit here gets one too: it may have a limit elsewhere, and then its pods request it."""
        if not self._options.slot_resource:
            return set()
        limited = {decision.driver for decision in decisions if decision.limit is not None}
        return set(map(slot_resource, limited | self.scanner.present))

    def _learn(self, node: AgentNode, changes_by_swap: bool) -> None:
        findings = findings_in(self.scanner.inputs.good)
        foreign_slots, answers = foreign_slots_by_driver(findings), answers_in([*findings, *self.scanner.recorded])

        def machine_for(driver: str) -> Machine:
            return Machine(
                type=self.scanner.inputs.machine_type,
                answer=answers.get(driver, Answer()).slots,
                foreign_slots=foreign_slots.get(driver),
                changes_by_swap=changes_by_swap,
            )

        self._learner.forget(node.metadata.annotations.get(FORGET_ANNOTATION, ""))
        self._learner.update(self.volumes, machine_for)

    def _recall(self, node: AgentNode, csinode: Json | None) -> None:
        report = node.report or EMPTY_REPORT
        age = time.time() - unix_time(node.metadata.creation_timestamp)
        self.scanner.recall(report)
        self._learner.recall(report, is_new_node=node.report is None and age < NEW_NODE_SECONDS)
        self._cluster.count_history = CountHistory({decision.driver: decision.limit for decision in report.drivers})
        self._held = _held_limits(node, csinode)

    def _view(self, node: AgentNode, csinode: Json | None) -> NodeView:
        config_maps = self._cluster.config_maps
        return replace(
            self._options.view(),
            labels=node.metadata.labels,
            boot_id=node.status.node_info.boot_id,
            config_maps=list(config_maps.copy().values()) if config_maps.synced else None,
            provider_id=node.spec.provider_id,
            csi_records=self._csi_records(csinode) if self._cluster.csinodes.synced else None,
        )

    def _csi_records(self, csinode: Json | None) -> dict[str, CsiRecord]:
        periods = self._cluster.update_periods
        ask_every = {
            driver: period and max(period, self._options.rescan_interval) for driver, period in periods.items()
        }
        return self._cluster.count_history.records(typed_csinode(csinode), ask_every, self.scanner.recorded)


def _held_limits(node: AgentNode, csinode: Json | None) -> dict[str, int]:
    """The limits that must not be passed while a source fails, since its last good input may be lost."""
    if (report := node.report) is None:
        return _published_limits(node, csinode)
    return {**report.held, **_unreported_falls(report, csinode)}


def _unreported_falls(report: Report, csinode: Json | None) -> dict[str, int]:
    """Our counts that are below the report's limits, by CSI driver.

    The count is written first, so an agent that was killed may have left it below the report.
    """
    limits = {decision.driver: decision.limit for decision in report.drivers}
    return {
        driver: entry.count
        for driver, entry in entries_of(csinode).items()
        if entry.has_saved_answer and entry.is_ours and entry.count is not None and entry.count != entry.saved_answer
        if (limit := limits.get(driver)) is None or entry.count < limit
    }


def _published_limits(node: AgentNode, csinode: Json | None) -> dict[str, int]:
    """The limits in our keys, by driver: all that is left when the report is lost."""
    registered = {volume_keys(driver)[0]: driver for driver in entries_of(csinode)}
    capacity = node.status.capacity
    limits = {
        # The shortened name in a hashed key gives that same key again.
        registered.get(key, key.removeprefix(CSI_PREFIX)): int(quantity(capacity[key]))
        for key in node.owned_keys & capacity.keys()
        if key.startswith(CSI_PREFIX)
    }
    return {driver: limit for driver, limit in limits.items() if is_dns_name(driver, 63) and limit < MAX_COUNT}
