"""`chroma run` on a loopback port."""

import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.background import eventually, free_port


class Server:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        def ready():
            assert self.process.poll() is None
            with suppress(httpx.TransportError):
                return self._get("") is not None

        place = ["--path", self.folder, "--host", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(
            [Path(sys.executable).parent / "chroma", "run", *place], stdout=subprocess.DEVNULL
        )
        eventually(ready, 120)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def sizes(self):
        """Of each collection."""
        while True:
            with suppress(httpx.HTTPStatusError):  # One was dropped meanwhile.
                return sorted(self._get(f"/{each['id']}/count") for each in self._get(""))

    def _get(self, path):
        url = f"{self.url}/api/v2/tenants/default_tenant/databases/default_database/collections{path}"
        return httpx.get(url, verify=False, trust_env=False).raise_for_status().json()


@contextmanager
def running(folder):
    server = Server(folder)
    try:
        server.start()
        yield server
    finally:
        server.stop()
