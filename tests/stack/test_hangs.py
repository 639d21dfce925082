"""A process, the database, the storage or a webhook stops answering. Each wait ends, and others go on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import requests

from polystate_core.errors import Refused, Unavailable
from polystate_core.webhooks import NewWebhook
from tests.support.listener import Listener
from tests.support.live import LiveProject
from tests.support.signs import metric, timeouts_in
from tests.support.simulated import contents_of

LONGER_THAN_THE_TEST = 280


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)  # a call that hangs ends with its coordinator


@pytest.fixture
def is_reported(eventually):
    def check(coordinator, *parts):
        eventually(lambda: set(parts) & set(timeouts_in(coordinator.log)), 30)
        return eventually(
            lambda: any(metric(coordinator, "polystate_timeouts_total", part=each) for each in parts), 30
        )

    return check


def is_done(coordinator, job):
    return coordinator.api.job(job.id).status == "done"


@pytest.mark.thorough
def test_coordinator_frozen_in_a_transaction_holds_up_its_state_only_for_a_while(
    production_env, postgres, proxy_to, start_coordinator, background, eventually, is_reported
):
    env, proxy = production_env | {"POLYSTATE_REDIS_URL": None}, proxy_to(postgres)
    healthy = start_coordinator(**env, POLYSTATE_DATABASE_SECONDS=2)
    by_proxy = {"POLYSTATE_DATABASE_URL": proxy.route(env["POLYSTATE_DATABASE_URL"])}
    frozen = start_coordinator(**env | by_proxy, POLYSTATE_DATABASE_SECONDS=5)
    state, other = healthy.new_state(), healthy.new_state()
    a, b = LiveProject.at(frozen, state, "a", timeout=120), LiveProject.at(healthy, state, "b")

    proxy.stall(matching=b"INSERT INTO runs")  # by then it holds the state
    caught = background(a.apply, {"module.a": "thawed"})
    eventually(lambda: proxy.held)
    with frozen.frozen():
        proxy.resume()
        waiting = background(b.apply, {"module.b": "meanwhile"})
        sweep = healthy.api.request_sweep(other)
        eventually(lambda: is_done(healthy, sweep))
        waiting.result(40)
        assert is_reported(healthy, "database", "mutex")
    caught.result(60)

    assert contents_of(healthy.pull(state)) == {"module.a": "thawed", "module.b": "meanwhile"}


@pytest.mark.thorough
def test_put_of_a_frozen_coordinator_neither_holds_up_nor_undoes_a_later_write(
    production_env, minio, proxy_to, start_coordinator, background, eventually
):
    env = production_env | {"POLYSTATE_DATABASE_SECONDS": 3, "POLYSTATE_STORAGE_SECONDS": 3}
    proxy, bucket = proxy_to(minio), env["POLYSTATE_STORAGE_URL"].split("/")[2]
    healthy, frozen = (
        start_coordinator(**env),
        start_coordinator(**env | {"AWS_ENDPOINT_URL": proxy.route(minio.url)}),
    )
    state = healthy.new_state()
    a, b = LiveProject.at(frozen, state, "a", timeout=120), LiveProject.at(healthy, state, "b")
    healthy.api.set_state(state, waits_for_put=True)
    key = f"polystate/states/{state}/terraform.tfstate"

    proxy.stall(matching=f"PUT /{bucket}/{key}".encode())  # by then it holds the file's mutex
    caught = background(a.apply, {"module.a": "thawed"})
    eventually(lambda: proxy.held)
    with frozen.frozen():
        background(b.apply, {"module.b": "meanwhile"}).result(60)
        proxy.resume()
    caught.result(60)

    stored = minio.client().get_object(Bucket=bucket, Key=key)["Body"].read()
    assert contents_of(stored) == {"module.a": "thawed", "module.b": "meanwhile"}
    assert healthy.api.conflicts(state) == []


@pytest.mark.thorough
@pytest.mark.parametrize("part", ["database", "storage"])
def test_server_that_falls_silent_gives_503_until_it_is_back(
    part, production_env, postgres, minio, proxy_to, start_coordinator, is_reported
):
    server, name = (postgres, "POLYSTATE_DATABASE_URL") if part == "database" else (minio, "AWS_ENDPOINT_URL")
    proxy = proxy_to(server)
    bound = {f"POLYSTATE_{part.upper()}_SECONDS": 2, name: proxy.route(production_env[name])}
    coordinator = start_coordinator(**production_env | bound)
    a = LiveProject.at(coordinator, coordinator.new_state(), "a", timeout=40, patience=0)
    run = a.open(["module.a"])
    data = run.next_state({"module.a": "saved"})

    with proxy.stalled():
        with pytest.raises(Unavailable):
            run.upload(data)
        assert requests.get(f"{coordinator.url}/healthz", timeout=40).status_code == 503

    run.project = LiveProject(coordinator.url, a.token, a.state, a.name)
    run.upload(data)
    assert contents_of(coordinator.pull(a.state)) == {"module.a": "saved"}
    assert is_reported(coordinator, part)


def test_stalled_put_holds_up_no_other_state_on_sqlite(
    minio, proxy_to, start_coordinator, background, eventually
):
    proxy, bucket = proxy_to(minio), minio.new_bucket()
    coordinator = start_coordinator(
        AWS_ENDPOINT_URL=proxy.route(minio.url),
        POLYSTATE_STORAGE_URL=f"s3://{bucket}",
        POLYSTATE_STORAGE_SECONDS=LONGER_THAN_THE_TEST,
        POLYSTATE_DATABASE_SECONDS=LONGER_THAN_THE_TEST,
    )
    stuck = coordinator.project(coordinator.new_state("stuck"), "a")
    other = LiveProject.at(coordinator, coordinator.new_state("other"), "a", patience=0)

    def stored():
        found = minio.client().list_objects_v2(Bucket=bucket)["Contents"]
        return {each["Key"]: each["ETag"] for each in found if "/stuck/" in each["Key"]}

    stuck.apply({"module.a": "first"})
    before = stored()
    stuck.apply({"module.a": "second"})
    # Each put of a write: to a key that it replaces, or to a folder that it adds to.
    written = [key for key, tag in stored().items() if before.get(key) != tag]
    kinds = sorted({key if key in before else key.rpartition("/")[0] for key in written})
    assert len(kinds) >= 3

    for kind in kinds:
        run = other.open(["module.a"])
        with proxy.stalled(matching=f"PUT /{bucket}/{kind}".encode()):
            caught = background(stuck.apply, {"module.a": kind})
            eventually(lambda: proxy.held)
            assert run.heartbeat()["status"] == "running"
            run.write({"module.a": kind})
            run.finish()
        caught.result(60)


def open_a_conflict(coordinator):
    state = coordinator.new_state()
    coordinator.project(state, "a").apply({"module.a": 1})
    with suppress(Refused):
        coordinator.project(state, "b").register(["module.a"])
    return state


@pytest.mark.parametrize("jobs", ["coordinator", pytest.param("worker", marks=pytest.mark.thorough)])
def test_webhook_that_never_answers_holds_up_no_job_and_no_other_webhook(
    jobs, request, proxy_to, start_coordinator, start_worker, eventually
):
    env = request.getfixturevalue("production_env") if jobs == "worker" else {}
    env |= {"POLYSTATE_WEBHOOK_SECONDS": LONGER_THAN_THE_TEST}
    if jobs == "worker":
        start_worker(**env)
    coordinator = start_coordinator(**env)
    with Listener() as silent, Listener() as healthy, proxy_to(silent).stalled() as proxy:
        for url in (proxy.route(silent.url), healthy.url):
            coordinator.api.add_webhook(NewWebhook(url))
        states = [open_a_conflict(coordinator) for _ in range(3)]
        eventually(lambda: proxy.held)

        sweep = coordinator.api.request_sweep(states[0])
        eventually(lambda: is_done(coordinator, sweep) and len(healthy.requests) == len(states))

        # None of them had to fail first.
        assert (list(coordinator.api.jobs(failing=True)), silent.requests) == ([], [])


@pytest.mark.thorough
def test_webhook_that_never_answers_is_given_up_and_sent_again(
    proxy_to, start_coordinator, eventually, is_reported
):
    coordinator = start_coordinator(POLYSTATE_WEBHOOK_SECONDS=1, POLYSTATE_JOB_RETRY_SECONDS=1)
    with Listener() as listener:
        proxy = proxy_to(listener)
        coordinator.api.add_webhook(NewWebhook(proxy.route(listener.url)))
        proxy.stall()
        open_a_conflict(coordinator)
        assert is_reported(coordinator, "webhook")
        proxy.drop()
        proxy.resume()
        eventually(lambda: listener.requests)
