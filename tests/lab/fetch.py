"""`fetch.py PREFIX SPEC...` installs conda-forge packages. It is a process of its own, as rattler leaves threads."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def fetch(prefix, specs):
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # Those threads can crash an interpreter that is shutting down.
