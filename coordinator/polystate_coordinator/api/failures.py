"""Every failure as the one error shape."""

import logging

import msgspec
from flask import Response, g
from sqlalchemy import exc
from werkzeug.exceptions import ClientDisconnected, HTTPException

from polystate_coordinator import waits
from polystate_core.errors import Invalid, NotFound, PolystateError, TooLarge, Unavailable
from polystate_core.wire import ErrorReply, Problem

log = logging.getLogger(__name__)

_READ_ONLY = "25006"


def render(failure: Exception) -> Response:
    error = _explained(failure)
    status = (
        failure.code if isinstance(failure, HTTPException) and error.status < 500 else None
    ) or error.status
    body = msgspec.json.encode(ErrorReply(Problem(error.code, error.message, error.remedy)))
    response = Response(body, status, mimetype="application/json")
    if methods := getattr(failure, "valid_methods", None):
        response.headers["Allow"] = ", ".join(methods)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _explained(failure: Exception) -> PolystateError:
    match failure:
        case waits.TimedOut():
            return failure  # it is logged already
        case Unavailable():
            log.warning(failure.message)
            return failure
        case PolystateError():
            return failure
        case ClientDisconnected(__context__=TimeoutError()):
            return Unavailable("The request stopped half way.", "Nothing was changed. Send it again.")
        case HTTPException(code=404):
            return NotFound("There is no such page or route.", "/v1/openapi.json lists the routes.")
        case HTTPException(code=413):
            return TooLarge("The request is too large.")
        case HTTPException():
            return Invalid(f"{failure.name}.", "Nothing was changed.")
        case exc.OperationalError() | exc.InterfaceError() | exc.TimeoutError():
            log.warning("The database is not answering", exc_info=failure)
            return Unavailable("The coordinator's database is not answering.", waits.TRY_THE_DATABASE)
        case exc.DBAPIError() if getattr(failure.orig, "sqlstate", "") == _READ_ONLY:
            log.warning("The database is read-only")
            return Unavailable("The coordinator's database takes no write.", waits.TRY_THE_DATABASE)
        case _:
            log.error("Unexpected failure", exc_info=failure)
            return PolystateError(
                "The coordinator failed unexpectedly.", f"Its log has more, under request {g.request_id}."
            )
