"""Options of the reports: --tolerate, --ignore, and the exit status that tells a finding from a failure to look."""

import re
import sys
from collections.abc import Iterable, Sequence

import click

from nodeagent.base.text import printable
from nodeagent.cli.fleet import hint
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.fleet.problems.ignoring import Ignore
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem
from nodeagent.rules.rule import check_label_key

EFFECTS = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute")}
_TAINT = re.compile(r"(?P<key>[^=:]*)(=(?P<value>[-\w.]*))?(:(?P<effect>\w+))?")

FAILED = 1

check_option = click.option("--check", is_flag=True, help="Exit with 1 if there is a problem. Warnings do not count.")
exit_code_option = click.option(
    "--exit-code",
    type=click.IntRange(0, 255),
    metavar="N",
    help="Exit with N on a finding, so that 1 means only that the check itself failed.",
)


def read_taint(typed: str) -> Toleration:
    """Reads a taint as kubectl writes it, into a toleration of that taint. A part that is left out matches any."""
    parts = _TAINT.fullmatch(typed.strip())
    if parts is None:
        raise ValueError(f"{typed!r} is not KEY[=VALUE][:EFFECT]")
    key, effect = parts["key"], parts["effect"] or ""
    if effect and effect.lower() not in EFFECTS:
        raise ValueError(f"the effect {effect!r} is none of {', '.join(EFFECTS.values())}")
    return Toleration(key and check_label_key(key), parts["value"], EFFECTS.get(effect.lower(), ""))


def _read_taints(_ctx: click.Context, _param: click.Parameter, taints: Sequence[str]) -> tuple[Toleration, ...]:
    try:
        return tuple(map(read_taint, taints))
    except ValueError as error:
        raise click.BadParameter(printable(str(error))) from None


tolerate_option = click.option(
    "--tolerate",
    "tolerations",
    metavar="KEY[=VALUE][:EFFECT]",
    multiple=True,
    callback=_read_taints,
    help="A taint that new pods tolerate. May be repeated.",
)


def _read_ignore(typed: str) -> Ignore:
    name, equals, glob = (part.strip() for part in typed.partition("="))
    kind = next((kind for kind in Kind if kind.lower() == name.lower()), None)
    if kind is None:
        raise click.BadParameter(printable(f"{name!r} is not a kind of finding. {hint(name, list(Kind))}"))
    if equals and not glob:
        raise click.BadParameter(f"nothing follows {kind}=. Give a glob of subjects, such as 'pod/shop/*'")
    return Ignore(kind, glob or "*")


ignore_option = click.option(
    "--ignore",
    "ignores",
    metavar="KIND[=GLOB]",
    multiple=True,
    callback=lambda _ctx, _param, given: tuple(map(_read_ignore, given)),
    help="Accept the findings of a kind, or only those whose subject matches, as in 'NoAgent=node/gpu-*'. "
    "May be repeated.",
)


def exit_on_findings(*, found: bool, failed_to_look: bool, exit_code: int | None) -> None:
    """A finding holds whatever else was not seen, so its status comes first, unless that is 0."""
    if found and exit_code != 0:
        sys.exit(exit_code or FAILED)
    if failed_to_look:
        sys.exit(FAILED)


def exit_on_problems(problems: Iterable[Problem], check: bool, exit_code: int | None) -> None:
    if check or exit_code is not None:
        kinds = {problem.kind for problem in problems if not problem.is_warning}
        found = bool(kinds - {Kind.NOT_CHECKED})
        exit_on_findings(found=found, failed_to_look=Kind.NOT_CHECKED in kinds, exit_code=exit_code)
