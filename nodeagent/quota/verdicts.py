"""The pure decision: which of a batch of pods fit in a namespace's slot quotas."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from nodeagent.base.text import some_of
from nodeagent.fleet.model.owners import Owner
from nodeagent.fleet.model.volumes import Volume
from nodeagent.quota.slots import PodUse, SlotCounter, SlotQuota

NAMES_SHOWN = 5


class Applicant(NamedTuple):
    pod: PodUse
    dry_run: bool
    owner: Owner | None = None  # Given only where this may be that owner's retry.


class QuotaVerdict(NamedTuple):
    denial: str | None = None
    warnings: Mapping[str, str] = MappingProxyType({})  # By the name of a quota that only warns.


def judge(
    counter: SlotCounter,
    in_use: Mapping[SlotQuota, set[Volume]],
    pending: Iterable[PodUse],
    applicants: Sequence[Applicant],
) -> tuple[list[QuotaVerdict], list[Applicant]]:
    """Each applicant's verdict, and those to reserve for."""
    used = {quota: set(in_use[quota]) for quota in counter.quotas}
    reserving: dict[SlotQuota, list[str]] = {quota: [] for quota in counter.quotas}

    def hold(pod: PodUse) -> None:
        for quota, volumes in counter.charges([pod]).items():
            used[quota] |= volumes
            if not volumes <= in_use[quota]:
                reserving[quota].append(pod.name)

    for pod in pending:
        hold(pod)
    verdicts, admitted = [], []
    for applicant in applicants:
        charges = counter.charges([applicant.pod])
        requested = {quota: volumes - used[quota] for quota, volumes in charges.items()}
        exceeded = [quota for quota, new in requested.items() if new and len(used[quota]) + len(new) > quota.hard]
        texts = {quota.name: _excess(quota.name, exceeded, requested, used, reserving) for quota in exceeded}
        if denying := [quota.name for quota in exceeded if not quota.only_warns]:
            verdicts.append(QuotaVerdict(denial=texts[min(denying)]))
            continue
        verdicts.append(QuotaVerdict(warnings=texts))
        # Also a pod that adds no volume: those it shares them with may end before it is seen.
        if charges and not applicant.dry_run:
            hold(applicant.pod)
            admitted.append(applicant)
    return verdicts, admitted


def _excess(
    name: str,
    exceeded: Sequence[SlotQuota],
    requested: dict[SlotQuota, set[Volume]],
    used: dict[SlotQuota, set[Volume]],
    reserving: dict[SlotQuota, list[str]],
) -> str:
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
