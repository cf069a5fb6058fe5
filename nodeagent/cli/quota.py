"""`volume-limits quota`"""

from collections import Counter
from collections.abc import Sequence

import click

from nodeagent.base.objects import Json, dig, name_of
from nodeagent.base.schema import ApiObject, without_misfits
from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.output import output_option, show
from nodeagent.cli.text.quota import show_cluster, show_namespace, show_preview
from nodeagent.kube.api import NAMESPACES, NODES, PROJECT_QUOTAS, RESOURCE_QUOTAS, Api, ApiError, in_namespace
from nodeagent.kube.controller import why_quota_is_down
from nodeagent.kube.namespace import read_namespace
from nodeagent.quota.budget import read_asks, read_published, read_terms
from nodeagent.quota.joining import grants_for, prospects, slots_in_use, use_of_claims, use_of_pods
from nodeagent.quota.keys import QuotaObject, hard_of, only_warns, slot_keys
from nodeagent.quota.reports import ClusterQuotas, JoiningPreview, NamespaceQuotas, SlotQuotas, charges_by_pod
from nodeagent.quota.slots import SlotCounter, read_use, slot_quotas_in


@click.command(epilog=options.examples("quota --in shop", "quota --preview shop team-a"))
@click.argument("project", required=False, callback=options.check_name)
@click.option(
    "--in",
    "within",
    metavar="NAMESPACE",
    callback=options.check_name,
    help="Its slot quotas, and the pods that hold the slots.",
)
@click.option(
    "--preview",
    metavar="NAMESPACE",
    callback=options.check_name,
    help="What it would be granted in PROJECT, beside what it uses.",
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
        projects = [api.get(f"{PROJECT_QUOTAS}/{project}")] if project else dig(api.find(PROJECT_QUOTAS), "items") or []
        quotas = [] if project else list(without_misfits(api.items(RESOURCE_QUOTAS), QuotaObject))
    except ApiError as error:
        if error.status != 403 or project:
            raise
        return None
    return ClusterQuotas(
        projects, _slot_quotas(api, options.product_namespace(), quotas, bool(projects)), bool(project)
    )


def _read_namespace(api: Api, name: str) -> NamespaceQuotas:
    quotas = list(without_misfits(api.items(in_namespace(name, "resourcequotas")), QuotaObject))
    # A tenant's -n names its own namespace.
    own_namespace = options.usual_namespace() if options.given_namespace() == name else options.product_namespace()
    slot_quotas, contents = _slot_quotas(api, own_namespace, quotas), read_namespace(api, name)
    counter = SlotCounter(slot_quotas_in(quotas), contents.storage, contents.default_class)
    return NamespaceQuotas(name, slot_quotas, charges_by_pod(counter, contents.pods), contents.knows_volumes)


def _slot_quotas(api: Api, own_namespace: str, quotas: Sequence[Json], has_projects: bool = False) -> SlotQuotas:
    needs_controller = has_projects or any(map(slot_keys, quotas))
    return SlotQuotas(quotas, why_quota_is_down(api, own_namespace) if needs_controller else None, has_projects)


def _read_preview(api: Api, name: str, project_name: str) -> JoiningPreview:
    namespace, project = api.get(f"{NAMESPACES}/{name}"), api.get(f"{PROJECT_QUOTAS}/{project_name}")
    published: Counter[str] = Counter()
    if any(str(amount).endswith("%") for amount in hard_of(project).values()):
        for node in without_misfits(api.items(NODES), ApiObject):
            published.update(read_published(node))
    try:
        terms, asks = read_terms(project, published), read_asks(namespace)
    except ValueError as error:
        raise click.ClickException(printable(str(error))) from None
    wants, contents = terms.wants(asks), read_namespace(api, name)
    uses = filter(None, map(read_use, contents.pods))
    used = slots_in_use(wants, uses, contents.storage, contents.default_class)
    used |= use_of_pods(contents.pods) | use_of_claims(contents.claims)
    granted = grants_for(project, terms, {name: asks})[name]
    return JoiningPreview(name, name_of(project), only_warns(project), prospects(wants, granted, used))
