"""Starts commands as forks of `cli_server.py`. Without pytest-xdist, every command starts a new interpreter."""

import atexit
import os
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import cycle
from pathlib import Path

from support.cli_client import ForkHandle

_DIRECTORY_VARIABLE = "EVALLANES_TEST_CLI_SERVERS"
_SOCKET_DIRECTORY = os.environ.get(_DIRECTORY_VARIABLE)
"""Set in pytest-xdist's workers, which share the servers."""
_LOCALE = "C.UTF-8"
_STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LC_", "LD_", "COVERAGE")
"""The variables that the interpreter or a library reads once, at start-up or import."""
_EXTRA_MODULES_BY_SERVER = {
    "first": (),
    "second": (),
    "workspace": ("evallanes.workspace.web.server", "evallanes.workspace.worker.daemon"),
}
_server_names = cycle(("first", "second"))
"""Consecutive commands use different servers, so that their hash seeds differ, as those of separate processes do."""


class ForkedProcess(ForkHandle):
    """A fork with the interface of a `subprocess.Popen` that has text pipes."""

    def __init__(self, socket_path, command, cwd, env):
        self.args, self._output_futures = command, None
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        self.stdout, self.stderr = map(os.fdopen, readers)
        try:
            super().__init__(socket_path, command, cwd, env, writers)
        finally:
            for writer in writers:
                os.close(writer)

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, timeout=None):
        self._output_futures = self._output_futures or [_read_in_thread(self.stdout), _read_in_thread(self.stderr)]
        if wait(self._output_futures, timeout).not_done:
            raise subprocess.TimeoutExpired(self.args, timeout)
        self.wait(timeout)
        return tuple(future.result() for future in self._output_futures)

    def send_signal(self, signal_number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def open_server_sockets():
    """In pytest-xdist's controller, listen for the workers' commands. Each server starts at its first command."""
    directory = tempfile.TemporaryDirectory(prefix="cli-servers-")
    atexit.register(directory.cleanup)
    os.environ[_DIRECTORY_VARIABLE] = directory.name
    for name, modules in _EXTRA_MODULES_BY_SERVER.items():
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(f"{directory.name}/{name}")
        listener.listen()
        threading.Thread(target=_start_server_on_demand, args=(listener, modules), daemon=True).start()


def start_fork(command, cwd, env):
    """Return the `ForkedProcess` that runs `command`, or None if it needs a new interpreter."""
    if not (_SOCKET_DIRECTORY and _is_forkable_command(command)) or _changes_startup(env):
        return None
    server_name = "workspace" if command[1:2] in (["serve"], ["worker"]) else next(_server_names)
    return ForkedProcess(f"{_SOCKET_DIRECTORY}/{server_name}", command, cwd, env)


def format_shell_command(program):
    """Return the shell words that run `program`, in a fork if forks are enabled."""
    if not _SOCKET_DIRECTORY:
        return shlex.quote(str(program))
    client = Path(__file__).with_name("cli_client.py")
    return shlex.join([sys.executable, "-IS", str(client), f"{_SOCKET_DIRECTORY}/{next(_server_names)}", str(program)])


def _is_forkable_command(command):
    program = Path(command[0]).name
    if program == "pytest":  # The tests of an inactive plugin inspect what pytest has imported.
        return any("--eval-" in argument for argument in command)
    return program == "evallanes" or (program.startswith("python") and command[1].endswith(".py"))


def _changes_startup(env):
    """Return whether `env` affects the start-up or the imports, which the server has already completed."""
    return (
        env.get("LANG") != _LOCALE
        or any(name.startswith(_STARTUP_VARIABLE_PREFIXES) for name in env.keys() - {"PYTHONPATH"})
        or any(Path(entry, "sitecustomize.py").exists() for entry in env.get("PYTHONPATH", "").split(os.pathsep))
    )


def _read_in_thread(stream):
    def read_stream():
        with stream:
            try:
                future.set_result(stream.read())
            except Exception as error:
                future.set_exception(error)

    future = Future()
    threading.Thread(target=read_stream, daemon=True).start()
    return future


def _start_server_on_demand(listener, modules):
    with listener:
        select.select([listener], [], [])
        descriptor = listener.fileno()
        command = [sys.executable, "-P", Path(__file__).with_name("cli_server.py"), str(descriptor), *modules]
        server = subprocess.Popen(
            command, env={"LANG": _LOCALE}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[descriptor]
        )
    atexit.register(server.communicate)
