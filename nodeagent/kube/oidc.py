"""The `oidc` auth provider of a kubeconfig: renews an expired token, and writes it back as kubectl does.

The client library would trust any certificate of an issuer that has no CA in the kubeconfig.
"""

import base64
import contextlib
import http.client
import json
import ssl
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlencode, urlsplit

import yaml

from nodeagent.base.objects import Json

RENEW_EARLY_SECONDS = 10
ISSUER_TIMEOUT = 20
LOCK_TIMEOUT = 10
_TEXT = "tag:yaml.org,2002:str"


def id_token(config: Mapping[str, str], path: Path, user: str) -> str:
    """A token that has not expired. `config` is the provider's, of that user in that file.

    An issuer may accept each refresh token only once. So it is spent only when its successor can be stored.
    """
    if _is_current(config):
        return config["id-token"]
    with _locked(path), path.open("r+b") as file:
        document: Any = yaml.compose(file, yaml.SafeLoader)
        stored = _config_of(document, user)
        latest: dict[str, str] = {name: given.value for name, given in _fields(stored).items() if given.tag == _TEXT}
        if _is_current(latest):  # Another command has renewed it meanwhile.
            return latest["id-token"]
        tokens = _renew(latest)
        _set_fields(stored, tokens)
        text = yaml.serialize(document, width=sys.maxsize, allow_unicode=True)
        file.seek(0)  # In place, which keeps the file's owner, mode and links.
        file.write(text.encode())
        file.truncate()
    if "id-token" not in tokens:
        raise ValueError("the oidc issuer gave no id_token")
    return tokens["id-token"]


def _is_current(config: Mapping[str, str]) -> bool:
    if not config.get("id-token"):
        return False
    try:
        _, claims, _ = config["id-token"].split(".")
        expires = json.loads(base64.urlsafe_b64decode(claims + "==")).get("exp")
        return expires is None or time.time() + RENEW_EARLY_SECONDS < float(expires)
    except (AttributeError, TypeError, ValueError):
        raise ValueError("the oidc id-token is not a JWT") from None


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Holds the lock that kubectl takes to change the file."""
    lock, deadline = path.with_name(f"{path.name}.lock"), time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            lock.touch(0o600, exist_ok=False)
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise ValueError(f"cannot renew the oidc token while {lock} exists. Remove it if it is stale") from None
            time.sleep(0.05)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


def _config_of(document: yaml.MappingNode, user: str) -> yaml.MappingNode:
    """The YAML node of the user's auth provider's config.

    The file is edited as YAML nodes, so that every other value is written back as it was typed.
    """
    for entry in _fields(document)["users"].value:
        if _fields(entry)["name"].value == user:
            provider = _fields(_fields(entry)["user"])["auth-provider"]
            config: yaml.MappingNode = _fields(provider)["config"]
            return config
    raise ValueError(f"the user {user} has gone")


def _fields(mapping: yaml.MappingNode) -> dict[str, Any]:
    """The mapping's fields, by name. What a `<<` merges in becomes the mapping's own."""
    yaml.SafeLoader("").flatten_mapping(mapping)
    return {key.value: given for key, given in mapping.value}


def _set_fields(mapping: yaml.MappingNode, texts: Mapping[str, str]) -> None:
    style = '"' if mapping.flow_style else None  # JSON stays JSON.
    mapping.value = [(key, given) for key, given in mapping.value if key.value not in texts]
    for name, text in texts.items():
        mapping.value.append((yaml.ScalarNode(_TEXT, name, style=style), yaml.ScalarNode(_TEXT, text, style=style)))


def _renew(config: Mapping[str, str]) -> dict[str, str]:
    """The new tokens, under their names in a kubeconfig."""
    for field in ("refresh-token", "idp-issuer-url", "client-id"):
        if not config.get(field):
            raise ValueError(f"the oidc token has expired, and there is no {field} to renew it with")
    issuer = config["idp-issuer-url"].rstrip("/")
    try:
        opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=_tls_context(config)), _OnlyHttps)
        discovered = _ask(opener, urllib.request.Request(f"{issuer}/.well-known/openid-configuration"))
        if not isinstance(discovered.get("token_endpoint"), str):
            raise ValueError("it names no token_endpoint")
        granted = _grant(opener, discovered["token_endpoint"], config)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ValueError(f"cannot renew the oidc token at {issuer}: {getattr(error, 'reason', error)}") from None
    tokens = {"id-token": granted.get("id_token"), "refresh-token": granted.get("refresh_token")}
    return {name: token for name, token in tokens.items() if token and isinstance(token, str)}


def _tls_context(config: Mapping[str, str]) -> ssl.SSLContext:
    """The TLS context for the issuer. With no CA of the issuer's own, it trusts the system's."""
    data = base64.b64decode(config.get("idp-certificate-authority-data", "")).decode()
    context = ssl.create_default_context(cafile=config.get("idp-certificate-authority") or None, cadata=data or None)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As for the API server.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


class _OnlyHttps(urllib.request.BaseHandler):
    """Rejects a request that is not https. It also sees where a redirect leads."""

    handler_order = 0

    def default_open(self, request: urllib.request.Request) -> None:
        if urlsplit(request.full_url).scheme != "https":
            raise ValueError(f"{request.full_url} is not https")


class _IssuerError(ValueError):
    def __init__(self, reply: urllib.error.HTTPError) -> None:
        code = ""
        with contextlib.suppress(KeyError, TypeError, ValueError):
            code = json.load(reply)["error"]  # Not its description, which may quote the token.
        super().__init__(f"it answered {reply.code} {code}".strip())
        self.status = reply.code


def _grant(opener: urllib.request.OpenerDirector, endpoint: str, config: Mapping[str, str]) -> Json:
    """Trades the refresh token for new tokens.

    An issuer takes the client's name and secret either in a header or in the form. Like kubectl, this tries both.
    """
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"], "client_id": config["client-id"]}
    if secret := config.get("client-secret"):
        request = urllib.request.Request(endpoint, urlencode(form).encode())
        credentials = f"{quote_plus(config['client-id'])}:{quote_plus(secret)}"
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(credentials.encode()).decode()}")
        try:
            return _ask(opener, request)
        except _IssuerError as error:
            if error.status >= 500:
                raise
        form["client_secret"] = secret
    return _ask(opener, urllib.request.Request(endpoint, urlencode(form).encode()))


def _ask(opener: urllib.request.OpenerDirector, request: urllib.request.Request) -> Json:
    try:
        with opener.open(request, timeout=ISSUER_TIMEOUT) as reply:
            document = json.load(reply)
    except urllib.error.HTTPError as reply:
        with reply:
            raise _IssuerError(reply) from None
    if not isinstance(document, dict):
        raise ValueError("its answer is no JSON object")
    return document
