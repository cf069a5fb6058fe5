"""What each source makes of one CSI driver's limit, before any is chosen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeagent.base.text import plural
from nodeagent.findings import Device, Finding
from nodeagent.rules.rule import Setting

RULE = "rule"  # The source of the opinion that a rule's `slots` gives.


@dataclass(frozen=True)
class Step:
    """One line of arithmetic: a starting number, or a negative amount that comes off it."""

    amount: int
    text: str


@dataclass(frozen=True)
class Opinion:
    source: str
    origin: str  # host or csi.
    limit: int | None
    steps: tuple[Step, ...] = ()


def opinions_of(sourced: Sequence[tuple[str, Finding]], rules: Mapping[str, Setting]) -> list[Opinion]:
    """Each source's opinion of one CSI driver's limit. In `sourced`, each finding comes with its source."""
    if "slots" in rules:
        sourced = [*sourced, (RULE, _declared_total(rules["slots"], [finding for _, finding in sourced]))]
    host_has_limit = any(finding.origin == "host" and finding.slots is not None for _, finding in sourced)
    deductions = [finding for _, finding in sourced if finding.origin == "deduction" and not finding.is_in_answer]

    opinions = []
    for source, finding in sourced:
        if finding.origin == "deduction":
            continue
        if finding.slots is None or (finding.origin == "csi" and finding.slots == 0):
            opinions.append(Opinion(source, finding.origin, None))
            continue
        start = Step(finding.slots, finding.basis)
        if finding.origin != "csi":
            steps = (start, *_subtractions(finding, rules.get("reserveInterfaces")))
        elif host_has_limit or not deductions:
            steps = (start,)
        else:  # Two sources that see the same disks must not both take them off.
            steps = min((_deducted_from(start, deduction) for deduction in deductions), key=_sum)
        opinions.append(Opinion(source, finding.origin, total(steps), steps))
    return opinions


def _deducted_from(answer: Step, deduction: Finding) -> tuple[Step, ...]:
    """The steps from the limit that a CSI driver reports to that limit less the foreign devices.

    A CSI driver that reports less than the machine's slots has left the rest to other disks, which come off only once.
    """
    left_over = max(0, (deduction.slots or 0) - answer.amount)
    if allowed_for := min(left_over, _foreign_disks(deduction)):
        room = f"which leaves room for {plural(allowed_for, 'other disk')} in {deduction.slots} {deduction.basis}"
        answer = replace(answer, text=f"{answer.text}, {room}")
    return answer, *_subtractions(replace(deduction, included_disks=deduction.included_disks + allowed_for), None)


def _declared_total(rule: Setting, findings: Sequence[Finding]) -> Finding:
    """A finding of the total that a rule's `slots` declares.

    The root disk comes off the total too, even where no driver shows a root disk.
    """
    measured = max(findings, key=lambda finding: _taking_slots(finding, "disk"), default=Finding(rule.driver))
    devices = measured.devices
    if not measured.includes_root or not _taking_slots(measured, "disk"):
        devices = (Device("disk", "root"), *devices)
    basis = "slots in all, by a rule"
    return replace(measured, slots=int(rule.value), basis=basis, origin="host", devices=devices, included_disks=0)


def _subtractions(finding: Finding, reserve_interfaces: Setting | None) -> list[Step]:
    disks, interfaces = _foreign_disks(finding), _extra_interfaces(finding)
    steps = [
        Step(-disks, f"{plural(disks, 'disk')} that Kubernetes did not attach"),
        Step(-interfaces, f"{plural(interfaces, 'network interface')} beyond the first"),
    ]
    if reserve_interfaces and finding.max_interfaces is not None:
        budget = finding.max_interfaces if reserve_interfaces.value == "max" else int(reserve_interfaces.value)
        steps.append(Step(interfaces + 1 - budget, f"kept by a rule, for {budget} network interfaces in all"))
    return [step for step in steps if step.amount < 0]


def _foreign_disks(finding: Finding) -> int:
    return max(0, _taking_slots(finding, "disk") - finding.included_disks)


def _extra_interfaces(finding: Finding) -> int:
    return max(0, _taking_slots(finding, "interface") - 1)


def _taking_slots(finding: Finding, kind: str) -> int:
    return sum(device.kind == kind and device.takes_slot for device in finding.devices)


def foreign_slots(findings: Sequence[Finding]) -> dict[str, int]:
    return {
        "disk": max(map(_foreign_disks, findings), default=0),
        "interface": max(map(_extra_interfaces, findings), default=0),
    }


def _sum(steps: Iterable[Step]) -> int:
    return sum(step.amount for step in steps)


def total(steps: Iterable[Step]) -> int:
    return max(0, _sum(steps))
