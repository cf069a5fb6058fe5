"""`quota` as text."""

from collections.abc import Sequence

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.cli.text.problems import echo_headline
from nodeagent.cli.text.terminal import coloured, echo_line, echo_paragraph, echo_table
from nodeagent.fleet.problems.kinds import Problem
from nodeagent.quota.keys import SLOT_PREFIX, short_key
from nodeagent.quota.reports import ClusterQuotas, JoiningPreview, NamespaceQuotas


def show_cluster(cluster: ClusterQuotas) -> None:
    projects, rows = cluster.projects, cluster.slot_quotas.rows
    _show_problems(cluster.slot_quotas.problems)
    if projects:
        _show_projects(projects)
    if cluster.is_of_one_project:
        echo_line()
        _show_members(projects[0]["namespaces"])
    if projects and rows:
        echo_line()
    _show_slot_quotas(rows)
    if not projects and not rows:
        echo_line("There are no projects and no slot quotas.")


def show_namespace(namespace: NamespaceQuotas) -> None:
    rows = namespace.slot_quotas.rows
    _show_problems(namespace.slot_quotas.problems)
    _show_slot_quotas(rows)
    if not rows:
        echo_line(f"There is no slot quota in {namespace.name}.")
    if namespace.pods:
        echo_line()
        cells = ((each["pod"], each["quota"], short_key(each["key"]), each["slots"]) for each in namespace.pods)
        echo_table(["POD", "QUOTA", "RESOURCE", "SLOTS"], cells)
    for note in namespace.notes:
        echo_paragraph(note)


def show_preview(preview: JoiningPreview) -> None:
    if not preview.prospects:
        echo_line(f"{preview.project} sets no limits.")
        return
    cells = ((short_key(each["key"]), each["asked"], each["granted"], each["used"]) for each in preview.resources)
    echo_table(["RESOURCE", "ASKED", "GRANTED", "USED"], cells)
    for key in (each.key for each in preview.prospects if each.falls_short):
        if preview.only_warns and key.startswith(SLOT_PREFIX):
            outcome = "Its pods would get a warning."
        else:
            outcome = f"Restarted pods would be refused. Ask for more with {names.QUOTA_ANNOTATION}."
        echo_paragraph(f"{preview.namespace} uses more {short_key(key)} than it would get. {outcome}", colour="red")


def _show_problems(problems: Sequence[Problem]) -> None:
    for problem in problems:
        echo_headline(problem, f"{problem.subject}: {problem.message}")


def _show_slot_quotas(rows: Sequence[Json]) -> None:
    def cells(row: Json) -> list[object]:
        hard = f"{row['hard']} (warn)" if "mode" in row else row["hard"]
        used = row["used"] or coloured("not enforced", "red")
        return [row["namespace"], row["name"], short_key(row["key"]), hard, used]

    if rows:
        echo_table(["NAMESPACE", "QUOTA", "RESOURCE", "HARD", "USED"], map(cells, rows))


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
