"""The API's description, its limits, and its answers to anything at all."""

import json
import os
import sys
from pathlib import Path

import psutil
import pytest
import requests
from openapi_spec_validator import validate

from polystate_core.errors import Invalid, TooLarge, TooMany
from tests.support.repos import run


def test_openapi_document_is_valid(coordinator):
    document = requests.get(f"{coordinator.url}/v1/openapi.json").json()
    validate(document)
    assert "/v1/states/{state}/owners" in document["paths"]


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_undocumented_reply(
    start_coordinator, production_env, effort, tmp_path
):
    coordinator = start_coordinator(**production_env, POLYSTATE_MAX_FAILED_LOGINS=100000)
    coordinator.new_state("prod")
    coordinator.project("prod", "a").apply({"module.a": 2}, outputs={"url": "x"})
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.state" = "prod"\n"path.project" = "a"\n')
    # No worker runs here, so no generated webhook address is ever called, and S3 is the test's own server.
    options = {
        "header": f"Authorization: Bearer {coordinator.admin_token}",
        "checks": "not_a_server_error,response_schema_conformance,content_type_conformance",
        "phases": "coverage,fuzzing" if effort > 1 else "fuzzing",
        "max-examples": 10 * effort,
        "seed": 1,
        "generation-database": "none",
        "suppress-health-check": "all",
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    program = Path(sys.executable).with_name("schemathesis")

    report = run([program, "run", f"{coordinator.url}/v1/openapi.json", *flags], cwd=tmp_path, env=os.environ)

    assert "passed" in report
    assert "Unexpected failure" not in coordinator.log


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("GET", "/nowhere", 404), ("PATCH", "/v1/states", 405), ("GET", "//v1//states", 404)],
)
def test_every_error_has_one_shape(coordinator, method, path, status):
    reply = requests.request(method, coordinator.url + path, allow_redirects=False)
    assert reply.status_code == status
    assert reply.json()["error"].keys() == {"code", "message", "remedy"}


def test_misspelt_field_is_refused(prod):
    with pytest.raises(Invalid, match="dryrun"):
        prod.post("restore", undo=1, dryrun=True)


def test_oversized_upload_is_refused_without_being_held(start_coordinator):
    coordinator = start_coordinator(POLYSTATE_MAX_UPLOAD_MB=1)
    writer = coordinator.project(coordinator.new_state(), "a").open(["module.a"])
    [worker] = psutil.Process(coordinator.process.pid).children()
    before = worker.memory_info().rss

    for body in (b" " * 2**27, (b" " * 2**20 for _ in range(128))):
        with pytest.raises(TooLarge, match="POLYSTATE_MAX_UPLOAD_MB"):
            writer.upload(body)

    assert worker.memory_info().rss - before < 2**25
    writer.write({"module.a": "fits"})


def test_each_limit_names_its_setting(make_prod):
    limits = {"JSON_DEPTH": 10, "ADDRESS_DEPTH": 3, "CLAIMS": 2, "QUEUED_RUNS": 1, "REQUEST_MB": 1}
    a = make_prod(**{f"POLYSTATE_MAX_{name}": value for name, value in limits.items()}).project("a")
    writer = a.open(["module.a"])
    deep = json.loads(writer.next_state({"module.a": 1}))
    deep["resources"][0]["instances"][0]["attributes"]["id"] = json.loads("[" * 10 + "]" * 10)

    with pytest.raises(TooLarge, match="POLYSTATE_MAX_JSON_DEPTH"):
        writer.upload(json.dumps(deep).encode())
    with pytest.raises(TooLarge, match="POLYSTATE_MAX_ADDRESS_DEPTH"):
        a.register(["module.a"], owns=["module.a." * 3 + "module.a"])
    with pytest.raises(TooMany, match="POLYSTATE_MAX_CLAIMS"):
        a.register(["module.a", "module.b", "module.c"])
    with pytest.raises(TooLarge, match="POLYSTATE_MAX_REQUEST_MB"):
        a.register(["module.a"] * 100_000)
    a.open(["module.a"])
    with pytest.raises(TooMany, match="POLYSTATE_MAX_QUEUED_RUNS"):
        a.open(["module.a"])


def test_failed_logins_are_limited_by_the_address_that_a_trusted_proxy_reports(make_coordinator):
    def statuses(coordinator, *sources, token="wrong"):
        headers = ({"Authorization": f"Bearer {token}", "X-Forwarded-For": source} for source in sources)
        return [requests.get(f"{coordinator.url}/v1/identity", headers=each).status_code for each in headers]

    direct = make_coordinator(POLYSTATE_MAX_FAILED_LOGINS=2)
    proxied = make_coordinator(POLYSTATE_MAX_FAILED_LOGINS=2, POLYSTATE_PROXIES=1)

    assert statuses(direct, "192.0.2.1", "192.0.2.2", "192.0.2.3") == [401, 401, 429]
    assert statuses(direct, "192.0.2.1", token=direct.admin_token) == [200]
    assert statuses(proxied, "192.0.2.1", "192.0.2.1", "forged, 192.0.2.1", "192.0.2.2") == [
        401,
        401,
        429,
        401,
    ]


def test_default_limits_take_a_state_of_14000_resources(prod):
    held = {f"module.big.terraform_data.r{number}": "x" for number in range(14000)}
    prod.project("a").apply(held)
    assert len(prod.contents()) == 14000
