"""The product's chart, through real helm."""

import functools
import json

import yaml

from tests.lab import REPOSITORY, binaries
from tests.lab.process import run

CHART = REPOSITORY / "daemonset/chart"
RELEASE = NAMESPACE = "volume-limits"
GUARD_API = "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"


def holder_api(version):
    return f"admissionregistration.k8s.io/{version}/MutatingAdmissionPolicy"


def helm(*arguments, values=None, **options):
    if values is not None:
        arguments, options = [*arguments, "--values=-"], options | {"input": json.dumps(values)}
    return run(binaries.program("helm"), f"--namespace={NAMESPACE}", *arguments, **options)


def install(plane, values, *flags):
    flags = ["--install", "--create-namespace", f"--kubeconfig={plane.kubeconfig}", *flags]
    return helm("upgrade", RELEASE, CHART, *flags, values=values, env={"KUBECACHEDIR": str(plane.folder / "kubectl")})


def render_text(values, *flags, api_versions=()):
    served = [f"--api-versions={version}" for version in api_versions]
    return helm("template", RELEASE, CHART, *served, *flags, values=values).stdout


def render(values, *flags, api_versions=()):
    return list(filter(None, yaml.safe_load_all(render_text(values, *flags, api_versions=api_versions))))


@functools.cache
def holder_policy(version):
    return render({}, "--show-only=templates/holder-policy.yaml", api_versions=[holder_api(version)])


def path_of(item):
    """Where the API server keeps a rendered object's kind."""
    kind = item["kind"].lower()
    resource = (
        kind[:-1] + "ies" if kind.endswith(("policy", "capacity")) else kind + ("es" if kind.endswith("s") else "s")
    )
    root = "/api/v1" if item["apiVersion"] == "v1" else f"/apis/{item['apiVersion']}"
    namespace = item["metadata"].get("namespace")
    return f"{root}/namespaces/{namespace}/{resource}" if namespace else f"{root}/{resource}"
