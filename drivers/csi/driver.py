"""The `csi` driver: the answer that each CSI plugin in the kubelet's registry gave when it registered.

NodeGetInfo is not harmless. Some plugins call their cloud or reset their topology in it, and some take off whatever is
attached by then. So the answer comes from the CSINode wherever that has it.
"""

import math
import stat
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from drivers.csi import rpc
from nodeagent.findings import CsiRecord, Failure, Finding, NodeView, Reading
from nodeagent.host import sysfs
from nodeagent.limits.answers import Answer


@dataclass(frozen=True)
class _Registration:
    """One life of a registrar's socket."""

    id: str
    driver: str
    answer: Answer
    asked_at: float
    failure: str = ""  # Of a call that reached the plugin, and so is not repeated.

    def readings(self, socket_name: str) -> list[Reading]:
        memo = {"registration": self.id, "failure": self.failure} if self.failure else {"registration": self.id}
        finding = Finding(self.driver, basis="the CSI driver's own answer", origin="csi", memo=memo, part=socket_name)
        if self.failure:
            return [self.answer.store_in(finding), Failure(self.failure, part=f"{socket_name}/NodeGetInfo")]
        return [self.answer.store_in(finding)]


class CsiDriver:
    reads_sysfs = False
    may_lower_a_limit = False  # The CSINode has what a socket would say.

    def __init__(self) -> None:
        # Sockets are asked side by side, so that hung ones do not use up the time of the rest.
        self._pool = ThreadPoolExecutor(max_workers=8, thread_name_prefix="csi")
        self._registrations: dict[str, _Registration] = {}  # By the socket's name.
        self._plugins: dict[str, tuple[str, rpc.Plugin | None]] = {}  # The same, with the registration that named it.

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        if not node.csi_sockets:
            return []
        registry = node.on_host(node.kubelet_dir / "plugins_registry")
        try:
            names = [name for name in sysfs.entries(registry) if not name.startswith(".")]
        except PermissionError:
            return [Failure(f"permission denied on {registry}: {rpc.WHY_DENIED}")]
        remembered = {finding.part: _recall(finding) for finding in node.previous}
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
        try:
            registration = _update(self._registrations.get(socket.name), registration_id, plugin, socket, node)
        except rpc.CallError as error:  # While its registrar answers, a driver is not gone.
            return [Failure(str(error), part=socket.name)]
        self._registrations[socket.name] = registration
        return registration.readings(socket.name)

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
    """An id for one life of a registrar, which makes its socket anew each time it starts.

    Empty for what is no socket.
    """
    try:
        status = socket.stat()
    except FileNotFoundError:
        return ""
    return f"{status.st_ino}-{status.st_mtime_ns}" if stat.S_ISSOCK(status.st_mode) else ""


def _recall(finding: Finding) -> _Registration | None:
    memo, answer = finding.memo or {}, Answer.stored_in(finding)
    if answer is None or "registration" not in memo:
        return None
    return _Registration(
        str(memo["registration"]), finding.driver, answer, time.monotonic(), str(memo.get("failure", ""))
    )


def _update(
    last: _Registration | None, registration_id: str, plugin: rpc.Plugin, socket: Path, node: NodeView
) -> _Registration:
    record = (node.csi_records or {}).get(plugin.driver, CsiRecord())
    endpoint = _endpoint(plugin, socket, node)
    if last is None or (last.id, last.driver) != (registration_id, plugin.driver):
        earlier = last.answer if last and last.driver == plugin.driver else None
        return _register(registration_id, plugin.driver, earlier, record, endpoint, node.timeout / 3)
    if node.csi_records is None:
        return last

    current = replace(last, answer=last.answer.follow(record))
    if record.is_shown or current.answer != last.answer:
        current = replace(current, failure="")
    if record.is_shown or time.monotonic() < last.asked_at + (record.ask_every or math.inf):
        return current
    count, failure = _ask(endpoint, node.timeout / 3)
    answer = current.answer if count is None else current.answer.renewed(count)
    return replace(current, answer=answer, asked_at=time.monotonic(), failure=failure)


def _endpoint(plugin: rpc.Plugin, socket: Path, node: NodeView) -> Path | None:
    """The path of the plugin's own socket.

    None where its folder is not mounted, as Harvester's and Alibaba's are not. The CSINode then has to do.
    """
    endpoint = node.on_host(plugin.endpoint) if plugin.endpoint else socket
    return endpoint if node.csi_records is None or endpoint.parent.is_dir() else None


def _register(
    registration_id: str, driver: str, earlier: Answer | None, record: CsiRecord, endpoint: Path | None, timeout: float
) -> _Registration:
    # A holder saves no answer that equals the pin, so the saved one may be of an earlier registration, seen or not.
    may_be_stale = not record.is_shown and earlier is not None
    if record.count is not None and not may_be_stale:
        answer = Answer.at_registration(record.count, record.count)
        answer = replace(answer, slots=record.lowered_from or answer.slots)
        return _Registration(registration_id, driver, answer, time.monotonic())
    count, failure = _ask(endpoint, timeout)
    answer = (earlier or Answer()).follow(record) if count is None else Answer.at_registration(count, record.count)
    return _Registration(registration_id, driver, answer, time.monotonic(), failure)


def _ask(endpoint: Path | None, timeout: float) -> tuple[int | None, str]:
    """The driver's answer if there is one, and any error. It raises only where the call never reached the plugin."""
    if endpoint is None:
        return None, ""
    try:
        return rpc.node_get_info(endpoint, timeout), ""
    except rpc.CallError as error:
        if not error.reached:
            raise
        return None, f"{error}. To have it asked again, restart the driver's node plugin"
