"""Projects that speak the run protocol and write states as Terraform would, with no Terraform.

    project.apply({"module.a": 3, "terraform_data.b": "blue", "module.c": {"x": "1", "y": "2"}})

Each address maps to its instances: a count, the value of a single instance, or values by key.
A module holds one resource, `terraform_data.this`.
"""

import itertools
import json
import secrets
import time

import requests

from polystate_core import addresses
from polystate_core.errors import BY_CODE, PolystateError, Unavailable
from polystate_core.shares import export_name
from tests.support.waiting import eventually

PROVIDER = 'provider["terraform.io/builtin/terraform"]'


def resource(address, instances):
    """One item of a state's `resources`."""
    parsed = addresses.parse(address)
    if parsed.kind == "module":
        return resource(f"{address}.terraform_data.this", instances)
    *path, last = parsed.steps
    kind, name = str(addresses.Address((last,))).split(".")[-2:]
    if isinstance(instances, int):
        instances = {index: f"value-{index}" for index in range(instances)}
    elif isinstance(instances, str):
        instances = {None: instances}
    return {
        **({"module": str(addresses.Address(tuple(path)))} if path else {}),
        "mode": parsed.kind,
        "type": kind,
        "name": name,
        "provider": PROVIDER,
        "instances": [_instance(key, value) for key, value in instances.items()],
    }


def _instance(key, value):
    typed = {"value": value, "type": "string"}
    attributes = {"id": value, "input": typed, "output": typed, "triggers_replace": None}
    return {**({} if key is None else {"index_key": key}), "schema_version": 0, "attributes": attributes}


def tfstate(contents, *, lineage="simulated", serial=1, outputs=None, exports=None):
    """A whole state file. `outputs` are strings by name, and `exports` are such outputs by shared module."""
    written = {name: {"value": value, "type": "string"} for name, value in (outputs or {}).items()}
    written |= {export_name(address): _export(values) for address, values in (exports or {}).items()}
    state = {"version": 4, "terraform_version": "1.15.5", "serial": serial, "lineage": lineage}
    resources = [resource(address, instances) for address, instances in contents.items()]
    return json.dumps({**state, "outputs": written, "resources": resources, "check_results": None}).encode()


def _export(values):
    """An output whose name starts with `secret` is sensitive."""
    types = {
        "repetition": "string",
        "values": ["object", dict.fromkeys(values, "string")],
        "marks": ["object", dict.fromkeys(values, "bool")],
    }
    marks = {name: name.startswith("secret") for name in values}
    value = {"repetition": "single", "values": values, "marks": marks}
    return {"value": value, "type": ["object", types], "sensitive": True}


def contents_of(data):
    """A state file's bytes in the form that `apply` takes. A count reads back as values by index."""
    found = {}
    for entry in json.loads(data)["resources"]:
        words = [entry.get("module"), entry["mode"] == "data" and "data", entry["type"], entry["name"]]
        address = ".".join(filter(None, words)).removesuffix(".terraform_data.this")
        assert address not in found, f"{address} is in the state twice"
        values = {each.get("index_key"): each["attributes"]["id"] for each in entry["instances"]}
        found[address] = values.get(None, values)
    return found


def reply_of(reply):
    """The reply, or its error as the exception that the client would raise."""
    if reply.ok:
        return reply
    error = reply.json()["error"]
    raise BY_CODE.get(error["code"], PolystateError)(error["message"], error.get("remedy", ""))


