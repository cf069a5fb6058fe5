"""`volume-limits fit`"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import click

from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.exit_status import exit_code_option, exit_on_findings
from nodeagent.cli.fleet import check_driver, check_grouping, hint, read_whole_fleet, require_pods, selected_nodes
from nodeagent.cli.output import output_option, show
from nodeagent.cli.source import from_option, open_source
from nodeagent.cli.text.fit import show_drain, show_losses, show_room
from nodeagent.cli.tolerate import tolerate_option
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.reports.drain import Drain, plan_drain, plan_drain_with_new_nodes
from nodeagent.fleet.reports.losses import try_each
from nodeagent.fleet.reports.room import room_for
from nodeagent.fleet.scheduling.new_nodes import Template
from nodeagent.kube.object_kinds import BUDGETS


@dataclass(frozen=True)
class _Question:
    nodes: tuple[str, ...]
    drain: bool
    add_like: str | None
    slots: int | None
    each: str | None
    volumes: int | None
    driver: str | None
    tolerations: tuple[Toleration, ...]
    selector: str | None
    by: str | None

    def check(self) -> None:
        if self.add_like is not None and not self.drain:
            raise click.UsageError("--add-like goes with --drain")
        if self.slots is not None and self.add_like is None:
            raise click.UsageError("--slots goes with --add-like")
        is_about_new_pods = self.volumes or self.tolerations or (self.driver and self.slots is None)
        if self.each:
            if self.drain or self.nodes or self.by or is_about_new_pods:
                raise click.UsageError("--each takes -l, and no NODE, --drain, --volumes, --driver, --tolerate or --by")
        elif self.drain:
            if is_about_new_pods or not (self.nodes or self.selector):
                raise click.UsageError("--drain takes NODEs or -l, and none of --volumes, --driver and --tolerate")
        elif self.nodes or not self.volumes or not self.driver or self.by == "namespace":
            raise click.UsageError(
                "give --drain NODE..., or --each node or zone, or --volumes N --driver NAME with --by zone or a label"
            )


@click.command(epilog=options.examples("fit --drain -l pool=old --add-like new-1", "fit --each zone"))
@click.argument("nodes", metavar="[NODE]...", nargs=-1)
@click.option("--drain", is_flag=True, help="Whether the pods of the NODEs, or else of -l, find room elsewhere.")
@click.option("--add-like", metavar="NODE", help="With --drain: how many new nodes like that one the drain needs.")
@click.option("--slots", type=click.IntRange(min=0), metavar="N", help="With --add-like: the new nodes' limit.")
@click.option("--each", type=click.Choice(["node", "zone"]), help="Which of them the cluster could not lose.")
@click.option("--volumes", type=click.IntRange(min=1), metavar="N", help="How many more pods with N volumes fit.")
@click.option("--driver", metavar="NAME", help="With --volumes or --slots: the CSI driver.")
@tolerate_option
@options.selector_option
@options.by_option
@options.pool_label_option
@options.cluster_options
@from_option
@exit_code_option
@output_option()
def fit(output: str, exit_code: int | None, **given: Any) -> None:
    """Tells whether nodes can be drained or lost, or how many more pods fit."""
    question = _Question(**given)
    question.check()
    api = open_source(warn_of_gaps=question.volumes is not None)
    if api.gaps.is_unfit_to_plan:
        lacks = "; ".join(f"{what}: {cause}" for what, cause in api.gaps.certain.items())
        raise click.ClickException(printable(f"the files lack objects that take room. {lacks}"))
    selected = selected_nodes(api, question.selector)
    fleet = require_pods(read_whole_fleet(api, extras=[BUDGETS] if question.drain else []))
    check_driver(fleet, question.driver)
    check_grouping(fleet, question.by)
    in_scope = fleet.nodes.keys() & (selected or fleet.nodes)

    if question.volumes and question.driver:
        room = room_for(fleet, in_scope, question.driver, question.volumes, question.tolerations, question.by)
        show(room, output, text=show_room)
        return
    if question.each:
        losses = try_each(fleet, question.each, in_scope)
        if not losses.tried:
            raise click.ClickException("no node has a zone label" if in_scope else "there are no nodes")
        show(losses, output, text=show_losses)
        leaves_pods_waiting = bool(losses.cannot_lose)
    else:
        planned = _plan(fleet, question, in_scope)
        show(planned, output, text=show_drain)
        leaves_pods_waiting = bool(planned.unplaced.with_volumes)
    may_hide_volumes = bool(fleet.snapshot.misfits)
    may_hide_requests = api.gaps.lacks_namespaces
    failed_to_look = may_hide_volumes or may_hide_requests
    exit_on_findings(found=leaves_pods_waiting, failed_to_look=failed_to_look, exit_code=exit_code)


def _plan(fleet: Fleet, question: _Question, in_scope: set[str]) -> Drain:
    drained = {_node_named(fleet, name).node.name for name in sorted(question.nodes)} or in_scope
    closed = fleet.nodes.keys() - in_scope if question.nodes else set()
    if question.add_like is None:
        return plan_drain(fleet, drained, closed, question.by)
    like, slots = _node_named(fleet, question.add_like), {}
    if question.slots is not None:
        slots = {question.driver or _only_driver(fleet, like, drained): question.slots}
    return plan_drain_with_new_nodes(Template(fleet, like, slots), drained, closed, question.by)


def _node_named(fleet: Fleet, typed: str) -> NodeUsage:
    name = typed.removeprefix("node/")
    if name not in fleet.nodes:
        raise click.ClickException(printable(f"there is no node {name!r}. {hint(name, fleet.nodes)}"))
    return fleet.nodes[name]


def _only_driver(fleet: Fleet, like: NodeUsage, drained: Collection[str]) -> str:
    """The CSI driver that --slots must mean: of those with a limit on the node, the one that the drained pods use."""
    limited = {driver for driver in like.drivers if like.limit(driver).volumes is not None}
    in_use = {volume.driver for name in drained for volume in fleet.nodes[name].volumes}
    drivers = sorted(limited & in_use or in_use or limited)
    if len(drivers) != 1:
        choices = f": {' or '.join(drivers)}" if drivers else ""
        raise click.UsageError(printable(f"say with --driver whose limit --slots is{choices}"))
    return drivers[0]
