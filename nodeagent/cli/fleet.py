"""What the reports share: reading a fleet from the cluster or from saved files, and choosing from it."""

import atexit
import difflib
import gc
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from nodeagent.agent.sources import machine_limits
from nodeagent.base import names
from nodeagent.base.gaps import NEEDED_FOR_USE, OF_SAVED_FILES, Missing, Weight, one_for_each_cause
from nodeagent.base.objects import Json, labels_of, name_of
from nodeagent.base.text import date_and_time, plural, printable, some_of
from nodeagent.cli import options
from nodeagent.cli.output import Progress
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.waits.diagnosis import subjects_in
from nodeagent.kube.api import NODES, Api, ApiReader
from nodeagent.kube.errors import NoAccessError, NotSavedError
from nodeagent.kube.kinds import KINDS_FOR_PROBLEMS, ObjectKind
from nodeagent.kube.snapshots import PartialLists, list_fleet, read_events

MOST_BROKEN_NAMED = 10

_PATHS = "volume_limits.from"


def _remember(ctx: click.Context, _param: click.Parameter, paths: tuple[Path, ...]) -> None:
    ctx.meta[_PATHS] = paths


from_option = click.option(
    "--from",
    metavar="PATH",
    multiple=True,
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
    callback=_remember,
    expose_value=False,
    help="Read a dump, or any file, folder or archive of Kubernetes objects, and no cluster. May be repeated.",
)


def saved_paths() -> tuple[Path, ...]:
    paths: tuple[Path, ...] = click.get_current_context().meta[_PATHS]
    return paths


def open_source(*, warn_of_gaps: bool = False) -> ApiReader:
    """The saved objects, or else the cluster. `warn_of_gaps` is for a report that has no place for what they lack."""
    if not saved_paths():
        return options.connect()
    saved = _open_saved()
    if saved.now():
        click.echo(f"Note: this report is of saved objects, as of {date_and_time(saved.now())}.", err=True)
    for gap in saved.gaps:
        if gap.weight is Weight.NOTE and gap.missing is Missing.OTHER_NAMESPACES:
            click.echo(printable(f"Note: {gap.cause}."), err=True)
    serious = (gap for gap in saved.gaps if gap.missing in OF_SAVED_FILES and gap.weight is not Weight.NOTE)
    for gap in one_for_each_cause(serious) if warn_of_gaps else ():
        click.echo(printable(f"Warning: not checked: {gap}."), err=True)
    return saved


def _open_saved() -> ApiReader:
    # Not at the top: a live report needs no database.
    from nodeagent.kube.saved.cluster import SavedCluster
    from nodeagent.kube.saved.store import Store

    store = Store()
    click.get_current_context().call_on_close(store.close)
    with Progress() as progress:
        for path in saved_paths():
            store.read(path, progress.add_bytes)
    for (_, name), cause in list(store.broken.items())[:MOST_BROKEN_NAMED]:
        click.echo(printable(f"Note: skipped {name}: {cause}"), err=True)
    if len(store.broken) > MOST_BROKEN_NAMED:
        click.echo(f"Note: skipped {plural(len(store.broken) - MOST_BROKEN_NAMED, 'more broken file')}.", err=True)
    if store.record:
        options.assume_namespace(store.record.namespace)
    options.name_cluster(store.record.cluster if store.record else None)
    return SavedCluster(store)


def read_fleet(
    api: ApiReader,
    namespace: str,
    for_problems: bool = False,
    extras: Collection[ObjectKind] = (),
    partial_lists: PartialLists | None = None,
    finds_unknown_fields: bool = False,
) -> Fleet:
    """Lists the fleet. `for_problems` adds what only the search for problems needs."""
    # Much of the CPU would go to searching the snapshot for cycles, of which it has none: as it grows, and at exit.
    gc.disable()
    atexit.register(gc.freeze)
    kinds = [*extras, *KINDS_FOR_PROBLEMS] if for_problems else extras
    with Progress() as progress:
        on_listing = progress.counting if sys.stderr.isatty() else None
        snapshot = list_fleet(api, namespace, on_listing, kinds, partial_lists, finds_unknown_fields)
    if odd := some_of([gap.subject for gap in snapshot.gaps_in(Missing.FIELDS)]):
        click.echo(printable(f"Warning: skipped fields of an unexpected type in {odd}"), err=True)
    machines = machine_limits({node.machine_type for node in snapshot.nodes.values()})
    fleet = Fleet(replace(snapshot, machines=machines, pool_label=options.pool_label()))
    _check_label(fleet, options.pool_label())
    if for_problems:
        fleet.add_events(*read_events(api, subjects_in(fleet)))
    return fleet


