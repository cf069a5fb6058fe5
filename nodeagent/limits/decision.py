"""Decides each CSI driver's limit on a node.

Each source gives an opinion, and the lowest is chosen. The rules, a CSINode count that someone else has lowered, a
learned limit and a held limit then apply in that order. Every change to the number is recorded as a step.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nodeagent.base.quantities import Bytes, Count
from nodeagent.base.records import Record
from nodeagent.base.text import plural
from nodeagent.findings import Device, Finding
from nodeagent.limits.answers import Answer
from nodeagent.limits.enforcement import EnforcementStatus
from nodeagent.limits.inputs import Input
from nodeagent.limits.learning import LearnedLimit
from nodeagent.rules.rule import Setting

RULE = "rule"  # The source of the opinion that a rule's `slots` gives.
LEARNED, RESERVED_INTERFACES = "learned", "reservedInterfaces"  # The kinds of step that code tells from the rest.


class Step(Record, omit_defaults=True):
    """One line of arithmetic: a starting number, or a negative amount that comes off it."""

    amount: int
    text: str
    kind: str = ""


class Opinion(Record, omit_defaults=True):
    """What one source makes of a CSI driver's limit."""

    source: str
    origin: str  # host or csi.
    limit: Count | None
    steps: tuple[Step, ...] = ()


class Decision(Record, omit_defaults=True):
    """One CSI driver's limit on a node, and how it came about."""

    driver: str
    limit: Count | None
    capacity_bytes: Bytes | None = None
    opinions: tuple[Opinion, ...] = ()
    chosen: str | None = None  # The source whose opinion won.
    steps: tuple[Step, ...] = ()  # From that opinion to the limit.
    rules: tuple[Setting, ...] = ()
    foreign_slots: Mapping[str, int] | None = None
    stranded: int = 0  # Slots that the host has beyond the limit that the CSI driver reports.
    unknown_type: bool = False
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    learned: Count | None = None  # The learned limit without a trial's volumes, where it is the lowest.
    enforcement: EnforcementStatus | None = None  # Added by the agent. None where there is nothing to judge.

    @property
    def is_set_by_rule(self) -> bool:
        return any(rule.field == "limit" for rule in self.rules)

    @property
    def rests_on_rules_alone(self) -> bool:
        return bool(self.rules) and all(opinion.source == RULE for opinion in self.opinions)

    @property
    def is_idle(self) -> bool:
        """Whether only a rule names the CSI driver, which has never run here and so has no slots to count.

        Valid only after `enforcement` has been set.
        """
        return self.rests_on_rules_alone and self.enforcement is None

    @property
    def discovered(self) -> int | None:
        """The limit before a rule's `limit` or `reserve`."""
        return next((opinion.limit for opinion in self.opinions if opinion.source == self.chosen), None)

    @property
    def limit_without_learning(self) -> int | None:
        """The limit if nothing had been learned. None where the learned limit is all that is known."""
        if self.learned is None:
            return self.limit
        if self.discovered is None:
            return None
        return _total(step for step in self.steps if step.kind != LEARNED)

    @property
    def limit_without_rules(self) -> int | None:
        """The lowest of the sources' limits if no rule applied. None where no source has a limit."""
        return _lowest(
            opinion.limit - _sum(step for step in opinion.steps if step.kind == RESERVED_INTERFACES)
            for opinion in self.opinions
            if opinion.limit is not None and opinion.source != RULE
        )

    def learned_limit(self, uncounted: int) -> int | None:
        """Returns the learned limit without a trial's slots, and less the volumes that the scheduler does not count."""
        return None if self.learned is None else max(0, self.learned - uncounted)

    def overpromised_by(self, answer: int | None) -> int:
        """Returns by how many slots `answer`, the limit that the CSI driver reports, exceeds the limit."""
        return 0 if answer is None or self.limit is None else max(0, answer - self.limit)

    @property
    def arithmetic(self) -> list[Step]:
        """Every step from the first number to the limit."""
        chosen = next((opinion for opinion in self.opinions if opinion.source == self.chosen), None)
        if chosen and self.steps[:1] == (_first_step(chosen),):
            return [*chosen.steps, *self.steps[1:]]
        return list(self.steps)

    def only_repeats(self, answer: Answer) -> bool:
        """True where neither the host nor a rule gives another number than the CSI driver."""
        host_has_limit = any(opinion.origin == "host" and opinion.limit is not None for opinion in self.opinions)
        return self.limit == answer.slots and not host_has_limit and not self.is_set_by_rule


