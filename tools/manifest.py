"""`make manifest`: gives the chart the version in pyproject.toml, and renders the plain manifest from the chart."""

import re
import tomllib
from typing import Any

import yaml

from tests.lab import REPOSITORY, chart

PLAIN = REPOSITORY / "daemonset/plain"
HEADER = "# Rendered from the chart by `make manifest`. Do not edit.\n"
_NUMBER = "(?:0|[1-9][0-9]*)"
_VERSION = re.compile(rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER})(?:(a|b|rc|\.dev)({_NUMBER}))?")


def version() -> str:
    return tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]


def chart_version(version: str) -> str:
    """Returns the version as Helm demands it, which differs for a pre-release: 1.2.0rc1 is 1.2.0-rc.1."""
    match = _VERSION.fullmatch(version)
    if not match:
        raise SystemExit(
            f"The version {version} in pyproject.toml cannot name a wheel, a chart and an image alike."
            " Write it as 1.2.0, 1.2.0a1, 1.2.0b1, 1.2.0rc1 or 1.2.0.dev1."
        )
    release, stage, number = match.groups()
    return f"{release}-{stage.removeprefix('.')}.{number}" if stage else release


def as_text(items: list[dict[str, Any]]) -> str:
    return yaml.safe_dump_all(items, sort_keys=False, width=120)


def objects(values: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the objects of the plain manifest, without the namespace and the holder."""
    return chart.render(values, "--no-hooks", api_versions=[chart.GUARD_API])


def rendered() -> dict[str, str]:
    files = {"volume-limits.yaml": objects({})}
    files |= {f"holder-policy-{api}.yaml": chart.holder_policy(api) for api in ("v1", "v1beta1")}
    return {name: HEADER + as_text(items) for name, items in files.items()}


def main() -> None:
    path = chart.CHART / "Chart.yaml"
    text = path.read_text()
    for field, value in (("version", chart_version(version())), ("appVersion", version())):
        text = re.sub(rf"^{field}:.*", f"{field}: {value}", text, flags=re.MULTILINE)
    path.write_text(text)
    for name, text in rendered().items():
        (PLAIN / name).write_text(text)


if __name__ == "__main__":
    main()
