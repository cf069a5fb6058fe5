"""Follows one CSI driver's pending attaches on a node, to tell when the cloud goes on refusing because it is full.

An error stays on a VolumeAttachment until the attacher tries again, which may take five minutes. So only a new
attempt counts, and only one made while no slot was about to come free.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from nodeagent.limits.attachments import HUNG_AFTER_SECONDS, AttachError, Attachment
from nodeagent.limits.volumes import ListedHandles
from nodeagent.rules.refusals import Refusals

CONFIRM_AFTER_SECONDS = 3
MOST_DEPARTED, FORGET_DEPARTED_AFTER_SECONDS = 256, 3600
SHORTEST_PAUSE, LONGEST_PAUSE = 1, 30


@dataclass(frozen=True)
class AttachOutcome:
    attached: int = 0
    refused: int = 0  # Because the node is full.
    failing: int = 0  # For any other cause, or hung.
    confirmed_refusal: str | None = None  # The cloud's words, once they prove that the node holds no more.


class Attaches:
    """At each step: `see`, and when `next_look` has come, `look`. Times are of the monotonic clock."""

    def __init__(self, refusals: Refusals) -> None:
        self._refusals = refusals
        self._listed = ListedHandles()
        self._pending_since: dict[str, float] = {}  # In use, and not listed as attached.
        self._departed: dict[str, float] = {}  # When each left the lists. It may still be detaching.
        self._attachments: dict[str, Attachment] = {}  # Of the pending ones, at the last look.
        self._first_refused: dict[str, float] = {}  # By the attacher's clock.
        self._confirmed: str | None = None
        self._changed_at = self._looked_at = self._detaching_at = -math.inf

    def see(self, listed: ListedHandles, now: float) -> None:
        if listed == self._listed:
            return
        if listed.attached != self._listed.attached:
            self.start_over()
        departed = self._departed | dict.fromkeys(self._listed.handles, now)
        recent = [(handle, at) for handle, at in departed.items() if now < at + FORGET_DEPARTED_AFTER_SECONDS]
        self._departed = dict([(handle, at) for handle, at in recent if handle not in listed.handles][-MOST_DEPARTED:])
        pending = listed.in_use - listed.attached
        self._pending_since = {handle: self._pending_since.get(handle, now) for handle in pending}
        self._attachments = {handle: self._attachments[handle] for handle in pending & self._attachments.keys()}
        self._first_refused = {handle: self._first_refused[handle] for handle in pending & self._first_refused.keys()}
        self._listed, self._changed_at, self._confirmed = listed, now, None

    @property
    def next_look(self) -> float | None:
        """None while nothing is pending. The longer nothing changes, the longer the pause."""
        if not self._pending_since:
            return None
        return self._looked_at + min(max((self._looked_at - self._changed_at) / 10, SHORTEST_PAUSE), LONGEST_PAUSE)

    def look(self, read: Callable[[str], Attachment | None], now: float) -> None:
        """`read` gives a handle's VolumeAttachment."""
        attached_before, self._confirmed = self._attached, None
        self._attachments = {handle: attachment for handle in self._pending_since if (attachment := read(handle))}
        self._looked_at = now
        refused = self._refused()
        if refused and self._is_detaching(read):
            self._detaching_at = now
        if self._attached != attached_before or now < self._detaching_at + CONFIRM_AFTER_SECONDS:
            self.start_over()
            return

        are_all_refused = self._attached + len(refused) == len(self._listed.handles)
        for handle, error in refused.items():
            refused_at = error.time or 0
            first_refused = self._first_refused.setdefault(handle, refused_at)
            if are_all_refused and self._attached and refused_at >= first_refused + CONFIRM_AFTER_SECONDS:
                self._confirmed = error.message

    def outcome(self, now: float) -> AttachOutcome:
        refused = self._refused()
        failing = [
            handle
            for handle, attachment in self._attachments.items()
            if not attachment.is_attached and handle not in refused
            if attachment.error or now >= self._pending_since[handle] + HUNG_AFTER_SECONDS
        ]
        return AttachOutcome(self._attached, len(refused), len(failing), self._confirmed)

    def start_over(self) -> None:
        """After anything that may have freed a slot, the refusals so far prove nothing."""
        self._first_refused, self._confirmed = {}, None

    @property
    def _attached(self) -> int:
        """The Node may list a volume minutes after it has been attached."""
        return len(self._listed.attached) + sum(attachment.is_attached for attachment in self._attachments.values())

    def _refused(self) -> dict[str, AttachError]:
        return {
            handle: attachment.error
            for handle, attachment in self._attachments.items()
            if attachment.error and attachment.is_refused_as_full(self._refusals)
        }

    def _is_detaching(self, read: Callable[[str], Attachment | None]) -> bool:
        for handle in list(self._departed):
            attachment = read(handle)
            if attachment is None:
                del self._departed[handle]
            elif not attachment.is_refused_as_full(self._refusals):  # A refused one never held a slot.
                return True
        return any(attachment.is_attached and attachment.is_deleted for attachment in self._attachments.values())