def decide(
    inputs: Mapping[str, Input],
    held: Mapping[str, int] | None = None,
    learned_limits: Mapping[str, LearnedLimit] | None = None,
    uncounted: Mapping[str, int] | None = None,
) -> tuple[Decision, ...]:
    """Returns a decision for each CSI driver, sorted by name.

    `held` caps limits whose last good inputs were lost. `uncounted` volumes take slots unseen by the scheduler.
    """
    held, learned_limits, uncounted = held or {}, learned_limits or {}, uncounted or {}
    findings = [(source, finding) for source in sorted(inputs) for finding in inputs[source].findings]
    settings = sorted(
        (setting for good in inputs.values() for setting in good.settings),
        key=lambda setting: (setting.config_map, setting.key),
    )
    drivers = (
        {finding.driver for _, finding in findings}
        | {setting.driver for setting in settings}
        | {*held, *learned_limits}
    )
    return tuple(
        _decide_driver(
            driver,
            [(source, finding) for source, finding in findings if finding.driver == driver],
            {setting.field: setting for setting in settings if setting.driver == driver},
            held.get(driver),
            learned_limits.get(driver),
            uncounted.get(driver, 0),
        )
        for driver in sorted(drivers)
    )


def foreign_slots_by_driver(findings: Sequence[Finding]) -> dict[str, int]:
    return {
        driver: sum(_foreign_slots([finding for finding in findings if finding.driver == driver]).values())
        for driver in {finding.driver for finding in findings}
    }


def _decide_driver(
    driver: str,
    sourced: Sequence[tuple[str, Finding]],
    rules: dict[str, Setting],
    held: int | None,
    learned: LearnedLimit | None,
    uncounted: int,
) -> Decision:
    if "limit" in rules:
        rules.pop("reserve", None)
    findings = [finding for _, finding in sourced]
    opinions = _opinions_of(sourced, rules)
    chosen, warnings = _choose(opinions, rules.get("source"))
    of_unknown_types = [] if "slots" in rules else [finding for finding in findings if finding.unknown_type]
    warnings += map(_unknown_type_warning, of_unknown_types)
    warnings += _rule_warnings(chosen, rules, learned)

    steps = _steps_by_rules(chosen, rules)
    if not _overrules_the_count(chosen, rules):
        steps += _capping_steps(steps, findings)
    if learned and "limit" not in rules and (not steps or _total(steps) > learned.volumes):
        change = learned.limit - _total(steps)  # A wide trial may reach above the limit so far.
        steps.append(Step(min(change, 0) if steps else change, _learned_text(learned), LEARNED))
    else:
        learned = None
    if uncounted and steps and "limit" not in rules:
        steps.append(Step(-uncounted, f"{plural(uncounted, 'migrated volume')} that the scheduler does not count"))
    if held is not None and (not steps or _total(steps) > held):
        steps = [Step(held, "held: a source is failing, and its last good data may have been lost")]

    return Decision(
        driver=driver,
        limit=_total(steps) if steps else None,
        capacity_bytes=_capacity(findings, rules),
        opinions=tuple(opinions),
        chosen=chosen.source if chosen else None,
        steps=tuple(steps),
        rules=tuple(rules[field] for field in sorted(rules)),
        foreign_slots=_foreign_slots(findings),
        stranded=0 if "limit" in rules else _stranded(opinions, chosen),
        unknown_type=bool(of_unknown_types),
        warnings=tuple(warnings),
        learned=learned.volumes if learned else None,
        notes=tuple(note for finding in findings for note in finding.notes),
    )


def _steps_by_rules(chosen: Opinion | None, rules: Mapping[str, Setting]) -> list[Step]:
    if "limit" in rules:
        return [Step(int(rules["limit"].value), "limit set by a rule")]
    if chosen is None or chosen.limit is None:
        return []
    steps = [_first_step(chosen)]
    if "reserve" in rules:
        steps.append(Step(-int(rules["reserve"].value), "reserved by a rule"))
    return steps


def _first_step(chosen: Opinion) -> Step:
    return Step(chosen.limit or 0, f"from {chosen.source}")


def _learned_text(learned: LearnedLimit) -> str:
    if learned.maximum is not None:
        return f"learned: the cloud says that the machine holds {plural(learned.maximum, 'disk')}"
    kind = f"{learned.disk_type} " if learned.disk_type else ""
    text = f"learned: the cloud refused a {kind}volume with {learned.volumes} attached"
    return f"{text}; on trial with {learned.limit - learned.volumes} more" if learned.is_on_trial else text


def _rule_warnings(chosen: Opinion | None, rules: Mapping[str, Setting], learned: LearnedLimit | None) -> Iterator[str]:
    discovered = chosen.limit if chosen else None
    if "limit" in rules and discovered is not None and int(rules["limit"].value) > discovered:
        yield f"a rule sets the limit to {rules['limit'].value}, above the discovered {discovered}"
    if "limit" in rules and learned and int(rules["limit"].value) > learned.volumes:
        yield f"a rule sets the limit to {rules['limit'].value}, but the cloud refused more than {learned.volumes}"
    if "reserve" in rules:
        reserve = int(rules["reserve"].value)
        if discovered is None:
            yield "a rule reserves slots, but no source knows a limit to take them from"
        elif 0 < discovered <= reserve:
            yield f"a rule reserves {reserve} of {discovered} slots, which leaves none"


