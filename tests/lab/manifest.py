"""`make manifest`: renders the plain manifest from the chart."""

import yaml

from tests.lab import REPOSITORY, chart

PLAIN = REPOSITORY / "daemonset/plain"
HEADER = "# Rendered from the chart by `make manifest`. Do not edit.\n"


def rendered():
    files = {"volume-limits.yaml": chart.render({}, "--no-hooks", api_versions=[chart.GUARD_API])}
    files |= {f"holder-policy-{version}.yaml": chart.holder_policy(version) for version in ("v1", "v1beta1")}
    return {name: HEADER + yaml.safe_dump_all(items, sort_keys=False, width=120) for name, items in files.items()}


if __name__ == "__main__":
    for name, text in rendered().items():
        (PLAIN / name).write_text(text)
