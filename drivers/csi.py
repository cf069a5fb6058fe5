"""The `csi` driver: asks every CSI plugin that has a socket in the kubelet's registry for its own limit."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message

from nodeagent.findings import Failure, Finding, NodeView, Reading
from nodeagent.host import sysfs
from nodeagent.values import MAX_COUNT, check_driver_name

GET_INFO = "/pluginregistration.Registration/GetInfo"
NODE_GET_INFO = "/csi.v1.Node/NodeGetInfo"
_CHANNEL_OPTIONS = [
    ("grpc.default_authority", "localhost"),
    ("grpc.enable_http_proxy", 0),
    # The shared pool would remember a failure and refuse to retry a plugin that is back.
    ("grpc.use_local_subchannel_pool", 1),
]
_Field = descriptor_pb2.FieldDescriptorProto


def _message_class(name: str, /, **fields: tuple[int, Any]) -> type[Message]:
    """No maintained package ships the CSI stubs, and these few fields are all that is needed."""
    file = descriptor_pb2.FileDescriptorProto(name=f"{name}.proto", syntax="proto3")
    message = file.message_type.add(name=name)
    for field, (number, kind) in fields.items():
        message.field.add(name=field, number=number, type=kind)
    return message_factory.GetMessages([file], pool=DescriptorPool())[name]


_PluginInfo = _message_class(
    "PluginInfo", type=(1, _Field.TYPE_STRING), name=(2, _Field.TYPE_STRING), endpoint=(3, _Field.TYPE_STRING)
)
_NodeInfo = _message_class("NodeInfo", node_id=(1, _Field.TYPE_STRING), max_volumes_per_node=(2, _Field.TYPE_INT64))


class _CallError(Exception):
    def __init__(self, message: str, absent: bool = False) -> None:
        super().__init__(message)
        self.absent = absent


class CsiDriver:
    def __init__(self) -> None:
        # Sockets are asked side by side, so that hung ones do not use up the time of the rest.
        self._pool = ThreadPoolExecutor(max_workers=16, thread_name_prefix="csi")

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        registry = node.on_host(node.kubelet_dir / "plugins_registry")
        sockets = [registry / name for name in sysfs.entries(registry) if _is_plugin_socket(registry / name)]
        readings = self._pool.map(lambda socket: _read_plugin(socket, node), sockets)
        return [reading for reading in readings if reading]


def _is_plugin_socket(path: Path) -> bool:
    try:
        return not path.name.startswith(".") and stat.S_ISSOCK(path.stat().st_mode)
    except FileNotFoundError:
        return False


def _read_plugin(socket: Path, node: NodeView) -> Reading | None:
    timeout, plugin = node.timeout / 3, None
    try:
        plugin = _call(socket, GET_INFO, _PluginInfo, timeout)
        if not plugin.type:
            raise _CallError("GetInfo named no plugin type")
        if plugin.type != "CSIPlugin":
            return None
        driver = check_driver_name(plugin.name)
        endpoint = node.on_host(plugin.endpoint.removeprefix("unix://")) if plugin.endpoint else socket
        info = _call(endpoint, NODE_GET_INFO, _NodeInfo, timeout)
        if not info.node_id:  # CSI requires it, so this reply is not "no limit" but garbage.
            raise _CallError("NodeGetInfo named no node id")
    except _CallError as error:  # While its registrar answers, a driver is not gone.
        return Failure(str(error), part=socket.name, absent=error.absent and plugin is None)
    except ValueError as error:
        return Failure(str(error), part=socket.name)
    slots = min(info.max_volumes_per_node, MAX_COUNT) if info.max_volumes_per_node > 0 else None
    return Finding(driver, slots, basis="the CSI driver's own answer", origin="csi", part=socket.name)


def _call(socket: Path, method: str, reply_class: type[Message], timeout: float) -> Any:
    call_name = method.rpartition("/")[2]
    try:
        with _short_path(socket) as path, grpc.insecure_channel(f"unix:{path}", options=_CHANNEL_OPTIONS) as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
            return reply_class.FromString(call(b"", timeout=timeout))
    except OSError as error:
        absent = isinstance(error, FileNotFoundError)
        raise _CallError(f"cannot open the socket for {call_name}: {error.strerror}", absent) from None
    except DecodeError:
        raise _CallError(f"{call_name} answered something that is not a {call_name} reply") from None
    except grpc.RpcError as error:
        raise _explain(error, call_name, timeout) from None


@contextlib.contextmanager
def _short_path(socket: Path) -> Iterator[str]:
    """A socket's address holds 107 characters, which a path that fits on the host may pass under --host-root."""
    descriptor = os.open(socket, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _explain(error: grpc.RpcError, call_name: str, timeout: float) -> _CallError:
    details = error.details() or ""
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return _CallError(f"{call_name} did not answer within {timeout:g} s")
    if error.code() == grpc.StatusCode.UNAVAILABLE:
        if "Connection refused" in details:
            return _CallError(f"nothing listens on the socket for {call_name}", absent=True)
        if "Permission denied" in details:
            return _CallError(f"permission denied on the socket for {call_name}; CSI sockets admit uid 0 only")
    # The details change from call to call, and would rewrite the report each time.
    return _CallError(f"{call_name} failed with {error.code().name}")
