"""Other people's services, on loopback: a webhook receiver and an OIDC issuer."""

import json
import threading
import time
from urllib.parse import parse_qs

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from werkzeug import Request, Response
from werkzeug.serving import make_server


class Listener:
    """Records each request, and answers with the next of `statuses`, then with 200."""

    def __init__(self):
        self.requests, self.statuses = [], []
        self._server = make_server("127.0.0.1", 0, Request.application(self._serve), threaded=True)
        self.port = self._server.port
        self.url = f"http://127.0.0.1:{self.port}"

    def _serve(self, request):
        request.get_data()
        self.requests.append(request)
        return self.answer(request)

    def answer(self, request):
        return Response(
            status=self.statuses.pop(0) if self.statuses else 200, headers={"Location": "/elsewhere"}
        )

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()


GITHUB_PUSH = {
    "repository_id": "4242",
    "repository": "acme/proxy",
    "actor": "deployer",
    "event_name": "push",
    "ref": "refs/heads/main",
    "ref_type": "branch",
}
GITLAB_PUSH = {
    "project_id": "4242",
    "project_path": "acme/proxy",
    "user_login": "deployer",
    "pipeline_source": "push",
    "ref": "main",
    "ref_path": "refs/heads/main",
    "ref_type": "branch",
}


class Issuer(Listener):
    """Publishes its key by discovery. At /token it hands out an ID token, as GitHub's runner does."""

    def __init__(self):
        super().__init__()
        self.job, self.key_id = GITHUB_PUSH, 0
        self.rotate()

    def rotate(self):
        self.key, self.key_id = rsa.generate_private_key(65537, 2048), self.key_id + 1

    def token(self, claims, *, key=None, algorithm="RS256", **changes):
        claims = {"iss": self.url, "aud": "polystate", "exp": time.time() + 300, **claims, **changes}
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, self.key if key is None else key, algorithm, {"kid": str(self.key_id)})

    def answer(self, request):
        if request.path == "/token" and request.headers["Authorization"] == "Bearer runner":
            body = {"value": self.token(self.job, aud=parse_qs(request.query_string.decode())["audience"][0])}
        elif request.path == "/keys":
            key = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
            body = {"keys": [key | {"kid": str(self.key_id)}]}
        else:
            body = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        return Response(json.dumps(body), mimetype="application/json")
