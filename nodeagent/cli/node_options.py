"""The agent's options that other commands take too."""

from collections.abc import Sequence
from pathlib import Path

import click

from nodeagent.base import names
from nodeagent.base.text import printable
from nodeagent.cli.options import F
from nodeagent.findings import NodeView
from nodeagent.rules.attach_errors import Refusals, parse_refusals
from nodeagent.rules.datafile import FileError
from nodeagent.rules.rule import check_label_key

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_HOST_OPTIONS = (
    click.option(
        "--host-root",
        type=_FOLDER,
        default=NodeView.host_root,
        show_default=True,
        help="Where the host's sys/, proc/, run/udev/ and kubelet folder are found.",
    ),
    click.option(
        "--kubelet-dir",
        type=click.Path(path_type=Path),
        default=NodeView.kubelet_dir,
        show_default=True,
        help="The kubelet's folder, as the host names it.",
    ),
    click.option(
        "--signatures", type=_FOLDER, help="A folder of signatures, for platforms beyond those that are built in."
    ),
    click.option(
        "--csi-sockets/--no-csi-sockets",
        default=True,
        help="Ask each CSI driver for its limit over its socket. Otherwise use the CSINode count.  [default: on]",
    ),
    click.option("--cloud-api", is_flag=True, help="Ask the cloud about a machine type that the tables lack."),
    click.option("--instance-type", default="", help="The machine type, instead of DMI or the label."),
)


def host_options(command: F) -> F:
    for option in reversed(_HOST_OPTIONS):
        command = option(command)
    return command


def _read_refusals(_ctx: click.Context, _param: click.Parameter, paths: Sequence[Path]) -> Refusals:
    files = []
    for path in paths:
        try:
            files.append(parse_refusals(path.read_bytes()))
        except FileError as error:
            raise click.BadParameter(printable(f"{path}, {error}")) from None
    return Refusals(tuple(files))


refusals_option = click.option(
    "--refusals",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    callback=_read_refusals,
    help="More attach errors that mean a full node. May be repeated.",
)


def _check_taint_key(_ctx: click.Context, _param: click.Parameter, key: str) -> str:
    if key.startswith("node.kubernetes.io/") or key in (names.SWAP_TAINT, names.RESCUE_TAINT):
        raise click.BadParameter(f"{key!r} has another use, and must not be lifted at start-up")
    try:
        return check_label_key(key)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


startup_taint_option = click.option(
    "--startup-taint",
    metavar="KEY",
    default=names.STARTUP_TAINT,
    show_default=True,
    callback=_check_taint_key,
    help="The taint that new nodes start with.",
)
