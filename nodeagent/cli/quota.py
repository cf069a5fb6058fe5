"""`volume-limits quota`"""

from collections.abc import Sequence

import click

from nodeagent.base.objects import Json, dig, name_of
from nodeagent.cli import options
from nodeagent.cli.quota_namespace import show_namespace, show_preview
from nodeagent.cli.quota_rows import show_problems, show_slot_quotas, slot_quota_rows
from nodeagent.cli.text.terminal import echo_line, echo_paragraph, echo_table
from nodeagent.kube.api import PROJECT_QUOTAS, RESOURCE_QUOTAS, Api, ApiError
from nodeagent.quota.keys import short_key


@click.command()
@click.argument("project", required=False)
@click.option("--in", "within", metavar="NAMESPACE", help="Its slot quotas, and the pods that hold the slots.")
@click.option("--preview", metavar="NAMESPACE", help="What it would be granted in PROJECT, beside what it uses.")
@options.cluster_options
@options.output_option("json")
def quota(project: str | None, within: str | None, preview: str | None, output: str) -> None:
    """Shows each project's budget, grants and use, and the slot quotas. With a PROJECT, its namespaces."""
    if (within and (project or preview)) or (preview and not project):
        raise click.UsageError("give PROJECT, --in NAMESPACE, or --preview NAMESPACE PROJECT")
    api = options.connect()
    if preview and project:
        show_preview(api, preview, project, output)
    elif within:
        show_namespace(api, within, output)
    else:
        try:
            _show_cluster(api, project, output)
        except ApiError as error:
            if error.status != 403 or project:
                raise
            show_namespace(api, options.given_namespace() or api.default_namespace, output)


def _show_cluster(api: Api, project: str | None, output: str) -> None:
    stored = [api.get(f"{PROJECT_QUOTAS}/{project}")] if project else dig(api.find(PROJECT_QUOTAS), "items") or []
    fields: Json = {"budget": {}, "granted": {}, "used": {}, "namespaces": [], "conditions": []}
    projects: list[Json] = [
        {"name": name_of(item)} | {field: dig(item, "status", field) or empty for field, empty in fields.items()}
        for item in stored
    ]
    quotas = [] if project else list(api.items(RESOURCE_QUOTAS))
    rows, problems = slot_quota_rows(api, options.product_namespace(), quotas, has_projects=bool(projects))
    if any(problem["kind"] == "ControllerDown" for problem in problems):
        for each in (*projects, *(member for item in projects for member in item["namespaces"])):
            each["used"] = {}
    if output == "json":
        options.echo_json({"projects": projects, "slotQuotas": rows, "problems": problems})
        return

    show_problems(problems)
    if projects:
        _show_projects(projects)
    if project:
        echo_line()
        _show_members(projects[0]["namespaces"])
    if projects and rows:
        echo_line()
    show_slot_quotas(rows)
    if not projects and not rows:
        echo_line("There are no projects and no slot quotas.")


def _show_projects(projects: Sequence[Json]) -> None:
    rows = []
    for project in projects:
        if not project["conditions"]:
            echo_paragraph(f"{project['name']}: the controller has not seen it yet", colour="red")
        for condition in project["conditions"]:
            if condition["status"] != "True":
                echo_paragraph(f"{project['name']}: {condition['reason']}: {condition['message']}", colour="red")
        is_healthy = any(condition["status"] == "True" for condition in project["conditions"])
        keys = list(project["budget"])
        if is_healthy and not keys:
            keys = ["(no limits)"]
        for key in keys:
            rows.append(
                [project["name"], short_key(key), *(project[f].get(key) for f in ("budget", "granted", "used"))]
            )
    echo_table(["PROJECT", "RESOURCE", "BUDGET", "GRANTED", "USED"], rows)


def _show_members(members: Sequence[Json]) -> None:
    rows = (
        [member["name"], short_key(key), *(member[field].get(key) for field in ("asked", "granted", "used"))]
        for member in members
        for key in member["granted"] or ["(no limits)"]
    )
    echo_table(["NAMESPACE", "RESOURCE", "ASKED", "GRANTED", "USED"], rows)
