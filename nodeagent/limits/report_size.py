"""Keeps the report small enough to store. All of a Node's annotations together may take 256 KiB."""

from dataclasses import replace

from nodeagent.limits.decision import Decision
from nodeagent.limits.report import Report
from nodeagent.limits.report_format import encode_report

MAX_BYTES = 128 * 1024
MOST_PROBLEMS = 20


def storable(report: Report) -> Report:
    """Drops what matters least until it fits. The keys, the limits and the verdicts always stay."""
    for shrink in (_with_few_problems, _without_overridden_rules, _without_rules, _without_details):
        if len(encode_report(report)) <= MAX_BYTES:
            break
        report = shrink(report)
    return report


def _with_few_problems(report: Report) -> Report:
    problems = list(report.problems.items())
    if len(problems) <= MOST_PROBLEMS:
        return report
    rest = {"more": f"{len(problems) - MOST_PROBLEMS} more sources are failing; `status` names every broken key"}
    return replace(report, problems=dict(problems[:MOST_PROBLEMS]) | rest)


def _without_overridden_rules(report: Report) -> Report:
    applied = {rule for decision in report.drivers for rule in decision.rules}
    inputs = {
        name: good for name, good in report.inputs.items() if good.findings or applied.intersection(good.settings)
    }
    # An agent that restarts lacks what was dropped, so it must not pass these limits while a source fails.
    limits = {decision.driver: decision.limit for decision in report.drivers if decision.limit is not None}
    return replace(report, inputs=inputs, held=limits)


def _without_rules(report: Report) -> Report:
    return replace(report, inputs={name: good for name, good in report.inputs.items() if good.findings})


def _without_details(report: Report) -> Report:
    """The report with each decision cut down to its limit, capacity and verdict.

    What drivers found stays, unless it alone is too much: it holds the foreign disks and the CSI answers.
    """
    decisions = tuple(Decision(d.driver, d.limit, d.capacity_bytes, enforcement=d.enforcement) for d in report.drivers)
    report = replace(report, drivers=decisions)
    return report if len(encode_report(report)) <= MAX_BYTES else replace(report, inputs={}, recorded=())
