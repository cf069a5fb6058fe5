"""Options that several commands share."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from nodeagent.base import names
from nodeagent.base.text import printable
from nodeagent.findings import NodeView
from nodeagent.kube.api import Api
from nodeagent.rules.datafile import FileError
from nodeagent.rules.refusals import Refusals, parse_refusals
from nodeagent.rules.rule import check_label_key

F = TypeVar("F", bound=Callable[..., Any])

SECONDS = click.FloatRange(min=0, max=1e7)
POSITIVE_SECONDS = click.FloatRange(min=0, max=1e7, min_open=True)


def _remember(ctx: click.Context, param: click.Parameter, given: str | None) -> None:
    if given is not None:
        ctx.meta[f"volume_limits.{param.name}"] = given


def _remembered(name: str) -> str | None:
    return click.get_current_context().meta.get(f"volume_limits.{name}")


def cluster_options(command: F) -> F:
    """As with kubectl, these may stand before the command or after it."""
    for flags, help_text in (
        (("-n", "--namespace"), "The product's own namespace.  [default: $POD_NAMESPACE, else volume-limits]"),
        (("--context",), "The kubeconfig context to use."),
        (("--kubeconfig",), "The kubeconfig file.  [default: as kubectl, else in-cluster]"),
    ):
        command = click.option(*flags, callback=_remember, expose_value=False, help=help_text)(command)
    return command


def connect(*, patient: bool = True) -> Api:
    return Api(_remembered("kubeconfig"), _remembered("context"), patient=patient)


def product_namespace() -> str:
    return given_namespace() or usual_namespace()


def given_namespace() -> str | None:
    return _remembered("namespace")


def usual_namespace() -> str:
    return os.environ.get("POD_NAMESPACE") or names.PRODUCT


def host_options(command: F) -> F:
    command = click.option("--instance-type", default="", help="The machine type, instead of DMI or the label.")(
        command
    )
    command = click.option(
        "--cloud-api", is_flag=True, help="Ask the cloud about a machine type that the tables lack."
    )(command)
    command = click.option(
        "--csi-sockets/--no-csi-sockets",
        default=True,
        help="Without the sockets, CSI drivers' answers come from the CSINode.  [default: on]",
    )(command)
    command = click.option(
        "--signatures",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="A folder of signatures, for platforms beyond those that are built in.",
    )(command)
    command = click.option(
        "--kubelet-dir",
        type=click.Path(path_type=Path),
        default=NodeView.kubelet_dir,
        show_default=True,
        help="The kubelet's folder, as the host names it.",
    )(command)
    return click.option(
        "--host-root",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        default=NodeView.host_root,
        show_default=True,
        help="Where the host's sys/, proc/, run/udev/ and kubelet folder are found.",
    )(command)


def output_option(*formats: str) -> Callable[[F], F]:
    return click.option("-o", "--output", type=click.Choice(["text", *formats]), default="text", help="The format.")


def echo_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def parse_address(_ctx: click.Context, _param: click.Parameter, given: str | None) -> tuple[str, int] | None:
    if not given:
        return None
    host, colon, port = given.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter(f"{given!r} is not HOST:PORT")
    return host.strip("[]"), int(port)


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
selector_option = click.option("-l", "--selector", help="Only the nodes with these labels, as in kubectl.")
driver_option = click.option("--driver", metavar="NAME", help="Only this CSI driver.")
by_option = click.option("--by", metavar="zone|namespace|LABEL", help="Sum by that.")
check_option = click.option("--check", is_flag=True, help="Exit with 1 if there is a problem. Warnings do not count.")
