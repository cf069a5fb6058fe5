"""The manual's code blocks, and a reader who follows a page by pasting them into a shell."""

import os
import re
from dataclasses import dataclass

from tests.lab import REPOSITORY, binaries
from tests.lab.process import VOLUME_LIMITS, run

DOCS = REPOSITORY / "docs"
MANUAL = [REPOSITORY / "README.md", *sorted(DOCS.rglob("*.md"))]
NEEDS_A_CLOUD = "# Needs a cloud: "  # As a block's first line, it excuses the block's commands from the tests.


@dataclass(frozen=True)
class Command:
    text: str
    shown: str = ""  # Its output on the page. A line of … stands for lines that are left out.

    @property
    def is_offline(self):
        return "--from examples/" in self.text or self.text.startswith("volume-limits lookup")

    @property
    def is_set_up(self):
        """test_installing.py and test_dist.py run these, and `make test` is the tests themselves."""
        return self.text.startswith(("make ", "pipx install ."))

    @property
    def needs_a_cluster(self):
        return not self.is_offline and not self.is_set_up

    @property
    def exit_status(self):
        return int("\ndoesNotFit" in self.shown or self.text.endswith("# exits with 1"))

    def shows(self, output):
        pattern = r"(?:.*\n)*".join(map(re.escape, self.shown.split("…\n")))
        return re.fullmatch(pattern, output) is not None


def blocks_of(page, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages or not languages]


def files_of(page):
    """By name, the blocks that begin with a file's name in a comment."""
    named = ((re.match(r"# (\S+\.\w+)\n", text), text) for _, text in blocks_of(page))
    return {name[1]: text for name, text in named if name}


def commands_of(page):
    commands = []
    for language, text in blocks_of(page, "sh", "console"):
        if text.startswith(NEEDS_A_CLOUD):
            continue
        if language == "sh":
            commands += map(Command, text.replace("\\\n", "").splitlines())
        else:
            sessions = re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]
            commands += [Command(*session.split("\n", 1)) for session in sessions]
    return commands


def paste(command, folder, programs=(), **env):
    """Runs a command in a shell, and returns all that it prints. `programs` come first on the PATH."""
    path = [*(os.path.dirname(program) for program in (*programs, VOLUME_LIMITS)), os.environ["PATH"]]
    env |= {"PATH": os.pathsep.join(path)}
    done = run("bash", "-o", "pipefail", "-c", f"exec 2>&1; {command.text}", cwd=folder, env=env, check=False)
    assert done.returncode == command.exit_status, f"{command.text}\n{done.stdout}"
    return done.stdout


def assert_prints_what_is_shown(command, folder, programs=()):
    output = paste(command, folder, programs, KUBECONFIG="/nonexistent")
    assert command.shows(output) if command.shown else output, f"{command.text}\n{output}"


class Reader:
    """Runs a page's commands for a cluster in their order, in a folder with the chart and the page's files."""

    def __init__(self, page, lab):
        self._lab = lab
        self._left = [command for command in commands_of(page) if command.needs_a_cluster]
        self.folder = lab.folder / "reader"
        self.folder.mkdir()
        (self.folder / "daemonset").symlink_to(REPOSITORY / "daemonset")
        for name, text in files_of(page).items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text)

    def run_through(self, words):
        """Goes on to the next command that has those words, and returns what that prints."""
        while words not in self._left[0].text:
            self._run_next()
        return self._run_next()

    def finish(self):
        while self._left:
            self._run_next()

    def _run_next(self):
        programs = [binaries.program("helm"), binaries.program("kubectl")]
        env = {"KUBECONFIG": str(self._lab.plane.kubeconfig), "HOME": str(self.folder)}
        return paste(self._left.pop(0), self.folder, programs, **env)
