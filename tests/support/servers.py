"""Real PostgreSQL, pgbouncer, Redis and MinIO, and moto for what only AWS has. Each can be started again."""

import itertools
import os
import pwd
import re
import secrets
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import boto3
import psycopg
import redis
from botocore.config import Config

from tests.support import tools
from tests.support.processes import Process, answers

AWS_ENV = {
    "AWS_ACCESS_KEY_ID": "polystate-test",
    "AWS_SECRET_ACCESS_KEY": "polystate-test",
    "AWS_DEFAULT_REGION": "us-east-1",
    **tools.NO_CREDENTIALS,
}


def _with_prefix(program, old, new):
    """A conda program has its folder compiled in. Each such string ends in padding, which a longer one can use."""

    def moved(found):
        text = found[0].rstrip(b"\0").replace(old, new)
        if len(text) >= len(found[0]):
            raise RuntimeError(f"{new.decode()} is too long for PostgreSQL: set a shorter TMPDIR.")
        return text.ljust(len(found[0]), b"\0")

    return re.sub(re.escape(old) + rb"[^\0]*\0+", moved, program)


class Postgres(Process):
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave

    def __init__(self):
        super().__init__()
        self.url = self._url("postgres")
        self._data = self.folder / "data"
        self._programs = Path(tools.tool("servers", "postgres")).parent
        self._as = {"env": {"TZ": "GMT"}}
        if os.geteuid() == 0:
            self._leave_root()

    def _leave_root(self):
        """PostgreSQL refuses root, and another user may not be able to enter the checkout: it runs from a copy."""
        installed, self._programs = self._programs.parent, self.folder / "bin"
        self._programs.mkdir()
        configured = subprocess.check_output([installed / "bin" / "pg_config", "--configure"])
        prefix = re.search(rb"'--prefix=(.*?)'", configured)[1]
        for name in ("initdb", "postgres"):
            program = Path(shutil.copy(installed / "bin" / name, self._programs))
            program.write_bytes(_with_prefix(program.read_bytes(), prefix, bytes(self.folder)))
        unused = shutil.ignore_patterns("*.a", "terminfo", "doc", "man", "locale")
        for name in ("lib", "share"):
            shutil.copytree(installed / name, self.folder / name, symlinks=True, ignore=unused)
        nobody = pwd.getpwnam("nobody")
        for path in [self.folder, *self.folder.rglob("*")]:
            os.lchown(path, nobody.pw_uid, nobody.pw_gid)
        self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _url(self, database):
        return f"postgresql://polystate@127.0.0.1:{self.port}/{database}"

    def spawn(self):
        if not self._data.exists():
            options = ["--username=polystate", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            if self.popen([self._programs / "initdb", *options, self._data], **self._as).wait():
                raise RuntimeError(f"initdb failed:\n{self.log}")
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 300,
            "shared_buffers": "32MB",
            "dynamic_shared_memory_type": "mmap",  # in its own folder, so SIGKILL leaves nothing behind
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        return self.popen([self._programs / "postgres", "-D", self._data, *flags], **self._as)

    def is_ready(self):
        try:
            psycopg.connect(self.url, connect_timeout=10).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def run(self, program, *args):
        """A client program, such as pg_dump."""
        subprocess.run([tools.tool("servers", program), *map(str, args)], check=True)

    def close(self):
        if self.is_running:
            self.stop()  # only a clean end frees its System V memory
        super().close()


class PgBouncer(Process):
    """Before `postgres`, in transaction mode: each transaction may get another of its few connections."""

    def __init__(self, postgres):
        super().__init__()
        self._behind = postgres.port
        self.url = self.route(postgres.url)

    def route(self, url):
        """A database's URL, by way of this pooler."""
        return url.replace(f"127.0.0.1:{self._behind}", f"127.0.0.1:{self.port}")

    def spawn(self):
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            "pool_mode": "transaction",
            "server_round_robin": 1,  # so that whatever relies on a session fails soon
            "max_client_conn": 500,
        }
        lines = ["[databases]", f"* = host=127.0.0.1 port={self._behind} user=polystate", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines))
        leave_root = ["--user=nobody"] if os.geteuid() == 0 else []
        return self.popen([_system_program("pgbouncer"), *leave_root, "pgbouncer.ini"])

    is_ready = Postgres.is_ready


