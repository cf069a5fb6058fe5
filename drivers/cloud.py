"""What the cloud drivers share: the machine type where nothing names it, and the lookup behind --cloud-api."""

import json
import subprocess
import sys
import time
from collections.abc import Callable

from nodeagent.base.objects import Json
from nodeagent.base.timing import Backoff
from nodeagent.findings import Failure, NodeView

MACHINE_TYPE = "machineType"
_BOOT_ID = "bootId"


def last_machine_type(node: NodeView) -> str:
    """The machine type in the last good findings, for when the label that named it has been removed."""
    return next((finding.machine_type for finding in node.previous), "")


class CloudLookup:
    """Asks a cloud about the machine type in a child process, which keeps the SDK out of the agent's memory.

    The answer goes into the report as the finding's memo, so a node asks once.
    """

    def __init__(self, module: str, is_known: Callable[[str], bool]) -> None:
        self._module = module
        self._is_known = is_known
        self._backoff = Backoff(first=60, longest=6 * 3600)
        self._not_before = 0.0
        self._failure = ""

    def resolve(self, node: NodeView, machine_type: str) -> tuple[Json, list[Failure]]:
        """What the cloud said of the machine, or {} where it was not needed, not allowed or not had."""
        if self._is_known(machine_type):
            return {}, []
        for finding in node.previous:
            memo = dict(finding.memo or {})
            # A machine can change its type only while it is stopped.
            same = memo.get(MACHINE_TYPE) == machine_type if machine_type else memo.get(_BOOT_ID) == node.boot_id
            if same:
                return memo, []
        if not node.cloud_api:
            return {}, []
        if time.monotonic() >= self._not_before:
            answer = self._ask(machine_type, node.timeout * 0.8)
            if "error" not in answer:
                self._backoff.reset()
                return answer | {_BOOT_ID: node.boot_id}, []
            self._failure = answer["error"]
            self._not_before = time.monotonic() + self._backoff.next_delay()
        # A cloud that is down after a reboot must not take the limit away.
        last = [dict(finding.memo) for finding in node.previous if finding.memo and not machine_type]
        return last[0] if last else {}, [Failure(self._failure, part="cloud-api")]

    def _ask(self, machine_type: str, timeout: float) -> Json:
        command = [sys.executable, "-P", "-m", self._module, machine_type]
        try:
            child = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
        except subprocess.TimeoutExpired:
            return {"error": f"the cloud did not respond within {timeout:.0f} s"}
        if child.returncode != 0:
            return {
                "error": child.stderr.strip().rpartition("\n")[2]
                or f"the lookup ended with the exit status {child.returncode}"
            }
        answer: Json = json.loads(child.stdout)
        return answer
