"""A TCP relay on loopback: a load balancer, or a network that is slow or fails."""

import collections
import contextlib
import itertools
import select
import socket
import socketserver
import threading
import time

from tests.lab.process import free_port


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, ports, round_trip=0):
        """`round_trip` is the seconds that it adds to a request and its reply, half each way."""
        self.round_trip = round_trip
        self.port = free_port()
        super().__init__(("127.0.0.1", self.port), _Relay)
        self.ports = ports
        self.turns = itertools.count()
        self.relays = set()
        self.bytes = 0
        self.replies_flow = threading.Event()
        self.replies_flow.set()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def go_silent(self):
        """The open connections carry nothing more, and stay open. New ones work."""
        for relay in list(self.relays):
            relay.silent = True

    @contextlib.contextmanager
    def holding_replies(self):
        self.replies_flow.clear()
        try:
            yield
        finally:
            self.replies_flow.set()

    def hang_up(self):
        for relay in list(self.relays):
            with contextlib.suppress(OSError):
                relay.request.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.hang_up()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    silent = False

    def handle(self):
        self.server.relays.add(self)
        ports, turn = self.server.ports, next(self.server.turns)
        for offset in range(len(ports)):
            address = ("127.0.0.1", ports[(turn + offset) % len(ports)])
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(address) as upstream:
                with contextlib.suppress(OSError):
                    self._copy(upstream)
                break
        self.server.relays.discard(self)

    def _copy(self, upstream):
        ends = {self.request.fileno(): (self.request, upstream), upstream.fileno(): (upstream, self.request)}
        poller = select.poll()
        for source, _ in ends.values():
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poller.register(source, select.POLLIN)
        on_the_way = collections.deque()  # When each piece arrives, where, and its bytes. No bytes is the end.
        while True:
            milliseconds = max(0, on_the_way[0][0] - time.monotonic()) * 1000 if on_the_way else None
            for descriptor, _ in poller.poll(milliseconds):
                source, target = ends[descriptor]
                data = source.recv(65536)
                if not data:
                    poller.unregister(source)
                if not self.silent or (not data and source is not upstream):
                    on_the_way.append((time.monotonic() + self.server.round_trip / 2, target, data))
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                _, target, data = on_the_way.popleft()
                if not data:
                    return
                if target is not upstream:
                    self.server.replies_flow.wait()
                self.server.bytes += len(data)
                target.sendall(data)
