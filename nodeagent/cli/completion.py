"""`volume-limits completion`"""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from nodeagent.base import names

SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Prints a shell's completion script: source <(volume-limits completion bash)"""
    click.echo(SHELLS[shell](context.find_root().command, {}, names.PRODUCT, "_VOLUME_LIMITS_COMPLETE").source())
