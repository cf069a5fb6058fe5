"""Starts what the tests, the demo and the benchmark run against."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]

# The cloud SDKs probe a metadata address by default. Nothing listens on this port, and children inherit it all.
_NOWHERE = "127.0.0.1:9"
os.environ |= {
    "AWS_ACCESS_KEY_ID": "lab",
    "AWS_SECRET_ACCESS_KEY": "lab",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{_NOWHERE}",
    "AWS_ENDPOINT_URL": f"http://{_NOWHERE}",
    "GCE_METADATA_HOST": _NOWHERE,
    "GCE_METADATA_IP": _NOWHERE,
    "GCE_METADATA_ROOT": _NOWHERE,
    "GCE_COMPUTE_ENDPOINT": f"http://{_NOWHERE}",
    # Never the developer's own cluster or cloud account.
    "KUBECONFIG": os.devnull,
    "CLOUDSDK_CONFIG": os.devnull,
    "NO_PROXY": "127.0.0.1,localhost",
    "GRPC_ENABLE_FORK_SUPPORT": "0",
}
for _name in ("AWS_PROFILE", "AWS_REGION", "GOOGLE_APPLICATION_CREDENTIALS", "POD_NAMESPACE", "NODE_NAME", "NO_COLOR"):
    os.environ.pop(_name, None)
