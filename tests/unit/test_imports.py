"""What is loaded, and when."""

import base64
import json
import sys

from nodeagent import findings
from tests.lab.clouds import CannedServer
from tests.lab.process import run
from tests.lab.released import frozen


def test_the_driver_interface_is_declared_and_loads_no_kubernetes():
    loaded = run(sys.executable, "-c", "import sys, nodeagent.findings; print(*sys.modules)").stdout.split()
    assert "nodeagent.findings" in loaded
    assert "kubernetes" not in loaded
    assert set(frozen("driver-interface.json")) <= set(findings.__all__) <= set(vars(findings))


def test_an_expired_oidc_token_is_renewed_by_the_libraries_that_were_put_off(tmp_path):
    claims = base64.urlsafe_b64encode(b'{"exp": 1}').decode().rstrip("=")
    with CannedServer({}) as issuer:
        url = f"http://{issuer.address}"
        issuer.replies["/.well-known/openid-configuration"] = {"token_endpoint": f"{url}/token"}
        issuer.replies["/token"] = {"access_token": "a", "id_token": "renewed", "refresh_token": "b"}
        config = {"id-token": f"a.{claims}.b", "idp-issuer-url": url, "refresh-token": "b"}
        provider = {"name": "oidc", "config": config | {"client-id": "lab", "client-secret": "lab"}}
        kubeconfig = {
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": url}}],
            "users": [{"name": "lab", "user": {"auth-provider": provider}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        script = "from nodeagent.kube.kubeconfig import find_access; print(find_access(None, None).headers())"
        env = {"KUBECONFIG": str(tmp_path / "config"), "OAUTHLIB_INSECURE_TRANSPORT": "1"}
        assert "Bearer renewed" in run(sys.executable, "-c", script, env=env).stdout
