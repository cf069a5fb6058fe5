"""A simulated CSI node plugin and its registrar, on real sockets.

Its replies are encoded by hand, so that they do not share the driver's own description of the messages.
"""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc

KUBELET_DIR = "var/lib/kubelet"
_STAGE_UNSTAGE_VOLUME = 1


def _varint(number):
    number &= 2**64 - 1
    groups = [(number >> shift) & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _field(number, content):
    if isinstance(content, int):
        return _varint(number << 3) + _varint(content)
    data = content.encode() if isinstance(content, str) else content
    return _varint(number << 3 | 2) + _varint(len(data)) + data


class CsiPlugin:
    def __init__(self, root, name, answer, *, kind="CSIPlugin", label=None, kubelet_dir=KUBELET_DIR):
        self.name = name
        self.answer = answer
        self.kind = kind
        self.calls = Counter()
        self.calls_by_agent = Counter()  # Those that did not come from a kubelet.
        self.garbage = {}  # Replies to send instead, by call.
        self.errors = {}  # A gRPC code and a message to fail with, by call.
        self.answering = threading.Event()  # Clear it, and NodeGetInfo hangs.
        self.answering.set()
        self.mounting = threading.Event()  # Clear it, and NodePublishVolume hangs.
        self.mounting.set()
        self._endpoint = f"/{kubelet_dir}/plugins/{label or name}/csi.sock"
        self.endpoint_socket = root / self._endpoint.lstrip("/")
        self.registrar_socket = root / kubelet_dir / "plugins_registry" / f"{label or name}-reg.sock"
        self._kubelet_dir = root / kubelet_dir
        self._servers = {}

    def start(self):
        self._serve(
            self.endpoint_socket,
            "csi.v1.Node",
            NodeGetInfo=self._node_info,
            NodeGetCapabilities=self._capabilities,
            NodeStageVolume=bytes,
            NodePublishVolume=self._publish,
            NodeUnpublishVolume=bytes,
            NodeUnstageVolume=bytes,
        )
        self.start_registrar()
        return self

    def stop(self):
        self.answering.set()
        self.mounting.set()
        for socket in list(self._servers):
            self._stop(socket)

    def start_registrar(self):
        service = "pluginregistration.Registration"
        self._serve(self.registrar_socket, service, GetInfo=self._info, NotifyRegistrationStatus=bytes)

    def stop_registrar(self):
        self._stop(self.registrar_socket)

    def restart_registrar(self):
        self.stop_registrar()
        self.start_registrar()

    def renew_registrar(self):
        """To the agent, a restart with no moment in which the socket is absent."""
        self.registrar_socket.touch()

    def _info(self):
        return _field(1, self.kind) + _field(2, self.name) + _field(3, self._endpoint) + _field(4, "1.0.0")

    def _node_info(self):
        self.answering.wait()
        topology = _field(1, _field(1, "topology.lab.example/zone") + _field(2, "a"))
        return _field(1, "lab-node") + _field(2, self.answer) + _field(3, topology)

    def _capabilities(self):
        return _field(1, _field(1, _field(1, _STAGE_UNSTAGE_VOLUME)))

    def _publish(self):
        """It mounts nothing, so the container runtime gives the pod an empty folder."""
        self.mounting.wait()
        return b""

    def _serve(self, socket, service, **replies):
        def handler(call):
            def handle(_request, context):
                self.calls[call] += 1
                if "grpc-python" in dict(context.invocation_metadata())["user-agent"]:
                    self.calls_by_agent[call] += 1
                if call in self.errors:
                    context.abort(*self.errors[call])
                return self.garbage[call] if call in self.garbage else replies[call]()

            return grpc.unary_unary_rpc_method_handler(handle)

        socket.parent.mkdir(parents=True, exist_ok=True)
        handlers = grpc.method_handlers_generic_handler(service, {call: handler(call) for call in replies})
        server = grpc.server(ThreadPoolExecutor(4), [handlers])
        # An address holds 107 characters, so the socket is bound under a short name and then moved.
        draft = self._kubelet_dir / f"{id(server):x}.sock"
        server.add_insecure_port(f"unix:{draft}")
        server.start()
        draft.rename(socket)
        self._servers[socket] = server

    def _stop(self, socket):
        self._servers.pop(socket).stop(0).wait()
        socket.unlink(missing_ok=True)
