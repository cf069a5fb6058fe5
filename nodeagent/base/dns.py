"""The DNS names that Kubernetes gives to objects and to CSI drivers."""

import re
from typing import Annotated

import pydantic

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", re.IGNORECASE | re.ASCII)


def is_dns_name(name: str, longest: int = 253) -> bool:
    return len(name) <= longest and bool(_DNS_NAME.fullmatch(name))


def check_driver_name(name: str) -> str:
    if not is_dns_name(name, longest=63):
        raise ValueError(f"{name[:80]!r} is not a valid CSI driver name")
    return name


DriverName = Annotated[str, pydantic.AfterValidator(check_driver_name)]
