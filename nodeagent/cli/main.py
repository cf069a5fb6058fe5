"""The `volume-limits` command."""

import importlib
from typing import Any

import click

from nodeagent.base import names
from nodeagent.base.text import printable
from nodeagent.cli.options import cluster_options
from nodeagent.kube.api import ApiError
from nodeagent.kube.kubeconfig import NoClusterError

COMMANDS = (
    "audit",
    "status",
    "explain",
    "fit",
    "lookup",
    "validate",
    "quota",
    "forget",
    "run",
    "controller",
    "prune",
    "completion",
)


class _Commands(click.Group):
    """Imports only the command that was asked for: the agent runs on every node, and its memory counts."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"nodeagent.cli.{cmd_name}"), cmd_name)
        command.short_help = (command.help or "").partition(". ")[0].rstrip(".") + "."  # Wrapped, and not cut off.
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # As in `| head`, which click handles.
            raise
        except (ApiError, NoClusterError, OSError) as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name=names.PRODUCT, message="volume-limits %(version)s")
@cluster_options
def main() -> None:
    """Finds how many volumes each node can really attach, and makes the scheduler obey it."""
