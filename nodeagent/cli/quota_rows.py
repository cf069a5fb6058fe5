"""Slot quotas, as `quota` lists them."""

from collections.abc import Sequence

from nodeagent.base import names
from nodeagent.base.objects import Json, key_of, name_of, namespace_of
from nodeagent.cli.text.terminal import coloured, echo_paragraph, echo_table
from nodeagent.fleet.problems.kinds import Kind, Problem
from nodeagent.kube.api import Api
from nodeagent.kube.controller import why_controller_is_down
from nodeagent.quota.keys import hard_of, only_warns, short_key, slip_in, slot_keys, used_of


def slot_quota_rows(
    api: Api, own_namespace: str, quotas: Sequence[Json], has_projects: bool = False
) -> tuple[list[Json], list[Json]]:
    """The rows, and the problems. With the controller down, `used` is old, and so is left out."""
    needs_controller = has_projects or any(map(slot_keys, quotas))
    cause = why_controller_is_down(api, own_namespace) if needs_controller else None
    problems = [Problem(Kind.CONTROLLER_DOWN, "controller", cause)] if cause else []
    rows: list[Json] = []
    for quota in quotas:
        slips = filter(None, map(slip_in, hard_of(quota)))
        problems += (Problem(Kind.QUOTA_KEY_MISSPELT, f"resourcequota/{key_of(quota)}", slip) for slip in slips)
        shared = {"namespace": namespace_of(quota), "name": name_of(quota)}
        if only_warns(quota):
            shared["mode"] = names.WARN
        used = {} if cause else used_of(quota)
        rows += (shared | {"key": key, "hard": hard_of(quota)[key], "used": used.get(key)} for key in slot_keys(quota))
    return rows, [problem.document() for problem in problems]


def show_problems(problems: Sequence[Json]) -> None:
    for problem in problems:
        echo_paragraph(f"{problem['kind']}: {problem['subject']}: {problem['message']}", colour="red")


def show_slot_quotas(rows: Sequence[Json]) -> None:
    def cells(row: Json) -> list[object]:
        hard = f"{row['hard']} (warn)" if "mode" in row else row["hard"]
        used = row["used"] or coloured("not enforced", "red")
        return [row["namespace"], row["name"], short_key(row["key"]), hard, used]

    if rows:
        echo_table(["NAMESPACE", "QUOTA", "RESOURCE", "HARD", "USED"], map(cells, rows))
