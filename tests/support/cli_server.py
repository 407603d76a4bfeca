"""Runs `evallanes` and `pytest` in forks of a process that has imported them, because imports dominate most tests.

    python cli_server.py DESCRIPTOR MODULE...

The server also imports each MODULE, accepts from the listening socket DESCRIPTOR and exits when its stdin closes. Each
command still gets its own process, arguments, environment, directory and output streams. `cli_client.py` is the client.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_LIBRARIES = (
    "aiohttp.web",
    "cryptography.hazmat.backends.openssl",
    "dotenv",
    "genai_prices.data",
    "genai_prices.data_snapshot",
    "jsonschema",
    "leather",
    "markdown_it",
    "pdb",
    "pytest",
    "regex",
    "tomllib._re",
    "trustme",
    "uvloop",
)
_EXCLUDED_MODULES = (
    "__main__",
    "import_guard",
    "runtime",
    "workflows",
    "workspace",
    "serve",
    "worker",
)
_MAX_MESSAGE_BYTES = 2**20
_exit_code = None


def _import_package(package):
    for module in pkgutil.iter_modules(package.__path__):
        if module.name not in _EXCLUDED_MODULES:
            with suppress(Exception):  # The commands that need the module report the error.
                imported = importlib.import_module(f"{package.__name__}.{module.name}")
                if module.ispkg:
                    _import_package(imported)


def _build_validators():
    """Build the pydantic validators that every command would otherwise build on first use."""
    from pydantic import BaseModel

    from evallanes.history.trial_table import TrialTable
    from evallanes.results.experiment import Experiment
    from evallanes.results.run import History, Results, RunSummary
    from evallanes.results.sampling import SamplingResult
    from evallanes.store import database

    models = [BaseModel]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("evallanes."):
            model.model_rebuild(raise_errors=False)
    record_types = (Experiment, History, Results, RunSummary, SamplingResult, TrialTable)
    for value_type in (*record_types, database.TrialResult, database.Transcript):
        database._get_type_adapter(value_type)


def _fork_for_next_request(listener):
    """Serve requests until stdin closes. Returns only in a child, with its request and output descriptors."""
    connections_by_pid = {}
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while 0 not in (readable := select.select([0, listener, wakeup_reader], [], [])[0]):
        if wakeup_reader in readable:
            wakeup_reader.recv(4096)
            _report_exits(connections_by_pid)
        if listener in readable:
            connection = listener.accept()[0]
            request, outputs, _, _ = socket.recv_fds(connection, _MAX_MESSAGE_BYTES, 2)
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for inherited in (listener, wakeup_reader, wakeup_writer, connection, *connections_by_pid.values()):
                    inherited.close()
                return json.loads(request), outputs
            for output in outputs:
                os.close(output)
            connections_by_pid[pid] = connection
            with suppress(ConnectionError):
                connection.send(b"%d" % pid)
    os._exit(0)


def _report_exits(connections_by_pid):
    for pid in list(connections_by_pid):
        exited_pid, status = os.waitpid(pid, os.WNOHANG)
        if exited_pid:
            with connections_by_pid.pop(pid) as connection, suppress(ConnectionError):
                connection.send(b"%d" % os.waitstatus_to_exitcode(status))


def _prepare_process(command, cwd, env, outputs):
    for stream, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    # A stream object caches whether its descriptor is seekable.
    sys.stdout = sys.__stdout__ = open(1, "w", errors=sys.stdout.errors, closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", 1, errors=sys.stderr.errors, closefd=False)  # noqa: SIM115
    sys.argv = command
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    if Path(command[0]).name.startswith("python"):
        del sys.argv[0]
        sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    tempfile.tempdir = None
    time.tzset()


def _skip_teardown():
    """Exit after all other exit handlers, because freeing the modules would copy every page of the server."""
    if isinstance(_exit_code, int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(_exit_code)


if __name__ == "__main__":
    atexit.register(_skip_teardown)
    gc.disable()
    listener = socket.socket(fileno=int(sys.argv[1]))
    for name in (*_LIBRARIES, *sys.argv[2:]):
        importlib.import_module(name)
    _import_package(importlib.import_module("evallanes"))
    for name in importlib.import_module("_pytest.config").default_plugins:
        importlib.import_module(f"_pytest.{name}")
    _build_validators()
    gc.freeze()
    gc.enable()
    request, outputs = _fork_for_next_request(listener)
    _prepare_process(*request, outputs)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as error:
        _exit_code = error.code
        raise
