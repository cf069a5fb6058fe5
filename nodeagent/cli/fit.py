"""`volume-limits fit`"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from nodeagent.base.gaps import Missing, Weight, one_for_each_cause
from nodeagent.base.records import Record
from nodeagent.base.text import printable, some_of
from nodeagent.cli import options
from nodeagent.cli.fit_text import show_drain, show_losses, show_manifests, show_room
from nodeagent.cli.fleet import (
    check_driver,
    check_grouping,
    from_option,
    hint,
    open_source,
    read_fleet,
    read_whole_fleet,
    require_pods,
    saved_paths,
    selected_nodes,
)
from nodeagent.cli.output import output_option, show
from nodeagent.cli.report_options import exit_code_option, exit_on_findings, ignore_option, tolerate_option
from nodeagent.fleet.manifests.files import Manifest, ManifestError, manifests_in
from nodeagent.fleet.manifests.operators import objects_of_operators
from nodeagent.fleet.manifests.workloads import is_applied, workloads_in
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.ignoring import Ignore
from nodeagent.fleet.reports.fit import plan_drain, try_each
from nodeagent.fleet.reports.fit_manifests import ManifestFit, ManifestsInFleet
from nodeagent.fleet.reports.room import room_for
from nodeagent.fleet.scheduling.growth import Template
from nodeagent.fleet.scheduling.outcome import MAY_HIDE_PODS, FitVerdict
from nodeagent.fleet.scheduling.placement import Move
from nodeagent.kube.api import ApiReader
from nodeagent.kube.kinds import BUDGETS, DEVICE_CLASSES, ObjectKind
from nodeagent.kube.namespaces import namespace_of_agents
from nodeagent.kube.saved.files import files_at
from nodeagent.kube.surroundings import read_surroundings

STANDARD_INPUT = Path("-")


class _Question(Record):
    nodes: tuple[str, ...]
    files: tuple[Path, ...]
    drain: bool
    add_like: str | None
    slots: int | None
    each: str | None
    volumes: int | None
    driver: str | None
    tolerations: tuple[Toleration, ...]
    ignores: tuple[Ignore, ...]
    selector: str | None
    by: str | None

    def check(self) -> None:
        if self.add_like is not None and not (self.drain or self.files):
            raise click.UsageError("--add-like goes with -f or --drain")
        if self.slots is not None and self.add_like is None:
            raise click.UsageError("--slots goes with --add-like")
        if self.ignores and not self.files:
            raise click.UsageError("--ignore goes with -f")
        if (*self.files, *saved_paths()).count(STANDARD_INPUT) > 1:
            raise click.UsageError("standard input can be read only once")
        is_about_new_pods = self.volumes or self.tolerations or (self.driver and self.slots is None)
        if self.files and (is_about_new_pods or self.each or self.by):
            raise click.UsageError("-f takes none of --each, --volumes, --driver, --tolerate and --by")
        if self.each:
            if self.drain or self.nodes or self.by or is_about_new_pods:
                raise click.UsageError("--each takes -l, and no NODE, --drain, --volumes, --driver, --tolerate or --by")
        elif self.drain:
            if is_about_new_pods or not (self.nodes or self.selector):
                raise click.UsageError("--drain takes NODEs or -l, and none of --volumes, --driver and --tolerate")
        elif self.files:
            if self.nodes or self.selector:
                raise click.UsageError("NODEs and -l go with --drain. Give each file its own -f")
        elif self.nodes or not self.volumes or not self.driver or self.by == "namespace":
            raise click.UsageError(
                "give -f FILE, or --drain NODE..., or --each node or zone, or --volumes N --driver NAME with --by zone "
                "or a label"
            )

    @property
    def extras(self) -> list[ObjectKind]:
        return [DEVICE_CLASSES, BUDGETS] if self.drain else [DEVICE_CLASSES]


@click.command(epilog=options.examples("fit -f - -n shop", "fit --drain -l pool=old --add-like new-1"))
@click.argument("nodes", metavar="[NODE]...", nargs=-1)
@click.option(
    "-f",
    "--filename",
    "files",
    metavar="FILE",
    multiple=True,
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
    help="Whether the workloads of a file, a folder or - would run if they were applied. May be repeated.",
)
@click.option("--drain", is_flag=True, help="Whether the pods of the NODEs, or else of -l, find room elsewhere.")
@click.option("--add-like", metavar="NODE", help="With -f or --drain: how many new nodes like that one are needed.")
@click.option("--slots", type=click.IntRange(min=0), metavar="N", help="With --add-like: the new nodes' limit.")
@click.option("--each", type=click.Choice(["node", "zone"]), help="Which of them the cluster could not lose.")
@click.option("--volumes", type=click.IntRange(min=1), metavar="N", help="How many more pods with N volumes fit.")
@click.option("--driver", metavar="NAME", help="With --volumes or --slots: the CSI driver.")
@click.option("--allow-uncertain", is_flag=True, help="Exit with 0 for the verdict mayFit too.")
@tolerate_option
@ignore_option
@options.selector_option
@options.by_option
@options.pool_label_option
@options.cluster_options
@from_option
@exit_code_option
@output_option()
def fit(output: str, exit_code: int | None, allow_uncertain: bool, **given: Any) -> None:
    """Tells whether manifests would run, nodes can be drained or lost, or more pods fit.

    Only the verdict `fits` exits with 0.
    """
    question = _Question(**given)
    question.check()
    api = open_source(warn_of_gaps=question.volumes is not None)
    certain = [gap for gap in api.gaps if gap.weight is Weight.PROBLEM]
    if any(gap.missing in (Missing.OTHER_NAMESPACES, Missing.SOME_OBJECTS) for gap in certain):
        lacks = "; ".join(gap.cause for gap in one_for_each_cause(certain))
        raise click.ClickException(printable(f"objects that take up room on nodes are missing, since {lacks}"))
    selected = selected_nodes(api, question.selector)
    if question.files:
        fleet, answer = _fit_manifests(api, question, selected)
        show(answer, output, text=show_manifests)
        verdict = answer.verdict
    else:
        fleet = _checked(read_whole_fleet(api, question.extras, finds_unknown_fields=not question.volumes), question)
        in_scope = fleet.nodes.keys() & (selected or fleet.nodes)
        if question.volumes and question.driver:
            room = room_for(fleet, in_scope, question.driver, question.volumes, question.tolerations, question.by)
            show(room, output, text=show_room)
            return
        verdict = _show_moves(fleet, question, in_scope, output)

    is_doubted = verdict is FitVerdict.MAY_FIT and not allow_uncertain
    failed_to_look = is_doubted and fleet.snapshot.lacks(*MAY_HIDE_PODS)
    found = verdict is FitVerdict.DOES_NOT_FIT or (is_doubted and not failed_to_look)
    exit_on_findings(found=found, failed_to_look=failed_to_look, exit_code=exit_code)


def _checked(fleet: Fleet, question: _Question) -> Fleet:
    check_driver(require_pods(fleet), question.driver)
    check_grouping(fleet, question.by)
    return fleet


def _show_moves(fleet: Fleet, question: _Question, in_scope: set[str], output: str) -> FitVerdict:
    if question.each:
        losses = try_each(fleet, question.each, in_scope)
        if not losses.tried:
            raise click.ClickException("no node has a zone label" if in_scope else "there are no nodes")
        show(losses, output, text=show_losses)
        return losses.verdict
    move = _move(fleet, question, in_scope)
    plan = plan_drain(fleet, move, question.by, _template(fleet, question, move))
    show(plan, output, text=show_drain)
    return plan.verdict


def _fit_manifests(api: ApiReader, question: _Question, selected: set[str] | None) -> tuple[Fleet, ManifestFit]:
    """As with kubectl, -n is for the objects that name no namespace."""
    try:
        found = _manifests_at(question.files, options.given_namespace() or api.default_namespace)
        manifests = list(filter(is_applied, found))
        workloads = workloads_in(manifests)
        own_namespace = namespace_of_agents(api, options.usual_namespace())
        fleet = read_fleet(api, own_namespace, extras=question.extras, finds_unknown_fields=question.drain)
        if not (workloads or objects_of_operators(manifests, fleet.snapshot)):
            raise click.ClickException(printable(_no_workload(manifests)))
        move = _move(_checked(fleet, question), question, fleet.nodes.keys() & (selected or fleet.nodes))
        surroundings, template = read_surroundings(api, manifests, workloads), _template(fleet, question, move)
        return fleet, ManifestsInFleet(
            fleet, manifests, workloads, surroundings, move, template, question.ignores
        ).fit()
    except ManifestError as error:
        raise click.ClickException(printable(str(error))) from None


def _manifests_at(paths: Iterable[Path], namespace: str) -> Iterator[Manifest]:
    for path in paths:
        for name, file in files_at(path, on_read=lambda _: None):
            yield from manifests_in("stdin" if path == STANDARD_INPUT else str(path / name), file.read(), namespace)


def _no_workload(manifests: Sequence[Manifest]) -> str:
    if not manifests:
        return "there is no workload to judge: the input has no objects. Has the command that wrote it failed?"
    kinds = some_of(sorted({manifest.short_kind for manifest in manifests}), 10)
    return f"there is no workload to judge: the input has only these kinds: {kinds}"


def _move(fleet: Fleet, question: _Question, in_scope: set[str]) -> Move:
    if not question.drain:
        return Move()
    named = {_node_named(fleet, name).node.name for name in sorted(question.nodes)}
    return Move(named, fleet.nodes.keys() - in_scope) if named else Move(in_scope)


def _template(fleet: Fleet, question: _Question, move: Move) -> Template | None:
    if question.add_like is None:
        return None
    like = _node_named(fleet, question.add_like)
    if question.slots is None:
        return Template(fleet, like, {})
    return Template(fleet, like, {question.driver or _only_driver(fleet, like, move.drained): question.slots})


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
        raise click.UsageError(printable(f"--slots needs --driver to name the CSI driver{choices}"))
    return drivers[0]
