"""The console: server-rendered pages, with no script.

Pages show the services' listings, as the viewer may see them, and so no state values. A GET changes nothing.
"""

import msgspec
from flask import Blueprint, Flask, redirect, render_template, request, url_for
from werkzeug import Response

from polystate_coordinator.console import (
    activity,
    assigning,
    conflicts,
    frame,
    jobs,
    ownership,
    session,
    wording,
)
from polystate_core.rules import gate
from polystate_core.wire import ErrorReply
from polystate_core.wording import shell_word

_PREFIX = "/console"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def install(app: Flask) -> None:
    console = Blueprint("console", __name__, static_folder="static", template_folder="templates")
    console.before_request(session.guard)
    for part in (session, ownership, conflicts, assigning, activity, jobs):
        console.register_blueprint(part.pages)
    app.register_blueprint(console, url_prefix=_PREFIX)
    app.add_url_rule("/", "home", lambda: redirect(url_for("console.ownership.home")))
    app.after_request(_finish)

    for function in (
        wording.counted,
        wording.percent,
        wording.relative,
        wording.span,
        wording.lapse,
        wording.labelled,
        wording.linked,
    ):
        app.add_template_filter(function)
    app.add_template_test(wording.is_web_address, "web_address")
    for helper in (session.form_token, frame.with_query, gate.fingerprint, shell_word):
        app.add_template_global(helper)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True


def _finish(response: Response) -> Response:
    if not f"{request.path}/".startswith(f"{_PREFIX}/"):
        return response
    # The API's handlers have logged the error and put it in words that are safe to show.
    if response.status_code >= 400 and response.is_json:
        problem = msgspec.json.decode(response.get_data(), type=ErrorReply).error
        response.set_data(render_template("console/error.html", problem=problem, status=response.status_code))
        response.mimetype = "text/html"
    session.keep_form_secret(response)
    response.headers.update(_HEADERS)
    if request.method == "POST" and request.blueprint != "console.session":
        response.headers["Cache-Control"] = "private, no-cache"  # or else Back loses the page, and its note
    return response
