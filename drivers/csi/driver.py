"""The `csi` driver: the answer that each CSI plugin in the kubelet's registry gave when it registered.

NodeGetInfo is not harmless. Some plugins call their cloud or reset their topology in it, vSphere's stalls provisioning,
and some Linode releases take off whatever is attached by then. So limits/answers.py takes the answer from the CSINode
wherever that has it, and says when to ask.
"""

import functools
import stat
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from drivers.csi import rpc
from nodeagent.findings import Failure, NodeView, Reading
from nodeagent.host import sysfs
from nodeagent.limits.answers import Registration, Socket, next_registration


class CsiDriver:
    reads_sysfs = False
    may_lower_a_limit = False  # The CSINode has what a socket would say.

    def __init__(self) -> None:
        # Sockets are asked side by side, so that hung ones do not use up the time of the rest.
        self._pool = ThreadPoolExecutor(max_workers=8, thread_name_prefix="csi")
        self._registrations: dict[str, Registration] = {}  # By the socket's name.
        self._plugins: dict[str, tuple[str, rpc.Plugin | None]] = {}  # By the socket's name, with a registration id.

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        if not node.csi_sockets:
            return []
        registry = node.on_host(node.kubelet_dir / "plugins_registry")
        try:
            names = [name for name in sysfs.entries(registry) if not name.startswith(".")]
        except PermissionError:
            return [Failure(f"permission denied on {registry}: {rpc.WHY_DENIED}")]
        remembered = {finding.part: Registration.stored_in(finding, time.monotonic()) for finding in node.previous}
        known = {name: registration for name, registration in remembered.items() if registration} | self._registrations
        self._registrations = {name: known[name] for name in known if name in names or name in remembered}
        self._plugins = {name: plugin for name, plugin in self._plugins.items() if name in names}
        by_socket = self._pool.map(lambda name: self._read_socket(registry / name, node), names)
        return [reading for readings in by_socket for reading in readings]

    def _read_socket(self, socket: Path, node: NodeView) -> list[Reading]:
        try:
            registration_id = _registration_id(socket)
            plugin = self._plugin_at(socket, registration_id, node.timeout / 3) if registration_id else None
        except rpc.CallError as error:
            return [Failure(str(error), part=socket.name, absent=error.absent)]
        if plugin is None:
            return []
        ask = functools.partial(_ask, _endpoint(plugin, socket, node), node.timeout / 3)
        last, current = self._registrations.get(socket.name), Socket(registration_id, plugin.driver, ask)
        try:
            registration = next_registration(last, current, node.csi_records, time.monotonic)
        except rpc.CallError as error:  # While its registrar answers, a driver is not gone.
            return [Failure(str(error), part=socket.name)]
        self._registrations[socket.name] = registration
        finding = registration.as_finding(socket.name)
        if registration.failure:
            return [finding, Failure(registration.failure, part=f"{socket.name}/NodeGetInfo")]
        return [finding]

    def _plugin_at(self, socket: Path, registration_id: str, timeout: float) -> rpc.Plugin | None:
        """The CSI plugin behind a registrar's socket.

        A registrar says the same for as long as it lives, so it is asked once.
        """
        asked_in, plugin = self._plugins.get(socket.name, ("", None))
        if asked_in == registration_id:
            rpc.check_registrar(socket)
        else:
            plugin = rpc.get_info(socket, timeout)
            self._plugins[socket.name] = (registration_id, plugin)
        return plugin


def _registration_id(socket: Path) -> str:
    """An id for one life of a registrar, which recreates its socket each time it starts.

    Empty for what is no socket.
    """
    try:
        status = socket.stat()
    except FileNotFoundError:
        return ""
    return f"{status.st_ino}-{status.st_mtime_ns}" if stat.S_ISSOCK(status.st_mode) else ""


def _endpoint(plugin: rpc.Plugin, socket: Path, node: NodeView) -> Path | None:
    """The path of the plugin's own socket.

    None where its folder is not mounted, as Harvester's and Alibaba's are not. The CSINode then has to do.
    """
    endpoint = node.on_host(plugin.endpoint) if plugin.endpoint else socket
    return endpoint if node.csi_records is None or endpoint.parent.is_dir() else None


def _ask(endpoint: Path | None, timeout: float) -> tuple[int | None, str]:
    """The driver's answer if there is one, and any error. It raises only where the call never reached the plugin."""
    if endpoint is None:
        return None, ""
    try:
        return rpc.node_get_info(endpoint, timeout), ""
    except rpc.CallError as error:
        if not error.reached:
            raise
        return None, f"{error}. To retry, restart the CSI driver's node plugin"
