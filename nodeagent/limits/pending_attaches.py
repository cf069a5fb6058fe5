"""Follows one CSI driver's pending attaches on a node, to tell when the cloud goes on refusing because it is full.

An error stays on a VolumeAttachment until the attacher has tried again, which may take five minutes, and it stays
during that try. So only a new error counts, and only one made while no slot was about to come free.
"""

import math
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from nodeagent.base.records import Record, T
from nodeagent.limits.volume_attachment import HUNG_AFTER_SECONDS, Attachment
from nodeagent.limits.volumes import ListedHandles
from nodeagent.rules.attach_errors import Refusal, Refusals

CONFIRM_AFTER_SECONDS = 3
MOST_DEPARTED, FORGET_DEPARTED_AFTER_SECONDS = 256, 3600
SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 30


class Proof(Record):
    """Refusals that show how many volumes the node holds."""

    message: str  # The cloud's error message.
    refusal: Refusal
    handles: frozenset[str]  # The volumes on which the proof rests.


class AttachOutcome(Record):
    """How one CSI driver's attaches on a node stand. Volumes are named by their handles."""

    attached: int = 0
    pending: frozenset[str] = frozenset()  # Waiting, for any cause.
    refused: frozenset[str] = frozenset()  # Refused because the node is full.
    failing: int = 0  # Failing for any other cause, or hung.
    refused_for: float = 0  # Seconds from the first to the last of the latest run of refusals.
    proof: Proof | None = None


