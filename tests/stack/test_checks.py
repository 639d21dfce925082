"""`polystate admin check` finds what is wrong, and its remedies put it right."""

import json
from datetime import UTC, datetime

import psycopg
import pytest

from polystate_core.errors import Unavailable
from polystate_core.listings import NewState
from tests.support import tools
from tests.support.repos import run
from tests.support.servers import Redis
from tests.support.simulated import tfstate


def failures(coordinator):
    return {row.name: f"{row.detail} {row.remedy}" for row in coordinator.api.check() if not row.ok}


def test_full_redis_and_a_worker_with_other_periods(start_coordinator, start_worker, tmp_path, eventually):
    with Redis() as redis:
        env = {"POLYSTATE_REDIS_URL": redis.url, "POLYSTATE_DATA_DIR": tmp_path}
        coordinator, worker = start_coordinator(**env), start_worker(**env, POLYSTATE_GRACE_SECONDS=5)
        eventually(lambda: failures(coordinator).keys() == {"processes"})
        assert (
            "POLYSTATE_GRACE_SECONDS is 86400 here, and 5 for the worker"
            in failures(coordinator)["processes"]
        )
        worker.stop()

        redis.client().config_set("maxmemory", "1")
        assert "more memory" in failures(coordinator)["redis"]
        redis.client().config_set("maxmemory", "0")
        assert failures(coordinator).keys() == {"worker"}


def test_redis_option_that_does_not_fit_is_named(tmp_path):
    env = {
        "POLYSTATE_DATA_DIR": str(tmp_path),
        "POLYSTATE_REDIS_URL": "redis://127.0.0.1:9?ssl_cert_reqs=none",
    }
    assert "go with rediss://" in run([tools.POLYSTATE, "worker"], code=1, env=env)


def test_storage_that_hangs_is_named_once(minio, proxy_to, make_coordinator):
    proxy = proxy_to(minio)
    coordinator = make_coordinator(
        **minio.env | {"AWS_ENDPOINT_URL": proxy.route(minio.url)},
        POLYSTATE_STORAGE_URL=f"s3://{minio.new_bucket()}",
        POLYSTATE_STORAGE_SECONDS=2,
    )
    coordinator.new_state()
    with proxy.stalled():
        assert failures(coordinator).keys() == {"storage"}


def test_lock_that_plain_terraform_holds_is_named_and_fails_once_it_is_old(minio, make_coordinator):
    bucket, s3, coordinator = minio.new_bucket(), minio.client(), make_coordinator(**minio.env)
    s3.put_object(Bucket=bucket, Key="k", Body=tfstate({}))
    coordinator.api.create_state(NewState("old", f"s3://{bucket}/k"))

    for created, is_ok in ((datetime.now(UTC).isoformat(), True), ("2020-01-01T00:00:00Z", False)):
        info = {"ID": "theirs", "Who": "ci@runner", "Created": created}
        s3.put_object(Bucket=bucket, Key="k.tflock", Body=json.dumps(info))
        [row] = [row for row in coordinator.api.check() if row.name == "lock of old"]
        assert (row.ok, "ci@runner" in row.detail, "force-unlock" in row.remedy) == (is_ok, True, not is_ok)


def test_read_only_database_is_named(postgres, make_coordinator):
    url = postgres.new_database()
    coordinator = make_coordinator(POLYSTATE_DATABASE_URL=url)
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"ALTER DATABASE {db.info.dbname} SET default_transaction_read_only = on")
    coordinator.stack.database.close()

    assert "no replica" in failures(coordinator)["database"]
    with pytest.raises(Unavailable, match="takes no write"):
        coordinator.new_state()
