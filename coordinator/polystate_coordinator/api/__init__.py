"""The HTTP API. A route declares who may call it, parses, calls one service function and renders."""

from flask import Flask

from polystate_coordinator.api import access, failures, operations, runs, states
from polystate_coordinator.api.routing import Route

ROUTES: list[Route] = [*states.routes, *runs.routes, *access.routes, *operations.routes]


def install(app: Flask) -> None:
    app.extensions["polystate routes"] = ROUTES
    for route in ROUTES:
        app.add_url_rule(
            route.rule, route.name, route.serve, methods=[route.method], provide_automatic_options=False
        )
    app.register_error_handler(Exception, failures.render)
