"""`volume-limits quota`"""

from collections import Counter
from collections.abc import Sequence

import click

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record, T
from nodeagent.base.schema import Reader, Schema
from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.findings import show_problems
from nodeagent.cli.output import coloured, echo_line, echo_paragraph, echo_table, output_option, show
from nodeagent.controller.cache import LIVE_PODS
from nodeagent.fleet.model.nodes import NodeObject
from nodeagent.fleet.model.storage import (
    PROVISIONER,
    Claim,
    ClaimObject,
    Storage,
    StorageClass,
    default_class_among,
    read_claim,
    read_class,
)
from nodeagent.fleet.model.volumes import PersistentVolume, Volume, read_volume
from nodeagent.kube.api import (
    NAMESPACES,
    NODES,
    PERSISTENT_VOLUMES,
    PROJECT_QUOTAS,
    RESOURCE_QUOTAS,
    STORAGE_CLASSES,
    Api,
    ApiError,
    in_namespace,
)
from nodeagent.kube.errors import NoAccessError
from nodeagent.kube.installed import why_quota_is_down
from nodeagent.kube.lists import decoder_of
from nodeagent.quota.native import use_of_claims, use_of_pods
from nodeagent.quota.objects import ProjectQuota, ResourceQuota, only_warns, read_namespace, read_project
from nodeagent.quota.projects import grants_for, prospects, read_asks, read_published, read_terms, slots_in_use
from nodeagent.quota.reports import ClusterQuotas, JoiningPreview, NamespaceQuotas, SlotQuotas, charges_by_pod
from nodeagent.quota.slots import SLOT_PREFIX, PodUse, SlotCounter, read_use, short_key, slot_keys, slot_quotas_in


def show_cluster(cluster: ClusterQuotas) -> None:
    projects, rows = cluster.projects, cluster.slot_quotas.rows
    show_problems(cluster.slot_quotas.problems, wide=True)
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
    show_problems(namespace.slot_quotas.problems, wide=True)
    _show_slot_quotas(rows)
    if not rows:
        echo_line(f"There is no slot quota in {namespace.name}.")
    if namespace.pods:
        echo_line()
        cells = ((row["pod"], row["quota"], short_key(row["key"]), row["slots"]) for row in namespace.pods)
        echo_table(["POD", "QUOTA", "RESOURCE", "SLOTS"], cells)
    for note in namespace.notes:
        echo_paragraph(note)


def show_preview(preview: JoiningPreview) -> None:
    if not preview.prospects:
        echo_line(f"{preview.project} sets no limits.")
        return
    cells = ((short_key(row["key"]), row["asked"], row["granted"], row["used"]) for row in preview.resources)
    echo_table(["RESOURCE", "ASKED", "GRANTED", "USED"], cells)
    for key in (prospect.key for prospect in preview.prospects if prospect.falls_short):
        if preview.only_warns and key.startswith(SLOT_PREFIX):
            outcome = "Its pods would get a warning."
        else:
            outcome = f"Restarted pods would be refused. Ask for more with {names.QUOTA_ANNOTATION}."
        echo_paragraph(f"{preview.namespace} uses more {short_key(key)} than it would get. {outcome}", colour="red")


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


@click.command(epilog=options.examples("quota --in shop", "quota --preview shop team-a"))
@click.argument("project", required=False, callback=options.check_name)
@click.option(
    "--in",
    "within",
    metavar="NAMESPACE",
    callback=options.check_name,
    help="Show this namespace's slot quotas, and the pods that use the slots.",
)
@click.option(
    "--preview",
    metavar="NAMESPACE",
    callback=options.check_name,
    help="Show what this namespace would be granted in PROJECT, and what it uses.",
)
@options.cluster_options
@output_option()
def quota(project: str | None, within: str | None, preview: str | None, output: str) -> None:
    """Shows each project's budget, grants and use, and the slot quotas. With a PROJECT, its namespaces."""
    if (within and (project or preview)) or (preview and not project):
        raise click.UsageError("give PROJECT, --in NAMESPACE, or --preview NAMESPACE PROJECT")
    api = options.connect()
    if preview and project:
        show(_read_preview(api, preview, project), output, text=show_preview)
    elif within:
        show(_read_namespace(api, within), output, text=show_namespace)
    elif cluster := _read_cluster_if_allowed(api, project):
        show(cluster, output, text=show_cluster)
    else:
        show(_read_namespace(api, options.given_namespace() or api.default_namespace), output, text=show_namespace)


