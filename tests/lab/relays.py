"""HTTP and SOCKS5 proxies on loopback, which may ask for a password. They lead to one loopback port only."""

import base64
import contextlib
import select
import socket
import socketserver
import threading


class PasswordProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, scheme, target_port, credentials=None):
        super().__init__(("127.0.0.1", 0), {"http": _Http, "socks5": _Socks}[scheme])
        self.port = self.server_address[1]
        self.target_port = target_port
        self.credentials = credentials  # As user:password.
        self.asked_for = set()  # The hosts that clients named.
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        if host := self.negotiate():
            self.server.asked_for.add(host)
            with socket.create_connection(("127.0.0.1", self.server.target_port)) as upstream:
                self._copy({self.request: upstream, upstream: self.request})

    def _copy(self, other_end):
        with contextlib.suppress(OSError):
            while data := (source := select.select(other_end, [], [])[0][0]).recv(65536):
                other_end[source].sendall(data)


class _Http(_Tunnel):
    def negotiate(self):
        request, *headers = (line.decode().strip() for line in iter(self.rfile.readline, b"\r\n"))
        given = [header.split()[-1] for header in headers if header.lower().startswith("proxy-authorization: basic")]
        if self.server.credentials and given != [base64.b64encode(self.server.credentials.encode()).decode()]:
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            return None
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return request.split()[1].rpartition(":")[0]


class _Socks(_Tunnel):
    """RFC 1928, with the passwords of RFC 1929."""

    def take(self, count):
        return self.request.recv(count, socket.MSG_WAITALL)

    def take_counted(self):
        return self.take(self.take(1)[0])

    def negotiate(self):
        self.take(1)
        self.take_counted()
        self.wfile.write(b"\x05\x02" if self.server.credentials else b"\x05\x00")
        if self.server.credentials:
            self.take(1)
            is_right = f"{self.take_counted().decode()}:{self.take_counted().decode()}" == self.server.credentials
            self.wfile.write(b"\x01\x00" if is_right else b"\x01\x01")
            if not is_right:
                return None
        is_name = self.take(4)[3] == 3
        host = self.take_counted().decode() if is_name else socket.inet_ntoa(self.take(4))
        self.take(2)
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        return host