def _overrules_the_count(chosen: Opinion | None, rules: Mapping[str, Setting]) -> bool:
    """Whether a rule may go above a count that someone else has lowered. Only `limit` and `source: host` may."""
    asks_for_host = "source" in rules and rules["source"].value == "host"
    return "limit" in rules or (asks_for_host and chosen is not None and chosen.origin == "host")


def _capacity(findings: Sequence[Finding], rules: Mapping[str, Setting]) -> int | None:
    if "capacity" in rules:
        return int(rules["capacity"].value)
    return _lowest(finding.capacity_bytes for finding in findings)


def _stranded(opinions: Sequence[Opinion], chosen: Opinion | None) -> int:
    host_limit = _lowest(opinion.limit for opinion in opinions if opinion.origin == "host")
    if host_limit is None or chosen is None or chosen.limit is None:
        return 0
    return max(0, host_limit - chosen.limit)


def _capping_steps(steps: Sequence[Step], findings: Iterable[Finding]) -> list[Step]:
    answers = filter(None, map(Answer.stored_in, findings))
    cap = _lowest(answer.lowered_to for answer in answers)
    if cap is None or (steps and _total(steps) <= cap):
        return []
    return [Step(cap - _total(steps), f"someone else lowered the CSINode count to {cap}")]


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
    return lowest, [f"a rule asks for source {rule.value}, which gives no limit, so the lowest limit is used"]


def _unknown_type_warning(finding: Finding) -> str:
    what = f"unknown machine type {finding.machine_type!r}" if finding.machine_type else "the machine type is unknown"
    return f"{what}, so the host gives no limit"


def _lowest(numbers: Iterable[int | None]) -> int | None:
    return min((number for number in numbers if number is not None), default=None)


def _opinions_of(sourced: Sequence[tuple[str, Finding]], rules: Mapping[str, Setting]) -> list[Opinion]:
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
        opinions.append(Opinion(source, finding.origin, _total(steps), steps))
    return opinions


def _deducted_from(answer: Step, deduction: Finding) -> tuple[Step, ...]:
    """The steps from the limit that a CSI driver reports to that limit less the foreign devices.

    A CSI driver that reports less than the machine's slots has left the rest to other disks, which come off only once.
    """
    left_over = max(0, (deduction.slots or 0) - answer.amount)
    if allowed_for := min(left_over, _foreign_disks(deduction)):
        room = f"which leaves room for {plural(allowed_for, 'other disk')} in {deduction.slots} {deduction.basis}"
        answer = Step(answer.amount, f"{answer.text}, {room}")
    rest = dataclasses.replace(deduction, included_disks=deduction.included_disks + allowed_for)
    return answer, *_subtractions(rest, None)


def _declared_total(rule: Setting, findings: Sequence[Finding]) -> Finding:
    """A finding of the total that a rule's `slots` declares.

    The root disk comes off the total too, even where no driver shows a root disk.
    """
    measured = max(findings, key=lambda finding: _taking_slots(finding, "disk"), default=Finding(rule.driver))
    devices = measured.devices
    if not measured.includes_root or not _taking_slots(measured, "disk"):
        devices = (Device("disk", "root"), *devices)
    slots, basis = int(rule.value), "slots in all, by a rule"
    return dataclasses.replace(measured, slots=slots, basis=basis, origin="host", devices=devices, included_disks=0)


def _subtractions(finding: Finding, reserve_interfaces: Setting | None) -> list[Step]:
    disks, interfaces = _foreign_disks(finding), _extra_interfaces(finding)
    steps = [
        Step(-disks, f"{plural(disks, 'disk')} that Kubernetes did not attach"),
        Step(-interfaces, f"{plural(interfaces, 'network interface')} beyond the first"),
    ]
    if reserve_interfaces and finding.max_interfaces is not None:
        budget = finding.max_interfaces if reserve_interfaces.value == "max" else int(reserve_interfaces.value)
        text = f"kept by a rule, for {budget} network interfaces in all"
        steps.append(Step(interfaces + 1 - budget, text, RESERVED_INTERFACES))
    return [step for step in steps if step.amount < 0]


def _foreign_disks(finding: Finding) -> int:
    return max(0, _taking_slots(finding, "disk") - finding.included_disks)


def _extra_interfaces(finding: Finding) -> int:
    return max(0, _taking_slots(finding, "interface") - 1)


def _taking_slots(finding: Finding, kind: str) -> int:
    return sum(device.kind == kind and device.takes_slot for device in finding.devices)


def _foreign_slots(findings: Sequence[Finding]) -> dict[str, int]:
    return {
        "disk": max(map(_foreign_disks, findings), default=0),
        "interface": max(map(_extra_interfaces, findings), default=0),
    }


def _sum(steps: Iterable[Step]) -> int:
    return sum(step.amount for step in steps)


def _total(steps: Iterable[Step]) -> int:
    return max(0, _sum(steps))
