"""The console: server-rendered pages for admins and auditors, with no script.

Pages show the services' listings, which hold no state values. A GET changes nothing.
"""

import msgspec
from flask import Blueprint, Flask, redirect, render_template, request, url_for
from werkzeug import Response

from polystate_coordinator.console import activity, conflicts, ownership, session, wording
from polystate_core.wire import ErrorReply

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
    for part in (session, ownership, conflicts, activity):
        console.register_blueprint(part.pages)
    app.register_blueprint(console, url_prefix=_PREFIX)
    app.add_url_rule("/", "home", lambda: redirect(url_for("console.ownership.home")))
    app.after_request(_finish)

    for function in (wording.counted, wording.percent, wording.relative, wording.span):
        app.add_template_filter(function)
    app.add_template_test(wording.is_web_address, "web_address")
    app.add_template_global(session.form_token)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True


def _finish(response: Response) -> Response:
    if not f"{request.path}/".startswith(f"{_PREFIX}/"):
        return response
    # The API's handlers have logged the error and put it in words that are safe to show.
    if response.status_code >= 400 and response.is_json:
        problem = msgspec.json.decode(response.get_data(), type=ErrorReply).error
        response.set_data(render_template("console/error.html", problem=problem, status=response.status_code))
        response.mimetype = "text/html"
    response.headers.update(_HEADERS)
    return response