def _read_cluster_if_allowed(api: Api, project: str | None) -> ClusterQuotas | None:
    """Reads the cluster's projects and slot quotas, or one project.

    None for a tenant, who may read only a namespace.
    """
    try:
        projects = [read_project(api.get(f"{PROJECT_QUOTAS}/{project}"))] if project else _list_projects(api)
        quotas = [] if project else list(api.items(RESOURCE_QUOTAS, decoder_of(ResourceQuota)))
    except ApiError as error:
        if error.status != 403 or project:
            raise
        return None
    return ClusterQuotas(
        projects, _slot_quotas(api, options.product_namespace(), quotas, bool(projects)), bool(project)
    )


def _list_projects(api: Api) -> list[ProjectQuota]:
    try:
        return list(api.items(PROJECT_QUOTAS, decoder_of(ProjectQuota)))
    except ApiError as error:
        if error.status != 404:  # The CRD is installed only with quota.
            raise
        return []


def _read_namespace(api: Api, name: str) -> NamespaceQuotas:
    quotas = list(api.items(in_namespace(name, "resourcequotas"), decoder_of(ResourceQuota)))
    # A tenant's -n names its own namespace.
    own_namespace = options.usual_namespace() if options.given_namespace() == name else options.product_namespace()
    slot_quotas, contents = _slot_quotas(api, own_namespace, quotas), _read_contents(api, name)
    counter = SlotCounter(slot_quotas_in(quotas), contents.storage, contents.default_class)
    return NamespaceQuotas(name, slot_quotas, charges_by_pod(counter, contents.uses), contents.knows_volumes)


def _slot_quotas(
    api: Api, own_namespace: str, quotas: Sequence[ResourceQuota], has_projects: bool = False
) -> SlotQuotas:
    needs_controller = has_projects or any(map(slot_keys, quotas))
    return SlotQuotas(quotas, why_quota_is_down(api, own_namespace) if needs_controller else None, has_projects)


def _read_preview(api: Api, name: str, project_name: str) -> JoiningPreview:
    namespace = read_namespace(api.get(f"{NAMESPACES}/{name}"))
    project = read_project(api.get(f"{PROJECT_QUOTAS}/{project_name}"))
    published: Counter[str] = Counter()
    if any(str(amount).endswith("%") for amount in project.spec.hard.values()):
        for node in api.items(NODES, decoder_of(NodeObject)):
            published.update(read_published.read(node))
    try:
        terms, asks = read_terms(project, published), read_asks(namespace)
    except ValueError as error:
        raise click.ClickException(printable(str(error))) from None
    wants, contents = terms.wants(asks), _read_contents(api, name)
    claims = list(api.items(in_namespace(name, "persistentvolumeclaims"), decoder_of(ClaimObject)))
    used = slots_in_use(wants, contents.uses, contents.storage, contents.default_class)
    used |= use_of_pods(contents.pods) | use_of_claims(claims)
    granted = grants_for(project, terms, {name: asks})[name]
    return JoiningPreview(name, project_name, only_warns(project), prospects(wants, granted, used))


class _NamespaceContents(Record):
    pods: list[Json]  # Only live pods.
    storage: Storage
    default_class: str | None
    knows_volumes: bool  # If not, a claim's driver is known only where it was provisioned.

    @property
    def uses(self) -> list[PodUse]:
        return list(filter(None, map(read_use, self.pods)))


def _read_contents(api: Api, name: str) -> _NamespaceContents:
    pods = list(api.items(in_namespace(name, "pods"), **LIVE_PODS))
    claims: dict[str, Claim] = {}
    volumes: dict[str, PersistentVolume] = {}
    classes: dict[str, StorageClass] = {}
    for item in api.items(in_namespace(name, "persistentvolumeclaims"), decoder_of(ClaimObject)):
        claim = claims[item.metadata.key] = read_claim.read(item)
        if driver := item.metadata.annotations.get(PROVISIONER):
            volumes[claim.volume_name] = PersistentVolume(Volume(driver, claim.volume_name), False, None, name)
            classes[claim.storage_class or ""] = StorageClass(driver, False, "")
    knows_volumes = True
    try:
        volumes = _listed(api, PERSISTENT_VOLUMES, read_volume)
    except NoAccessError:
        knows_volumes = False
    try:
        classes = _listed(api, STORAGE_CLASSES, read_class)
    except NoAccessError:
        knows_volumes = False
    storage = Storage(claims.get, volumes.get, classes.get)
    return _NamespaceContents(pods, storage, default_class_among(classes), knows_volumes)


def _listed(api: Api, path: str, reader: Reader[Schema, T]) -> dict[str, T]:
    return {key: reader.read(item) for key, item in api.recent_items(path, decoder_of(reader.schema))}
