"""Two coordinators, two workers and their servers, with a proxy on every line between them."""

import os
from contextlib import ExitStack

from polystate_coordinator.services.base import mirror, unput
from polystate_coordinator.settings import Settings
from polystate_coordinator.storage.backends import Backends
from polystate_core.state import statefile
from tests.support.coordinators import Served, Worker, production_settings
from tests.support.proxy import Proxy
from tests.support.servers import Minio, Postgres, Redis

LEASE = 10
# A sixth of the defaults, as the lease is.
CLIENT_TIMEOUT = 2 * LEASE
SETTINGS = {
    "POLYSTATE_LEASE_SECONDS": LEASE,
    "POLYSTATE_DATABASE_SECONDS": LEASE / 2,
    "POLYSTATE_STORAGE_SECONDS": LEASE / 2,
    "POLYSTATE_SOCKET_SECONDS": LEASE / 2,
    "POLYSTATE_SWEEP_SECONDS": 15,
    "POLYSTATE_JOB_SECONDS": 20,
}


class Deployment:
    def __init__(self, stack: ExitStack) -> None:
        start = stack.enter_context
        self.postgres, self.redis, self.minio = start(Postgres()), start(Redis()), start(Minio())
        self.to_redis, self.to_storage = start(Proxy(self.redis.port)), start(Proxy(self.minio.port))
        # One for each coordinator, and the last for the workers.
        self.to_postgres = [start(Proxy(self.postgres.port)) for _ in range(3)]

        env = production_settings(self.postgres, self.redis, self.minio) | SETTINGS
        env["POLYSTATE_REDIS_URL"] = self.to_redis.route(env["POLYSTATE_REDIS_URL"])
        env["AWS_ENDPOINT_URL"] = self.to_storage.route(env["AWS_ENDPOINT_URL"])
        *own, shared = (
            env | {"POLYSTATE_DATABASE_URL": proxy.route(env["POLYSTATE_DATABASE_URL"])}
            for proxy in self.to_postgres
        )
        self.coordinators = [start(Served(**each)) for each in own]
        self.workers = [start(Worker(**shared)) for _ in range(2)]
        self.from_clients = [start(Proxy(each.port)) for each in self.coordinators]
        self.urls = [f"http://127.0.0.1:{proxy.port}" for proxy in self.from_clients]
        self.admin = self.coordinators[0]
        self._bucket, self._s3 = env["POLYSTATE_STORAGE_URL"].split("/")[2], self.minio.client()
        os.environ.update(self.minio.env)
        self._storage = Backends(Settings(storage_url=env["POLYSTATE_STORAGE_URL"])).own_storage()

    def stored(self, state: str) -> bytes:
        """Straight from the bucket, as plain Terraform would read it."""
        key = f"polystate/states/{state}/terraform.tfstate"
        return self._s3.get_object(Bucket=self._bucket, Key=key)["Body"].read()

    def stored_with_patches(self, state: str) -> bytes:
        """As an ejection in an emergency would read it, with no database."""
        lineage = mirror.find(self._storage, state).head.lineage
        lacking = unput.newest(self._storage, unput.lists(self._storage, state, lineage))
        return unput.roll_forward(self._storage, statefile.parse(self.stored(state)), lacking)[0].render()
