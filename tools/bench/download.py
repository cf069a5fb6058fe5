"""The floor of any report: `python download.py KUBECONFIG PATH...` gets the lists and discards them.

It asks as the commands do, for all lists at once, compressed, from the API server's cache. It imports next to nothing.
"""

import gzip
import json
import ssl
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def download(kubeconfig, path):
    cluster, user = kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"]
    headers = {"Authorization": f"Bearer {user['token']}", "Accept-Encoding": "gzip"}
    request = urllib.request.Request(f"{cluster['server']}{path}?resourceVersion=0", headers=headers)
    tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
    with urllib.request.urlopen(request, context=tls) as reply:
        body = gzip.GzipFile(fileobj=reply) if reply.headers["Content-Encoding"] == "gzip" else reply
        return sum(map(len, iter(lambda: body.read(2**20), b"")))


if __name__ == "__main__":
    config, paths = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2:]
    with ThreadPoolExecutor(len(paths)) as pool:
        print(sum(pool.map(lambda path: download(config, path), paths)))
