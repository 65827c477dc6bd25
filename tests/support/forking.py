"""Starts `memlane` as a real process, forked from one that has it loaded. Loading takes longer than most tests."""

import multiprocessing
import os
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])
MAIN = "from memlane_proxy.cli import main; main()"


class Forked:
    """As much of `subprocess.Popen` as tests use. `streams` are the paths of its input, output and errors."""

    def __init__(self, code, arguments, cwd, env, streams):
        self._process = _CONTEXT.Process(target=_run, args=(code, list(map(str, arguments)), cwd, env, streams))
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("memlane", timeout)
        return self.returncode


def _run(code, arguments, cwd, env, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT if number else os.O_RDONLY), number)
    sys.argv, sys.stdin = ["memlane", *arguments], os.fdopen(0, closefd=False)
    exec(code, {"__name__": "__main__"})
