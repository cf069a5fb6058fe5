"""The `kubernetes` package, imported without google-auth.

It would load that, 10 MiB on every node, only for the `gcp` auth provider, which kubectl itself dropped in 1.26.
"""

import sys

_UNWANTED = "google.auth"

_is_hidden = sys.modules.setdefault(_UNWANTED, None) is None  # type: ignore[arg-type]
import kubernetes  # noqa: E402

if _is_hidden:
    del sys.modules[_UNWANTED]

__all__ = ["kubernetes"]