def _system_program(name):
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return path
    raise FileNotFoundError(f"{name} is missing: install it, or as root on Debian run ./dev test")


class Redis(Process):
    """Saves nothing, so a restart empties it."""

    def __init__(self):
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._numbers = itertools.count(1)

    def spawn(self):
        options = ["--bind", "127.0.0.1", *self._listening(), "--save", "", "--databases", 1000]
        return self.popen([tools.tool("servers", "redis-server"), *options])

    def _listening(self):
        return ["--port", self.port]

    def is_ready(self):
        try:
            with self.client() as client:
                return client.ping()
        except redis.RedisError:
            return False

    def client(self):
        return redis.Redis.from_url(self.url)

    def new_database(self):
        """The URL of a database that no other worker listens on."""
        return f"redis://127.0.0.1:{self.port}/{next(self._numbers)}"


class TlsRedis(Redis):
    """Speaks only TLS, with a certificate that it signed itself. `url` trusts it, and `bare_url` does not."""

    def __init__(self):
        super().__init__()
        self.certificate, self._key = self.folder / "redis.crt", self.folder / "redis.key"
        self.bare_url = f"rediss://127.0.0.1:{self.port}/0"
        self.url = f"{self.bare_url}?ssl_ca_certs={self.certificate}"
        command = [tools.tool("servers", "openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
        command += ["-subj", "/CN=redis", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(
            [*command, "-keyout", self._key, "-out", self.certificate], check=True, capture_output=True
        )

    def _listening(self):
        files = ["--tls-cert-file", self.certificate, "--tls-key-file", self._key]
        return ["--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no", *files]

    def new_database(self):
        return self.url.replace("/0?", f"/{next(self._numbers)}?", 1)


class _AwsServer(Process):
    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = self.env_at(self.url)
        self._clients = {}

    def env_at(self, url):
        return {**AWS_ENV, "AWS_ENDPOINT_URL": url}

    def client(self, service="s3"):
        if service not in self._clients:
            key, secret = AWS_ENV["AWS_ACCESS_KEY_ID"], AWS_ENV["AWS_SECRET_ACCESS_KEY"]
            session = boto3.Session(key, secret, region_name=AWS_ENV["AWS_DEFAULT_REGION"])
            # Unsigned, as the coordinator sends it, so that a benchmark's bare put is a fair baseline.
            config = Config(s3={"payload_signing_enabled": False})
            self._clients[service] = session.client(service, endpoint_url=self.url, config=config)
        return self._clients[service]

    def new_bucket(self):
        """The name of an empty bucket."""
        name = f"test-{secrets.token_hex(6)}"
        self.client().create_bucket(Bucket=name)
        return name


class Minio(_AwsServer):
    def spawn(self):
        env = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": AWS_ENV["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": AWS_ENV["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_API_DELETE_CLEANUP_INTERVAL": "10s",  # else five minutes of replaced files fill the disk
        }
        command = [tools.tool("servers", "minio"), "server", "--address", f"127.0.0.1:{self.port}", "data"]
        return self.popen(command, env=env)

    def is_ready(self):
        return answers(f"{self.url}/minio/health/cluster")


class Moto(_AwsServer):
    """For DynamoDB and KMS. It keeps its data in memory, and its conditional puts are not atomic."""

    def spawn(self):
        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", self.port]
        return self.popen(command, env=AWS_ENV)

    def is_ready(self):
        return answers(f"{self.url}/moto-api/")

    def new_lock_table(self):
        """The name of an empty table, as Terraform's `dynamodb_table` needs it."""
        name = f"locks-{secrets.token_hex(6)}"
        self.client("dynamodb").create_table(
            TableName=name,
            KeySchema=[{"AttributeName": "LockID", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "LockID", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        return name


class AwsProvider(Process):
    """The real provider, started once. Otherwise each Terraform command hashes its 1.3 GB and starts it anew."""

    def __init__(self, moto):
        super().__init__()
        self._env = moto.env

    def spawn(self):
        [program] = (tools.TOOLS / "providers" / "plugins").glob("*/hashicorp/aws/*/*/*")
        return self.popen([program, "-debug"], env=self._env | {"TMPDIR": str(self.folder), "TF_LOG": "off"})

    def is_ready(self):
        return self.env

    @property
    def env(self):
        return dict(re.findall(r"(TF_REATTACH_PROVIDERS)='(.*)'", self.log))
