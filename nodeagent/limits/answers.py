"""The limit that a CSI driver reports, called its *answer*: the states of an answer, and every transition.

The kubelet asks a CSI driver for its limit and writes it into the CSINode count. The agent overwrites that count, and
anyone else may. Asking the CSI driver again is not harmless, so its answer is followed through the counts of others.
The last such count is the CSINode's *record*. The record is *shown* while it stands in the count. Once the agent's
count hides it, it is the *saved answer*, in an annotation of the CSINode.

States, in `AnswerState`:

    UNLIMITED  The CSI driver has given no limit, or has not answered yet. Every answer starts here.
    REPORTED   The CSI driver has given a limit, and the last count of others is that limit.
    KEPT       It gave a limit, and has since given none. That is a failure to tell, so the limit stays.
    LOWERED    Someone else has put the count below the answer. The answer stays, and that count caps the node's limit.

Transitions. Each but 2 can start from any state:

    Event                                                   New state               Made by
    1. The CSI driver registers: it has a new socket,       REPORTED or UNLIMITED,  `next_registration`,
       or the CSINode has a record of it again              whatever came before    `Answer.follow`
    2. It registers while the count is still the one        LOWERED                 `next_registration`
       that someone lowered before any socket was heard
    3. The kubelet writes a count, or anyone writes one     REPORTED, or UNLIMITED  `Answer.follow`
       that is not below the answer                         from `MAX_COUNT` up
    4. Anyone but the agent unsets the count                KEPT, or UNLIMITED      `Answer.follow`
                                                            if it had no limit
    5. Anyone but the kubelet or the agent writes a count   LOWERED                 `Answer.follow`
       below the answer, or anyone writes a count of 0
    6. Our count hides the kubelet's, the CSIDriver has an  As after 3 or 4         `next_registration`
       update period, and the CSI driver is asked again
    7. The CSINode loses its record of the CSI driver       Unchanged, until 1      `Answer.follow`

A count that the agent writes is no event, and `CountHistory` tells those counts from the rest. Where the CSIDriver has
an update period, every other writer counts as the kubelet. Any count under `MAX_COUNT` is below an UNLIMITED answer.
In 1, if the CSI driver must be asked and the call gives no result, the earlier answer stays.

The report stores each answer as a finding's `slots`, and its state in that finding's *memo*, which only this module
reads or writes. So a restart of the agent changes no state, unless the report is unreadable or was too large to hold
the answers: each then starts again at 1. An answer is dropped when its socket has been absent for 300 s
(limits/inputs.py). The CSINode's record can then stand in: see `recorded_answers`.

drivers/csi feeds in the sockets, and keeps each `Registration` in memory. agent/scanner.py feeds in the CSINode,
through `followed` and `recorded_answers`. The agent reads answers with `answers_in`. limits/decision.py reads them with
`Answer.stored_in` and applies LOWERED's cap, which a rule's `limit` or `source: host` overrides.
"""

import dataclasses
import enum
import math
from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.quantities import MAX_COUNT, NO_LIMIT
from nodeagent.base.records import Record
from nodeagent.findings import CsiRecord, Finding
from nodeagent.limits.csinode import DriverEntry, ManagedCsiNode


class AnswerState(enum.Enum):
    UNLIMITED = enum.auto()
    REPORTED = enum.auto()
    KEPT = enum.auto()
    LOWERED = enum.auto()


