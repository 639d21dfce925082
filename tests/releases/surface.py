"""Prints, as JSON, the public names and every type that they take and return, with their members."""

import dataclasses
import inspect
import json
import typing

import msgspec

import polystate


def describe():
    found, waiting = {}, [getattr(polystate, name) for name in polystate.__all__]
    while waiting:
        kind = waiting.pop()
        waiting += typing.get_args(kind)
        if not (inspect.isclass(kind) and kind.__module__.startswith("polystate")):
            continue
        if (name := f"{kind.__module__}:{kind.__name__}") in found:
            continue
        methods = dict(
            inspect.getmembers(kind, lambda each: inspect.isfunction(each) or inspect.ismethod(each))
        )
        public = {called: each for called, each in methods.items() if not called.startswith("_")}
        is_record = dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct)
        callables = public | ({"": kind} if is_record or "__init__" in methods else {})
        found[name] = {called: parameters(each) for called, each in callables.items()}
        for each in [*public.values(), kind if is_record else methods.get("__init__", kind)]:
            waiting += typing.get_type_hints(each).values()
    return found


def parameters(function):
    """Each as its name, its kind, and whether it must be given."""
    given = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, each.default is each.empty] for each in given]


if __name__ == "__main__":
    print(json.dumps(describe()))
