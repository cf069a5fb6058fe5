"""The releases: their frozen files, and the programs themselves. `python -m tests.lab.released` installs those."""

import dataclasses
import inspect
import json
import shutil
import sys
from pathlib import Path

import click
from prometheus_client.parser import text_string_to_metric_families

from tests.lab import REPOSITORY
from tests.lab.binaries import CACHE
from tests.lab.needs import need
from tests.lab.process import run

FROZEN = REPOSITORY / "tests/released"
_KEYED_BY_POD = (".reasons",)  # Which pods a drain leaves over is no promise.


@dataclasses.dataclass(frozen=True)
class Release:
    commit: str
    folder: Path  # Of its frozen files.

    def __str__(self):
        return self.commit

    def frozen(self, name):
        text = (self.folder / name).read_text()
        return json.loads(text) if name.endswith(".json") else text

    def source(self):
        """Its checkout. The test is skipped if that is not installed."""
        need(self._is_installed, f"commit {self.commit}, which `make test-full` installs")
        return self._checkout

    def program(self, name="volume-limits"):
        return str(self.source() / ".venv/bin" / name)

    def python(self, code, **options):
        """Runs `code` with this release's `nodeagent`, and returns what it prints. `input` is its standard input."""
        return run(self.program("python"), "-P", "-c", code, **options).stdout

    def install(self):
        if self._is_installed:
            return
        print(f"Installing commit {self.commit} (once)", flush=True)
        shutil.rmtree(self._checkout, ignore_errors=True)
        run("git", "clone", "--no-checkout", REPOSITORY, self._checkout)
        run("git", "checkout", self.commit, cwd=self._checkout)
        run("make", ".venv/ready", f"PYTHON={sys.executable}", cwd=self._checkout)

    @property
    def _checkout(self):
        return CACHE / f"release-{self.commit}"

    @property
    def _is_installed(self):
        return (self._checkout / ".venv/ready").exists()


FIRST = Release("feec8ff", FROZEN)
E046289 = Release("e046289", FROZEN / "e046289")
LATEST = Release("9aa0af2", FROZEN / "9aa0af2")
RELEASES = (FIRST, E046289, LATEST)
frozen = FIRST.frozen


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


def lost_from(old, new):
    """What a script could read in the JSON document `old`, and cannot in `new`.

    That is each field with its type, and the names in `kind` and `state`. A null or an empty list may gain content.
    """
    return sorted(set(_promises(old)) - set(_promises(new)))


def lost_by_output(outputs):
    """What today's JSON outputs have lost of the latest release's, by name. Empty where nothing is lost."""
    lost = {name: lost_from(LATEST.frozen(f"output-{name}.json"), output) for name, output in outputs.items()}
    return {name: paths for name, paths in lost.items() if paths}


def _promises(document, path=""):
    yield path
    if document is not None:
        yield f"{path}: {type(document).__name__}"
    if isinstance(document, dict):
        for key, content in document.items():
            yield from _promises(content, f"{path}.*" if path in _KEYED_BY_POD else f"{path}.{key}")
    elif isinstance(document, list):
        for content in document:
            yield from _promises(content, f"{path}[]")
    elif document is not None and path.endswith((".kind", ".state")):
        yield f"{path} = {document}"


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


def methods_of(protocol):
    """Each with the names of its parameters."""
    functions = inspect.getmembers(protocol, inspect.isfunction)
    return {name: list(inspect.signature(each).parameters) for name, each in functions if not name.startswith("_")}


if __name__ == "__main__":
    for each in RELEASES:
        each.install()
