"""`volume-limits quota`"""

from collections.abc import Iterator, Sequence

import click

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, name_of
from nodeagent.cli import options
from nodeagent.cli.text import coloured, echo_line, echo_table
from nodeagent.controller.quota.slots import hard_of, slot_keys, used_of
from nodeagent.kube.api import PROJECT_QUOTAS, RESOURCE_QUOTAS, Api


@click.command()
@click.argument("project", required=False)
@options.cluster_options
@options.output_option("json")
def quota(project: str | None, output: str) -> None:
    """Shows each project's budget, grants and use, and the slot quotas. With a PROJECT, its namespaces."""
    api = options.connect()
    stored = [api.get(f"{PROJECT_QUOTAS}/{project}")] if project else dig(api.find(PROJECT_QUOTAS), "items") or []
    fields: Json = {"budget": {}, "granted": {}, "used": {}, "namespaces": [], "conditions": []}
    projects: list[Json] = [
        {"name": name_of(item)} | {field: dig(item, "status", field) or empty for field, empty in fields.items()}
        for item in stored
    ]
    slot_quotas = [] if project else list(_slot_quotas(api))
    if output == "json":
        options.echo_json({"projects": projects, "slotQuotas": slot_quotas})
        return

    if projects:
        _show_projects(projects)
    if project:
        echo_line()
        _show_members(projects[0]["namespaces"])
    if projects and slot_quotas:
        echo_line()
    if slot_quotas:
        not_enforced = coloured("not enforced", "red")
        rows = (
            (q["namespace"], q["name"], _short(q["key"]), q["hard"], q["used"] or not_enforced) for q in slot_quotas
        )
        echo_table(["NAMESPACE", "QUOTA", "RESOURCE", "HARD", "USED"], rows)
    if not projects and not slot_quotas:
        echo_line("There are no projects and no slot quotas.")


def _slot_quotas(api: Api) -> Iterator[Json]:
    for resource_quota in api.items(RESOURCE_QUOTAS):
        for key in slot_keys(resource_quota):
            place = {"namespace": resource_quota["metadata"]["namespace"], "name": name_of(resource_quota), "key": key}
            yield place | {"hard": hard_of(resource_quota)[key], "used": used_of(resource_quota).get(key)}


def _short(key: str) -> str:
    return key.removeprefix(names.QUOTA_PREFIX)


def _show_projects(projects: Sequence[Json]) -> None:
    rows = []
    for project in projects:
        if not project["conditions"]:
            echo_line(coloured(f"{project['name']}: the controller has not seen it yet", "red"))
        for condition in project["conditions"]:
            if condition["status"] != "True":
                echo_line(coloured(f"{project['name']}: {condition['reason']}: {condition['message']}", "red"))
        is_healthy = any(condition["status"] == "True" for condition in project["conditions"])
        keys = list(project["budget"])
        if is_healthy and not keys:
            keys = ["(no limits)"]
        for key in keys:
            rows.append([project["name"], _short(key), *(project[f].get(key) for f in ("budget", "granted", "used"))])
    echo_table(["PROJECT", "RESOURCE", "BUDGET", "GRANTED", "USED"], rows)


def _show_members(members: Sequence[Json]) -> None:
    rows = (
        [member["name"], _short(key), *(member[field].get(key) for field in ("asked", "granted", "used"))]
        for member in members
        for key in member["granted"] or ["(no limits)"]
    )
    echo_table(["NAMESPACE", "RESOURCE", "ASKED", "GRANTED", "USED"], rows)
