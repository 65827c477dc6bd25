"""Runs schemathesis against a proxy of its own. usage: python -m tests.fuzz.api FOLDER [schemathesis's options]"""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.background import in_background
from tests.support.proxy import process
from tests.support.upstream import Upstream

KEY = "an-admin-key-for-the-fuzzer"
CHECKS = "not_a_server_error,response_schema_conformance"


def main():
    (folder := Path(sys.argv[1]).resolve() / "api").mkdir(parents=True, exist_ok=True)
    settings = {"bootstrap_key": KEY, "embedder": "none", "database_url": os.environ.get("FUZZ_DATABASE_URL")}
    with in_background(Upstream().serving()) as upstream, process(folder, upstream, **settings) as proxy:
        proxy.tell("I live in Leeds.", "I live in Graz now.", "My dog is called Miso.", key=KEY)
        command = [Path(sys.executable).parent / "schemathesis", "run", f"{proxy.url}/openapi.json", "--checks", CHECKS]
        command += ["--header", f"X-Memory-Key: {KEY}", "--header", "X-Memory-User: ann"]
        # Erasure comes last, so that the other routes meet real ids. It would revoke its own key, too.
        command += ["--exclude-path", "/v1/memory/keys/{key_id}"]
        receipt = proxy.chat("Where do I live?", key=KEY).headers["x-memory-receipt"]
        ids = f'item_id = {proxy.items(key=KEY)[0]["id"]}\nreceipt_id = "{receipt}"'
        for methods, parameters in (("--exclude-method", ids), ("--include-method", "")):
            (folder / "schemathesis.toml").write_text(f"[parameters]\n{parameters}\n")
            subprocess.run([*command, methods, "DELETE", *sys.argv[2:]], cwd=folder, check=True)


if __name__ == "__main__":
    main()
