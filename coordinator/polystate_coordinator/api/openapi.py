"""The OpenAPI document, made from the routes' signatures."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from flask import Response

from polystate_coordinator.api.roles import Allowed
from polystate_coordinator.api.routing import PATH_TYPES, Route
from polystate_core.wire import ErrorReply

_ANY_OBJECT = {"type": "object"}


def document(routes: Sequence[Route]) -> dict[str, Any]:
    used = [route.types.get(name) for route in routes for name in ("asked", "return")]
    kinds = list({ErrorReply, *PATH_TYPES.values(), *used} - {None, bytes, Response})
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    # Programs that were generated from this document know a permit by its released name.
    components["Grant"] = components["Permit"]
    schema_of = {bytes: _ANY_OBJECT, **dict(zip(kinds, schemas, strict=True))}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schema_of, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "polystate", "version": version("polystate")},
        "paths": paths,
        "components": {
            "schemas": dict(sorted(components.items())),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schema_of: dict[Any, Any], components: dict[str, Any]) -> dict[str, Any]:
    def content(kind: Any) -> dict[str, Any]:
        if kind is Response:
            return {"content": {"text/plain": {"schema": {"type": "string"}}}}
        return {"content": {"application/json": {"schema": schema_of[kind]}}}

    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schema_of[PATH_TYPES[name]]}
        for name in route.parameters
    ]
    operation: dict[str, Any] = {
        "operationId": route.name,
        "summary": route.handler.__doc__,
        "description": f"Needs {route.allowed.value}.",
        "security": [] if route.allowed is Allowed.ANYONE else [{"token": []}],
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", **content(route.types["return"])},
            "default": {"description": "Not done.", **content(ErrorReply)},
        },
    }
    if route.has_query:
        fields = components[schema_of[route.types["asked"]]["$ref"].rpartition("/")[2]]["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
        operation["responses"]["414"] = {"description": "The URL is past 8 KB.", "content": {"text/html": {}}}
    if route.method != "GET" and (sent := route.types.get("data") or route.types.get("asked")):
        operation["requestBody"] = {"required": True, **content(sent)}
    return operation