class Answer(Record):
    """A CSI driver's answer, and the latest count that others wrote."""

    slots: int | None = None  # What the CSI driver said. None where that is no limit.
    latest: int = NO_LIMIT  # The count that would stand without the agent.
    seen: int | None = None  # The CSINode's record when last seen. None: it had none.

    @property
    def state(self) -> AnswerState:
        if 0 <= self.latest < (MAX_COUNT if self.slots is None else self.slots):
            return AnswerState.LOWERED
        if self.slots is None:
            return AnswerState.UNLIMITED
        return AnswerState.KEPT if self.latest == NO_LIMIT else AnswerState.REPORTED

    @property
    def lowered_to(self) -> int | None:
        """The count that someone else put below the CSI driver's answer."""
        return self.latest if self.state is AnswerState.LOWERED else None

    @classmethod
    def at_registration(cls, count: int, seen: int | None) -> "Answer":
        return cls(seen=seen).renewed(count)

    def renewed(self, count: int) -> "Answer":
        """The answer after the CSI driver has given that count. No limit takes no earlier limit away."""
        if count <= 0:
            return replace(self, latest=count)
        return replace(self, slots=count if count < MAX_COUNT else None, latest=count)

    def follow(self, record: CsiRecord) -> "Answer":
        """The answer once the CSINode has that record."""
        if record.count is None or record.count == self.seen:  # Transition 7, or no event.
            return replace(self, seen=record.count)
        if self.seen is None:  # Transition 1.
            return Answer.at_registration(record.count, record.count)
        written = replace(self, latest=record.count, seen=record.count)
        if written.state is AnswerState.LOWERED and not record.is_from_kubelet:  # Transition 5.
            return written
        return written.renewed(record.count)  # Transition 3 or 4.

    @classmethod
    def stored_in(cls, finding: Finding) -> "Answer | None":
        memo = finding.memo or {}
        latest, seen = memo.get("latest"), memo.get("seen")
        if finding.origin == "csi" and isinstance(latest, int) and isinstance(seen, int | None):
            return cls(finding.slots, latest, seen)
        return None

    def store_in(self, finding: Finding) -> Finding:
        memo = {**(finding.memo or {}), "latest": self.latest, "seen": self.seen}
        stored = {key: content for key, content in memo.items() if content is not None}
        return dataclasses.replace(finding, slots=self.slots, memo=stored)


def answers_in(findings: Iterable[Finding]) -> dict[str, Answer]:
    """The answers in the findings, by CSI driver. The lowest stands where two sockets name one driver."""
    lowest_last = sorted(findings, key=lambda finding: -(finding.slots or math.inf))
    return {finding.driver: answer for finding in lowest_last if (answer := Answer.stored_in(finding))}


class Registration(Record):
    """One life of a registrar's socket, and the answer of the CSI driver behind it."""

    id: str
    driver: str
    answer: Answer
    asked_at: float  # By the monotonic clock.
    failure: str = ""  # The error of a call that reached the CSI driver, and so is not repeated.

    @classmethod
    def stored_in(cls, finding: Finding, now: float) -> "Registration | None":
        memo, answer = finding.memo or {}, Answer.stored_in(finding)
        if answer is None or "registration" not in memo:
            return None
        return cls(str(memo["registration"]), finding.driver, answer, now, str(memo.get("failure", "")))

    def as_finding(self, socket_name: str) -> Finding:
        memo = {"registration": self.id, "failure": self.failure} if self.failure else {"registration": self.id}
        finding = Finding(self.driver, basis="reported by the CSI driver", origin="csi", memo=memo, part=socket_name)
        return self.answer.store_in(finding)


class Socket(Record):
    """A registrar's socket as it is now."""

    registration_id: str
    driver: str
    ask: Callable[[], tuple[int | None, str]]  # Calls the CSI driver. Returns its count if it gave one, and any error.


def next_registration(
    last: Registration | None, socket: Socket, records: Mapping[str, CsiRecord] | None, clock: Callable[[], float]
) -> Registration:
    """Brings a socket's registration up to date. `records` is None where the CSINode cannot be read."""
    record = (records or {}).get(socket.driver, CsiRecord())
    if last is None or last.driver != socket.driver:
        return _register(socket, None, record, clock)
    if last.id != socket.registration_id:
        return _register(socket, last.answer, record, clock)
    if records is None:
        return last

    answer = last.answer.follow(record)
    if record.is_shown or clock() < last.asked_at + (record.ask_every or math.inf):
        has_news = record.is_shown or answer != last.answer
        return replace(last, answer=answer, failure="" if has_news else last.failure)
    count, failure = socket.ask()  # Transition 6.
    return replace(last, answer=answer if count is None else answer.renewed(count), asked_at=clock(), failure=failure)


def _register(socket: Socket, earlier: Answer | None, record: CsiRecord, clock: Callable[[], float]) -> Registration:
    """Transitions 1 and 2. The CSI driver is asked only where the CSINode lacks the answer of this registration."""
    # A holder saves no answer that equals the pin, so the saved one may be of an earlier registration, seen or not.
    may_be_stale = not record.is_shown and earlier is not None
    if record.count is not None and not may_be_stale:
        answer, failure = Answer.at_registration(record.count, record.count), ""
        answer = replace(answer, slots=record.lowered_from or answer.slots)
    else:
        count, failure = socket.ask()
        answer = (earlier or Answer()).follow(record) if count is None else Answer.at_registration(count, record.count)
    return Registration(socket.registration_id, socket.driver, answer, clock(), failure)


