"""`python -m tests.lab.image` builds the Dockerfile with buildah, on a base made by debootstrap. It needs root."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.lab import REPOSITORY
from tests.lab.binaries import CACHE
from tests.lab.process import run

FOLDER = CACHE / "image"
BASE, PRODUCT = "localhost/base:lab", "localhost/volume-limits:lab"
ARCHIVE = FOLDER / "volume-limits.tar"


def _base_tree():
    tree = FOLDER / "base"
    if not tree.exists():
        print("Making a base image (once)", flush=True)
        draft = FOLDER / "base.draft"
        shutil.rmtree(draft, ignore_errors=True)
        packages = "--include=python3,python3-venv,libudev1"
        run("unshare", "--mount", "debootstrap", "--variant=minbase", packages, "bookworm", draft)
        shutil.rmtree(draft / "var/cache/apt/archives")
        draft.rename(tree)
    return tree


def _wheels():
    folder = FOLDER / "wheels"
    wanted = [f"--constraint={REPOSITORY}/constraints.txt", f"{REPOSITORY}[aws,gce]", "hatchling"]
    run(sys.executable, "-m", "pip", "download", "--python-version=3.11", "--only-binary=:all:", "-d", folder, *wanted)
    return folder


def build(storage):
    def buildah(*arguments):
        flags = ["--storage-driver=vfs", f"--root={storage}/root", f"--runroot={storage}/run"]
        # With no network, so that nothing is pulled from a registry.
        return run("unshare", "--net", "buildah", *flags, *arguments).stdout.strip()

    container = buildah("from", "scratch")
    buildah("add", container, _base_tree(), "/")
    buildah("commit", container, BASE)
    arguments = [f"--build-arg=BASE={BASE}", "--build-arg=PIP_OPTIONS=--no-index --find-links=/wheels"]
    options = ["--isolation=chroot", "--pull-never", f"--volume={_wheels()}:/wheels:ro"]
    buildah("build", *options, *arguments, f"--tag={PRODUCT}", REPOSITORY)
    ARCHIVE.unlink(missing_ok=True)
    buildah("push", PRODUCT, f"docker-archive:{ARCHIVE}:{PRODUCT}")


if __name__ == "__main__":
    if os.geteuid() != 0 or not (shutil.which("buildah") and shutil.which("debootstrap")):
        sys.exit("Building the image needs root, buildah and debootstrap")
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        build(Path(scratch))
