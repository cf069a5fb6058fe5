"""`make docs`: writes the pages of docs/reference that follow from the code."""

import json
import re

import click
import yaml

from nodeagent.cli.main import COMMANDS, main
from nodeagent.fleet.problems.kinds import Kind, Severity, glossary
from tests.lab import REPOSITORY
from tests.lab.chart import CHART

FOLDER = REPOSITORY / "docs/reference"

COMMANDS_INTRODUCTION = """\
The command is `volume-limits`, or `kubectl volume-limits`. Its exit status is 0 when it is done, 1 when it has failed,
and 2 for a wrong call. [Monitor](../monitoring.md#in-a-pipeline) says how a finding changes that.

## Finding the cluster

Every command that talks to a cluster takes these options, before or after its own name.
[Reaching the cluster](../install.md#reaching-the-cluster) has the details."""

PROBLEMS_INTRODUCTION = """\
`status` and `audit` report *problems*, on which `--check` exits with 1, and *warnings*, on which it does not. Some
kinds of problem are only warnings while no pod needs a person yet. Where the remedy is a rule, the report prints that
rule, and warns if it gives fewer slots than are in use. The [glossary](glossary.md) explains our terms."""

VALUES_INTRODUCTION = """\
These are all the values of the Helm chart. [Install](../install.md#values-that-you-may-need) names the usual ones."""


def _table(headers, rows):
    """Text in angle brackets would pass for a tag, and a bar would end its cell."""
    lines = (" | ".join(re.sub(r"\||<(?=[a-zA-Z])", r"\\\g<0>", cell) for cell in row) for row in rows)
    return "\n".join(f"| {line} |" for line in (" | ".join(headers), " | ".join(["---"] * len(headers)), *lines))


def _page(title, source, *parts):
    return "\n\n".join([f"# {title}", f"<!-- `make docs` writes this page from {source}. -->", *parts]) + "\n"


UNSET = "unset"  # The default of a value that values.yaml has only as a comment.


def _options(command, context):
    records = (param.get_help_record(context) for param in command.params if isinstance(param, click.Option))
    return [(f"`{flags}`", " ".join(text.split())) for flags, text in filter(None, records)]


def commands():
    root = click.Context(main, info_name="volume-limits")
    shared = [row for row in _options(main, root) if "--version" not in row[0]]
    parts = [COMMANDS_INTRODUCTION, _table(["Option", "Meaning"], shared)]
    for name in COMMANDS:
        command = main.get_command(root, name)
        context = click.Context(command, root, info_name=name)
        examples = [line.strip() for line in (command.epilog or "").splitlines()[2:]]
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        words = re.sub(r"<\(.*\)|'[^' ]*\*'", r"`\g<0>`", re.sub(r"\n +", "\n", command.help.strip()))
        parts += [f"## {name}", words, "\n".join(["```sh", usage, *examples, "```"])]
        if own := [row for row in _options(command, context) if row not in shared]:
            parts.append(_table(["Option", "Meaning"], own))
    return _page("Commands", "the commands' help", *parts)


def problems():
    parts = [PROBLEMS_INTRODUCTION]
    for heading, severity in (("Problems", Severity.PROBLEM), ("Warnings", Severity.WARNING)):
        explained = ((kind, glossary()[kind]) for kind in Kind if kind.severity is severity)
        rows = ((f"[`{kind}`](../{each.page})", each.means, each.do) for kind, each in explained)
        parts += [f"## {heading}", _table(["Kind", "What it means", "What to do"], rows)]
    return _page("Kinds of problem", "nodeagent/fleet/problems/kinds.yaml", *parts)


def _commented_values():
    """Each key of values.yaml as a path, with the comment above it and its default. A group has no default."""
    path, comment = [], []
    for line in filter(None, (CHART / "values.yaml").read_text().splitlines()):
        if unset := re.fullmatch(r"( *)# (\w+): true", line):
            line = f"{unset[1]}{unset[2]}: {UNSET}"
        if line.lstrip().startswith("#"):
            comment.append(line.strip().removeprefix("# "))
            continue
        ((key, default),) = yaml.safe_load(line).items()
        path[(len(line) - len(line.lstrip())) // 2 :] = [key]
        yield list(path), re.sub(r"docs/([\w-]+\.md)", r"[\1](../\1)", " ".join(comment)), default
        comment = []


def values():
    groups = {"General": ["", []]}
    for path, comment, default in _commented_values():
        if default is None and len(path) == 1:
            groups[path[0]] = [comment, []]
        elif default is not None:
            row = (f"`{'.'.join(path)}`", UNSET if default == UNSET else f"`{json.dumps(default)}`", comment)
            groups[path[0] if len(path) > 1 else "General"][1].append(row)
    parts = [VALUES_INTRODUCTION]
    for name, (comment, rows) in groups.items():
        parts += filter(None, [f"## {name}", comment, _table(["Value", "Default", "Meaning"], rows)])
    return _page("Chart values", "daemonset/chart/values.yaml", *parts)


PAGES = {"commands.md": commands, "problems.md": problems, "values.md": values}

if __name__ == "__main__":
    for name, text_of in PAGES.items():
        (FOLDER / name).write_text(text_of())