def read_whole_fleet(api: ApiReader, extras: Collection[ObjectKind] = (), finds_unknown_fields: bool = False) -> Fleet:
    """Like `read_fleet`, with a note where -n looks as if it was meant to narrow the report."""
    namespace = options.product_namespace()
    fleet = read_fleet(api, namespace, extras=extras, finds_unknown_fields=finds_unknown_fields)
    if namespace != options.usual_namespace() and not _shows_the_product(fleet, namespace):
        note = (
            f"Note: -n names the namespace of volume-limits itself, and nothing of it was seen in {namespace}. "
            f"This report is of the whole cluster. For that namespace alone, run `volume-limits status -n {namespace}`."
        )
        click.echo(printable(note), err=True)
    return fleet


def _shows_the_product(fleet: Fleet, namespace: str) -> bool:
    has_rules = any(names.OVERRIDES_LABEL in labels_of(config_map) for config_map in fleet.snapshot.config_maps)
    return has_rules or any(
        pod.is_ready_agent and pod.namespace == namespace for pod in (fleet.snapshot.pods or {}).values()
    )


def require(snapshot: Snapshot, *needed: Missing) -> None:
    """Fails with the causes, unless all of that was read."""
    if gaps := snapshot.gaps_in(*needed):
        first, *others = one_for_each_cause(gaps)
        if first.lack and not others:
            raise NotSavedError(first)
        raise NoAccessError("; ".join(gap.cause for gap in (first, *others)))


def require_pods(fleet: Fleet) -> Fleet:
    """Fails unless the pods and their attachments were read, for an answer that would be wrong without them."""
    require(fleet.snapshot, *NEEDED_FOR_USE)
    return fleet


def selected_nodes(api: ApiReader, selector: str | None) -> set[str] | None:
    """The names of the nodes that -l selects. None where there is no selector."""
    if not selector:
        return None
    selected = {name_of(node) for node in api.items(NODES, labelSelector=selector)}
    if not selected:
        raise click.ClickException(f"no node has the labels {printable(selector)}")
    return selected


def chosen_nodes(api: Api, names: Sequence[str], selector: str | None) -> list[Json]:
    """The Nodes that a command is to change, by name or by -l. An empty selector, as of an unset variable, fails."""
    if names and selector is not None:
        raise click.UsageError("Name the nodes, or select them with -l, but not both.")
    if not names:
        nodes = list(api.items(NODES, labelSelector=selector)) if selector and selector.strip() else []
        if not nodes:
            raise click.ClickException(printable(f"no node matches {selector!r}"))
        return nodes
    found = {name: api.find_named(NODES, name) for name in (given.removeprefix("node/") for given in names)}
    if missing := [repr(name) for name, node in found.items() if node is None]:
        raise click.ClickException(printable(f"there is no Node named {' or '.join(missing)}, so nothing was changed"))
    return [node for node in found.values() if node]


def check_driver(fleet: Fleet, driver: str | None) -> None:
    if driver is not None and driver not in fleet.drivers:
        raise click.ClickException(printable(f"no node has the driver {driver!r}. {hint(driver, fleet.drivers)}"))


def check_grouping(fleet: Fleet, by: str | None) -> None:
    if by not in ("zone", "pool", "namespace"):
        _check_label(fleet, by)


def _check_label(fleet: Fleet, label: str | None) -> None:
    if label:
        labels = {label for node in fleet.snapshot.nodes.values() for label in node.labels}
        if label not in labels:
            raise click.ClickException(printable(f"no node has the label {label!r}. {hint(label, labels)}"))


def hint(typed: str, known: Collection[str]) -> str:
    containing = sorted(name for name in known if typed.lower() in name.lower())[:3]
    nearest = containing or difflib.get_close_matches(typed, sorted(known), n=1, cutoff=0)
    return f"Did you mean {' or '.join(nearest)}?" if nearest else "There are none."
