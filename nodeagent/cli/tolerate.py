"""`--tolerate`, of `fit` and `status`."""

import re
from collections.abc import Sequence

import click

from nodeagent.base.text import printable
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.rules.rule import check_label_key

EFFECTS = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute")}
_TAINT = re.compile(r"(?P<key>[^=:]*)(=(?P<value>[-\w.]*))?(:(?P<effect>\w+))?")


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
