"""Starts `python -m meshnode` as a real process, without the second that its imports take.

A server imports the package once, and forks for each command. The child has its own pid, signals,
environment and standard streams, so a test can pause it, kill it and read its exit status. It
differs from a new interpreter in three ways: its modules are already loaded, its parent is the
server, and it does not finalize the interpreter when it ends.
"""

import atexit
import gc
import inspect
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module

from meshnode.lab.mesh import LabNode

_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "TZ")
"""Prefixes of the variables that a fork would be too late to obey."""
_NOT_PRELOADED = ("meshnode.search.", "meshnode.gate.")
"""The first would bring in numpy, which a node must not have. Only the gate uses the second."""
MAY_FORK = "# This may run in a fork, where meshnode is already imported.\n"
"""A program for `python -c` is forked too if it begins with this line."""
_ENVIRONMENT = dict(os.environ)
_NUMBER = struct.Struct("i")
_starting = threading.Lock()


class Popen(subprocess.Popen):
    """Forks if that gives the command what it asks for, and otherwise starts it as usual."""

    _channel = None
    """Carries the request to the child, and then its pid and its exit status back."""

    def _execute_child(self, *arguments):
        usual = super()._execute_child
        asked = inspect.signature(usual).bind(*arguments).arguments
        env = dict(os.environ if asked["env"] is None else asked["env"])
        if not _can_fork(asked, env):
            return usual(*arguments)
        streams = [asked[name] for name in ("p2cread", "c2pwrite", "errwrite")]
        streams = [number if each == -1 else each for number, each in enumerate(streams)]
        request = {
            "words": list(map(os.fsdecode, asked["args"][1:])),
            "env": env,
            "cwd": os.path.abspath(asked["cwd"] or "."),  # noqa: PTH100
            "own_group": asked["process_group"] == 0,
        }
        self._reading = threading.Lock()
        self._channel, theirs = socket.socketpair()
        with theirs, _starting:
            socket.send_fds(_server(), [b"!"], [theirs.fileno(), *streams])
        self._channel.sendall(json.dumps(request).encode() + b"\n")
        self.pid = self._read_number()
        ends = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        return self._close_pipe_fds(*(asked[name] for name in ends))

    def poll(self):
        if self._channel is None:
            return super().poll()
        with self._reading:
            if self.returncode is None and _is_readable(self._channel, 0):
                self.returncode = self._read_number()
        return self.returncode

    def wait(self, timeout=None):
        if self._channel is None:
            return super().wait(timeout)
        if not _is_readable(self._channel, timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def __del__(self):
        if self._channel:
            self._channel.close()
        super().__del__()

    def _read_number(self):
        return _NUMBER.unpack(self._channel.recv(_NUMBER.size, socket.MSG_WAITALL))[0]


class ForkedNode(LabNode):
    popen = Popen


def _can_fork(asked, env):
    unusual = ("executable", "preexec_fn", "pass_fds", "shell", "start_new_session", "uid", "gid")
    python, flag, target, *_ = [*asked["args"], "", ""]
    return (
        python == sys.executable
        and ((flag, target) == ("-m", "meshnode") or (flag == "-c" and target.startswith(MAY_FORK)))
        and not any(asked[name] for name in unusual)
        and asked["umask"] == -1
        and is_usual(env)
    )


def is_usual(env):
    """Whether an interpreter that is already running can act as if it had this environment."""
    return _read_at_start(env) == _read_at_start(_ENVIRONMENT)


def _read_at_start(env):
    return {name: text for name, text in env.items() if name.startswith(_READ_AT_START)}


def _is_readable(channel, timeout_s):
    poller = select.poll()
    poller.register(channel, select.POLLIN)
    return bool(poller.poll(None if timeout_s is None else 1000 * max(timeout_s, 0)))


@cache
def _server():
    """The socket that takes requests. The server ends when this process closes it."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=theirs, env=_ENVIRONMENT, process_group=0
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


# The rest runs in the server.


def _preload():
    import meshnode.node.process  # first, because it sets what gRPC reads on its import

    for module in pkgutil.walk_packages(meshnode.__path__, "meshnode."):
        if not module.name.startswith(_NOT_PRELOADED) and not module.name.endswith("__main__"):
            import_module(module.name)
    assert threading.active_count() == 1, "a fork would lose a thread that an import started"
    gc.freeze()  # otherwise each child's first collection would copy every page


def _serve():
    requests = socket.socket(fileno=os.dup(0))
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    channels = {}
    while True:
        if woken in select.select([requests, woken], [], [])[0]:
            woken.recv(4096)
            _report_exits(channels)
            continue
        _, descriptors, _, _ = socket.recv_fds(requests, 1, 4)
        if not descriptors:
            break
        channel, streams = socket.socket(fileno=descriptors[0]), descriptors[1:]
        if not (pid := os.fork()):
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (requests, woken, wake, *channels.values()):
                inherited.close()
            _become_command(channel, streams)
        channels[pid] = channel
        for descriptor in streams:
            os.close(descriptor)
    for pid in channels:
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def _report_exits(channels):
    while channels and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        with channels.pop(ended[0]) as channel, suppress(OSError):
            channel.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(ended[1])))


def _become_command(channel, streams):
    """Runs in the child, and does not return."""
    status = 1
    try:
        with channel, channel.makefile("rb") as lines:
            request = json.loads(lines.readline())
            if request["own_group"]:
                os.setpgid(0, 0)
            channel.sendall(_NUMBER.pack(os.getpid()))
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
            os.close(descriptor)
        sys.stdin = sys.__stdin__ = _reopened(sys.stdin, "r")
        sys.stdout = sys.__stdout__ = _reopened(sys.stdout, "w")
        sys.stderr = sys.__stderr__ = _reopened(sys.stderr, "w", buffering=1)
        os.chdir(request["cwd"])
        grpc_settings = {k: v for k, v in os.environ.items() if k.startswith("GRPC_")}
        os.environ.clear()
        os.environ.update(grpc_settings | request["env"])
        status = _run(*request["words"])
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _reopened(stream, mode, **options):
    """A stream remembers whether its file was a terminal, and whether it could seek."""
    options |= {"encoding": stream.encoding, "errors": stream.errors, "newline": "\n"}
    return open(stream.fileno(), mode, closefd=False, **options)


def _run(flag, target, *arguments):
    """Ends as the interpreter does: it waits for threads, runs exit handlers and flushes."""
    status, sys.argv = 0, [flag, *arguments]
    try:
        if flag == "-m":
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            exec(target, {"__name__": "__main__"})
    except SystemExit as ending:
        status = ending.code or 0
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


if __name__ == "__main__":
    _preload()
    _serve()
