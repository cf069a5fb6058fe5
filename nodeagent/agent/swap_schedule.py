"""When a wanted swap may start. A swap taints the node, so only a measured fall is urgent."""

import random
import time
from collections.abc import Mapping
from dataclasses import replace

from nodeagent.agent.options import AgentOptions
from nodeagent.agent.pacing import Wakeup
from nodeagent.limits.csinode import DriverEntry
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import SWAP_SCHEDULED, CountState, Verdict
from nodeagent.limits.report import Report

# For the first correction of a count, as after an install. About a tenth of the nodes are then tainted at a time.
FIRST_SWAP_SPREAD = 20.0


class SwapSchedule:
    def __init__(self, options: AgentOptions, wakeup: Wakeup) -> None:
        self._options = options
        self._wakeup = wakeup
        self._start_at: dict[tuple[str, int | None], float] = {}  # By driver and new count.
        self._start_texts: dict[float, str] = {}  # Made once, since a verdict that wavered would be written again.

    def due(
        self,
        wanted: Mapping[str, DriverEntry],
        states: Mapping[str, CountState],
        old: Report,
        new: Report,
        is_new_node: bool,
    ) -> dict[str, DriverEntry]:
        """The wanted swaps whose time has come. A wait starts again when its target changes."""
        self._start_at = {
            (driver, target.count): self._start_at.get((driver, target.count))
            or time.monotonic()
            + self._delay(states[driver], target, old.decision_for(driver), new.decision_for(driver))
            for driver, target in wanted.items()
        }
        return {
            driver: target
            for driver, target in wanted.items()
            if is_new_node or self._wakeup.reached(self._start_at[driver, target.count])
        }

    def with_time(self, driver: str, verdict: Verdict | None) -> Verdict | None:
        start = next((start for (waiting, _), start in self._start_at.items() if waiting == driver), None)
        if start is None or verdict is None or not verdict.message.endswith(SWAP_SCHEDULED):
            return verdict
        self._start_texts = {
            at: self._start_texts.get(at)
            or time.strftime("%H:%M:%S UTC", time.gmtime(time.time() + at - time.monotonic()))
            for at in self._start_at.values()
        }
        return replace(verdict, message=f"{verdict.message} for {self._start_texts[start]}")

    def _delay(self, state: CountState, target: DriverEntry, old: Decision | None, new: Decision | None) -> float:
        is_fall = target.count is not None and (state.entry.count is None or target.count < state.entry.count)
        if is_fall and new is not None and new.learned is not None:  # Pods hang on this node now.
            return 0
        if self._options.observe_only:  # The DaemonSet's rollout has spread this already.
            return 0
        same_rules = old is not None and new is not None and old.rules == new.rules
        if same_rules and old and new and (old.learned is not None or new.learned is not None):
            return 0  # A trial opens or a ceiling ends, and pods may be waiting for that.
        if same_rules and old and old.limit is not None and target.count is not None and target.count == state.limit:
            if state.entry.count is not None and target.count > state.entry.count:
                return self._options.swap_rise_delay
            if target.count < old.limit:
                return 0
        if is_fall and not state.entry.touched and (old is None or same_rules):
            return random.uniform(0, min(self._options.swap_spread, FIRST_SWAP_SPREAD))
        # Whatever else can reach every node at once: an edited rule, a rollout, a holder that goes.
        return random.uniform(0, self._options.swap_spread)
