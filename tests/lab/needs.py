"""What some tests need of the machine."""

import os
import shutil

import pytest


def need(is_met, what):
    """Skips the test, except in CI, where everything must run."""
    if not is_met:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_program(name):
    need(shutil.which(name), f"the program {name}")
    return shutil.which(name)
