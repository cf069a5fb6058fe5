"""The pure decision: which of a batch of pods fit in a namespace's slot quotas."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nodeagent.base.text import some_of
from nodeagent.controller.quota.slots import Counter, Line, PodUse
from nodeagent.fleet.storage import Volume

NAMES_SHOWN = 5


class Applicant(NamedTuple):
    pod: PodUse
    dry_run: bool


def judge(
    counter: Counter, live: Iterable[PodUse], pending: Iterable[PodUse], applicants: Sequence[Applicant]
) -> tuple[list[str | None], list[PodUse]]:
    """Each applicant's refusal, if any, and the pods to reserve for."""
    in_use = counter.charges(live)
    used = {line: set(in_use[line]) for line in counter.lines}
    reserving: dict[Line, list[str]] = {line: [] for line in counter.lines}

    def hold(pod: PodUse) -> None:
        for line, volumes in counter.charges([pod]).items():
            used[line] |= volumes
            if not volumes <= in_use[line]:
                reserving[line].append(pod.name)

    for pod in pending:
        hold(pod)
    refusals, admitted = [], []
    for pod, dry_run in applicants:
        charges = counter.charges([pod])
        requested = {line: volumes - used[line] for line, volumes in charges.items()}
        exceeded = [line for line, new in requested.items() if new and len(used[line]) + len(new) > line.hard]
        refusals.append(_refusal(exceeded, requested, used, reserving) if exceeded else None)
        # Also a pod that adds no volume: those it shares them with may end before it is seen.
        if charges and not exceeded and not dry_run:
            hold(pod)
            admitted.append(pod)
    return refusals, admitted


def _refusal(
    exceeded: Sequence[Line],
    requested: dict[Line, set[Volume]],
    used: dict[Line, set[Volume]],
    reserving: dict[Line, list[str]],
) -> str:
    quota = min(line.quota for line in exceeded)
    lines = sorted(line for line in exceeded if line.quota == quota)
    amounts = {
        "requested": [len(requested[line]) for line in lines],
        "used": [len(used[line]) for line in lines],
        "limited": [line.hard for line in lines],
    }
    text = f"exceeded quota: {quota}" + "".join(
        f", {title}: " + ",".join(f"{line.key}={amount}" for line, amount in zip(lines, own, strict=True))
        for title, own in amounts.items()
    )
    if pods := sorted({name for line in lines for name in reserving[line]}):
        text += f"; used includes pending reservations for {some_of(pods, NAMES_SHOWN)}"
    return text
