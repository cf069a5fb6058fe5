"""The two gRPC calls that the `csi` driver makes."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message

from nodeagent.base.dns import check_driver_name
from nodeagent.base.quantities import KUBELET_MAX_COUNT, NO_LIMIT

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


class CallError(Exception):
    def __init__(self, message: str, *, reached: bool = True, absent: bool = False) -> None:
        super().__init__(message)
        self.reached = reached  # The plugin may have done the call's work.
        self.absent = absent


class Plugin(NamedTuple):
    driver: str
    endpoint: str  # As the host names it. Empty means the registrar's own socket.


def get_info(socket: Path, timeout: float) -> Plugin | None:
    """None for another kind of plugin."""
    info = _call(socket, GET_INFO, _PluginInfo, timeout)
    if not info.type:
        raise CallError("GetInfo named no plugin type")
    if info.type != "CSIPlugin":
        return None
    try:
        return Plugin(check_driver_name(info.name), info.endpoint.removeprefix("unix://"))
    except ValueError as error:
        raise CallError(str(error)) from None


def node_get_info(endpoint: Path, timeout: float) -> int:
    """The driver's answer, as the kubelet would record it."""
    info = _call(endpoint, NODE_GET_INFO, _NodeInfo, timeout)
    if not info.node_id:  # CSI requires it, so this reply is not "no limit" but garbage.
        raise CallError("NodeGetInfo named no node id")
    count = int(info.max_volumes_per_node)
    return min(count, KUBELET_MAX_COUNT) if count > 0 else NO_LIMIT


def _call(socket: Path, method: str, reply_class: type[Message], timeout: float) -> Any:
    call_name = method.rpartition("/")[2]
    try:
        with _short_path(socket) as path, grpc.insecure_channel(f"unix:{path}", options=_CHANNEL_OPTIONS) as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
            return reply_class.FromString(call(b"", timeout=timeout))
    except OSError as error:
        message = f"cannot open the socket for {call_name}: {error.strerror}"
        raise CallError(message, reached=False, absent=isinstance(error, FileNotFoundError)) from None
    except DecodeError:
        raise CallError(f"{call_name} answered something that is not a {call_name} reply") from None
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


def _explain(error: grpc.RpcError, call_name: str, timeout: float) -> CallError:
    details = error.details() or ""
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return CallError(f"{call_name} did not answer within {timeout:g} s")
    # A plugin may itself answer UNAVAILABLE, with its cloud's "Connection refused" in the text.
    if error.code() == grpc.StatusCode.UNAVAILABLE and details.startswith("failed to connect to all addresses"):
        if "Connection refused" in details:
            return CallError(f"nothing listens on the socket for {call_name}", reached=False, absent=True)
        if "Permission denied" in details:
            message = f"permission denied on the socket for {call_name}; CSI sockets admit uid 0 only"
            return CallError(message, reached=False)
        return CallError(f"cannot connect to the socket for {call_name}", reached=False)
    # The details change from call to call, and would rewrite the report each time.
    return CallError(f"{call_name} failed with {error.code().name}")
