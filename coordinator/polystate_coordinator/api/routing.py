"""Routes as typed functions. Their signatures drive both validation and the OpenAPI document.

A handler takes a `Call`, then by name: path parameters, `asked` (the query of a GET or an upload,
else the JSON body) and `data` (an uploaded state).
"""

import base64
import hashlib
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
from flask import Response, request
from msgspec import Meta
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.utils import cached_property

from polystate_coordinator import logs
from polystate_coordinator.api import roles
from polystate_coordinator.api.roles import Allowed
from polystate_coordinator.records import Run
from polystate_coordinator.services.access import access
from polystate_coordinator.services.access.access import Caller
from polystate_coordinator.services.admin.views import View
from polystate_coordinator.services.history import states
from polystate_coordinator.services.runs import runs
from polystate_coordinator.stack import Stack
from polystate_coordinator.web import current_stack, in_words, is_heartbeat, source
from polystate_core.errors import Invalid, TooLarge
from polystate_core.listings import Serial
from polystate_core.wire import Name

Handler = TypeVar("Handler", bound=Callable[..., object])

_IN_MEMORY = 2**23
_Hex = Annotated[str, Meta(pattern=r"^[0-9a-f]{1,32}$(?!\n)")]
PATH_TYPES: dict[str, Any] = {"state": Name, "project": Name, "run": _Hex, "token": _Hex, "number": Serial}


@dataclass
class Call:
    """A request whose caller has been let in."""

    stack: Stack
    path: dict[str, Any]

    # Not functools', which on Python 3.11 makes every request wait for the one that is at the database.
    @cached_property
    def caller(self) -> Caller:
        return access.authenticate(self.stack, _secret(), source())

    @cached_property
    def run(self) -> Run:
        return runs.authenticate(
            self.stack, self.path["run"], _secret(), source(), is_heartbeat=is_heartbeat()
        )

    @cached_property
    def state_id(self) -> int:
        return states.find(self.stack, self.path["state"])

    @property
    def view(self) -> View:
        return View(self.stack, self.state_id, self.caller)

    @property
    def actor(self) -> str:
        return self.caller.actor


def _secret() -> str:
    """Terraform's backend can only send Basic credentials."""
    given = request.authorization
    if given and given.type == "basic":
        return given.password or ""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


@dataclass(frozen=True)
class Route:
    method: str
    path: str  # as OpenAPI writes it
    allowed: Allowed
    handler: Callable[..., object]

    @property
    def name(self) -> str:
        return self.handler.__name__

    @property
    def rule(self) -> str:
        return self.path.replace("{", "<").replace("}", ">")

    @property
    def parameters(self) -> list[str]:
        return re.findall(r"\{(\w+)\}", self.path)

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.handler, include_extras=True)

    @property
    def has_query(self) -> bool:
        return "asked" in self.types and (self.method == "GET" or "data" in self.types)

    def serve(self, **texts: str) -> Response:
        path = {
            name: _converted(text, PATH_TYPES[name], f"The {name} in the path")
            for name, text in texts.items()
        }
        call = Call(current_stack(), path)
        self._admit(call)
        arguments = {name: value for name, value in path.items() if name in self.types}
        if "data" in self.types:
            arguments["data"] = _body(call.stack.settings.max_upload_mb, "POLYSTATE_MAX_UPLOAD_MB")
        if self.has_query:
            arguments["asked"] = _converted(request.args.to_dict(), self.types["asked"], "The query")
        elif "asked" in self.types:
            data = _body(call.stack.settings.max_request_mb, "POLYSTATE_MAX_REQUEST_MB")
            arguments["asked"] = decoded(data, self.types["asked"])
        reply = self.handler(call, **arguments)
        if isinstance(reply, Response):
            return reply
        return Response(
            reply if isinstance(reply, bytes) else msgspec.json.encode(reply), mimetype="application/json"
        )

    def _admit(self, call: Call) -> None:
        if self.allowed is Allowed.ANYONE:
            return
        if self.allowed is Allowed.RUN:
            known = {"actor": call.run.actor, "project": call.run.project.name}
        else:
            roles.require(self.allowed, call.caller, call.path.get("state"), call.path.get("project"))
            if "project" in call.path:
                access.refuse_retired(call.stack, call.caller, call.path["state"], call.path["project"])
            known = {"actor": call.actor, **{k: v for k, v in call.path.items() if k in ("state", "project")}}
        logs.context.set({**(logs.context.get() or {}), **known})


class Routes(list[Route]):
    def add(self, method: str, path: str, allowed: Allowed) -> Callable[[Handler], Handler]:
        def declare(handler: Handler) -> Handler:
            self.append(Route(method, path, allowed, handler))
            return handler

        return declare


def _converted(given: object, kind: Any, what: str) -> Any:
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as problem:
        raise Invalid(f"{what} is not valid: {in_words(problem)}.", "Nothing was changed.") from None


def decoded(data: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(data or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as problem:
        raise Invalid(f"The request is not valid: {in_words(problem)}.", "Nothing was changed.") from None


def _body(limit_mb: int, setting: str) -> bytes:
    limit, announced = limit_mb * 2**20, request.content_length
    request.max_content_length = limit + 1
    with SpooledTemporaryFile(_IN_MEMORY) as unannounced:
        if announced is None:  # its size shows only at its end, so it must not fill the memory first
            with suppress(RequestEntityTooLarge):
                shutil.copyfileobj(request.stream, unannounced)
        if max(announced or 0, unannounced.tell()) > limit:
            raise TooLarge(
                f"The request is larger than the limit of {limit_mb} MB.", f"An admin can raise {setting}."
            )
        unannounced.seek(0)
        data = unannounced.read() if announced is None else request.get_data(cache=False)
    if announced not in (None, len(data)) or not _has_its_checksum(data):
        raise Invalid(
            "The upload was cut short or damaged on its way.", "Nothing was changed. Send it again."
        )
    return data


def _has_its_checksum(data: bytes) -> bool:
    sent = request.headers.get("Content-MD5")
    return not sent or sent == base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
