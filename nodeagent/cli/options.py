"""Options that several commands share."""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from nodeagent.base import names
from nodeagent.base.text import printable

if TYPE_CHECKING:
    from nodeagent.kube.api import Api

F = TypeVar("F", bound=Callable[..., Any])

SECONDS = click.FloatRange(min=0, max=1e7)
POSITIVE_SECONDS = click.FloatRange(min=0, max=1e7, min_open=True)

_CLUSTER = "volume_limits.cluster"
_NAMESPACE_HELP = (
    "For status, audit and explain, the namespace to look at. For fit -f, that of objects that name none. Otherwise "
    "the namespace of volume-limits itself, which by default is $POD_NAMESPACE, else volume-limits."
)


def check_name(_ctx: click.Context, _param: click.Parameter, given: str | None) -> str | None:
    """A callback for the name of an object. With a slash in it, the API server's 404 would name nothing."""
    if given and not re.fullmatch(r"[-.\w]+", given):
        raise click.BadParameter(printable(f"{given!r} is not a name. Give the name alone, with no kind before it"))
    return given


def _remember(ctx: click.Context, param: click.Parameter, given: str | None) -> None:
    if param.name == "namespace":
        check_name(ctx, param, given)
    if given is not None:
        ctx.meta[f"volume_limits.{param.name}"] = given


def _remembered(name: str) -> str | None:
    return click.get_current_context().meta.get(f"volume_limits.{name}")


def cluster_options(command: F) -> F:
    """Adds the options that find the cluster. As with kubectl, they may stand before the command or after it."""
    for flags, help_text in (
        (("-n", "--namespace"), _NAMESPACE_HELP),
        (("--context",), "The kubeconfig context to use."),
        (("--kubeconfig",), "The kubeconfig file.  [default: as kubectl, else in-cluster]"),
    ):
        command = click.option(*flags, callback=_remember, expose_value=False, help=help_text)(command)
    return command


def connect(*, patient: bool = True) -> "Api":
    from nodeagent.kube.api import Api  # Not at the top: `--help` needs no client.

    api = Api(_remembered("kubeconfig"), _remembered("context"), patient=patient)
    name_cluster(api.cluster_name)
    return api


def name_cluster(name: str | None) -> None:
    """Notes which cluster the command reads, so that its report can say so."""
    click.get_current_context().meta[_CLUSTER] = {"cluster": name}


def cluster_field() -> dict[str, str | None]:
    """The `cluster` of a report's document. Empty for a command that has read no cluster."""
    field: dict[str, str | None] = click.get_current_context().meta.get(_CLUSTER, {})
    return field


def product_namespace() -> str:
    return given_namespace() or usual_namespace()


def given_namespace() -> str | None:
    return _remembered("namespace")


def usual_namespace() -> str:
    return _remembered("assumed_namespace") or os.environ.get("POD_NAMESPACE") or names.PRODUCT


def is_named_as_own(namespace: str) -> bool:
    """Whether the namespace is the product's own by its name alone."""
    return namespace in (usual_namespace(), os.environ.get("POD_NAMESPACE"), names.PRODUCT)


def assume_namespace(namespace: str) -> None:
    """Makes that the product's namespace for the rest of the command, unless -n names another."""
    click.get_current_context().meta["volume_limits.assumed_namespace"] = namespace


def pool_label() -> str:
    return (_remembered("pool_label") or "").strip()


def examples(*commands: str) -> str:
    """The end of a command's help. `\\b` keeps click from joining the lines."""
    return "\b\nExamples:\n" + "\n".join(f"  {names.PRODUCT} {command}" for command in commands)


def parse_address(_ctx: click.Context, _param: click.Parameter, given: str | None) -> tuple[str, int] | None:
    if not given:
        return None
    host, colon, port = given.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter(f"{given!r} is not HOST:PORT")
    return host.strip("[]"), int(port)


selector_option = click.option("-l", "--selector", help="Only the nodes with these labels, as in kubectl.")
driver_option = click.option("--driver", metavar="NAME", help="Only this CSI driver.")
by_option = click.option(
    "--by", metavar="zone|pool|namespace|LABEL", help="Sum the slots by zone, pool, namespace or a node label."
)
pool_label_option = click.option(
    "--pool-label",
    metavar="LABEL",
    callback=_remember,
    expose_value=False,
    help="The node label that names pools.  [default: the well-known ones, else the machine type]",
)
