"""What the API and the console both ask of the current request."""

from flask import current_app, request

from polystate_coordinator.stack import Stack


def current_stack() -> Stack:
    stack: Stack = current_app.extensions["polystate"]
    return stack


def is_heartbeat() -> bool:
    return request.path.endswith("/heartbeat")


def source() -> str:
    """The caller's network address. Behind POLYSTATE_PROXIES proxies, the one that they report."""
    return "".join(filter(str.isprintable, request.remote_addr or "unknown"))[:64]
