"""An image that only sleeps, made of this machine's own `sleep`. A kubelet needs one to start any pod."""

import hashlib
import json
import platform
import re
import shutil
import tarfile

from tests.lab.process import run

PAUSE = "localhost/pause:lab"
SLEEP = shutil.which("sleep")


def write_archive(folder):
    with tarfile.open(folder / "layer.tar", "w", dereference=True) as layer:
        for path in (SLEEP, *re.findall(r"/\S+", run("ldd", SLEEP).stdout)):
            layer.add(path)
    digest = hashlib.sha256((folder / "layer.tar").read_bytes()).hexdigest()
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Entrypoint": [SLEEP, "infinity"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [PAUSE], "Layers": ["layer.tar"]}]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with tarfile.open(folder / "pause.tar", "w") as archive:
        for name in ("layer.tar", "config.json", "manifest.json"):
            archive.add(folder / name, name)
    return folder / "pause.tar"
