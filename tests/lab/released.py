"""The released commit: its frozen files, and the program itself. `python -m tests.lab.released` installs that."""

import dataclasses
import json
import shutil
import sys

import click
from prometheus_client.parser import text_string_to_metric_families

from tests.lab import REPOSITORY
from tests.lab.binaries import CACHE
from tests.lab.needs import need
from tests.lab.process import run

COMMIT = "feec8ff"
FROZEN = REPOSITORY / "tests/released"
SOURCE = CACHE / f"release-{COMMIT}"


def frozen(name):
    text = (FROZEN / name).read_text()
    return json.loads(text) if name.endswith(".json") else text


def program(name="volume-limits"):
    path = SOURCE / ".venv/bin" / name
    need(path.exists(), "the released commit, which `make test-full` installs")
    return str(path)


def leaves(document, path=""):
    """Each value in a JSON document that holds no others, with its path. The items of a list share one."""
    if isinstance(document, dict) and document:
        for key, content in document.items():
            yield from leaves(content, f"{path}.{key}")
    elif isinstance(document, list) and document:
        for content in document:
            yield from leaves(content, f"{path}[]")
    else:
        yield path, document


def shape(document):
    return {f"{path}: {type(leaf).__name__}" for path, leaf in leaves(document)}


def flags_of(group):
    context = click.Context(group)
    commands = {"": group} | {name: group.get_command(context, name) for name in group.list_commands(context)}
    return {
        name: {flag: _describe(param) for param in command.params for flag in (*param.opts, *param.secondary_opts)}
        for name, command in commands.items()
    }


def _describe(param):
    info = param.to_info_dict()
    traits = {trait: info.get(trait) for trait in ("required", "multiple", "is_flag", "envvar")}
    return traits | {"default": str(info["default"]), "choices": list(info["type"].get("choices", ()))}


def metrics_in(text):
    return {
        f"{sample.name} {family.type} {','.join(sorted(sample.labels))}".strip()
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name.startswith("volume_limits_")
    }


def fields_of(cls):
    """In order, since a driver may give them by position."""
    return [field.name for field in dataclasses.fields(cls)]


if __name__ == "__main__" and not (SOURCE / ".venv/ready").exists():
    print(f"Installing commit {COMMIT} (once)", flush=True)
    shutil.rmtree(SOURCE, ignore_errors=True)
    run("git", "clone", "--no-checkout", REPOSITORY, SOURCE)
    run("git", "checkout", COMMIT, cwd=SOURCE)
    run("make", ".venv/ready", f"PYTHON={sys.executable}", cwd=SOURCE)
