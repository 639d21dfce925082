"""Signing in and out, and telling the console's own forms from forged ones."""

import hmac
import re
import secrets
from typing import Any

from flask import Blueprint, g, make_response, redirect, render_template, request, url_for
from werkzeug import Response

from polystate_coordinator.services.access import access, sign_ins
from polystate_coordinator.web import current_stack, source
from polystate_core.errors import Refused, TooMany, Unauthenticated

pages = Blueprint("session", __name__)


def _is_secure() -> bool:
    return request.is_secure or current_stack().settings.public_url.startswith("https://")


def _cookie_name() -> str:
    # A browser lets no sibling domain plant a cookie that has this prefix.
    return "__Host-polystate" if _is_secure() else "polystate"


def _cookie_flags() -> dict[str, Any]:
    return {"httponly": True, "samesite": "Lax", "secure": _is_secure()}


def _secret() -> str:
    return request.cookies.get(_cookie_name(), "")


def form_token(secret: str = "") -> str:
    """Derived from the cookie, which no other site can read, so processes need no shared key."""
    return access.digest(f"form {secret or _secret()}")


def _refuse_forged_form() -> None:
    sent = request.form.get("form_token", "").encode(errors="replace")
    from_here = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
    if not (from_here and _secret() and hmac.compare_digest(sent, form_token().encode())):
        raise Refused(
            "This form is out of date, or did not come from the console.",
            "Nothing was changed. Check that cookies are allowed, reload the form's page and send it again.",
        )


def guard() -> Response | None:
    """Runs before every page, so that a new one is private unless it says otherwise."""
    if request.method == "POST":
        _refuse_forged_form()
    if request.endpoint == "console.static" or request.blueprint == "console.session":
        return None
    g.viewer = sign_ins.caller_of(current_stack(), _secret())
    if g.viewer:
        return None
    wanted = request.full_path.removesuffix("?") if request.method == "GET" else None
    return redirect(url_for("console.session.sign_in", next=wanted), 303)


def admin() -> str:
    """The admin who is signed in, as the audit trail names them."""
    if g.viewer.role != "admin":
        raise Refused("Auditors cannot change anything.", "Nothing was changed. Sign in with an admin token.")
    return str(g.viewer.actor)


@pages.get("/sign-in")
def sign_in() -> Response:
    # This cookie signs nobody in. It keeps another site from signing the visitor in as someone else.
    secret = _secret() or secrets.token_urlsafe(32)
    response = make_response(render_template("console/sign_in.html", secret=secret))
    response.set_cookie(_cookie_name(), secret, **_cookie_flags())
    return response


@pages.post("/sign-in")
def submit_token() -> Response:
    stack = current_stack()
    try:
        secret = sign_ins.start(stack, request.form.get("token", "").strip(), source())
    except (Unauthenticated, TooMany) as failure:
        return make_response(render_template("console/sign_in.html", failure=failure), failure.status)
    sign_ins.end(stack, _secret())
    home, wanted = url_for("console.ownership.home"), request.args.get("next", "")
    response = redirect(wanted if re.fullmatch(f"{re.escape(home)}[!-~]*", wanted) else home, 303)
    response.set_cookie(_cookie_name(), secret, **_cookie_flags())
    return response


@pages.post("/sign-out")
def sign_out() -> Response:
    sign_ins.end(current_stack(), _secret())
    response = redirect(url_for(".sign_in"), 303)
    response.delete_cookie(_cookie_name(), **_cookie_flags())
    return response
