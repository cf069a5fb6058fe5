"""Connections to the API server: TLS, proxies, and the headers that say who we are."""

import contextlib
import ipaddress
import math
import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
import urllib3

from nodeagent.base.records import Record
from nodeagent.kube.errors import ClusterError

MOST_CONNECTIONS = 32
RENEW_EARLY_SECONDS = 10  # As kubectl, which would not renew an oidc token any sooner.
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *[
        (socket.IPPROTO_TCP, getattr(socket, option), amount)
        for option, amount in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3))
        if hasattr(socket, option)  # The kubectl plugin also runs on laptops.
    ],
]


class NoClusterError(ClusterError):
    """There is no usable kubeconfig, or its credentials fail."""


class Credential(Record):
    """The value of the Authorization header, which is empty if there is none to send, and when it expires."""

    authorization: str
    expires: float = math.inf

    def __post_init__(self) -> None:
        # http.client would reject the header too, but would quote it.
        if not (self.authorization.isascii() and self.authorization.isprintable()):
            raise ValueError("the token has a line break or another character that HTTP does not allow")

    @property
    def is_current(self) -> bool:
        return time.time() + RENEW_EARLY_SECONDS < self.expires


class Access(msgspec.Struct):
    """Where the API server is, and who we are to it."""

    server: str
    tls: ssl.SSLContext
    get_credential: Callable[[], Credential]
    namespace: str
    context: str | None = None  # Its name in the kubeconfig.
    tls_server_name: str | None = None
    proxy_url: str | None = None  # From the kubeconfig, and not from the environment.
    impersonation: tuple[tuple[str, str], ...] = ()
    _credential: Credential = Credential("")
    _lock: threading.Lock = msgspec.field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self._credential = self.get_credential()

    def headers(self) -> list[tuple[str, str]]:
        """The headers that say who we are. A credential that is about to expire is renewed first."""
        with self._lock:
            try:
                if not self._credential.is_current:
                    self._credential = self.get_credential()
            except (OSError, ValueError) as error:
                raise NoClusterError(f"cannot renew the user's credentials: {error}") from None
        if authorization := self._credential.authorization:
            return [("Authorization", authorization), *self.impersonation]
        return list(self.impersonation)


class _SharedContext(ssl.SSLContext):
    """A client's TLS context that one thread may change while another connects.

    OpenSSL copies the settings into each new connection, and copies freed memory if one is replaced just then (CPython
    issue 141012). urllib3 replaces the ALPN protocols at each connection, and an exec plugin renews the certificate.
    """

    def __init__(self, _protocol: int) -> None:
        self._lock = threading.Lock()

    def set_alpn_protocols(self, alpn_protocols: Iterable[str]) -> None:
        with self._lock:
            super().set_alpn_protocols(alpn_protocols)

    def load_cert_chain(self, *args: Any, **options: Any) -> None:
        with self._lock:
            super().load_cert_chain(*args, **options)

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        with self._lock:
            return super().wrap_bio(*args, **options)

    def wrap_socket(self, *args: Any, **options: Any) -> ssl.SSLSocket:
        options["do_handshake_on_connect"] = False
        with self._lock:
            connection = super().wrap_socket(*args, **options)
        try:
            connection.do_handshake()  # Not under the lock, as it waits for the server.
        except OSError:
            connection.close()
            raise
        return connection


def tls_context(ca_file: str | None, verify: bool = True) -> ssl.SSLContext:
    """A TLS context that trusts the CA, or the system's roots if there is none.

    It lacks VERIFY_X509_STRICT, which rejects the CA of older EKS and GKE clusters for having no key identifiers. The
    chain and the name are verified all the same.
    """
    context = _SharedContext(ssl.PROTOCOL_TLS_CLIENT)
    context.hostname_checks_common_name = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    elif ca_file:
        context.load_verify_locations(ca_file)
    else:
        context.load_default_certs()
    return context


def connection_pool(access: Access) -> urllib3.PoolManager:
    options: dict[str, Any] = {
        "maxsize": MOST_CONNECTIONS,
        "socket_options": _SOCKET_OPTIONS,
        "ssl_context": access.tls,
        "cert_reqs": access.tls.verify_mode,
        "server_hostname": access.tls_server_name,
    }
    try:
        proxy_url = access.proxy_url or proxy_from_environment(access.server)
        return _proxied_pool(proxy_url, options) if proxy_url else urllib3.PoolManager(**options)
    except ValueError as error:
        raise NoClusterError(f"cannot set up a connection to {access.server}: {error}") from None


def proxy_from_environment(server: str) -> str | None:
    """The proxy that the environment names for the server, or None.

    Like kubectl, this ignores ALL_PROXY, and never sends loopback through a proxy.
    """
    proxies, address = urllib.request.getproxies_environment(), urlsplit(server)
    proxy_url = proxies.get(address.scheme)
    no_proxy = ["127.0.0.0/8", "::1", *proxies.get("no", "").lower().split(",")]
    if not proxy_url or address.hostname in (None, "localhost"):
        return None
    if any(_is_exempted_by(entry.strip(), server) for entry in no_proxy):
        return None
    return proxy_url if "://" in proxy_url else f"http://{proxy_url}"


def _is_exempted_by(entry: str, server: str) -> bool:
    """Whether an entry of NO_PROXY covers the server. It is `*`, a network, or a domain with or without a port."""
    address = urlsplit(server)
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(address.hostname or "") in ipaddress.ip_network(entry, strict=False)
    domain = entry.lstrip(".")
    names = (address.hostname, address.netloc.lower())
    return entry == "*" or (bool(entry) and any(f".{name}".endswith(f".{domain}") for name in names))


def _proxied_pool(proxy_url: str, options: dict[str, Any]) -> urllib3.PoolManager:
    proxy = urlsplit(proxy_url)
    if proxy.netloc and "@" in proxy.path + proxy.query + proxy.fragment:  # urllib3 would quote it as a port.
        raise ValueError("the proxy's user or password has a /, ? or # that is not percent-encoded")
    address = proxy.netloc.rpartition("@")[2]  # Without the password, which must not reach a message.
    user, password = unquote(proxy.username or ""), unquote(proxy.password or "")
    if proxy.scheme in ("socks5", "socks5h"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # With kubectl it is always the proxy that looks the server's name up.
        return SOCKSProxyManager(f"socks5h://{address}", user or None, password or None, **options)
    if proxy.scheme not in ("http", "https"):
        raise ValueError(f"the proxy's scheme is {proxy.scheme!r}, and not http, https or socks5")
    headers = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}") if user else None
    return urllib3.ProxyManager(
        f"{proxy.scheme}://{address}", proxy_headers=headers, proxy_ssl_context=options["ssl_context"], **options
    )
