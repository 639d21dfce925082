"""Real workers on a real Redis, and a lone coordinator that needs neither."""

import fcntl
import json
import os
import zlib

import pytest

from tests.support.servers import Redis
from tests.support.simulated import contents_of, tfstate

HUSK = tfstate({"module.husk": 0, "module.live": "secret-value"})


@pytest.fixture
def redis():
    with Redis() as own:
        yield own


@pytest.fixture
def env(redis, tmp_path):
    return {
        "POLYSTATE_DATA_DIR": tmp_path,
        "POLYSTATE_REDIS_URL": redis.url,
        "POLYSTATE_JOB_RETRY_SECONDS": 0.1,
    }


def import_husk(coordinator, state="prod"):
    coordinator.api.import_state(state, HUSK)
    coordinator.api.finish_adoption(state)


def is_swept(coordinator, state="prod"):
    return contents_of(coordinator.pull(state)) == {"module.live": "secret-value"}


def test_lone_coordinator_sweeps_and_marks_lapsed_leases_by_itself(start_coordinator, eventually):
    coordinator = start_coordinator(POLYSTATE_SWEEP_SECONDS=1, POLYSTATE_LEASE_SECONDS=1)
    import_husk(coordinator)
    eventually(lambda: is_swept(coordinator))

    coordinator.project("prod", "a").open(["module.a"])
    eventually(lambda: next(coordinator.api.runs("prod")).status == "abandoned")


def test_queue_holds_only_ids_and_two_workers_do_each_job_once(
    env, redis, start_coordinator, start_worker, make_team, eventually
):
    coordinator = start_coordinator(**env)
    import_husk(coordinator)
    for _ in range(3):
        coordinator.project("prod", "a").apply({})
    [job] = coordinator.api.jobs()
    [key] = eventually(lambda: redis.client().keys("rq:job:*"))
    assert json.loads(zlib.decompress(redis.client().hget(key, "data")))[2:] == [[job.id], {}]
    assert not is_swept(coordinator)

    workers = [start_worker(**env) for _ in range(2)]
    eventually(lambda: redis.client().scard("rq:workers") == 2 and is_swept(coordinator))

    assert "Nothing to prune" in make_team(coordinator, state="prod").admin("admin", "sweep")
    assert [row.kind for row in coordinator.api.history("prod")] == ["sweep", "create"]
    assert [row.name for row in coordinator.api.jobs()].count("retention") == 1
    assert [worker.stop() for worker in workers] == [0, 0]


@pytest.mark.thorough
def test_worker_killed_in_a_sweep_loses_nothing(env, tmp_path, start_coordinator, start_worker, eventually):
    coordinator = start_coordinator(**env)
    import_husk(coordinator)
    job = coordinator.api.request_sweep("prod")

    # The put needs this lock, so the worker stops between recording its version and writing the file.
    folder = os.open(tmp_path / "states" / "prod", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    worker = start_worker(**env)
    eventually(lambda: coordinator.api.states()[0].version == 2)
    worker.kill()
    os.close(folder)
    file = tmp_path / "states" / "prod" / "terraform.tfstate"
    assert file.read_bytes() == HUSK

    start_worker(**env, POLYSTATE_JOB_SECONDS=3, POLYSTATE_LEASE_SECONDS=4)  # a job puts it twice in a lease
    eventually(lambda: coordinator.api.job(job.id).status == "done")

    eventually(lambda: contents_of(file.read_bytes()) == {"module.live": "secret-value"})
    assert coordinator.api.states()[0].version == 2
    assert "Its worker stopped" in next(coordinator.api.audit(kind="job.failed")).detail


@pytest.mark.thorough
def test_redis_down_or_flushed_fails_no_run_and_the_schedule_catches_up(
    env, redis, start_coordinator, start_worker, eventually
):
    coordinator, worker = start_coordinator(**env), start_worker(**env, POLYSTATE_SWEEP_SECONDS=1)
    eventually(lambda: redis.client().scard("rq:workers"))
    redis.kill()

    import_husk(coordinator)
    coordinator.project("prod", "a").apply({})
    coordinator.restart().project("prod", "b").apply({})
    redis.start()
    eventually(lambda: is_swept(coordinator))

    redis.client().flushall()
    import_husk(coordinator, "second")
    eventually(lambda: is_swept(coordinator, "second"))
    assert worker.is_running
