"""Signing in and out, and telling the console's own forms from forged ones."""

import hmac
import re
import secrets
from typing import Any
from urllib.parse import quote, urlencode

from flask import Blueprint, g, make_response, redirect, render_template, request, url_for
from werkzeug import Response

from polystate_coordinator.services.access import access, sign_ins
from polystate_coordinator.services.access.access import Caller
from polystate_coordinator.web import current_stack, source
from polystate_core.errors import PolystateError, Refused, TooMany, Unauthenticated

pages = Blueprint("session", __name__)

_SIGN_IN = "polystate"
# It signs nobody in, and outlasts every sign-in, so that the forms in other tabs stay good.
_FORMS = "polystate-forms"


def _is_secure() -> bool:
    return request.is_secure or current_stack().settings.public_url.startswith("https://")


def _named(cookie: str) -> str:
    # A browser lets no sibling domain plant a cookie that has this prefix.
    return f"__Host-{cookie}" if _is_secure() else cookie


def _cookie_flags() -> dict[str, Any]:
    return {"httponly": True, "samesite": "Lax", "secure": _is_secure()}


def _secret(cookie: str) -> str:
    return request.cookies.get(_named(cookie), "")


def form_token() -> str:
    """Derived from a cookie, which no other site can read, so processes need no shared key."""
    secret = _secret(_FORMS) or g.setdefault("new_form_secret", secrets.token_urlsafe(32))
    return access.digest(f"form {secret}")


def keep_form_secret(response: Response) -> None:
    if "new_form_secret" in g:
        response.set_cookie(_named(_FORMS), g.new_form_secret, **_cookie_flags())


def _refuse_forged_form() -> None:
    sent = request.form.get("form_token", "").encode(errors="replace")
    from_here = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
    if from_here:  # only then may a page repeat it, lest another site put its words in ours
        g.typed_note = request.form.get("note", "").strip()
    if not (from_here and _secret(_FORMS) and hmac.compare_digest(sent, form_token().encode())):
        raise Refused(
            "This form is out of date, or did not come from the console.",
            "Nothing was changed. Check that cookies are allowed, reload the form's page and send it again.",
        )


def guard() -> Response | None:
    """Runs before every page, so that a new one is private unless it says otherwise."""
    if request.method == "POST":
        try:
            _refuse_forged_form()
        except Refused as refusal:
            # Tabs that open at once each get a cookie, and the last one wins.
            if request.endpoint != "console.session.submit_token":
                raise
            return _sign_in_page(request.args.get("next"), refusal)
    if request.endpoint == "console.static" or request.blueprint == "console.session":
        return None
    g.viewer = sign_ins.caller_of(current_stack(), _secret(_SIGN_IN))
    if g.viewer:
        return None
    if request.method != "POST":
        return redirect(url_for("console.session.sign_in", next=request.full_path.removesuffix("?")), 303)
    # Every form is sent to the page that shows it.
    query = urlencode(
        {name: request.values[name] for name in ("address", "project") if name in request.values}
    )
    again = f"{quote(request.path)}?{query}"
    return _sign_in_page(again, Unauthenticated("You were signed out, so nothing was changed."))


def viewer() -> Caller:
    caller: Caller = g.viewer
    return caller


def admin() -> Caller:
    if viewer().role != "admin":
        raise Refused(
            "Only an admin can change anything here.", "Nothing was changed. Sign in with an admin's token."
        )
    return viewer()


def require_auditor() -> None:
    if not viewer().sees_all:
        raise Refused("This page is for admins and auditors.", f"Your token covers {viewer().coverage}.")


def _sign_in_page(then: str | None, failure: PolystateError | None = None) -> Response:
    page = render_template("console/sign_in.html", then=then, failure=failure)
    return make_response(page, failure.status if failure else 200)


@pages.get("/sign-in")
def sign_in() -> Response:
    return _sign_in_page(request.args.get("next"))


@pages.post("/sign-in")
def submit_token() -> Response:
    stack, home, wanted = current_stack(), url_for("console.ownership.home"), request.args.get("next", "")
    try:
        secret = sign_ins.start(stack, request.form.get("token", "").strip(), source())
    except (Unauthenticated, TooMany) as failure:
        return _sign_in_page(wanted or None, failure)
    sign_ins.end(stack, _secret(_SIGN_IN))
    response = redirect(wanted if re.fullmatch(f"{re.escape(home)}[!-~]*", wanted) else home, 303)
    response.set_cookie(_named(_SIGN_IN), secret, **_cookie_flags())
    return response


@pages.post("/sign-out")
def sign_out() -> Response:
    sign_ins.end(current_stack(), _secret(_SIGN_IN))
    response = redirect(url_for(".sign_in"), 303)
    response.delete_cookie(_named(_SIGN_IN), **_cookie_flags())
    return response
