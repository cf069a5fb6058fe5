"""The child process that makes one gRPC call, which keeps gRPC's 12 MiB out of the agent.

It takes the call's name, a socket's path and a timeout, and prints JSON last. To start fast, it imports none of ours.
"""

import json
import sys
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message

_TEXT, _INTEGER = descriptor_pb2.FieldDescriptorProto.TYPE_STRING, descriptor_pb2.FieldDescriptorProto.TYPE_INT64
# Each call's service, and the first fields of its reply. No maintained package ships the CSI stubs.
_CALLS = {
    "GetInfo": ("pluginregistration.Registration", {"type": _TEXT, "name": _TEXT, "endpoint": _TEXT}),
    "NodeGetInfo": ("csi.v1.Node", {"node_id": _TEXT, "max_volumes_per_node": _INTEGER}),
}
_CHANNEL_OPTIONS = [("grpc.default_authority", "localhost"), ("grpc.enable_http_proxy", 0)]


def call(name: str, path: str, timeout: float) -> dict[str, Any]:
    service, fields = _CALLS[name]
    try:
        with grpc.insecure_channel(f"unix:{path}", options=_CHANNEL_OPTIONS) as channel:
            method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{service}/{name}")
            reply = _message_class(fields).FromString(method(b"", timeout=timeout))
    except DecodeError:
        return {"error": f"{name} returned something that is not a {name} reply", "reached": True}
    except grpc.RpcError as error:
        return _explain(error, name, timeout)
    return {field: getattr(reply, field) for field in fields}


def _message_class(fields: dict[str, Any]) -> type[Message]:
    file = descriptor_pb2.FileDescriptorProto(name="reply.proto", syntax="proto3")
    message = file.message_type.add(name="Reply")
    for number, (field, kind) in enumerate(fields.items(), start=1):
        message.field.add(name=field, number=number, type=kind)
    return message_factory.GetMessages([file], pool=DescriptorPool())["Reply"]


def _explain(error: grpc.RpcError, name: str, timeout: float) -> dict[str, Any]:
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return {"error": f"{name} did not respond within {timeout:g} s", "reached": True}
    # A plugin may itself answer UNAVAILABLE, with its cloud's "Connection refused" in the text.
    is_unavailable = error.code() == grpc.StatusCode.UNAVAILABLE
    if is_unavailable and (error.details() or "").startswith("failed to connect to all addresses"):
        return {"error": f"cannot connect to the socket for {name}", "reached": False}
    # The details change from call to call, and would rewrite the report each time.
    return {"error": f"{name} failed with {error.code().name}", "reached": True}


if __name__ == "__main__":
    print("calling", flush=True)  # Should this process die, the plugin may have been reached from here on.
    print(json.dumps(call(sys.argv[1], sys.argv[2], float(sys.argv[3]))))
