"""Finds the cluster and the credentials as kubectl does: through the client library, but for where that differs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from nodeagent.base.client_library import kubernetes
from nodeagent.base.objects import Json, dig
from nodeagent.kube import oidc
from nodeagent.kube.errors import ClusterError

_library = kubernetes.config.kube_config
_MALFORMED = (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError)
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class NoClusterError(ClusterError):
    """There is no usable kubeconfig, or its credentials fail."""


@dataclass(frozen=True)
class Access:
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
        from nodeagent.kube.kuberc import permitted_command  # Not at the top: an agent runs no plugin.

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
