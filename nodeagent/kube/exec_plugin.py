"""Runs a kubeconfig's exec plugin as kubectl does, if kuberc, kubectl's preferences file, allows it."""

import base64
import errno
import logging
import math
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import msgspec
import yaml

from nodeagent.base.objects import Json, parse_timestamp
from nodeagent.base.records import Record
from nodeagent.kube.connection import Credential

log = logging.getLogger(__name__)

_CLUSTER_INFO_FIELDS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)

ALLOW_ALL, DENY_ALL, ALLOWLIST = "AllowAll", "DenyAll", "Allowlist"
_ALPHA, _BETA = "kubectl.config.k8s.io/v1alpha1", "kubectl.config.k8s.io/v1beta1"
_SEPARATOR = re.compile(rb"^---[ \t\r]*(?:#.*)?$", re.MULTILINE)
_COMMON_FIELDS = {"apiVersion", "kind", "aliases"}
_FIELDS = {
    _ALPHA: {*_COMMON_FIELDS, "overrides"},
    _BETA: {*_COMMON_FIELDS, "defaults", "credentialPluginPolicy", "credentialPluginAllowlist"},
}


class _Plugin(Record):
    """The `exec` entry of a kubeconfig's user."""

    api_version: str
    command: str
    args: list[str] | None = None
    env: list[dict[str, str]] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None
    interactive_mode: Literal["Never", "IfAvailable", "Always"] | None = None


class _Status(Record):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: str | None = None


class _ExecCredential(Record):
    """What a plugin prints."""

    api_version: str
    status: _Status


def run_plugin(entry: Json, cluster: Json, tls: ssl.SSLContext) -> Credential:
    """Returns the plugin's token, and loads its certificate into `tls`. Raises ValueError if it fails or is denied."""
    plugin = msgspec.convert(entry, _Plugin)
    try:
        reply = msgspec.json.decode(_output_of(plugin, cluster), type=_ExecCredential)
    except msgspec.DecodeError as error:
        raise ValueError(f"failed to decode the exec plugin's output: {error}") from None
    if reply.api_version != plugin.api_version:
        raise ValueError(f"the exec plugin returned {reply.api_version}, and not {plugin.api_version}")

    status = reply.status
    if status.client_certificate_data and status.client_key_data:
        with tempfile.NamedTemporaryFile("w") as file:  # ssl reads a key only from a file.
            print(status.client_certificate_data, status.client_key_data, sep="\n", file=file, flush=True)
            tls.load_cert_chain(file.name)
    elif not status.token:
        raise ValueError("the exec plugin gave neither a token nor a certificate with its key")
    expires = parse_timestamp(status.expiration_timestamp) if status.expiration_timestamp else math.inf
    return Credential(f"Bearer {status.token.strip()}" if status.token else "", expires)


def _output_of(plugin: _Plugin, cluster: Json) -> bytes:
    """Runs the plugin and returns its standard output. Its prompts and errors go to our standard error."""
    is_interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not is_interactive:
        raise ValueError("the exec plugin has the interactiveMode Always, but standard input is not a terminal")
    spec: Json = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    env = os.environ | {variable["name"]: variable.get("value", "") for variable in plugin.env or ()}
    env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()

    try:
        command = [_permitted_command(plugin.command), *(plugin.args or ())]
        stdin = None if is_interactive else subprocess.DEVNULL
        done = subprocess.run(command, env=env, stdin=stdin, stdout=subprocess.PIPE)
    except OSError as error:
        hint = plugin.install_hint if isinstance(error, FileNotFoundError) else None
        raise ValueError(f"the exec plugin failed: {error} {hint or ''}".strip()) from None
    if done.returncode:
        raise ValueError(f"the exec plugin failed: {plugin.command} ended with the exit status {done.returncode}")
    return done.stdout


def _cluster_info(cluster: Json) -> Json:
    """The cluster, as a plugin with `provideClusterInfo` gets it."""
    info = {field: cluster[field] for field in _CLUSTER_INFO_FIELDS if cluster.get(field)}
    if ca_file := cluster.get("certificate-authority"):
        info.setdefault("certificate-authority-data", base64.b64encode(Path(ca_file).read_bytes()).decode())
    extensions = {extension["name"]: extension["extension"] for extension in cluster.get("extensions") or ()}
    return info | {"config": extensions.get("client.authentication.k8s.io/exec")}