class PendingAttaches:
    """Follows one CSI driver's pending attaches on a node.

    At each step: `see`, and when `next_look` has come, `look`. Times are of the monotonic clock.
    """

    def __init__(self, refusals: Refusals) -> None:
        self.answer: int | None = None  # The limit that the CSI driver reports.
        self._refusals = refusals
        self._listed = ListedHandles()
        self._pending_since: dict[str, float] = {}  # In use, and not listed as attached.
        self._departed: dict[str, float] = {}  # When each left the lists. It may still be detaching.
        self._attachments: dict[str, Attachment] = {}  # The pending volumes' VolumeAttachments, at the last look.
        self._first_errors: dict[str, float] = {}  # The first seen since the last change, by the attacher's clock.
        self._faulty: frozenset[str] = frozenset()
        self._run_began: float | None = None  # By the attacher's clock.
        self._refused_for = 0.0
        self._proof: Proof | None = None
        self._changed_at = self._looked_at = self._detaching_at = -math.inf

    def see(self, listed: ListedHandles, now: float) -> None:
        """Takes in the volumes that the Node lists."""
        if listed == self._listed:
            return
        if listed.attached != self._listed.attached:
            self.start_over()
        departed = self._departed | dict.fromkeys(self._listed.handles, now)
        recent = [(handle, at) for handle, at in departed.items() if now < at + FORGET_DEPARTED_AFTER_SECONDS]
        self._departed = dict([(handle, at) for handle, at in recent if handle not in listed.handles][-MOST_DEPARTED:])
        pending = listed.in_use - listed.attached
        self._pending_since = {handle: self._pending_since.get(handle, now) for handle in sorted(pending)}
        self._attachments = _only(pending, self._attachments)
        self._first_errors = _only(pending, self._first_errors)
        self._faulty &= pending
        self._listed, self._changed_at, self._proof = listed, now, None
        self._time_the_refusals()

    @property
    def next_look(self) -> float | None:
        """When to look again, or None while nothing is pending. The longer nothing changes, the longer the pause."""
        if not self._pending_since:
            return None
        return self._looked_at + min(max((self._looked_at - self._changed_at) / 10, SHORTEST_PAUSE), LONGEST_PAUSE)

    def look(
        self,
        read: Callable[[str], Attachment | None],
        read_earlier: Callable[[], Iterable[Attachment]],
        now: float,
    ) -> None:
        """Reads the pending VolumeAttachments, and works out what their refusals prove.

        `read` gives a handle's VolumeAttachment. `read_earlier` gives those that were deleted before the first `see`
        and are still there.
        """
        attached_before, self._proof = self._attached, None
        self._attachments = {
            handle: self._with_the_clouds_error(handle, attachment)
            for handle in self._pending_since
            if (attachment := read(handle))
        }
        self._looked_at = now
        self._time_the_refusals()
        refused = self._refused()
        if refused and (self._is_detaching(read) or any(map(self._may_hold_a_slot, read_earlier()))):
            self._detaching_at = now
        if self._attached != attached_before or now < self._detaching_at + CONFIRM_AFTER_SECONDS:
            self.start_over()
        for handle, attachment in self._attachments.items():
            if attachment.error:
                self._first_errors.setdefault(handle, attachment.failed_at)
        self._proof = self._stated_maximum(refused) or self._repeated_refusal(refused)

    def outcome(self, now: float) -> AttachOutcome:
        refused = frozenset(self._refused())
        failing = [
            handle
            for handle, attachment in self._attachments.items()
            if not attachment.is_attached and handle not in refused
            if attachment.error or now >= self._pending_since[handle] + HUNG_AFTER_SECONDS
        ]
        return AttachOutcome(self._attached, self._pending, refused, len(failing), self._refused_for, self._proof)

    def start_over(self) -> None:
        """Forgets the refusals so far, which prove nothing after anything that may have freed a slot."""
        self._first_errors, self._proof = {}, None

    def end_the_run(self) -> None:
        """Ends the run of refusals, so that the refusals so far do not lengthen a wait."""
        self._run_began, self._refused_for = None, 0

    def mark_faulty(self, handles: frozenset[str]) -> None:
        """Marks volumes that fail by their own fault, since others have attached while these were refused."""
        self._faulty |= handles
        self._time_the_refusals()

    @property
    def _attached(self) -> int:
        """How many volumes are attached, by the Node's list or by their VolumeAttachments.

        The Node may list a volume minutes after it has been attached.
        """
        return len(self._listed.attached) + sum(attachment.is_attached for attachment in self._attachments.values())

    @property
    def _pending(self) -> frozenset[str]:
        attached = {handle for handle, attachment in self._attachments.items() if attachment.is_attached}
        return frozenset(self._pending_since.keys() - attached - self._faulty)

    def _with_the_clouds_error(self, handle: str, attachment: Attachment) -> Attachment:
        earlier = self._attachments.get(handle)
        if earlier and earlier.error and attachment.error and attachment.error.is_the_attachers_own:
            return replace(attachment, error=earlier.error)
        return attachment

    def _refused(self) -> dict[str, Refusal]:
        return {
            handle: refusal
            for handle, attachment in self._attachments.items()
            if handle not in self._faulty and (refusal := attachment.refusal(self._refusals, self.answer))
        }

    def _repeated_after(self, handle: str) -> float:
        """The seconds between its first error since the last change, which may be an old one, and its latest."""
        return self._attachments[handle].failed_at - self._first_errors[handle]

    def _stated_maximum(self, refused: dict[str, Refusal]) -> Proof | None:
        stating = (handle for handle, refusal in refused.items() if refusal.maximum and self._repeated_after(handle))
        return next((self._proof_by(handle, refused) for handle in stating), None)

    def _repeated_refusal(self, refused: dict[str, Refusal]) -> Proof | None:
        if not self._attached or not refused or refused.keys() != self._pending:
            return None
        is_of_a_batch = len(refused) > 1 and any(refusal.is_of_a_batch for refusal in refused.values())
        if is_of_a_batch or min(map(self._repeated_after, refused)) <= 0:
            return None
        longest = max(refused, key=self._repeated_after)
        return self._proof_by(longest, refused) if self._repeated_after(longest) >= CONFIRM_AFTER_SECONDS else None

    def _proof_by(self, handle: str, refused: dict[str, Refusal]) -> Proof:
        error = self._attachments[handle].error
        return Proof(error.message if error else "", refused[handle], frozenset(refused))

    def _time_the_refusals(self) -> None:
        """Works out how long the run of refusals has lasted.

        A run lasts while any volume is refused. Old errors do not lengthen it.
        """
        latest = max((self._attachments[handle].failed_at for handle in self._refused()), default=None)
        if latest is None:
            self._run_began = None
        else:
            self._run_began = latest if self._run_began is None else self._run_began
            self._refused_for = max(0, latest - self._run_began)

    def _is_detaching(self, read: Callable[[str], Attachment | None]) -> bool:
        for handle in list(self._departed):
            attachment = read(handle)
            if attachment is None:
                del self._departed[handle]
            elif self._may_hold_a_slot(attachment):
                return True
        return any(attachment.is_attached and attachment.is_deleted for attachment in self._attachments.values())

    def _may_hold_a_slot(self, leaving: Attachment) -> bool:
        return not leaving.refusal(self._refusals, self.answer)  # A refused volume never held a slot.


def _only(handles: frozenset[str], by_handle: dict[str, T]) -> dict[str, T]:
    return {handle: item for handle, item in by_handle.items() if handle in handles}
