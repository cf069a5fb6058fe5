"""The pure decision: which stuck pods to evict now, and why the others stay."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.controller.rescue.history import History
from nodeagent.controller.rescue.holds import (
    BACKING_OFF,
    DETACHING,
    FLEET_CAP,
    NO_OWNER,
    NO_ROOM,
    NODE_CAP,
    NOT_LEARNED,
    OPTED_OUT,
    SWAPPING,
    TIED_TO_NODE,
    TOLERATES_TAINT,
    Hold,
)
from nodeagent.controller.rescue.owners import OWNER_PATHS, objection_of_owner
from nodeagent.fleet.attaching import FailedAttach, is_enforced, is_overdue, keeps_out, replacement_shares_a_volume
from nodeagent.fleet.placement import Placement, is_tied_to, needs_of
from nodeagent.fleet.pods import Owner, Pod
from nodeagent.fleet.selectors import Taint, tolerates
from nodeagent.fleet.usage import Fleet

RESCUE_TAINT = Taint(names.RESCUE_TAINT, "", "NoSchedule")


class Caps(NamedTuple):
    """Evictions a minute."""

    node: int = 5
    fleet: int = 50


class Rescue(NamedTuple):
    stuck: FailedAttach
    needs_taint: bool  # The node's count alone would not keep the replacement away.


@dataclass
class RescuePlan:
    rescues: list[Rescue] = field(default_factory=list)
    holds: list[tuple[FailedAttach, Hold]] = field(default_factory=list)


class Planner:
    def __init__(
        self,
        fleet: Fleet,
        history: History,
        caps: Caps,
        namespace_refuses: Callable[[str], bool | None],
        find_owner: Callable[[str, Owner], Json | None],
    ) -> None:
        self._fleet = fleet
        self._history = history
        self._caps = caps
        self._namespace_refuses = namespace_refuses
        self._find_owner = find_owner
        self._evictions = Counter(eviction.node for eviction in history.recent(fleet.snapshot.taken_at))

    def plan(self, stuck_pods: Sequence[FailedAttach], just_evicted: Iterable[Pod] = ()) -> RescuePlan:
        """Those that have waited longest come first."""
        plan = RescuePlan()
        placement = Placement(self._fleet, without={stuck.usage.node.name for stuck in stuck_pods})
        for pod in just_evicted:
            self._takes_room(pod, placement)
        for stuck in sorted(stuck_pods, key=lambda stuck: (stuck.attachment.created, stuck.pod.key)):
            rescue = Rescue(stuck, not is_enforced(self._fleet, stuck) or replacement_shares_a_volume(stuck))
            hold = self._spared(rescue) or self._too_early(stuck) or self._capped(stuck)
            returns_after_the_taint = not is_enforced(self._fleet, stuck) or stuck.has_other_users
            if hold is None and not self._takes_room(stuck.pod, placement) and returns_after_the_taint:
                hold = NO_ROOM
            if hold:
                plan.holds.append((stuck, hold))
            else:
                plan.rescues.append(rescue)
                self._evictions[stuck.usage.node.name] += 1
        return plan

    def _spared(self, rescue: Rescue) -> Hold | None:
        pod = rescue.stuck.pod
        if pod.refuses_rescue or self._namespace_refuses(pod.namespace) is not False:
            return OPTED_OUT
        if pod.owner is None or pod.owner.kind not in OWNER_PATHS:
            return NO_OWNER
        if is_tied_to(self._fleet, pod, rescue.stuck.usage.node):
            return TIED_TO_NODE
        if rescue.needs_taint and tolerates(pod.constraints.tolerations, RESCUE_TAINT):
            return TOLERATES_TAINT
        return objection_of_owner(pod.owner, self._find_owner(pod.namespace, pod.owner))

    def _too_early(self, stuck: FailedAttach) -> Hold | None:
        """One refusal proves little. The agent's lowered limit confirms it, and so do two minutes of waiting."""
        usage, driver = stuck.usage, stuck.volume.driver
        if usage.node.has_taint(names.SWAP_TAINT):
            return SWAPPING
        if is_overdue(self._fleet, stuck.attachment):
            return None
        if usage.is_detaching(driver):
            return DETACHING
        return None if keeps_out(usage.limit(driver), self._fleet, stuck) else NOT_LEARNED

    def _capped(self, stuck: FailedAttach) -> Hold | None:
        if self._history.is_backing_off(stuck, self._fleet.snapshot.taken_at):
            return BACKING_OFF
        if self._evictions[stuck.usage.node.name] >= self._caps.node:
            return NODE_CAP
        return FLEET_CAP if self._evictions.total() >= self._caps.fleet else None

    def _takes_room(self, pod: Pod, placement: Placement) -> bool:
        """So that one free slot is not promised to several pods. A node that has its volumes comes first."""
        volumes = self._fleet.volumes_of(pod)
        others = (usage for usage in placement.eligible(needs_of(self._fleet, pod)) if usage.node.name != pod.node)
        for usage in sorted(others, key=lambda usage: not any(map(usage.is_shared, volumes))):
            if placement.fits(usage, volumes):
                placement.add(usage, volumes)
                return True
        return False
