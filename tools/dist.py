"""`make release`: builds the wheel, the chart and the plain manifest into dist/, with their checksums."""

import argparse
import hashlib
import re
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

from tests.lab import REPOSITORY, chart
from tests.lab.process import run
from tools import manifest

DIST = REPOSITORY / "dist"
# A colon may only come before a registry's port: the tag is always the version.
_IMAGE_REPOSITORY = re.compile(r"([-.A-Za-z0-9]+(:[0-9]+)?/)?[a-z0-9][-_.a-z0-9]*(/[a-z0-9][-_.a-z0-9]*)*")


def build_wheel(folder: Path) -> None:
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", f"--outdir={folder}", REPOSITORY)


def package_chart(folder: Path, image_repository: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(chart.CHART, Path(scratch, "chart"))
        # As text, so that `helm show values` keeps the comments.
        line = f'  repository: "{image_repository}"'
        values = re.sub(r"^  repository:.*", line, (copy / "values.yaml").read_text(), count=1, flags=re.MULTILINE)
        (copy / "values.yaml").write_text(values)
        chart.helm("package", copy, f"--destination={folder}")


def write_manifests(folder: Path, image_repository: str) -> None:
    """Writes the manifest, and each holder beside it: kubectl fails on a kind that the cluster does not serve."""
    version = manifest.version()
    # The namespace comes first, because kubectl applies a file in order.
    namespace = yaml.safe_load((manifest.PLAIN / "namespace.yaml").read_text())
    items = [namespace, *manifest.objects({"image": {"repository": image_repository}})]
    (folder / f"volume-limits-{version}.yaml").write_text(manifest.as_text(items))
    for api in ("v1", "v1beta1"):
        holder = manifest.as_text(chart.holder_policy(api))
        (folder / f"volume-limits-{version}-holder-policy-{api}.yaml").write_text(holder)


def write_checksums(folder: Path) -> None:
    lines = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in sorted(folder.iterdir())]
    (folder / "SHA256SUMS").write_text("".join(lines))


def main() -> None:
    default = yaml.safe_load((chart.CHART / "values.yaml").read_text())["image"]["repository"]
    parser = argparse.ArgumentParser(prog="make release", description=__doc__)
    parser.add_argument("--image-repository", help="Where nodes pull the image from, without a tag.")
    image_repository = parser.parse_args().image_repository or default
    if not _IMAGE_REPOSITORY.fullmatch(image_repository):
        sys.exit(f"IMAGE_REPOSITORY must be like REGISTRY/volume-limits, with no tag, and not {image_repository}")

    # dist/ is replaced only at the end, so that a build that fails leaves no half of a release.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "dist")
        folder.mkdir()
        build_wheel(folder)
        package_chart(folder, image_repository)
        write_manifests(folder, image_repository)
        write_checksums(folder)
        if DIST.exists():
            shutil.rmtree(DIST)
        shutil.move(folder, DIST)
    for path in sorted(DIST.iterdir()):
        print(path.relative_to(REPOSITORY))
    print(f"The chart and the manifest run the image {image_repository}:{manifest.version()}")
    if "/" not in image_repository:
        print("That name has no registry. To give it one: make release IMAGE_REPOSITORY=REGISTRY/volume-limits")


if __name__ == "__main__":
    main()
