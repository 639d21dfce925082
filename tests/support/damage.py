"""Seeded states with odd parts, of which about half do not load. Each is a sound state with a few changes."""

import copy
import json
import random

from tests.support.simulated import PROVIDER


class Text(str):
    """JSON that `json` would not write."""


ODD = [
    None,
    True,
    False,
    0,
    1,
    -1,
    1.5,
    "",
    "x",
    "1",
    "true",
    [],
    [None],
    [1],
    ["x"],
    [[]],
    {},
    {"a": "b"},
    {"a": 1},
]
ODD += map(Text, ["-0", "1.0", "1e2", "1e400", "18446744073709551615", "18446744073709551616"])
NAMES = [
    "a",
    "b",
    "a",
    "b",
    "b-1",
    "_x",
    "café",
    "1a",
    "-a",
    "a b",
    "",
    "module",
    "data",
    "ephemeral",
    "resource",
]
NAMES += ["list", "action", "output", "check", "provider", "var", "local", "each", "count", "path", "self"]
NAMES += ["terraform", "template", "lazy", "arg", "run", "caller", "null", "true"]
KEYS = [
    "[0]",
    "[07]",
    '["k"]',
    '[""]',
    '["a.b]"]',
    r'["\""]',
    r'["\u00e9"]',
    '["$${x}"]',
    '["${x}"]',
    '["%{"]',
]
KEYS += [r'["\x"]', '["$"]', "[-1]", "[1.5]", "[*]", "[a]", "[]", "[0", "[0][0]", "[ 0 ]", '["\n"]', "[true]"]
HOSTS = [
    "registry.terraform.io",
    "registry.opentofu.org",
    "Example.COM",
    "localhost:8443",
    "h:99999",
    "h:x",
    "h:",
]
HOSTS += [
    "a..b",
    "a_b.c",
    "-a.b",
    "a.b.",
    "xn--bcher-kva.de",
    "bücher.de",
    "127.0.0.1",
    "a--b.c",
    "ab--c.d",
    "",
]
PARTS = [
    "aws",
    "AWS",
    "google-beta",
    "a--b",
    "a_b",
    "-",
    "-a",
    "a-",
    "a.b",
    "",
    "é",
    "terraform-x",
    "1",
    "a b",
]
NUMBERS = [
    "1",
    "-1.5e3",
    "+.5",
    "5.",
    ".",
    "Inf",
    "-inf",
    "NaN",
    "0x10",
    "1_0",
    "1p4",
    " 1",
    "1e",
    "1e99999999999",
]
BASE64 = [
    "",
    "YQ==",
    "YQ",
    "YQ=",
    "YWI=",
    "YWJj",
    "YWJj=",
    "YR==",
    "YQ\n==",
    "YQ==YQ==",
    "Y===",
    "a-_b",
    "YQ == ",
]


class Dice(random.Random):
    def mostly(self, usual, others, odds=0.8):
        return usual if self.random() < odds else copy.deepcopy(self.choice(others))

    def reference(self, *words, key=""):
        calls = [
            f"module.{self.mostly('m', NAMES, 0.9)}{self.mostly('', KEYS)}" for _ in range(self.randrange(3))
        ]
        parts = [*calls, *(self.mostly(each, NAMES) for each in words), *self.mostly([], [["x"]], 0.95)]
        dot = self.mostly(".", [" . ", ".\n", "\t.", "..", "\u00a0.", "\r."], 0.9)
        return dot.join(parts) + self.mostly(key, [*KEYS, ".", " "], 0.9)

    def resource(self, key=""):
        return self.reference(*self.mostly([], [["data"], ["ephemeral"], ["list"]]), "t", "n", key=key)

    def provider(self):
        source = [
            self.mostly("example.com", HOSTS, 0.7),
            self.mostly("acme", PARTS),
            self.mostly("aws", PARTS),
        ]
        source = "/".join(self.mostly(source, [source[1:], source[2:], [*source, "x"]]))
        written = self.mostly(f'provider["{source}"]', ["provider.aws", "provider", "provider[0]", "aws"])
        calls = self.mostly("", ["module.m.", "module.m[0].", "module."])
        return calls + written + self.mostly("", [".east", '.east["k"]', ".east[0]", '["k"]', ".a.b"], 0.6)

    def type(self, depth=2):
        kind = self.choice(
            ["string", "number", "bool", "dynamic", *["list", "set", "map", "tuple", "object"] * depth]
        )
        if kind in ("list", "set", "map"):
            return [kind, self.type(depth - 1)]
        if kind == "tuple":
            return [kind, [self.type(depth - 1) for _ in range(self.randrange(3))]]
        if kind == "object":
            inner = {name: self.type(depth - 1) for name in self.sample(["a", "b", "é", "e\u0301x"], 2)}
            return [kind, inner, *self.mostly([], [[[]], [["a"]], [list(inner)]])]
        return kind

    def value(self, kind):
        if self.random() < 0.1:
            return None
        match kind:
            case "dynamic":
                inner = self.mostly("string", [self.type(1)], 0.5)
                return {"type": inner, "value": self.value(inner)}
            case str():
                usual = {"string": "secret", "number": 7, "bool": True}[kind]
                return self.mostly(usual, [*NUMBERS, "true", "True", "0", 1.5, False], 0.7)
            case ["list" | "set", inner]:
                return [self.value(inner) for _ in range(self.randrange(4))]
            case ["map", inner]:
                return {name: self.value(inner) for name in "abc"[: self.randrange(4)]}
            case ["tuple", inner]:
                return list(map(self.value, inner))
        return {name: self.value(each) for name, each in kind[1].items() if self.random() < 0.9}

    def check(self):
        kind = self.choice(["resource", "output", "check", "var", "future"])
        named = self.resource if kind == "resource" else lambda: self.reference(kind, "n")
        objects = [{"object_addr": named(), "status": "fail", "failure_messages": ["secret"]}]
        return {"object_kind": kind, "config_addr": named(), "status": "pass", "objects": objects}


