"""A PostgreSQL server of our own, in a temporary folder and on a loopback port."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.background import eventually, free_port

_numbers = itertools.count()


def programs():
    """The folder that holds initdb and postgres, if there is one."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    return next((Path(each).resolve().parent for each in found if each), None)


class Server:
    def __init__(self, folder, settings):
        self.folder, self.port, self.process = folder, free_port(), None
        self._settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""} | settings
        self._as = {"cwd": folder}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(folder, "nobody")
            self._as |= {"user": "nobody"}
        create = [programs() / "initdb", "--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C", "-U", "admin"]
        subprocess.run([*create, folder / "data"], check=True, capture_output=True, **self._as)

    def url(self, name="postgres", role="admin"):
        return f"postgresql://{role}@127.0.0.1:{self.port}/{name}"

    def database(self, options=""):
        """The URL of a new, empty one, for an owner who has no other privileges."""
        name = f"store_{next(_numbers)}"
        execute(self.url(), f"CREATE DATABASE {name} OWNER app {options}")
        return self.url(name, "app")

    def start(self):
        def ready():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with suppress(psycopg.OperationalError):
                return execute(self.url(), "SELECT 1")

        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        with (self.folder / "log").open("ab") as log:
            command = [programs() / "postgres", "-D", self.folder / "data", *settings]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        eventually(ready, 120)

    def stop(self):
        """Without a checkpoint or a goodbye, as in a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()


@contextmanager
def running(**settings):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), settings)
        server.start()
        try:
            execute(server.url(), "CREATE ROLE app LOGIN")
            yield server
        finally:
            server.stop()


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def contents(url):
    """Every value in every table."""
    tables = execute(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    with psycopg.connect(url) as connection:
        rows = [row for (name,) in tables for row in connection.execute(f"SELECT * FROM {name}")]
    return b" ".join(value if isinstance(value, bytes) else str(value).encode() for row in rows for value in row)
