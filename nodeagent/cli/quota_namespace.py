"""`volume-limits quota --in` and `--preview`"""

from collections import Counter

import click

from nodeagent.base import names
from nodeagent.base.objects import Json, name_of
from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.quota_rows import show_problems, show_slot_quotas, slot_quota_rows
from nodeagent.cli.text.terminal import echo_line, echo_paragraph, echo_table
from nodeagent.controller.quota.objects import read_published
from nodeagent.kube.api import NAMESPACES, NODES, PROJECT_QUOTAS, Api, in_namespace
from nodeagent.kube.namespace import read_namespace
from nodeagent.quota.budget import amount_text, read_asks, read_terms
from nodeagent.quota.joining import grants_for, prospects, slots_in_use, use_of_claims, use_of_pods
from nodeagent.quota.keys import SLOT_PREFIX, hard_of, only_warns, short_key
from nodeagent.quota.slots import SlotCounter, read_use, slot_quotas_in

GUESSED = "Volumes may not be read, so a claim that does not name its provisioner is listed under every quota."


def show_namespace(api: Api, name: str, output: str) -> None:
    quotas = list(api.items(in_namespace(name, "resourcequotas")))
    # A tenant's -n names its own namespace.
    own_namespace = options.usual_namespace() if options.given_namespace() == name else options.product_namespace()
    rows, problems = slot_quota_rows(api, own_namespace, quotas)
    contents = read_namespace(api, name)
    counter = SlotCounter(slot_quotas_in(quotas), contents.storage, contents.default_class)
    charges = {use.name: counter.charges([use]) for use in filter(None, map(read_use, contents.pods))}
    holders: list[Json] = [
        {"pod": pod, "quota": quota.name, "key": quota.key, "slots": len(volumes)}
        for pod, charged in sorted(charges.items())
        for quota, volumes in charged.items()
    ]
    notes = [GUESSED] if holders and not contents.knows_volumes else []
    if output == "json":
        options.echo_json({"slotQuotas": rows, "pods": holders, "problems": problems, "notes": notes})
        return

    show_problems(problems)
    show_slot_quotas(rows)
    if not rows:
        echo_line(f"There is no slot quota in {name}.")
    if holders:
        echo_line()
        cells = ((each["pod"], each["quota"], short_key(each["key"]), each["slots"]) for each in holders)
        echo_table(["POD", "QUOTA", "RESOURCE", "SLOTS"], cells)
    for note in notes:
        echo_paragraph(note)


def show_preview(api: Api, name: str, project_name: str, output: str) -> None:
    namespace, project = api.get(f"{NAMESPACES}/{name}"), api.get(f"{PROJECT_QUOTAS}/{project_name}")
    published: Counter[str] = Counter()
    if any(str(amount).endswith("%") for amount in hard_of(project).values()):
        for node in api.items(NODES):
            published.update(read_published(node))
    try:
        terms, asks = read_terms(project, published), read_asks(namespace)
    except ValueError as error:
        raise click.ClickException(printable(str(error))) from None
    wants, contents = terms.wants(asks), read_namespace(api, name)
    uses = filter(None, map(read_use, contents.pods))
    used = slots_in_use(wants, uses, contents.storage, contents.default_class)
    used |= use_of_pods(contents.pods) | use_of_claims(contents.claims)
    resources: list[Json] = [
        {
            "key": each.key,
            "asked": amount_text(each.asked),
            "granted": amount_text(each.granted),
            "used": None if each.used is None else amount_text(each.used),
            "belowUse": each.falls_short,
        }
        for each in prospects(wants, grants_for(project, terms, {name: asks})[name], used)
    ]
    if output == "json":
        options.echo_json({"namespace": name, "project": name_of(project), "resources": resources})
        return

    if not resources:
        echo_line(f"{name_of(project)} sets no limits.")
        return
    cells = ((short_key(each["key"]), each["asked"], each["granted"], each["used"]) for each in resources)
    echo_table(["RESOURCE", "ASKED", "GRANTED", "USED"], cells)
    for key in (each["key"] for each in resources if each["belowUse"]):
        if only_warns(project) and key.startswith(SLOT_PREFIX):
            outcome = "Its pods would get a warning."
        else:
            outcome = f"Restarted pods would be refused. Ask for more with {names.QUOTA_ANNOTATION}."
        echo_paragraph(f"{name} uses more {short_key(key)} than it would get. {outcome}", colour="red")
