"""Child processes with a log file, and ports for them."""

import os
import random
import socket
import subprocess
import sys
from pathlib import Path

VOLUME_LIMITS = str(Path(sys.executable).with_name("volume-limits"))
SKEWED = Path(__file__).with_name("skewed")


class Process:
    def __init__(self, command, log_path, env=None):
        self.log_path = log_path
        with open(log_path, "ab") as log:
            self.popen = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
            )

    @property
    def running(self):
        return self.popen.poll() is None

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(60)

    def kill(self):
        self.popen.kill()
        self.popen.wait()


def run(*command, check=True, env=None, **options):
    done = subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    return checked(done) if check else done


def checked(done):
    assert done.returncode == 0, f"{done.args} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


_handed_out = set()


def free_port():
    """From below the range of outgoing connections, and from each test worker's own share of that."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 8
    while True:
        port = random.SystemRandom().randrange(12000 + worker, 32000, 8)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port


def dying_after(writes):
    """The environment in which the product is killed right after that many writes."""
    return {"PYTHONPATH": str(Path(__file__).with_name("dying")), "DIE_AFTER_WRITES": str(writes)}


def with_clock_off(seconds):
    return {"PYTHONPATH": str(SKEWED), "CLOCK_SKEW": str(seconds)}
