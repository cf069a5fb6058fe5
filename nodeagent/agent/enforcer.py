"""Gets each limit into the CSINode count, in whichever way the cluster allows."""

import logging
import math
import random
import time
from collections.abc import Mapping

from msgspec import structs

from nodeagent.agent.cluster import AgentOptions, AgentWatches
from nodeagent.agent.pacing import Wakeup, WriteLimiter
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.kube import csinode as csinodes
from nodeagent.kube.api import CSI_NODES, NODES, scheduler_reads_keys
from nodeagent.kube.node import AgentNode
from nodeagent.limits.answers import answers_in
from nodeagent.limits.csinode import DriverEntry, typed_csinode
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import (
    OBSERVE_ONLY,
    ClusterCapabilities,
    CountState,
    EnforcementStatus,
    Plan,
    mismatch,
    plan,
)
from nodeagent.limits.report import Report

log = logging.getLogger(__name__)

# For the first correction of a count, as after an install. About a tenth of the nodes are then tainted at a time.
FIRST_SWAP_SPREAD = 20.0
HOLDER_PROBE_INTERVAL = 25.0


class _ScheduledSwap(Record):
    count: int | None
    starts_at: float  # By the monotonic clock.
    start_text: str  # Made once, since a verdict that wavered would be written again.


class SwapSchedule:
    """When each swap starts. Swaps are spread out, since a node is tainted during its swap."""

    def __init__(self, options: AgentOptions, wakeup: Wakeup) -> None:
        self._options = options
        self._wakeup = wakeup
        self._swaps: dict[str, _ScheduledSwap] = {}  # By CSI driver.

    def due(
        self,
        wanted: Mapping[str, DriverEntry],
        states: Mapping[str, CountState],
        old: Report,
        new: Report,
        is_new_node: bool,
    ) -> dict[str, DriverEntry]:
        """The wanted swaps whose time has come. A wait starts again when its target changes."""
        self._swaps = {driver: swap for driver, swap in self._swaps.items() if driver in wanted}
        due = {}
        for driver, target in wanted.items():
            if driver not in self._swaps or self._swaps[driver].count != target.count:
                delay = self._delay(states[driver], target, old.decision_for(driver), new.decision_for(driver))
                start_text = time.strftime("%H:%M:%S UTC", time.gmtime(time.time() + delay))
                self._swaps[driver] = _ScheduledSwap(target.count, time.monotonic() + delay, start_text)
            if is_new_node or self._wakeup.reached(self._swaps[driver].starts_at):
                due[driver] = target
        return due

    def verdict_of(self, driver: str, planned: Plan) -> EnforcementStatus | None:
        """The plan's verdict, with the time of the swap that the limit waits for."""
        verdict, swap = planned.verdict, self._swaps.get(driver)
        if verdict is None or swap is None or not planned.awaits_swap:
            return verdict
        return EnforcementStatus(verdict.enforced, verdict.reason, f"{verdict.message} for {swap.start_text}")

    def _delay(self, state: CountState, target: DriverEntry, old: Decision | None, new: Decision | None) -> float:
        is_fall = target.count is not None and (state.entry.count is None or target.count < state.entry.count)
        if is_fall and new is not None and new.learned is not None:  # Pods hang on this node now.
            return 0
        if self._options.observe_only:  # The DaemonSet's rollout has spread this already.
            return 0
        same_rules = old is not None and new is not None and old.rules == new.rules
        if same_rules and old and new and (old.learned is not None or new.learned is not None):
            return 0  # A trial opens or a learned limit ends, and pods may be waiting for that.
        if same_rules and old and old.limit is not None and target.count is not None and target.count == state.limit:
            if state.entry.count is not None and target.count > state.entry.count:
                return self._options.swap_rise_delay
            if target.count < old.limit:
                return 0
        if is_fall and not state.entry.has_saved_answer and (old is None or same_rules):
            return random.uniform(0, min(self._options.swap_spread, FIRST_SWAP_SPREAD))
        # Whatever else can reach every node at once: an edited rule, a rollout, a holder that goes.
        return random.uniform(0, self._options.swap_spread)


class Enforcement(Record):
    """The outcome of one pass of the Enforcer."""

    csinode: Json | None  # As it was when the verdicts were reached.
    verdicts: Mapping[str, EnforcementStatus | None]
    unheld_pins: tuple[str, ...]

    def added_to(self, report: Report) -> Report:
        judged = tuple(
            structs.replace(decision, enforcement=self.verdicts.get(decision.driver)) for decision in report.drivers
        )
        return structs.replace(report, drivers=judged, unheld_pins=self.unheld_pins)


