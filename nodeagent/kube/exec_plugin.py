"""The policy in kubectl's preferences file, kuberc, on which exec plugins may run. It is read as kubectl reads it."""

import errno
import logging
import os
import re
import shutil
from pathlib import Path
from typing import Any

import msgspec
import yaml

log = logging.getLogger(__name__)

ALLOW_ALL, DENY_ALL, ALLOWLIST = "AllowAll", "DenyAll", "Allowlist"
_ALPHA, _BETA = "kubectl.config.k8s.io/v1alpha1", "kubectl.config.k8s.io/v1beta1"
_SEPARATOR = re.compile(rb"^---[ \t\r]*(?:#.*)?$", re.MULTILINE)
_COMMON_FIELDS = {"apiVersion", "kind", "aliases"}
_FIELDS = {
    _ALPHA: {*_COMMON_FIELDS, "overrides"},
    _BETA: {*_COMMON_FIELDS, "defaults", "credentialPluginPolicy", "credentialPluginAllowlist"},
}


class _Entry(msgspec.Struct):
    command: str | None = None
    name: str | None = None  # What `command` was called before kubectl 1.36.

    def __post_init__(self) -> None:
        if self.command and self.name and self.command != self.name:
            raise ValueError("an entry has both a command and another name")


class _Preference(msgspec.Struct, rename="camel"):
    credential_plugin_policy: str | None = None
    credential_plugin_allowlist: list[_Entry] | None = None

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


def permitted_command(command: str) -> str:
    """What to run for a kubeconfig's exec plugin. Raises ValueError where kuberc does not let the plugin run."""
    named = os.environ.get("KUBERC", "")
    if named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false":
        return command
    path = Path(named or os.path.expanduser("~/.kube/kuberc"))
    preference = _load(path, is_named=bool(named))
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


def _load(path: Path, is_named: bool) -> _Preference:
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
            return _decode(yaml.safe_load(text), path)
        except yaml.YAMLError as error:
            errors.append(f"not valid YAML: {getattr(error, 'problem', 'it is not text')}")
        except (ValueError, msgspec.ValidationError) as error:
            errors.append(str(error))
    if errors:
        raise ValueError("; ".join(errors))
    return _Preference()


def _decode(document: Any, path: Path) -> _Preference:
    is_preference = isinstance(document, dict) and document.get("kind") == "Preference"
    if not is_preference or document.get("apiVersion") not in (_ALPHA, _BETA):
        raise ValueError(f"not a Preference of {_BETA}")
    known = _FIELDS[document["apiVersion"]]
    if unknown := sorted(map(str, document.keys() - known)):
        log.warning("Ignoring unknown fields in the kuberc %s, as kubectl does: %s", path, ", ".join(unknown))
    return msgspec.convert({field: document[field] for field in document.keys() & known}, _Preference)