def sound():
    index = {"type": "index", "value": {"value": 0, "type": "number"}}
    instance = {
        "index_key": 0,
        "status": "tainted",
        "schema_version": 1,
        "attributes": {"id": "secret"},
        "sensitive_attributes": [[{"type": "get_attr", "value": "list"}, index]],
        "identity_schema_version": 0,
        "identity": {"id": "secret"},
        "private": "c2VjcmV0",
        "dependencies": ["module.m.t.n"],
        "create_before_destroy": True,
    }
    old = {"index_key": 0, "deposed": "0000000a", "schema_version": 0, "attributes_flat": {"id": "secret"}}
    entry = {"module": "module.m", "mode": "managed", "type": "t", "name": "n", "each": "list"}
    objects = [{"object_addr": "module.m.t.n[0]", "status": "fail", "failure_messages": ["secret"]}]
    check = {"object_kind": "resource", "config_addr": "module.m.t.n", "status": "fail", "objects": objects}
    return {
        "version": 4,
        "terraform_version": "1.15.5",
        "serial": 1,
        "lineage": "l",
        "outputs": {"o": {"value": "secret", "type": "string", "sensitive": True, "deprecated": "old"}},
        "resources": [entry | {"provider": PROVIDER, "instances": [instance, old]}],
        "check_results": [check],
    }


def _places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)


def _scramble(dice, part):
    """Replaces, deletes or repeats any one thing in it."""
    holder, key = dice.choice([place for place in _places(part) if place[1] != "version"])
    if dice.random() < 0.7:
        holder[key] = copy.deepcopy(dice.choice(ODD))
    elif isinstance(holder, list) and dice.random() < 0.5:
        holder.append(copy.deepcopy(holder[key]))
    else:
        del holder[key]


def generated(seed):
    dice, state = Dice(seed), sound()
    [entry] = state["resources"]
    instance, old = entry["instances"]
    match seed % 12:
        case 0 | 1 | 2:
            _scramble(dice, state)
        case 3 | 4:
            kind = dice.type()
            state["outputs"]["o"] = output = {"type": kind, "value": dice.value(kind)}
            if seed % 12 == 4:
                _scramble(dice, output)
        case 5:
            instance["dependencies"] = [dice.resource()]
            entry["provider"] = dice.mostly(PROVIDER, ['provider["registry.opentofu.org/-/aws"]'])
        case 6:
            entry["module"] = dice.reference("module", "m", key=dice.choice(["", *KEYS]))
        case 7:
            entry["provider"] = dice.provider()
        case 8:
            entry["provider"] = dice.mostly("", [PROVIDER])
            instance["provider"] = dice.mostly(f'{PROVIDER}.east["a"]', [dice.provider()], 0.5)
            old["provider"] = dice.mostly(instance["provider"], ["", f'{PROVIDER}.east["b"]', PROVIDER], 0.6)
        case 9:
            state["check_results"] = [dice.check()]
        case 10:
            twin = copy.deepcopy(entry) | {"mode": dice.mostly("managed", ["data"])}
            entry["module"], twin["module"] = dice.choices(
                ["module.m[7]", "module.m[07]", 'module.m["7"]'], k=2
            )
            state["resources"].append(twin)
            for each in (instance, old, *twin["instances"]):
                each["index_key"] = dice.choice([None, 0, "0", "", -1, 2**53, 2**53 + 1])
        case 11:
            holder, field, values = dice.choice(
                [
                    (instance, "private", BASE64),
                    (old, "deposed", ["", "1234567", "123456789", "zzzzzzzz", "éééé", "éééééééé"]),
                    (entry, "mode", ["data", "Managed", "ephemeral"]),
                    (
                        state,
                        "terraform_version",
                        ["v1", "1.2.3.4", "1.", "1.6.0-rc1+b.2", "1.0dev", "1-", "1+", "1 "],
                    ),
                ]
            )
            holder[field] = dice.choice(values)
    return written(state).encode()


def written(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{written(name)}: {written(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(written, value)) + "]"
    return value if isinstance(value, Text) else json.dumps(value, ensure_ascii=False)
