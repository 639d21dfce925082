"""Coordinators to test against: in a thread, as a process, and as a whole deployment."""

import os
import secrets
import threading
from contextlib import ExitStack
from functools import cached_property

import requests
from werkzeug.serving import WSGIRequestHandler, make_server

from polystate.coordinator import Coordinator
from polystate_coordinator.app import create_app
from polystate_coordinator.records.schema import migrate
from polystate_coordinator.settings import Settings
from polystate_coordinator.stack import Stack
from tests.support import tools
from tests.support.processes import Process, answers
from tests.support.servers import AWS_ENV
from tests.support.simulated import SimulatedProject, reply_of

ADMIN_TOKEN = "pst_the-admin-token-of-the-test-coordinators"


class _Administered:
    """What a test does as the admin of the coordinator at `self.url`."""

    admin_token = ADMIN_TOKEN

    @cached_property
    def api(self):
        return Coordinator(self.url, self.admin_token)

    def admin(self, method, path, json=None, **options):
        """One request with no retry: the reply's JSON, or the coordinator's error raised."""
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        reply = requests.request(method, self.url + path, json=json, headers=headers, timeout=120, **options)
        return reply_of(reply).json()

    def token(self, role, state=None, project=None):
        return self.admin("POST", "/v1/tokens", {"role": role, "state": state, "project": project})["token"]

    def person(self, name, states, projects, role="apply"):
        """The token of someone who works on several projects."""
        asked = {"role": role, "name": name, "states": states, "projects": projects}
        return self.admin("POST", "/v1/tokens", asked)["token"]

    def new_state(self, name=None):
        """Creates an empty state, and returns its name."""
        return self.admin("POST", "/v1/states", {"name": name or f"state-{secrets.token_hex(4)}"})["name"]

    def project(self, state, name, **options):
        """A simulated project with an `apply` token of its own."""
        return SimulatedProject(self.url, self.token("apply", state, name), state, name, **options)

    def pull(self, state):
        """The shared file's bytes."""
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        return reply_of(
            requests.get(f"{self.url}/v1/states/{state}/file", headers=headers, timeout=120)
        ).content


class _Quiet(WSGIRequestHandler):
    def log_request(self, *_):
        pass


class InProcess(_Administered):
    """The real app on a thread of this process. Nothing runs its jobs. A cloud's settings are this process's."""

    def __init__(self, folder, **env):
        self.env = {"POLYSTATE_DATA_DIR": str(folder), "POLYSTATE_ADMIN_TOKEN": ADMIN_TOKEN, **_texts(env)}
        # So the file lags as far as it can, until a test asks for it.
        self.stack = Stack(Settings.from_env({"POLYSTATE_PUT_SECONDS": "3600", **self.env}))
        migrate(self.stack.database)
        self.app = create_app(self.stack)
        self._server = make_server("127.0.0.1", 0, self.app, threaded=True, request_handler=_Quiet)
        self.url = f"http://127.0.0.1:{self._server.port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True)
        self._thread.start()

    def close(self):
        self._server.shutdown()
        self._thread.join()
        self.stack.puts.finish()
        self.stack.database.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _texts(env):
    return {name: str(value) for name, value in env.items() if value is not None}


class _Command(Process):
    """A `polystate` process with only the settings in `env`. A value of None removes a default."""

    def __init__(self, **env):
        super().__init__()
        defaults = {
            "PATH": os.environ["PATH"],
            "HOME": self.folder,
            "LANG": "C.UTF-8",
            "POLYSTATE_DATA_DIR": self.folder / "data",
            "POLYSTATE_ADMIN_TOKEN": ADMIN_TOKEN,
        }
        self.env = _texts({**defaults, **AWS_ENV, **env})


class Served(_Command, _Administered):
    def __init__(self, program=tools.POLYSTATE, **env):
        super().__init__(**env)
        self.program = program
        self.url = f"http://127.0.0.1:{self.port}"
        self.admin_token = self.env.get("POLYSTATE_ADMIN_TOKEN")

    def spawn(self):
        return self.popen([self.program, "serve", "--port", self.port], env=self.env)

    def is_ready(self):
        return answers(f"{self.url}/healthz")


class Worker(_Command):
    def spawn(self):
        return self.popen([tools.POLYSTATE, "worker"], env=self.env)

    def is_ready(self):
        return True  # jobs wait for it in the queue


def production_settings(postgres, redis, minio):
    """The environment of a new deployment on these servers: an empty database, queue and bucket."""
    return {
        **minio.env,
        "POLYSTATE_DATABASE_URL": postgres.new_database(),
        "POLYSTATE_REDIS_URL": redis.new_database(),
        "POLYSTATE_STORAGE_URL": f"s3://{minio.new_bucket()}/polystate",
    }


class Production(_Administered):
    """Two coordinators and their workers, which share nothing but the servers named in `env`."""

    def __init__(self, env, *, workers=1):
        self.env = {"POLYSTATE_ADMIN_TOKEN": ADMIN_TOKEN, **_texts(env)}
        self.bucket = self.env["POLYSTATE_STORAGE_URL"].split("/")[2]
        self.coordinators = [Served(**self.env) for _ in range(2)]
        self.workers = [Worker(**self.env) for _ in range(workers)]
        self.urls = [each.url for each in self.coordinators]
        self.url = self.urls[0]

    def __enter__(self):
        with ExitStack() as started:
            for each in self.coordinators + self.workers:
                started.callback(each.close)
            for each in self.coordinators:
                each.start(wait=False)
            for each in self.coordinators + self.workers:
                each.start()
            self._started = started.pop_all()
        return self

    def __exit__(self, *_):
        self._started.close()