class _AllowlistEntry(Record):
    command: str | None = None
    name: str | None = None  # What `command` was called before kubectl 1.36.

    def __post_init__(self) -> None:
        if self.command and self.name and self.command != self.name:
            raise ValueError("an entry has both a command and another name")


class _Preference(Record):
    """The policy in kuberc on which exec plugins may run."""

    credential_plugin_policy: str | None = None
    credential_plugin_allowlist: list[_AllowlistEntry] | None = None

    @property
    def policy(self) -> str:
        return self.credential_plugin_policy or ALLOW_ALL

    @property
    def allowed(self) -> list[str]:
        return [entry.command or entry.name or "" for entry in self.credential_plugin_allowlist or ()]

    def mistake(self) -> str | None:
        if self.policy not in (ALLOW_ALL, DENY_ALL, ALLOWLIST):
            return f"credentialPluginPolicy is {self.policy!r}, and not {ALLOW_ALL}, {DENY_ALL} or {ALLOWLIST}"
        if self.policy != ALLOWLIST and self.credential_plugin_allowlist is not None:
            return f"credentialPluginAllowlist is set, but credentialPluginPolicy is {self.policy}"
        if self.policy == ALLOWLIST and not self.allowed:
            return f"credentialPluginPolicy is {ALLOWLIST}, but credentialPluginAllowlist is missing or empty"
        for command in self.allowed:
            if not command:
                return "an entry of credentialPluginAllowlist has no command"
            if command != os.path.normpath(command):
                return f"credentialPluginAllowlist has {command!r}, which must be {os.path.normpath(command)!r}"
        return None


def _permitted_command(command: str) -> str:
    """What to run for a kubeconfig's exec plugin. Raises ValueError where kuberc does not let the plugin run."""
    named = os.environ.get("KUBERC", "")
    if named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false":
        return command
    path = Path(named or os.path.expanduser("~/.kube/kuberc"))
    preference = _read_kuberc(path, is_named=bool(named))
    if mistake := preference.mistake():
        raise ValueError(f"the kuberc {path} is invalid: {mistake}")
    if preference.policy == ALLOW_ALL:
        return command
    refusal = f"the kuberc {path} does not allow the exec plugin {command}"
    if preference.policy == DENY_ALL:
        raise ValueError(f"{refusal}: credentialPluginPolicy is {DENY_ALL}")

    # The program that was checked is the one to run: the kubeconfig may give the plugin another PATH.
    program = _find(os.path.normpath(command))
    if program not in map(_find_if_there, preference.allowed):
        raise ValueError(f"{refusal}: {program} is not in credentialPluginAllowlist")
    return program


def _find(command: str) -> str:
    if program := _find_if_there(command):
        return program
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), command)


def _find_if_there(command: str) -> str | None:
    """The program's absolute path. Like kubectl, this follows no link, and finds nothing by a relative PATH."""
    program = shutil.which(command)
    return os.path.normpath(program) if program and os.path.isabs(program) else None


def _read_kuberc(path: Path, is_named: bool) -> _Preference:
    """The file's preferences. A file that cannot be read is an error only where KUBERC names it."""
    try:
        return _first_preference(path)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        if is_named:
            raise ValueError(f"cannot read the kuberc {path}, which KUBERC names: {cause}") from None
        if not isinstance(error, FileNotFoundError):
            log.warning("Ignoring the kuberc %s, as kubectl does: %s", path, cause)
        return _Preference()


def _first_preference(path: Path) -> _Preference:
    """The first document that is a Preference of a known version. A file may have one for each release of kubectl."""
    errors = []
    for text in filter(bytes.strip, _SEPARATOR.split(path.read_bytes())):
        try:
            return _decode_preference(yaml.safe_load(text), path)
        except yaml.YAMLError as error:
            errors.append(f"not valid YAML: {getattr(error, 'problem', 'it is not text')}")
        except ValueError as error:
            errors.append(str(error))
    if errors:
        raise ValueError("; ".join(errors))
    return _Preference()


def _decode_preference(document: Any, path: Path) -> _Preference:
    is_preference = isinstance(document, dict) and document.get("kind") == "Preference"
    if not is_preference or document.get("apiVersion") not in (_ALPHA, _BETA):
        raise ValueError(f"not a Preference of {_BETA}")
    known = _FIELDS[document["apiVersion"]]
    if unknown := sorted(map(str, document.keys() - known)):
        log.warning("Ignoring unknown fields in the kuberc %s, as kubectl does: %s", path, ", ".join(unknown))
    return msgspec.convert({field: document[field] for field in document.keys() & known}, _Preference)
