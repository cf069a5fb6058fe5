"""The slot keys of a ResourceQuota or a ProjectQuota."""

import msgspec

from nodeagent.base import names
from nodeagent.base.dns import is_dns_name
from nodeagent.base.keys import IN_TREE_SUFFIXES, VOLUMES_PREFIX, volume_keys
from nodeagent.base.objects import Json, annotations_of, dig
from nodeagent.base.schema import ApiObject, Fields, reader_of

SLOT_PREFIX = names.QUOTA_PREFIX + VOLUMES_PREFIX


def hard_of(quota: Json | None) -> dict[str, str]:
    return dig(quota, "spec", "hard") or {}


def used_of(quota: Json | None) -> dict[str, str]:
    return dig(quota, "status", "used") or {}


def slot_keys(quota: Json | None) -> list[str]:
    return sorted(key for key in hard_of(quota) if key.startswith(SLOT_PREFIX))


def short_key(key: str) -> str:
    return key.removeprefix(names.QUOTA_PREFIX)


def mode_of(quota: Json | None) -> str:
    return annotations_of(quota).get(names.MODE_ANNOTATION, "").strip().lower()


def only_warns(quota: Json | None) -> bool:
    return mode_of(quota) == names.WARN


class _QuotaSpec(Fields):
    hard: dict[str, str] = msgspec.field(default_factory=dict)


class _QuotaStatus(Fields):
    used: dict[str, str] = msgspec.field(default_factory=dict)


class QuotaObject(ApiObject):
    spec: _QuotaSpec = _QuotaSpec()
    status: _QuotaStatus = _QuotaStatus()


@reader_of(QuotaObject)
def read_slot_quota(quota: QuotaObject) -> bool | None:
    """Whether the ResourceQuota only warns. None where it has no slot key."""
    plain = msgspec.to_builtins(quota)
    return only_warns(plain) if slot_keys(plain) else None


def slip_in(key: str) -> str | None:
    """What is wrong with a key that was meant for slots, and is not one of ours."""
    if key.startswith(SLOT_PREFIX):
        return None
    if VOLUMES_PREFIX in key:
        return f"{key} limits nothing; write {SLOT_PREFIX}{key.partition(VOLUMES_PREFIX)[2]}"
    if not key.startswith(names.QUOTA_PREFIX):
        return None
    rest = short_key(key)
    driver = rest.rpartition("csi-")[2] if "-csi-" in f"-{rest}" else rest
    if rest in IN_TREE_SUFFIXES.values():
        return f"{key} limits nothing; write {SLOT_PREFIX}{rest}"
    meant = volume_keys(driver)[0] if "." in driver and is_dns_name(driver) else f"{VOLUMES_PREFIX}csi-DRIVER"
    return f"{key} limits nothing; write {names.QUOTA_PREFIX}{meant}"
