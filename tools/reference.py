"""`make docs`: writes the pages of docs/reference that follow from the code."""

import json
import re
from collections import Counter

import click
import yaml

from nodeagent.cli.main import COMMANDS, main
from nodeagent.fleet.problems.kinds import Kind, Severity, glossary
from tests.lab import REPOSITORY
from tests.lab.chart import CHART

FOLDER = REPOSITORY / "docs/reference"

COMMANDS_INTRODUCTION = """\
The command is `volume-limits`, or `kubectl volume-limits`. Its exit status is 0 when it is done, 1 when it has failed,
and 2 for a wrong call. [Monitor](../tasks/monitor.md#in-a-pipeline) says how a finding changes that.

## Shared options

Every command that talks to a cluster takes the first three. Each command below names the others that it takes."""

PROBLEMS_INTRODUCTION = """\
A finding is a *problem*, on which `--check` exits with 1, or a *warning*. A *slot* is room for one volume, and the
*CSINode count* is the number of volumes that the scheduler allows a node. A *rule* is your own
[setting of a limit](../tasks/set-a-limit.md). Most findings about an agent or a count skip nodes that are
joining, leaving or cordoned."""

VALUES_INTRODUCTION = "`volume-limits audit -o values` prints the values that your cluster needs."


def _table(headers, rows):
    """Text in angle brackets would pass for a tag, and a bar would end its cell."""
    lines = (" | ".join(re.sub(r"\||<(?=[a-zA-Z])", r"\\\g<0>", cell) for cell in row) for row in rows)
    return "\n".join(f"| {line} |" for line in (" | ".join(headers), " | ".join(["---"] * len(headers)), *lines))


def _page(title, source, *parts):
    return "\n\n".join([f"# {title}", f"<!-- `make docs` writes this page from {source}. -->", *parts]) + "\n"


UNSET = "unset"  # The default of a value that values.yaml has only as a comment.


def _options(command, context):
    """Each option's flags and help. The bounds of a number are left to `--help`."""
    records = (param.get_help_record(context) for param in command.params if isinstance(param, click.Option))
    bounds = re.compile(r" \[[\d<=]*x[<>=][\d.=]+\]|; [\d<=]*x[<>=][\d.=]+")
    return [(f"`{flags}`", bounds.sub("", " ".join(text.split()))) for flags, text in filter(None, records)]


def _long_name(flags):
    return f"`{re.search(r'--[a-z-]+', flags)[0]}`"


def commands():
    root = click.Context(main, info_name="volume-limits")
    contexts = [click.Context(main.get_command(root, name), root, info_name=name) for name in COMMANDS]
    of_root = [row for row in _options(main, root) if "--version" not in row[0]]
    options = {each: [row for row in _options(each.command, each) if row not in of_root] for each in contexts}
    uses = Counter(row for rows in options.values() for row in rows)
    shared = [row for row, count in uses.items() if count > 1 and "--output" not in row[0]]

    parts = [COMMANDS_INTRODUCTION, _table(["Option", "Meaning"], of_root + shared)]
    for context, rows in options.items():
        command = context.command
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        words = re.sub(r"<\(.*\)|'[^' ]*\*'", r"`\g<0>`", re.sub(r"\n +", "\n", command.help.strip()))
        parts += [f"## {context.info_name}", f"```text\n{usage}\n```", words]
        named = [_long_name(flags) for flags, text in rows if (flags, text) in shared]
        formats = [flags for flags, _ in rows if "--output" in flags]
        if named or formats:
            parts.append(f"It takes {', '.join(named + formats)}.")
        if own := [row for row in rows if row not in shared and row[0] not in formats]:
            parts.append(_table(["Option", "Meaning"], own))
    return _page("Commands", "the commands' help", *parts)


def problems():
    parts = [PROBLEMS_INTRODUCTION]
    for heading, severity in (("Problems", Severity.PROBLEM), ("Warnings", Severity.WARNING)):
        parts.append(f"## {heading}")
        for kind in (each for each in Kind if each.severity is severity):
            entry = glossary()[kind]
            parts += filter(None, [f"### {kind}", entry.means, f"**Fix:** {entry.do}", entry.notes])
    return _page("Findings", "nodeagent/fleet/problems/kinds.yaml", *parts)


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
        yield list(path), re.sub(r"docs/([\w-]+/([\w-]+\.md))", r"[\2](../\1)", " ".join(comment)), default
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
