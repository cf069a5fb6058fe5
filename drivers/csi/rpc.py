"""The two calls that the `csi` driver makes. Both are rare, so a child process makes each."""

import contextlib
import json
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from nodeagent.base.names import check_driver_name
from nodeagent.base.objects import Json
from nodeagent.base.quantities import KUBELET_MAX_COUNT, NO_LIMIT
from nodeagent.base.records import Record

log = logging.getLogger(__name__)

WHY_DENIED = "only uid 0 has access, and SELinux blocks ordinary containers. See agent.csiSockets"
_CHILD = Path(__file__).with_name("call.py")
_CHILD_STARTS_WITHIN = 30  # Seconds, on a busy node.


class CallError(Exception):
    def __init__(self, message: str, *, reached: bool = True, absent: bool = False) -> None:
        super().__init__(message)
        self.reached = reached  # The plugin may have done the call's work.
        self.absent = absent


class Plugin(Record):
    driver: str
    endpoint: str  # As the host names it. Empty means the registrar's own socket.


def get_info(path: Path, timeout: float) -> Plugin | None:
    """Asks a registrar for its CSI plugin's name and endpoint. None for another kind of plugin."""
    info = _call(path, "GetInfo", timeout)
    if not info["type"]:
        raise CallError("GetInfo named no plugin type")
    if info["type"] != "CSIPlugin":
        return None
    try:
        return Plugin(check_driver_name(info["name"]), info["endpoint"].removeprefix("unix://"))
    except ValueError as error:
        raise CallError(str(error)) from None


def node_get_info(endpoint: Path, timeout: float) -> int:
    """The driver's answer, as the kubelet would record it."""
    info = _call(endpoint, "NodeGetInfo", timeout)
    if not info["node_id"]:  # CSI requires it, so this reply is not "no limit" but garbage.
        raise CallError("NodeGetInfo named no node id")
    count = int(info["max_volumes_per_node"])
    return min(count, KUBELET_MAX_COUNT) if count > 0 else NO_LIMIT


def check_registrar(path: Path) -> None:
    """Raises CallError unless something still listens there."""
    with _open_socket(path, "GetInfo"):
        pass


def _call(path: Path, name: str, timeout: float) -> Json:
    with _open_socket(path, name) as descriptor:
        command = [sys.executable, "-P", str(_CHILD), name, _address(descriptor), str(timeout)]
        try:
            child = subprocess.run(
                command, capture_output=True, check=True, pass_fds=[descriptor], timeout=timeout + _CHILD_STARTS_WITHIN
            )
        except OSError as error:
            raise CallError(f"cannot start the process that calls {name}: {error.strerror}", reached=False) from None
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            log.debug("The process that calls %s failed: %s", name, error.stderr)
            raise CallError(f"the process that calls {name} failed", reached=bool(error.stdout)) from None
    reply: Json = json.loads(child.stdout.splitlines()[-1])
    if "error" in reply:
        raise CallError(reply["error"], reached=reply["reached"])
    return reply


@contextlib.contextmanager
def _open_socket(path: Path, name: str) -> Iterator[int]:
    """A descriptor of the socket's file, once a connection to it has been accepted."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(path, os.O_PATH)
            stack.callback(os.close, descriptor)
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as connection:
                connection.connect(_address(descriptor))
        except OSError as error:
            raise _unreachable(error, name) from None
        yield descriptor


def _address(descriptor: int) -> str:
    """A short address for the socket behind the descriptor.

    A socket's address holds 107 characters, which a path that fits on the host may pass under --host-root.
    """
    return f"/proc/self/fd/{descriptor}"


def _unreachable(error: OSError, name: str) -> CallError:
    if isinstance(error, ConnectionRefusedError):
        return CallError(f"nothing listens on the socket for {name}", reached=False, absent=True)
    if isinstance(error, PermissionError):
        return CallError(f"permission denied on the socket for {name}: {WHY_DENIED}", reached=False)
    message = f"cannot open the socket for {name}: {error.strerror}"
    return CallError(message, reached=False, absent=isinstance(error, FileNotFoundError))