class SimulatedProject:
    """`url` may be a list, used in turn. For `patience` seconds a call is repeated while nothing answers."""

    def __init__(self, url, token, state, project, *, patience=0, origin=None):
        self.token, self.state, self.name = token, state, project
        self.origin = origin or {"repo": f"git.example.com/infra/{project}", "branch": "main"}
        self._urls = itertools.cycle([url] if isinstance(url, str) else url)
        self._patience = patience
        self._http = requests.Session()
        self._http.trust_env = False
        self.path = f"/v1/states/{state}/projects/{project}"

    def call(self, method, path, token=None, **options):
        headers = {} if "auth" in options else {"Authorization": f"Bearer {token or self.token}"}
        deadline = time.monotonic() + self._patience
        while True:
            try:
                url = next(self._urls) + path
                return reply_of(self._http.request(method, url, headers=headers, timeout=120, **options))
            except (requests.RequestException, Unavailable):
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.5)

    def apply(self, contents, *, outputs=None, exports=None, reads=None, **checkout):
        """A whole run that leaves `contents` in the state. `checkout` adds to wire.Checkout: uses, shares..."""
        checkout = {"declared": [*_blocks(contents), *checkout.get("uses", [])], **checkout}
        run = self.open(request={"reads": reads} if reads else None, **checkout).wait()
        run.write(contents, outputs=outputs, exports=exports)
        run.finish(published=list(exports or {}))
        return run

    def open(self, declared=None, *, mode="apply", request=None, **checkout):
        """A run, which may still be waiting. With nothing declared its scope is all that the project owns."""
        body = {
            "id": secrets.token_hex(6),
            "credential": secrets.token_hex(24),
            "mode": mode,
            "command": mode,
        }
        body |= {"origin": self.origin, **(request or {})}
        if declared is not None:
            body["checkout"] = {"declared": _blocks(declared), **checkout}
        return SimulatedRun(self, body)

    def read(self):
        """The contents of all that the project owns."""
        run = self.open(mode="read")
        found = contents_of(run.read())
        run.finish()
        return found

    def register(self, declared, **checkout):
        body = {"checkout": {"declared": list(declared), **checkout}, "origin": self.origin}
        return self.call("POST", f"{self.path}/register", json=body).json()

    def release(self, address, **release):
        return self.call("POST", f"{self.path}/release", json={"address": address, **release}).json()

    def recover(self, run_id, **recovery):
        return self.call("POST", f"{self.path}/runs/{run_id}/recover", json=recovery).json()


def _blocks(declared):
    parsed = (addresses.parse(address) for address in declared)
    return list(dict.fromkeys(each.root for each in parsed if each.steps[0].kind != "data"))


class SimulatedRun:
    """Sends no heartbeat unless asked, so leaving it alone is a crash. `state` is its last wire.RunState."""

    def __init__(self, project, request):
        self.project, self.request = project, request
        self.id, self.credential = request["id"], request["credential"]
        self.grant = self.lineage = self.serial = None
        self._open()

    def _open(self):
        return self._note(self.project.call("POST", f"{self.project.path}/runs", json=self.request))

    def _note(self, reply):
        self.state = reply.json()
        self.grant = self.state.get("grant") or self.grant
        return self.state

    def _post(self, action, body=None):
        return self.project.call("POST", f"/v1/runs/{self.id}/{action}", self.credential, json=body)

    def _backend(self, method, data=None):
        path = f"/v1/runs/{self.id}/tfstate"
        return self.project.call(method, path, auth=("polystate", self.credential), data=data)

    def heartbeat(self):
        return self._note(self._post("heartbeat"))

    def wait(self):
        if self.state["status"] == "waiting":
            eventually(lambda: self.heartbeat()["status"] != "waiting", 120)
        if self.state["status"] == "running" and not self.grant:
            self._open()
        return self

    def read(self):
        """The slice's bytes."""
        data = self._backend("GET").content
        served = json.loads(data.decode(errors="replace"))
        self.lineage, self.serial = served["lineage"], served["serial"]
        return data

    def next_state(self, contents, **extras):
        """What Terraform would upload next."""
        if self.serial is None:
            self.read()
        self.serial += 1
        return tfstate(contents, lineage=self.lineage, serial=self.serial, **extras)

    def upload(self, data):
        self._backend("POST", data)

    def write(self, contents, **extras):
        """Makes `contents` the whole of the run's scope. A write that is kept aside raises WrongMoment."""
        self.upload(self.next_state(contents, **extras))

    def propose(self, exports):
        body = {address: _export(values) for address, values in exports.items()}
        return self.project.call("PUT", f"/v1/runs/{self.id}/exports", self.credential, json=body).json()

    def record(self, **plan):
        """Reports a plan, and returns its hash."""
        plan = {"hash": secrets.token_hex(32), **plan}
        self._post("plans", plan)
        return plan["hash"]

    def finish(self, status="done", **outcome):
        applied = self.request["mode"] == "apply" and status == "done"
        defaults = {"status": status, "applied": applied, "in_step": applied, "outputs_current": applied}
        return self._post("finish", defaults | outcome).json()
