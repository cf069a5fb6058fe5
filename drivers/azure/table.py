"""The most data disks that a VM of each size takes."""

import functools
import re
from pathlib import Path

import yaml

TABLE = Path(__file__).with_name("vm-sizes.yaml")
# A size with constrained vCPUs, such as Standard_E8-4s_v5, takes as many disks as Standard_E8s_v5.
_SIZE = re.compile(r"standard_(?P<family>[a-z]+)(?P<number>\d+)(?:-\d+)?(?P<rest>.*)")


@functools.lru_cache(maxsize=1)  # An agent keeps its own size's figure, and not the table.
def most_data_disks(vm_size: str) -> int | None:
    """None for a size that is not in the table."""
    size = _SIZE.fullmatch(vm_size.lower())
    if size is None:
        return None
    series = f"{size['family']}#{size['rest']}"
    groups = yaml.load(TABLE.read_bytes(), Loader=yaml.CSafeLoader)
    disks: dict[int, int] = next((group["disks"] for group in groups if series in group["series"]), {})
    return disks.get(int(size["number"]))