class Enforcer:
    def __init__(self, cluster: AgentWatches, options: AgentOptions, wakeup: Wakeup) -> None:
        self.writes = 0
        self._cluster = cluster
        self._api = cluster.api
        self._options = options
        self._wakeup = wakeup
        self._limiter = WriteLimiter(wakeup)
        self._schedule = SwapSchedule(options, wakeup)
        self._capabilities = ClusterCapabilities()
        self._probed_for: object = None
        self._probed_at = -math.inf
        self._jitter = random.uniform(1, 1.1)  # So that agents which start together drift apart.
        self._holder_missing_since: float | None = None
        self._keys_are_read = False
        self._next_version_check = 0.0

    @property
    def changes_by_swap(self) -> bool:
        return self._options.allow_swap and self._capabilities.has_holder and not self._capabilities.is_count_mutable

    def enforce(self, node: AgentNode, csinode: Json | None, published: Report, report: Report) -> Enforcement:
        if csinodes.is_unfinished(csinode):
            log.warning("Finishing an interrupted swap of a CSINode entry")
            csinode = self._keep(csinodes.restore_entries(self._api, self._cluster.node_name))
        self._check_version(self._count_states(csinode, report))
        states = self._goals(csinode, report)
        if csinode is not None and not all(state.is_settled for state in states.values()):
            self._probe_if_due(csinode, states)
        else:
            self._probed_for = self._holder_missing_since = None

        plans = self._plans(states)
        changes = {driver: planned.entry for driver, planned in plans.items() if planned.entry != states[driver].entry}
        if changes and csinode is not None:
            if not self._limiter.allows(changes):
                return self.observe(
                    csinode, report, "KubeletOverwrites", "something keeps changing the CSINode count back"
                )
            csinode = self._write(csinode, changes, report)

        wanted = {driver: planned.swap_to for driver, planned in plans.items() if planned.swap_to}
        is_new_node = node.has_taint(self._options.startup_taint)
        due = self._schedule.due(wanted, states, published, report, is_new_node=is_new_node)
        if due and csinode is not None and self._can_still_swap(csinode):
            csinode = self._swap(due)
            states = self._probed_for = self._goals(csinode, report)
            plans = self._plans(states)
        if self._options.observe_only:
            return self.observe(csinode, report, OBSERVE_ONLY, "agent.observeOnly is set, so nothing is enforced")
        verdicts = {driver: self._schedule.verdict_of(driver, planned) for driver, planned in plans.items()}
        return self._result(csinode, verdicts)

    def observe(self, csinode: Json | None, report: Report, reason: str, cause: str) -> Enforcement:
        """Judges the counts as they stand, where the agent may not or cannot write."""
        verdicts: dict[str, EnforcementStatus | None] = {}
        for driver, state in self._count_states(csinode, report).items():
            if state.limit is not None and not self._cluster.csinodes.synced:
                verdicts[driver] = EnforcementStatus(False, reason, cause)
            elif state.entry.registered and state.limit not in (None, state.entry.count) and not state.key_suffices:
                verdicts[driver] = EnforcementStatus(False, reason, f"{mismatch(state)}: {cause}")
            else:
                verdicts[driver] = plan(state, ClusterCapabilities(), allow_swap=False).verdict
        return self._result(csinode, verdicts)

    def _result(self, csinode: Json | None, verdicts: Mapping[str, EnforcementStatus | None]) -> Enforcement:
        pinned = typed_csinode(csinode).pinned_drivers
        unheld_pins = () if self._holder_missing_since is None else tuple(sorted(pinned))
        return Enforcement(csinode, verdicts, unheld_pins)

    def _plans(self, states: Mapping[str, CountState]) -> dict[str, Plan]:
        return {driver: plan(state, self._capabilities, self._options.allow_swap) for driver, state in states.items()}

    def _goals(self, csinode: Json | None, report: Report) -> dict[str, CountState]:
        """The counts to plan for. An agent that only observes plans with no limits, which gives every count back."""
        states = self._count_states(csinode, report)
        if not self._options.observe_only:
            return states
        return {driver: structs.replace(state, limit=None) for driver, state in states.items()}

    def _count_states(self, csinode: Json | None, report: Report) -> dict[str, CountState]:
        entries = self._cluster.count_history.see(typed_csinode(csinode))
        answers, update_periods = answers_in(report.findings), self._cluster.update_periods
        states = {}
        for driver in sorted(entries.keys() | {decision.driver for decision in report.drivers}):
            entry = entries.get(driver, DriverEntry())
            answer, decision = answers.get(driver), report.decision_for(driver)
            state = CountState(
                entry=entry,
                limit=decision.limit if decision else None,
                answer=answer.latest if answer else None,
                has_csi_driver=driver in update_periods and self._is_expected(driver, report),
                has_update_period=update_periods.get(driver) is not None,
                key_suffices=self._keys_are_read and entry.count is None and not self._options.observe_only,
            )
            # An earlier answer, kept through the driver's failure to give one, is no reason of our own to write.
            if decision and answer and decision.only_repeats(answer) and state.limit != state.own_count:
                state = structs.replace(state, limit=None)
            states[driver] = state
        return states

    def _is_expected(self, driver: str, report: Report) -> bool:
        """Whether the CSI driver is expected on this node.

        A rule with no selector also reaches the nodes that never run its driver.
        """
        decision = report.decision_for(driver)
        has_run = driver in report.present_drivers or decision is None or not decision.rests_on_rules_alone
        return has_run or driver in self._options.wait_for_drivers

    def _check_version(self, states: Mapping[str, CountState]) -> None:
        lacks_count = any(state.limit is not None and state.entry.count is None for state in states.values())
        if lacks_count and self._wakeup.reached(self._next_version_check):
            self._keys_are_read = scheduler_reads_keys(self._api)
            interval = self._options.probe_interval * self._jitter
            # A cluster is upgraded under a running agent, but never downgraded to 1.31.
            self._next_version_check = time.monotonic() + interval if self._keys_are_read else math.inf
            self._wakeup.at(self._next_version_check)

    def _probe_if_due(self, csinode: Json, states: Mapping[str, CountState]) -> None:
        if states != self._probed_for or self._wakeup.reached(self._next_probe(states)):
            self._probe(csinode)
            self._probed_for = states
            self._wakeup.at(self._next_probe(states))

    def _next_probe(self, states: Mapping[str, CountState]) -> float:
        """When to probe again. That is soon where only a holder is lacking, since it may be starting."""
        interval = self._options.probe_interval
        with_holder = structs.replace(self._capabilities, has_holder=True, is_holder_lost=False)
        for driver, planned in self._plans(states).items():
            is_unenforced = planned.verdict is not None and not planned.verdict.enforced
            if is_unenforced and planned != plan(states[driver], with_holder, self._options.allow_swap):
                interval = min(interval, HOLDER_PROBE_INTERVAL)
        return self._probed_at + interval * self._jitter

    def _probe(self, csinode: Json) -> None:
        capabilities = csinodes.probe(self._api, csinode)
        now = time.monotonic()
        missing_since = self._holder_missing_since = (
            None if capabilities.has_holder else self._holder_missing_since or now
        )
        is_lost = missing_since is not None and now - missing_since >= self._options.holder_loss_delay
        self._capabilities = structs.replace(capabilities, is_holder_lost=is_lost)
        self._probed_at = now

    def _write(self, csinode: Json, changes: Mapping[str, DriverEntry], report: Report) -> Json:
        written = self._keep(csinodes.write_entries(self._api, csinode, changes))
        self._limiter.wrote(changes)
        self._probed_for = self._goals(written, report)
        log.info("Wrote the CSINode: %s", _describe(changes))
        return written

    def _can_still_swap(self, csinode: Json) -> bool:
        """Probes again, and returns whether the cluster still allows what the plan assumed.

        The plan may rest on a probe that is minutes old, and a swap without its holder breaks the driver.
        """
        planned_with = self._capabilities
        self._probe(csinode)
        self._wakeup.now()
        return self._capabilities == planned_with

    def _swap(self, targets: Mapping[str, DriverEntry]) -> Json:
        log.info("Swapping CSINode entries: %s", _describe(targets))
        name = self._cluster.node_name
        csinodes.swap(self._api, name, targets, self._options.startup_taint)
        csinode = self._keep(self._api.get(f"{CSI_NODES}/{name}"))
        self._cluster.nodes.remember(self._api.get(f"{NODES}/{name}"))
        return csinode

    def _keep(self, csinode: Json) -> Json:
        self.writes += 1
        self._cluster.csinodes.remember(csinode)
        return csinode


def _describe(entries: Mapping[str, DriverEntry]) -> str:
    texts = []
    for driver, entry in entries.items():
        text = f"{driver} count {'unset' if entry.count is None else entry.count}"
        texts.append(text if entry.pin is None else f"{text} (pinned)")
    return ", ".join(texts)
