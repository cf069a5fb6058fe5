"""The pure plan for one driver's CSINode count, and whether the scheduler obeys the limit."""

from collections.abc import Mapping

from msgspec.structs import replace

from nodeagent.base.quantities import NO_LIMIT
from nodeagent.base.records import Record
from nodeagent.limits.csinode import DriverEntry, as_answer


class EnforcementStatus(Record, omit_defaults=True):
    """Whether the scheduler obeys one CSI driver's limit, and if not, why."""

    enforced: bool
    reason: str
    message: str = ""


class ClusterCapabilities(Record):
    """What the cluster allows, as found by dry runs."""

    is_count_mutable: bool = False
    has_holder: bool = False
    is_holder_lost: bool = False  # For long enough to give up on it.


class CountState(Record):
    """One driver's count as it stands, beside what it should be."""

    entry: DriverEntry
    limit: int | None = None
    answer: int | None = None  # The driver's latest, which may be newer than the saved one.
    has_csi_driver: bool = False
    has_update_period: bool = False
    key_suffices: bool = False  # There is no count, and the scheduler reads the Node's keys.

    @property
    def own_count(self) -> int | None:
        """The count that would stand without the agent."""
        if self.entry.shows_others_count:
            return self.entry.count
        known = self.entry.saved_answer if self.answer is None else self.answer
        if known is None:
            return self.entry.count
        return None if known == NO_LIMIT else known

    @property
    def goal(self) -> int | None:
        return self.own_count if self.limit is None else self.limit

    @property
    def is_settled(self) -> bool:
        """True where the plan does not depend on what the cluster allows."""
        if self.entry.has_our_annotations:
            return not self.entry.registered and self.goal == self.own_count
        if self.limit is None or self.key_suffices:
            return True
        if not self.entry.registered:
            return self.answer is None or self.goal == self.own_count
        return self.entry.count == self.goal == self.own_count


class Plan(Record):
    """What to do with one CSI driver's entry."""

    entry: DriverEntry  # To write in place, now.
    verdict: EnforcementStatus | None  # Once that is written. None where there is nothing to judge.
    swap_to: DriverEntry | None = None
    awaits_swap: bool = False  # The limit is not enforced now, and the swap will enforce it.


ENFORCED = EnforcementStatus(True, "Enforced")
OBSERVE_ONLY = "ObserveOnly"
HOLDER_MISSING = (
    "no admission policy or webhook protects the pinned CSINode count. The kubelet may overwrite it. If it is "
    "immutable, a kubelet restart may drop the CSI driver from the node. Restore the chart's admission policy, or set "
    "controller.enabled if the cluster has no MutatingAdmissionPolicies"
)
_INSTALL_A_HOLDER = (
    "No admission policy or webhook protects the CSINode count. If the controller is starting, wait a minute. "
    "If it is not installed, set controller.enabled in the chart's values"
)


def plan(state: CountState, capabilities: ClusterCapabilities, allow_swap: bool) -> Plan:
    if not state.entry.registered:
        result = _plan_unregistered(state, capabilities, allow_swap)
    elif state.is_settled:
        result = Plan(state.entry, ENFORCED)
    elif capabilities.is_count_mutable:
        result = _plan_mutable(state, capabilities)
    else:
        result = _plan_immutable(state, capabilities, allow_swap)
    return replace(result, verdict=None) if state.limit is None else result


def _with_count(state: CountState, count: int | None, pinned: bool) -> DriverEntry:
    if count == state.own_count:
        return DriverEntry(registered=True, count=count)
    return DriverEntry(
        True, count, pin=count if pinned else None, saved_answer=as_answer(state.own_count), is_ours=True
    )


def _plan_unregistered(state: CountState, capabilities: ClusterCapabilities, allow_swap: bool) -> Plan:
    entry = DriverEntry()
    if not state.is_settled and state.goal != state.own_count:
        # A pin that waits for the entry brings it back with the right count.
        pinned = state.entry.pin is not None or (
            capabilities.has_holder and (capabilities.is_count_mutable or allow_swap)
        )
        entry = DriverEntry(pin=state.goal, saved_answer=as_answer(state.own_count)) if pinned else state.entry
    if not state.has_csi_driver:
        return Plan(entry, None)
    if state.key_suffices:
        return Plan(entry, ENFORCED)
    message = "the CSINode has no entry for the driver. Check that its node plugin runs on this node"
    return Plan(entry, EnforcementStatus(False, "DriverNotRegistered", message))


def _plan_mutable(state: CountState, capabilities: ClusterCapabilities) -> Plan:
    # A pin outlives a holder's outage, so that the holder takes over again as soon as it is back.
    pinned = capabilities.has_holder or state.entry.pin is not None
    contested = state.has_update_period and not capabilities.has_holder and state.goal != state.own_count
    if contested and state.entry.count != state.goal:
        message = f"{mismatch(state)}, and the kubelet would overwrite any change. {_INSTALL_A_HOLDER}"
        entry = replace(state.entry, pin=state.goal if pinned else None)
        return Plan(entry, EnforcementStatus(False, "KubeletOverwrites", message))
    if state.entry.count == state.goal and not pinned and not state.entry.has_saved_answer:
        return Plan(state.entry, ENFORCED)
    return Plan(_with_count(state, state.goal, pinned), ENFORCED)


def _plan_immutable(state: CountState, capabilities: ClusterCapabilities, allow_swap: bool) -> Plan:
    count = state.entry.count
    # Under a holder, a pin that differs from an immutable count makes every write to the CSINode fail.
    entry = _with_count(state, count, pinned=True) if state.entry.is_ours else DriverEntry(registered=True, count=count)

    swap_to = None
    if count != state.goal and allow_swap and capabilities.has_holder:
        swap_to = _with_count(state, state.goal, pinned=True)
    elif entry.has_saved_answer and (capabilities.is_holder_lost or state.goal == state.own_count):
        swap_to = _with_count(state, state.own_count, pinned=False)

    if count == state.goal:
        return Plan(entry, ENFORCED, swap_to)
    awaits_swap = swap_to is not None and swap_to.count == state.goal
    if awaits_swap:
        remedy = "A swap is scheduled"
    elif allow_swap:
        remedy = _INSTALL_A_HOLDER
    else:
        remedy = "Set agent.allowSwap in the chart's values, or upgrade to Kubernetes 1.35"
    message = f"{mismatch(state)}, and this cluster does not let it change in place. {remedy}"
    return Plan(entry, EnforcementStatus(False, "CountImmutable", message), swap_to, awaits_swap)


def mismatch(state: CountState) -> str:
    count = "unset" if state.entry.count is None else state.entry.count
    return f"the limit is {state.limit} but the CSINode count is {count}"


def condition_for(verdicts: Mapping[str, EnforcementStatus | None]) -> dict[str, str]:
    judged = {driver: verdict for driver, verdict in sorted(verdicts.items()) if verdict}
    failing = {driver: verdict for driver, verdict in judged.items() if not verdict.enforced}
    if failing:
        message = " ".join(f"{driver}: {verdict.message}." for driver, verdict in failing.items())
        return {"status": "False", "reason": next(iter(failing.values())).reason, "message": message}
    if judged:
        message = f"The scheduler obeys the limit of {', '.join(judged)}."
        return {"status": "True", "reason": ENFORCED.reason, "message": message}
    return {"status": "Unknown", "reason": "NoLimits", "message": "No CSI driver of this cluster has a limit here."}
