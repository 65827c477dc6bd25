"""An archive in ChatGPT's format, made of a recall set's messages: how soon it is recalled, and the server's memory."""

import argparse
import itertools
import json
import tempfile
import threading
import time
from pathlib import Path

import psutil

from bench import speed
from memlane_proxy.client import Client


def write_archive(path: Path, conversations: list[speed.Json], size: int) -> None:
    """As in real exports, most bytes are metadata and tool output."""
    with path.open("w") as stream:
        for number, conversation in enumerate(itertools.cycle(conversations)):
            mapping = {
                str(place): {
                    "parent": str(place - 1),
                    "message": {
                        "author": {"role": message["role"]},
                        "create_time": 1.7e9 + place,
                        "content": {"content_type": "text", "parts": [message["content"]]},
                        "metadata": {"search_results": [message["content"]] * 5},
                    },
                }
                for place, message in enumerate(conversation["messages"])
            }
            stream.write(("," if number else "[") + json.dumps({"id": f"c{number}", "mapping": mapping}))
            if stream.tell() > size:
                break
        stream.write("]")


def main() -> None:
    def watch() -> None:
        while not done.wait(0.2):
            resident.append(server.memory_info().rss)

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--stages", type=int, default=2, help="0 ends when it is stored, 1 when words are recalled")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, speed.serving(Path(folder)) as proxy:
        write_archive(
            path := Path(folder, "conversations.json"), speed.merged(arguments.set)[0], arguments.megabytes * 10**6
        )
        server, done, start = psutil.Process(proxy.process.pid), threading.Event(), time.perf_counter()
        resident = [server.memory_info().rss]
        threading.Thread(target=watch, daemon=True).start()
        with Client("ann", url=f"{proxy.url}/v1") as memory, path.open("rb") as stream:
            *_, last = memory.import_file(iter(lambda: stream.read(2**20), b""))
            seconds = {"stored": round(time.perf_counter() - start, 1)}
            for stage, left in (("by words", "to_index"), ("by meaning", "to_embed"))[: arguments.stages]:
                while getattr(memory.import_progress(), left):
                    time.sleep(0.5)
                seconds[stage] = round(time.perf_counter() - start, 1)
        done.set()
        megabytes = {"before": resident[0] // 10**6, "peak": max(resident) // 10**6}
        speed.report("stored", last | {"seconds": seconds, "resident MB": megabytes})


if __name__ == "__main__":
    main()
