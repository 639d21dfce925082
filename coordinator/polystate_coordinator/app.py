"""The Flask application: the API, the console, and what surrounds every request."""

import logging
import re
import secrets
import threading
import time

from flask import Flask, g, request
from werkzeug import Response
from werkzeug.middleware.proxy_fix import ProxyFix

from polystate_coordinator import api, console, logs
from polystate_coordinator.stack import Stack
from polystate_coordinator.web import is_heartbeat, source
from polystate_core import protocol
from polystate_core.errors import Unavailable

log = logging.getLogger(__name__)

_PROBES = ("/healthz", "/livez")


def create_app(stack: Stack) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.extensions["polystate"] = stack
    app.config["MAX_CONTENT_LENGTH"] = stack.settings.max_request_mb * 2**20
    # Terraform follows a redirect with a GET, and then reports a state as saved that was not.
    app.url_map.merge_slashes = False
    app.before_request(_begin)
    app.after_request(_end)
    _keep_room_for_heartbeats(app, stack.settings.max_connections * 3 // 4)
    api.install(app)
    console.install(app)
    if count := stack.settings.proxies:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_for=count, x_proto=1, x_host=1)  # type: ignore[method-assign]
    return app


def _keep_room_for_heartbeats(app: Flask, most: int) -> None:
    places = threading.Semaphore(most)

    @app.before_request
    def enter() -> None:
        if not (is_heartbeat() or request.path in _PROBES):
            g.has_place = places.acquire(blocking=False)
            if not g.has_place:
                raise Unavailable(
                    f"The coordinator is serving {most} requests already.",
                    "Try again, or have an admin raise POLYSTATE_MAX_CONNECTIONS.",
                )

    @app.teardown_request
    def leave(_: object) -> None:
        if g.pop("has_place", False):
            places.release()


def _begin() -> None:
    given = request.headers.get("X-Request-Id", "")
    g.request_id = given if re.fullmatch(r"[\w=.-]{8,64}", given, re.ASCII) else secrets.token_hex(8)
    g.began = time.monotonic()
    run = str((request.view_args or {}).get("run", ""))
    logs.context.set({"request": g.request_id, **({"run": run} if re.fullmatch("[0-9a-f]{12}", run) else {})})


def _end(response: Response) -> Response:
    response.headers["X-Request-Id"] = g.request_id
    response.headers[protocol.HEADER] = str(protocol.CURRENT)
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers.setdefault("X-Content-Type-Options", "nosniff")
    if request.is_secure:
        response.headers["Strict-Transport-Security"] = "max-age=31536000"
    if request.path not in _PROBES or response.status_code != 200:
        # The route and not the path, into which people paste tokens.
        fields = {
            "method": request.method,
            "route": request.url_rule and request.url_rule.rule,
            "status": response.status_code,
            "seconds": round(time.monotonic() - g.began, 4),
            "source": source(),
        }
        log.info("request", extra={"fields": fields})
    return response
