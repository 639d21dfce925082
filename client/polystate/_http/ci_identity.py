"""Finding the ID token with which a CI job proves what it is."""

import os

import requests

from polystate_core.errors import Unauthenticated
from polystate_core.logins import DEFAULT_AUDIENCE


def is_available() -> bool:
    return bool(os.environ.get("POLYSTATE_ID_TOKEN") or os.environ.get("ACTIONS_ID_TOKEN_REQUEST_URL"))


def id_token() -> str:
    """GitLab puts it in the variable that `id_tokens` names. GitHub hands one out on request."""
    if given := os.environ.get("POLYSTATE_ID_TOKEN", "").strip():
        return given
    try:
        with requests.Session() as http:
            http.mount("https://", requests.adapters.HTTPAdapter(max_retries=3))
            reply = http.get(
                os.environ["ACTIONS_ID_TOKEN_REQUEST_URL"],
                params={"audience": os.environ.get("POLYSTATE_OIDC_AUDIENCE") or DEFAULT_AUDIENCE},
                headers={"Authorization": f"Bearer {os.environ['ACTIONS_ID_TOKEN_REQUEST_TOKEN']}"},
                timeout=20,
            )
        reply.raise_for_status()
        return str(reply.json()["value"])
    except (OSError, LookupError, TypeError) as problem:
        raise Unauthenticated(
            f"GitHub did not give this job an ID token ({type(problem).__name__}).",
            "The job needs the permission `id-token: write`.",
        ) from None
