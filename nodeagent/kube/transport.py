"""Connections to the API server: TLS and proxies, as kubectl treats them."""

import ipaddress
import socket
import ssl
import urllib.request
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3

from nodeagent.kube.kubeconfig import Access, NoClusterError

MOST_CONNECTIONS = 32
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *[
        (socket.IPPROTO_TCP, getattr(socket, option), amount)
        for option, amount in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3))
        if hasattr(socket, option)  # The kubectl plugin also runs on laptops.
    ],
]


def connection_pool(access: Access) -> urllib3.PoolManager:
    config = access.config
    options: dict[str, Any] = {"maxsize": MOST_CONNECTIONS, "socket_options": _SOCKET_OPTIONS}
    try:
        context = _tls_context(config)
        options |= {"ssl_context": context, "cert_reqs": context.verify_mode, "server_hostname": config.tls_server_name}
        proxy_url = access.proxy_url or proxy_from_environment(config.host)
        return _proxied_pool(proxy_url, options) if proxy_url else urllib3.PoolManager(**options)
    except (OSError, ValueError) as error:
        raise NoClusterError(f"cannot set up a connection to {config.host}: {error}") from None


def _tls_context(config: Any) -> ssl.SSLContext:
    context = urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if config.verify_ssl else ssl.CERT_NONE)
    # Strictness, the default from Python 3.13 on, rejects the CA of older EKS and GKE clusters for lacking key
    # identifiers. The chain and the name are verified all the same.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not config.verify_ssl:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    elif config.ssl_ca_cert:
        context.load_verify_locations(config.ssl_ca_cert)
    else:
        context.load_default_certs()
    if config.cert_file:
        context.load_cert_chain(config.cert_file, config.key_file)
    return context


def proxy_from_environment(server: str) -> str | None:
    """The proxy that the environment names for the server, or None.

    Like kubectl, this ignores ALL_PROXY, and never sends loopback through a proxy.
    """
    proxies, address = urllib.request.getproxies_environment(), urlsplit(server)
    proxy_url = proxies.get(address.scheme)
    if not proxy_url or _is_loopback(address.hostname or ""):
        return None
    from kubernetes.client.rest import should_bypass_proxies  # Not at the top: few agents have a proxy.

    if should_bypass_proxies(server, proxies.get("no", "")):
        return None
    return proxy_url if "://" in proxy_url else f"http://{proxy_url}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _proxied_pool(proxy_url: str, options: dict[str, Any]) -> urllib3.PoolManager:
    proxy = urlsplit(proxy_url)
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