def followed(finding: Finding, records: Mapping[str, CsiRecord]) -> Finding:
    """The finding, with any answer in it brought up to date. A count that has moved must not wait for a socket."""
    answer, record = Answer.stored_in(finding), records.get(finding.driver, CsiRecord())
    if answer is None or answer.seen == record.count:
        return finding
    return answer.follow(record).store_in(finding)


def recorded_answers(
    unanswered: Iterable[str],
    records: Mapping[str, CsiRecord],
    earlier: Iterable[Finding],
    present: Collection[str],
    has_sockets: bool,
) -> tuple[Finding, ...]:
    """The kubelet's records, as findings that stand in for the CSI drivers whose sockets have not answered.

    Each goes on from its driver's last finding in `earlier`, which may be of a socket that has gone. A finding is
    dropped when the CSINode loses the record, unless sockets are switched off and the CSI driver is still `present`.
    """
    last = {finding.driver: finding for finding in earlier}
    findings = []
    for driver in sorted(records.keys() & unanswered):
        is_restarting = records[driver].count is None and driver in present and driver in last
        if is_restarting and not has_sockets:
            findings.append(followed(last[driver], records))
        elif finding := recorded_answer(driver, records[driver], last.get(driver), has_sockets):
            findings.append(finding)
    return tuple(findings)


def recorded_answer(
    driver: str, record: CsiRecord, earlier: Finding | None, has_sockets: bool = True
) -> Finding | None:
    """A finding of reported by the CSI driver, according to the CSINode. None where the CSINode gives no limit."""
    known = Answer.stored_in(earlier) if earlier else None
    answer = (known or Answer()).follow(record)
    if record.count is None or answer.state is AnswerState.UNLIMITED:
        return None
    notes = (
        ("No socket of this CSI driver has responded. If this continues, check agent.kubeletDir.",)
        if has_sockets
        else ()
    )
    finding = Finding(driver, None, "reported by the CSI driver, according to the CSINode", "csi", notes=notes)
    return answer.store_in(finding)


class CountHistory:
    """Remembers who wrote each count. The API server names only the last writer, even if a holder undid the write."""

    def __init__(self, our_counts: Mapping[str, int | None] = {}) -> None:
        self._our_counts = our_counts
        self._kubelet_counts: dict[str, int | None] = {}  # They are kept once our count has replaced them.

    def see(self, csinode: ManagedCsiNode) -> dict[str, DriverEntry]:
        """Returns the CSINode's entries. A count stays ours, or the kubelet's, until it moves."""
        entries = csinode.entries(self._our_counts)
        written_by_kubelet = csinode.counts_written_by(names.KUBELET_FIELD_MANAGER)
        self._our_counts = {driver: entry.count for driver, entry in entries.items() if entry.is_ours}
        self._kubelet_counts = {
            driver: entry.others_count
            for driver, entry in entries.items()
            if driver in written_by_kubelet or (driver, entry.others_count) in self._kubelet_counts.items()
        }
        return entries

    def records(
        self, csinode: ManagedCsiNode, ask_every: Mapping[str, float | None] = {}, recorded: Collection[Finding] = ()
    ) -> dict[str, CsiRecord]:
        """What the cluster says of each answer. `ask_every` has each CSIDriver, with None for no update period."""
        entries, records = self.see(csinode), {}
        for driver in entries.keys() | ask_every.keys():
            entry = entries.get(driver, DriverEntry())
            earlier = next((Answer.stored_in(finding) for finding in recorded if finding.driver == driver), None)
            is_still_lowered = earlier and earlier.state is AnswerState.LOWERED and earlier.seen == entry.others_count
            records[driver] = CsiRecord(
                count=entry.others_count,
                is_registered=entry.registered,
                is_shown=entry.shows_others_count,
                # Some distributions run the kubelet under another name.
                is_from_kubelet=driver in self._kubelet_counts or ask_every.get(driver) is not None,
                lowered_from=earlier.slots if earlier and is_still_lowered else None,
                ask_every=ask_every.get(driver),
            )
        return records
