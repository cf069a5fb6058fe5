"""A CSI driver's own answer, followed through the counts that others write into the CSINode."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from nodeagent.base.quantities import MAX_COUNT, NO_LIMIT
from nodeagent.findings import CsiRecord, Finding


@dataclass(frozen=True)
class Answer:
    """A CSI driver's answer, and the latest count that others wrote.

    It is stored in a finding, as the finding's slots and part of its memo.
    """

    slots: int | None = None  # What the driver said. None where that is no limit, or too large to be one.
    latest: int = NO_LIMIT  # The count that would stand without the agent.
    seen: int | None = None  # The CSINode's record when last seen. None: it had none.

    @classmethod
    def at_registration(cls, count: int, seen: int | None) -> "Answer":
        return cls(_as_slots(count), count, seen)

    @classmethod
    def stored_in(cls, finding: Finding) -> "Answer | None":
        memo = finding.memo or {}
        latest, seen = memo.get("latest"), memo.get("seen")
        if finding.origin == "csi" and isinstance(latest, int) and isinstance(seen, int | None):
            return cls(finding.slots, latest, seen)
        return None

    def store_in(self, finding: Finding) -> Finding:
        memo = {**(finding.memo or {}), "latest": self.latest, "seen": self.seen}
        return replace(finding, slots=self.slots, memo={key: kept for key, kept in memo.items() if kept is not None})

    @property
    def lowered_to(self) -> int | None:
        """The count that someone else put below the driver's answer."""
        is_below_answer = self.slots is None or self.latest < self.slots
        return self.latest if 0 <= self.latest < MAX_COUNT and is_below_answer else None

    def renewed(self, count: int) -> "Answer":
        """The answer after the CSI driver has answered again.

        No limit now is the driver's failure to tell, and takes no earlier limit away.
        """
        return replace(self, slots=_as_slots(count) if count > 0 else self.slots, latest=count)

    def follow(self, record: CsiRecord) -> "Answer":
        if record.count is None or record.count == self.seen:
            return replace(self, seen=record.count)
        if self.seen is None:
            return Answer.at_registration(record.count, record.count)
        written = replace(self, latest=record.count, seen=record.count)
        if written.lowered_to is not None and not record.is_from_kubelet:
            return written
        return written.renewed(record.count)


def _as_slots(count: int) -> int | None:
    return count if 0 < count < MAX_COUNT else None


def answers_in(findings: Iterable[Finding]) -> dict[str, Answer]:
    """The answers in the findings, by CSI driver. The lowest stands where two sockets name one driver."""
    lowest_last = sorted(findings, key=lambda finding: -(finding.slots or math.inf))
    return {finding.driver: answer for finding in lowest_last if (answer := Answer.stored_in(finding))}


def followed(finding: Finding, record: CsiRecord) -> Finding:
    answer = Answer.stored_in(finding)
    if answer is None or answer.seen == record.count:
        return finding
    return answer.follow(record).store_in(finding)


def recorded_answer(
    driver: str, record: CsiRecord, earlier: Finding | None, has_sockets: bool = True
) -> Finding | None:
    """A finding of the CSI driver's answer, as the kubelet recorded it.

    None where the CSINode gives no limit. `earlier` may be of a socket that has gone.
    """
    if record.count is None:
        return None
    known = Answer.stored_in(earlier) if earlier else None
    answer = (known or Answer()).follow(record)
    if answer.slots is None and answer.lowered_to is None:
        return None
    notes = ("No socket of this driver has answered. If that lasts, check agent.kubeletDir.",) if has_sockets else ()
    finding = Finding(driver, None, "the CSI driver's answer, as the kubelet recorded it", "csi", notes=notes)
    return answer.store_in(finding)
