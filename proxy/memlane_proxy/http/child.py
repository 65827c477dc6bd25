"""Runs work in a process of its own. A thread would not do: parsing JSON keeps the interpreter's lock throughout.

Both ends read and write their pipe directly. A pool would copy large values under that lock, and keep them in RAM.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any, TypeVar

from memlane_memory import MemlaneError
from memlane_memory.for_proxy.helpers import describe, pause_if_due
from memlane_proxy.http.errors import ApiError

T = TypeVar("T")

_NICENESS = 10


def result_of(work: Callable[[], T], files: Sequence[int] = ()) -> T:
    """Blocks until a child process has run `work`, which must be picklable and may read the open `files`."""
    (result,) = values_of(partial(_once, work), files)
    return result


def values_of(work: Callable[[], Iterable[T]], files: Sequence[int] = ()) -> Iterator[T]:
    """Runs the generator `work` in a child process, and yields its values. If none can be started, it runs here.

    `work` must be picklable, and may read the open `files`.
    """
    child = _start(files)
    if child is None:
        yield from work()
        return

    assert child.stdin and child.stdout
    try:
        with child.stdin:
            pickle.dump(work, child.stdin, pickle.HIGHEST_PROTOCOL)
        while isinstance(received := pickle.load(_PausingReader(child.stdout)), tuple):
            yield received[0]
    except (OSError, EOFError, pickle.UnpicklingError):
        message = "The process that read this request died, perhaps for want of RAM."
        raise ApiError(503, "reader_died", message) from None
    finally:
        child.kill()
        child.stdout.close()
        child.wait()

    if received is not None:
        raise received


def _start(files: Sequence[int]) -> subprocess.Popen[bytes] | None:
    if os.name != "posix":
        return None
    command = [sys.executable, "-P", "-m", __name__]
    try:
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=files, process_group=0)
    except OSError:
        return None


class _PausingReader:
    """A stream that may pause before each read. Unpickling reads 64 kB at a time, and so pauses between its steps."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.readinto = stream.readinto
        self.readline = stream.readline

    def read(self, size: int) -> bytes:
        pause_if_due()
        return bytes(self._stream.read(size))


def _once(work: Callable[[], T]) -> Iterator[T]:
    yield work()


def _serve(source: IO[bytes], sink: IO[bytes]) -> None:
    """Runs the work that it reads from `source`. Writes each value in a tuple, and last an error or None."""
    os.nice(_NICENESS)
    gc.set_threshold(1_000_000)  # Parsed JSON has no cycles, and looking for them takes long.

    ending: Exception | None = None
    try:
        work = pickle.load(source)
        for value in work():
            pickle.dump((value,), sink, pickle.HIGHEST_PROTOCOL)
    except (ApiError, MemlaneError) as error:
        ending = error
    except Exception as error:  # noqa: BLE001 - A traceback might quote the request.
        ending = ApiError(500, "internal_error", f"Memlane failed to read this request: {describe(error)}.")
    pickle.dump(ending, sink)
    sink.flush()


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        _serve(sys.stdin.buffer, sys.stdout.buffer)
