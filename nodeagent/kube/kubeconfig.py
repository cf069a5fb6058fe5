"""Finds the cluster and the credentials as kubectl does, and opens the connections to it."""

import ipaddress
import os
import socket
import ssl
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import urllib3
import yaml

from nodeagent.base.client_library import kubernetes
from nodeagent.base.objects import Json, dig
from nodeagent.base.records import Record
from nodeagent.kube import oidc
from nodeagent.kube.errors import ClusterError

_library = kubernetes.config.kube_config
_MALFORMED = (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError)
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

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


class NoClusterError(ClusterError):
    """There is no usable kubeconfig, or its credentials fail."""


class Access(Record):
    """Where the API server is, and who we are to it."""

    config: Any  # The library's Configuration.
    proxy_url: str | None = None  # From the kubeconfig, and not from the environment.
    impersonation: tuple[tuple[str, str], ...] = ()
    namespace: str = "default"

    def headers(self) -> list[tuple[str, str]]:
        """The headers that say who we are. A token that is about to expire is renewed first."""
        try:
            bearer = self.config.auth_settings().get("BearerToken")
        except (kubernetes.config.ConfigException, OSError, ValueError) as error:
            raise NoClusterError(f"cannot renew the user's credentials: {error}") from None
        if bearer:
            return [("Authorization", bearer["value"].strip()), *self.impersonation]
        return list(self.impersonation)


def find_access(kubeconfig: str | None, context: str | None) -> Access:
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    config = kubernetes.client.Configuration()
    try:
        if merged := _merge(paths):
            loader = _Loader(merged, context)
            loader.load_and_set(config)
            return Access(config, loader.proxy_url, loader.impersonation, loader.namespace)
        if kubeconfig or context:
            raise ValueError("it is missing or empty")
    except (*_MALFORMED, kubernetes.config.ConfigException, OSError) as error:
        raise NoClusterError(f"cannot use the kubeconfig {paths}: {error}") from None
    try:
        kubernetes.config.load_incluster_config(config)
    except (kubernetes.config.ConfigException, OSError) as error:
        raise NoClusterError(f"there is no kubeconfig at {paths}, and this is not a pod: {error}") from None
    return Access(config, namespace=os.environ.get("POD_NAMESPACE") or _own_namespace())


def _own_namespace() -> str:
    path = Path(kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")
    return path.read_text().strip() if path.exists() else "default"


def _merge(paths: str) -> Json:
    """Merges the kubeconfig files. The first file to name a thing wins, and an empty file is passed over.

    The library lets the last current context win, and puts a user's secrets into its error messages.
    """
    merged: Json = {}
    for path in (Path(name).expanduser() for name in paths.split(os.pathsep) if name):
        if not path.exists():
            continue
        with path.open("rb") as file:
            document = yaml.safe_load(file) or {}
        if document.get("current-context"):
            merged.setdefault("current-context", document["current-context"])
        for kind in ("cluster", "context", "user"):
            for entry in document.get(f"{kind}s") or ():
                entries = merged.setdefault(f"{kind}s", [])
                if all(known["name"] != entry["name"] for known in entries):
                    fields = _resolved(entry.get(kind) or {}, path.absolute().parent)
                    entries.append({"name": entry["name"], kind: fields, "file": path.absolute()})
    return merged


def _resolved(fields: Json, folder: Path) -> Json:
    """A kubeconfig entry without its empty fields, and with each path taken from the folder of its own file."""
    resolved = {name: given for name, given in fields.items() if given not in (None, "")}
    resolved |= {name: str(folder / resolved[name]) for name in _PATH_FIELDS if name in resolved}
    if os.sep in (command := dig(resolved, "exec", "command") or ""):
        resolved["exec"] = resolved["exec"] | {"command": str(folder / command)}
    return resolved


class _Loader(_library.KubeConfigLoader):  # type: ignore[misc,name-defined]
    @property
    def proxy_url(self) -> str | None:
        return self._cluster.safe_get("proxy-url") or None

    @property
    def namespace(self) -> str:
        return self.current_context["context"].get("namespace") or "default"

    @property
    def impersonation(self) -> tuple[tuple[str, str], ...]:
        user: Json = self._user.value if self._user else {}
        headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
        headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
        for key, texts in (user.get("as-user-extra") or {}).items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", text) for text in texts]
        return tuple((name, str(text)) for name, text in headers if text)

    def _load_oid_token(self, provider: Any) -> bool:
        user = self._config["users"].get_with_name(self.current_context["context"]["user"]).value
        self.token = f"Bearer {oidc.id_token(provider.value.get('config') or {}, user['file'], str(user['name']))}"
        return True

    def _load_gcp_token(self, provider: Any) -> bool:
        """The library would run the provider's `cmd-path`, whatever kuberc says."""
        raise ValueError("kubectl has dropped the gcp auth provider. Use the exec plugin gke-gcloud-auth-plugin")

    def _has_certificate(self) -> bool:
        """Whether the kubeconfig gives the user a certificate with its key. kubectl then runs no plugin."""
        fields = self._user.value
        return all(name in fields or f"{name}-data" in fields for name in ("client-certificate", "client-key"))

    def _load_from_exec_plugin(self) -> bool:
        """Gets the user's credentials from an exec plugin, and raises ValueError where it fails or may not run.

        The library only logs a plugin's failure, and goes on as anonymous.
        """
        if not self._user.safe_get("exec") or self._has_certificate():
            return False
        from nodeagent.kube.exec_plugin import permitted_command  # Not at the top: an agent runs no plugin.

        plugin = self._user["exec"]
        try:
            provider = _library.ExecProvider(plugin, None, self._cluster)
            provider.args[0] = permitted_command(provider.args[0])
            status = provider.run()
        except (kubernetes.config.ConfigException, OSError) as error:
            hint = plugin.safe_get("installHint") if isinstance(error, FileNotFoundError) else None
            raise ValueError(f"the exec plugin failed: {error} {hint or ''}".strip()) from None
        except AttributeError:  # On a terminal the library lets the plugin's error through, and then fails to quote it.
            raise ValueError("the exec plugin failed") from None

        has_certificate = status.get("clientCertificateData") and status.get("clientKeyData")
        if not has_certificate and not status.get("token"):
            raise ValueError("the exec plugin gave neither a token nor a certificate with its key")
        if has_certificate:
            self.cert_file, self.key_file = (
                _library.FileOrData(status, None, field, base64_file_content=False).as_file()
                for field in ("clientCertificateData", "clientKeyData")
            )
        if status.get("token"):
            self.token = f"Bearer {status['token']}"
        if status.get("expirationTimestamp"):
            self.expiry = _library.parse_rfc3339(status["expirationTimestamp"])
        return True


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
