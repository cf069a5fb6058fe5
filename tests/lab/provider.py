"""A cloud, as a CSI driver's controller plugin meets it. It has no clock and no thread: the time is passed in.

By default it answers at once. It can also be slow, attach in batches as Azure does, and have bad minutes.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

# An error is a gRPC code, or None to leave it out, and a message.
FULL = (8, "rpc error: code = ResourceExhausted desc = this machine takes no more disks")
THROTTLED = (13, "rpc error: code = Internal desc = RequestLimitExceeded: Request limit exceeded.")
ELSEWHERE = (13, "rpc error: code = Internal desc = VolumeInUse: the volume is already attached to an instance")
NO_LUN = (13, "rpc error: code = Internal desc = cannot find Lun for disk")
STATED = "rpc error: code = Internal desc = The most disks attached to a VM of this size is {}."
HANG = object()
BATCH_WINDOW = 1.0  # Azure's driver waits so long for more disks.


class Spell(NamedTuple):
    """Bad minutes, in which every attach fails."""

    start: float
    end: float
    error: tuple = FULL
    nodes: frozenset | None = None  # None is all.


@dataclass(eq=False)
class Call:
    node: str
    volume: str
    is_attach: bool
    due: float  # When it is decided, and after that when it is answered.
    is_decided: bool = False
    error: tuple | None = None


class Provider:
    def __init__(self):
        self.capacity = {}  # By node, foreign disks included. Others take any number.
        self.foreign = defaultdict(int)  # By node, the slots of disks that Kubernetes did not attach.
        self.refusal = FULL
        self.errors = {}  # By volume: what to answer, whatever the room. HANG never does.
        self.spells = []
        self.stalled_detaches = set()
        self.detach_errors = {}  # By volume.
        self.shareable = set()  # The volumes that several nodes can have.
        self.batches = False
        self.attach_seconds = self.detach_seconds = self.refusal_seconds = 0  # Or a function that gives them.
        self.held = defaultdict(set)  # By node, the volumes whose attach has ended and whose detach has not.
        self._calls = []

    def attach(self, node, volume, now):
        due = now
        if self.batches:  # It joins the batch that is being gathered, which waits for the one at work.
            own = [call for call in self._calls if call.node == node and call.is_attach]
            gathered = (call.due for call in own if not call.is_decided)
            due = next(gathered, max([now + BATCH_WINDOW, *(call.due for call in own)]))
        self._calls.append(Call(node, volume, True, due))

    def detach(self, node, volume, now):
        self._calls = [call for call in self._calls if (call.node, call.volume) != (node, volume) or call.is_decided]
        begun = max([now, *(call.due for call in self._calls if (call.node, call.volume) == (node, volume))])
        has_slot = volume in self.taken(node)
        self._calls.append(Call(node, volume, False, begun + (_seconds(self.detach_seconds) if has_slot else 0), True))

    def answers(self, now):
        """The calls that have ended by now."""
        self._decide([call for call in self._calls if not call.is_decided and call.due <= now], now)
        ended = [call for call in self._calls if call.is_decided and call.due <= now and not self._is_stalled(call)]
        for call in ended:
            self._calls.remove(call)
            if not call.is_attach and call.volume in self.detach_errors:
                call.error = self.detach_errors[call.volume]
            elif not call.is_attach:
                self.held[call.node].discard(call.volume)
            elif call.error is None:
                self.held[call.node].add(call.volume)
        return ended

    @property
    def next_due(self):
        return min((call.due for call in self._calls if not self._is_stalled(call)), default=math.inf)

    def taken(self, node):
        """An attach takes its slot when it begins."""
        begun = (call for call in self._calls if call.node == node and call.is_attach and call.is_decided)
        return self.held[node] | {call.volume for call in begun if call.error is None}

    def free(self, node):
        return self.capacity.get(node, math.inf) - self.foreign[node] - len(self.taken(node))

    def _is_stalled(self, call):
        return self.errors.get(call.volume) is HANG if call.is_attach else call.volume in self.stalled_detaches

    def _decide(self, calls, now):
        groups = defaultdict(list)
        for call in calls:
            if not self._is_stalled(call):
                groups[call.node if self.batches else call].append(call)
        for first, *others in groups.values():
            error = self._error_of([first, *others], now)
            seconds = _seconds(self.refusal_seconds if error else self.attach_seconds)
            for call in (first, *others):
                call.is_decided, call.due, call.error = (
                    True,
                    now + seconds,
                    error and (error if call is first else NO_LUN),
                )

    def _error_of(self, calls, now):
        node, volumes = calls[0].node, {call.volume for call in calls}
        for spell in self.spells:
            if spell.start <= now < spell.end and (spell.nodes is None or node in spell.nodes):
                return spell.error
        if faulty := sorted(volumes & self.errors.keys()):
            return self.errors[faulty[0]]
        if any(volumes & held - self.shareable for other, held in self.held.items() if other != node):
            return ELSEWHERE
        new = volumes - self.taken(node)
        if not new or len(new) <= self.free(node):
            return None
        return (13, STATED.format(self.capacity[node])) if self.batches else self.refusal


def _seconds(given):
    return given() if callable(given) else given
