"""Runs `volume-limits` in a fork of a process that has imported it. Most of a short command's time is its imports."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from nodeagent.base.names import PRODUCT
from nodeagent.cli.main import COMMANDS, main
from tests.lab.process import SKEWED, checked

_STREAMS = ("stdin", "stdout", "stderr")
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, *(f"nodeagent.cli.{command}" for command in COMMANDS)])


def run_preloaded(*arguments, check=True, env=None, input="", cwd=None):
    """As `process.run` does with the installed command. The only PYTHONPATH that works is that of `with_clock_off`."""
    env = env or {}
    assert env.get("PYTHONPATH") in (None, str(SKEWED))
    words = [str(argument) for argument in arguments]
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = files = [Path(folder, name) for name in _STREAMS]
        stdin.write_text(input)
        child = _forks.Process(target=_run_main, args=(words, os.environ | env, cwd or Path.cwd(), files), daemon=True)
        child.start()
        child.join()
        done = subprocess.CompletedProcess(words, child.exitcode, stdout.read_text(), stderr.read_text())
    return checked(done) if check else done


def _run_main(words, env, cwd, files):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate(files):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.stdin = os.fdopen(0)  # multiprocessing has put /dev/null there.
    if "CLOCK_SKEW" in env:
        runpy.run_path(str(SKEWED / "sitecustomize.py"))
    main(words, prog_name=PRODUCT)
