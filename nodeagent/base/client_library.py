"""The `kubernetes` package, imported without what we do not use. An agent runs on every node, and its memory counts."""

import importlib
import sys
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """Stands in for a module while the package is imported, and imports the real one at its first use."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # The import system's own questions.
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


def _api_client(*arguments: Any, **options: Any) -> Any:
    """What the package's kubeconfig loader gets in place of the typed client. Only a third party's driver calls it."""
    return kubernetes.client.ApiClient(*arguments, **options)


def _import_kubernetes() -> Any:
    unused_parts = (f"kubernetes.{part}" for part in ("dynamic", "informer", "leaderelection", "stream", "watch"))
    # The last three serve only to renew an `oidc` token, which kube/oidc.py does instead.
    deferred = (*unused_parts, "kubernetes.client.api_client", "oauthlib", "oauthlib.oauth2", "requests_oauthlib")
    stand_ins: dict[str, Any] = {name: _Deferred(name) for name in deferred}
    stand_ins["requests_oauthlib"].OAuth2Session = None
    stand_ins["kubernetes.client.api_client"].ApiClient = _api_client
    stand_ins["google.auth"] = None  # It serves only the `gcp` auth provider, which kubectl dropped in 1.26.

    stand_ins = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        package = importlib.import_module("kubernetes")
        vars(package.client).pop("ApiClient", None)  # It then loads the real class when it is next asked for.
        return package
    finally:
        for name in stand_ins:
            del sys.modules[name]


kubernetes = _import_kubernetes()
