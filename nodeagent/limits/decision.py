"""The pure decision: from findings and rules to each driver's limit, with the arithmetic behind it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from nodeagent.base.dns import DriverName
from nodeagent.base.quantities import Bytes, Count
from nodeagent.base.text import plural
from nodeagent.base.values import value
from nodeagent.findings import Finding
from nodeagent.limits.answers import Answer
from nodeagent.limits.enforcement import Verdict
from nodeagent.limits.inputs import Input
from nodeagent.rules.rule import Setting


@value
class Step:
    """One line of arithmetic: a starting number, or a negative amount that comes off it."""

    amount: int
    text: str


@value
class Opinion:
    source: str
    origin: Literal["host", "csi"]
    limit: Count | None
    steps: tuple[Step, ...] = ()


@value
class Decision:
    driver: DriverName
    limit: Count | None
    capacity_bytes: Bytes | None = None
    opinions: tuple[Opinion, ...] = ()
    chosen: str | None = None  # The source whose opinion won.
    steps: tuple[Step, ...] = ()  # From that opinion to the limit.
    rules: tuple[Setting, ...] = ()
    foreign_slots: Mapping[str, int] | None = None
    stranded: int = 0  # Slots that the host has and the CSI driver's lower answer leaves unused.
    unknown_type: bool = False
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    enforcement: Verdict | None = None  # Added by the agent. None where there is nothing to judge.

    @property
    def is_set_by_rule(self) -> bool:
        return any(rule.field == "limit" for rule in self.rules)

    def only_repeats(self, answer: Answer) -> bool:
        """True where neither the host nor a rule gives another number than the CSI driver."""
        host_has_limit = any(opinion.origin == "host" and opinion.limit is not None for opinion in self.opinions)
        return self.limit == answer.slots and not host_has_limit and not self.is_set_by_rule


def decide(inputs: Mapping[str, Input], held: Mapping[str, int] | None = None) -> tuple[Decision, ...]:
    """One decision a driver, by name. `held` caps limits whose last good inputs were lost."""
    held = held or {}
    findings = [(source, finding) for source in sorted(inputs) for finding in inputs[source].findings]
    settings = sorted(
        (setting for found in inputs.values() for setting in found.settings),
        key=lambda setting: (setting.config_map, setting.key),
    )
    drivers = {finding.driver for _, finding in findings} | {setting.driver for setting in settings} | set(held)
    return tuple(
        _decide_driver(
            driver,
            [(source, finding) for source, finding in findings if finding.driver == driver],
            {setting.field: setting for setting in settings if setting.driver == driver},
            held.get(driver),
        )
        for driver in sorted(drivers)
    )


def _decide_driver(
    driver: str, sourced: Sequence[tuple[str, Finding]], rules: dict[str, Setting], held: int | None
) -> Decision:
    findings = [finding for _, finding in sourced]
    opinions = _opinions(sourced, rules.get("reserveInterfaces"))
    chosen, warnings = _choose(opinions, rules.get("source"))
    discovered = chosen.limit if chosen else None
    warnings += [_unknown_type_warning(finding) for finding in findings if finding.unknown_type]

    steps: list[Step] = []
    if "limit" in rules:
        rules.pop("reserve", None)
        steps.append(Step(int(rules["limit"].value), "limit set by a rule"))
        if discovered is not None and steps[0].amount > discovered:
            warnings.append(f"a rule sets the limit to {steps[0].amount}, above the discovered {discovered}")
    elif chosen and discovered is not None:
        steps.append(Step(discovered, f"from {chosen.source}"))
        if "reserve" in rules:
            steps.append(Step(-int(rules["reserve"].value), "reserved by a rule"))
            if discovered and not _total(steps):
                warnings.append(f"a rule reserves {rules['reserve'].value} of {discovered} slots, which leaves none")
    elif "reserve" in rules:
        warnings.append("a rule reserves slots, but no source knows a limit to take them from")
    prefers_host = chosen is not None and "source" in rules and rules["source"].value == chosen.origin == "host"
    if "limit" not in rules and not prefers_host:
        steps += _capping_steps(steps, findings)
    if held is not None and (not steps or _total(steps) > held):
        steps = [Step(held, "held: a source is failing, and its last good input may have been lost")]

    host_limit = _lowest(opinion.limit for opinion in opinions if opinion.origin == "host")
    known_bytes = _lowest(finding.capacity_bytes for finding in findings)
    return Decision(
        driver=driver,
        limit=_total(steps) if steps else None,
        capacity_bytes=int(rules["capacity"].value) if "capacity" in rules else known_bytes,
        opinions=tuple(opinions),
        chosen=chosen.source if chosen else None,
        steps=tuple(steps),
        rules=tuple(rules[field] for field in sorted(rules)),
        foreign_slots={
            "disk": max(map(_foreign_disks, findings), default=0),
            "interface": max(map(_extra_interfaces, findings), default=0),
        },
        stranded=0 if "limit" in rules else max(0, (host_limit or 0) - (discovered or 0)),
        unknown_type=any(finding.unknown_type for finding in findings),
        warnings=tuple(warnings),
        notes=tuple(note for finding in findings for note in finding.notes),
    )


def _capping_steps(steps: Sequence[Step], findings: Iterable[Finding]) -> list[Step]:
    answers = filter(None, map(Answer.stored_in, findings))
    cap = _lowest(answer.lowered_to for answer in answers)
    if cap is None or (steps and _total(steps) <= cap):
        return []
    return [Step(cap - _total(steps), f"someone else lowered the CSINode count to {cap}")]


def _opinions(sourced: Sequence[tuple[str, Finding]], reserve_interfaces: Setting | None) -> list[Opinion]:
    host_has_limit = any(finding.origin == "host" and finding.slots is not None for _, finding in sourced)
    deductions = [_subtractions(finding, None) for _, finding in sourced if finding.origin == "deduction"]
    # Two sources that see the same disks must not both take them off.
    deduction = [] if host_has_limit else min(deductions, key=_sum, default=[])

    opinions = []
    for source, finding in sourced:
        if finding.origin == "deduction":
            continue
        if finding.slots is None or (finding.origin == "csi" and finding.slots == 0):
            opinions.append(Opinion(source, finding.origin, None))
            continue
        taken = deduction if finding.origin == "csi" else _subtractions(finding, reserve_interfaces)
        steps = (Step(finding.slots, finding.basis), *taken)
        opinions.append(Opinion(source, finding.origin, _total(steps), steps))
    return opinions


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


def _choose(opinions: Sequence[Opinion], rule: Setting | None) -> tuple[Opinion | None, list[str]]:
    ranked = sorted(
        (opinion for opinion in opinions if opinion.limit is not None),
        key=lambda opinion: (opinion.limit, opinion.origin != "host"),
    )
    lowest = ranked[0] if ranked else None
    if rule is None or rule.value == "lowest":
        return lowest, []
    if preferred := next((opinion for opinion in ranked if opinion.origin == rule.value), None):
        return preferred, []
    return lowest, [f"a rule asks for source {rule.value}, which has no opinion, so the lowest is used"]


def _unknown_type_warning(finding: Finding) -> str:
    what = f"unknown machine type {finding.machine_type!r}" if finding.machine_type else "the machine type is unknown"
    return f"{what}, so the host has no opinion"


def _sum(steps: Iterable[Step]) -> int:
    return sum(step.amount for step in steps)


def _total(steps: Iterable[Step]) -> int:
    return max(0, _sum(steps))


def _lowest(numbers: Iterable[int | None]) -> int | None:
    return min((number for number in numbers if number is not None), default=None)
