"""Output compared with a file. UPDATE_GOLDEN=1 rewrites the files."""

import os

from tests.lab import REPOSITORY


def assert_golden(name, text):
    path = REPOSITORY / "tests/golden" / name
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()
