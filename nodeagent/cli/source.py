"""Where a report's objects come from: the cluster, or with --from saved files."""

from pathlib import Path

import click

from nodeagent.base.text import date_and_time, printable
from nodeagent.cli import options
from nodeagent.kube.reader import ApiReader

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
    help="Read a dump, kubectl's JSON or YAML, or a folder of them, and no cluster. May be repeated.",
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
    for what, cause in saved.gaps.causes.items() if warn_of_gaps else ():
        click.echo(printable(f"Warning: not checked: {what}, since {cause}."), err=True)
    return saved


def _open_saved() -> ApiReader:
    # Not at the top: a live report needs no database.
    from nodeagent.kube.saved.cluster import SavedCluster
    from nodeagent.kube.saved.files import read_files
    from nodeagent.kube.saved.inventory import inventory_of
    from nodeagent.kube.saved.store import Store

    store = Store()
    click.get_current_context().call_on_close(store.close)
    contents = read_files(saved_paths(), store)
    if contents.record:
        options.assume_namespace(contents.record.namespace)
    return SavedCluster(store, inventory_of(store, contents))
