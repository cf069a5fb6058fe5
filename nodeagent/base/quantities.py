"""Counts of volumes, and Kubernetes quantities."""

from decimal import Decimal
from typing import Annotated

import msgspec

MAX_COUNT = 999_999_999  # A pin has at most nine digits.
KUBELET_MAX_COUNT = 2**31 - 1  # The kubelet records any larger answer as this.
NO_LIMIT = -1  # Stands for a CSINode count that is unset, where 0 is a count of none.
Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT)]
Bytes = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

_ABSURD = Decimal(10) ** 25
_MULTIPLIERS = {
    **{suffix: Decimal(1000) ** -power for power, suffix in enumerate("mun", start=1)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("KMGTPE", start=1)},
    **{f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", start=1)},
    "k": Decimal(1000),
}


def quantity(text: object) -> Decimal:
    """Parses a Kubernetes quantity such as `1k`, `500m` or `10Ti`, or raises ValueError."""
    written = str(text)
    suffix = written[-2:] if written.endswith("i") else written[-1:]
    try:
        if suffix in _MULTIPLIERS:
            amount = Decimal(written.removesuffix(suffix)) * _MULTIPLIERS[suffix]
        else:
            amount = Decimal(written)
    except ArithmeticError:
        raise ValueError(f"{text!r} is not a quantity") from None
    if not amount.is_finite():
        raise ValueError(f"{text!r} is not a quantity")
    return amount


def bounded_quantity(text: object) -> Decimal:
    """For arithmetic, which overflows or never ends on an exponent of ten digits."""
    return max(-_ABSURD, min(quantity(text), _ABSURD))
