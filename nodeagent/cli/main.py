"""The `volume-limits` command."""

import importlib
from typing import Any

import click

from nodeagent.base import names
from nodeagent.base.text import printable
from nodeagent.cli.options import cluster_options, examples
from nodeagent.kube.errors import ClusterError

# Each is the function of that name in the module of that name. Its summary stands here, so that `--help` loads none.
COMMANDS = {
    "audit": "Looks for wrong limits and stuck pods, with nothing installed.",
    "status": "Shows each node's limit, used and free slots, with problems first.",
    "explain": "Shows how a node's limits came about, why a pod waits, or where a volume is.",
    "fit": "Tells whether manifests would run, nodes can be drained or lost, or more pods fit.",
    "dump": "Prints what the reports read, for --from or a bug report.",
    "lookup": "Shows the limit of a machine type, offline.",
    "validate": "Checks override rules, signatures, refusals, or manifests that contain them.",
    "quota": "Shows each project's budget, grants and use, and the slot quotas.",
    "forget": "Drops the learned limits of the given nodes.",
    "run": "Runs the agent for one node.",
    "controller": "Serves the admission webhooks. Can also manage quotas and NodeOverlays, and rescue stuck pods.",
    "prune": "Removes everything that volume-limits wrote, from all or some nodes.",
    "completion": "Prints a shell's completion script: source <(volume-limits completion bash)",
}


class _Commands(click.Group):
    """Imports only the command that was asked for: the agent runs on every node, and its memory counts."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"nodeagent.cli.{cmd_name}"), cmd_name)
        command.short_help = COMMANDS[cmd_name]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # As in `| head`, which click handles.
            raise
        except (ClusterError, OSError) as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=examples("audit", "explain pod/shop/db-0"),
)
@click.version_option(package_name=names.PRODUCT, message="volume-limits %(version)s")
@cluster_options
def main() -> None:
    """Finds how many volumes each node can really attach, and makes the scheduler obey it."""
