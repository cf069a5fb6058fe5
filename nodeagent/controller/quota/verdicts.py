"""The pure decision: which of a batch of pods fit in a namespace's slot quotas."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nodeagent.base.text import some_of
from nodeagent.controller.quota.slots import PodUse, SlotCounter, SlotQuota
from nodeagent.fleet.storage import Volume

NAMES_SHOWN = 5


class Applicant(NamedTuple):
    pod: PodUse
    dry_run: bool


def judge(
    counter: SlotCounter, live: Iterable[PodUse], pending: Iterable[PodUse], applicants: Sequence[Applicant]
) -> tuple[list[str | None], list[PodUse]]:
    """Each applicant's refusal, if any, and the pods to reserve for."""
    in_use = counter.charges(live)
    used = {quota: set(in_use[quota]) for quota in counter.quotas}
    reserving: dict[SlotQuota, list[str]] = {quota: [] for quota in counter.quotas}

    def hold(pod: PodUse) -> None:
        for quota, volumes in counter.charges([pod]).items():
            used[quota] |= volumes
            if not volumes <= in_use[quota]:
                reserving[quota].append(pod.name)

    for pod in pending:
        hold(pod)
    refusals, admitted = [], []
    for pod, dry_run in applicants:
        charges = counter.charges([pod])
        requested = {quota: volumes - used[quota] for quota, volumes in charges.items()}
        exceeded = [quota for quota, new in requested.items() if new and len(used[quota]) + len(new) > quota.hard]
        refusals.append(_refusal(exceeded, requested, used, reserving) if exceeded else None)
        # Also a pod that adds no volume: those it shares them with may end before it is seen.
        if charges and not exceeded and not dry_run:
            hold(pod)
            admitted.append(pod)
    return refusals, admitted


def _refusal(
    exceeded: Sequence[SlotQuota],
    requested: dict[SlotQuota, set[Volume]],
    used: dict[SlotQuota, set[Volume]],
    reserving: dict[SlotQuota, list[str]],
) -> str:
    name = min(quota.name for quota in exceeded)
    quotas = sorted(quota for quota in exceeded if quota.name == name)
    amounts = {
        "requested": [len(requested[quota]) for quota in quotas],
        "used": [len(used[quota]) for quota in quotas],
        "limited": [quota.hard for quota in quotas],
    }
    text = f"exceeded quota: {name}" + "".join(
        f", {title}: " + ",".join(f"{quota.key}={amount}" for quota, amount in zip(quotas, own, strict=True))
        for title, own in amounts.items()
    )
    if pods := sorted({pod for quota in quotas for pod in reserving[quota]}):
        text += f"; used includes pending reservations for {some_of(pods, NAMES_SHOWN)}"
    return text
