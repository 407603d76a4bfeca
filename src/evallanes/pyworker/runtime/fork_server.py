"""The jobs of a fork server, which imports an agent once and forks a worker for each trial."""

from __future__ import annotations

import gc
import os
import signal
import socket
import sys
import threading
import warnings
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

from evallanes.pyworker.runtime import access_log, agent, interception, preloading, processes
from evallanes.pyworker.runtime.fork_safety import ForkSafety
from evallanes.pyworker.runtime.jobs import Connection
from evallanes.pyworker.runtime.randomness import RandomnessTracker

_PRELOAD_TIMEOUT_SECONDS = 60


class ForkServer:
    """The state of the server's process."""

    def __init__(self) -> None:
        self.safety, self.randomness = ForkSafety(), RandomnessTracker()
        self.worker_pids: set[int] = set()
        self.target = ""
        self.module_names = set(sys.modules)
        self.variables = dict(os.environ)
        self.search_path: list[str] = []

    def capture_state(self) -> None:
        """Record the state that each fork starts from."""
        processes.become_subreaper()
        gc.unfreeze()
        self.randomness.capture_state()
        self.module_names, self.search_path = set(sys.modules), list(sys.path)
        gc.freeze()  # A collection in a fork would write to every object, and so copy every page.


@cache
def get_server() -> ForkServer:
    """Return the state of this process, which observes imports from the first call on."""
    return ForkServer()


def load_agent(**load_arguments: Any) -> dict[str, Any]:
    """Run `agent:load` with `load_arguments`, and observe what the import acquires."""
    if processes.can_list_children():
        agent.prepare_import()
        get_server().target = load_arguments["target"]
    return agent.load(**load_arguments)


def prepare_forks() -> dict[str, Any]:
    """After `load_agent`, return `can_fork` and, if that is false, any `libraries` for `load_libraries`."""
    if not processes.can_list_children():
        return {"can_fork": False, "libraries": None}
    server = get_server()
    if server.safety.prepare_fork():
        server.capture_state()
        return {"can_fork": True}
    libraries = {
        "module_names": preloading.list_library_modules(server.module_names, server.target),
        # A library may read at import what the agent's `load_dotenv()` has set.
        "variables": {name: value for name, value in os.environ.items() if server.variables.get(name) != value},
        "search_path": list(map(str, sys.path)),
    }
    return {"can_fork": False, "libraries": libraries}


def load_libraries(target: str, module_names: list[str], variables: dict[str, str], search_path: list[str]) -> bool:
    """Import only `module_names`, from `search_path` and with the environment `variables`. Return if it can fork."""
    agent.prepare_import()
    server = get_server()
    server.target = target
    original_path, sys.path[:] = list(sys.path), search_path
    can_fork = preloading.import_libraries(module_names, variables) and server.safety.prepare_fork()
    sys.path[:] = original_path
    server.capture_state()
    return can_fork


def fork_worker(socket_descriptor: int, token: str, warm_up: dict[str, Any] | None, reports_early: bool) -> int:
    """Fork a worker with the gateway `token`, and return its pid. It serves the next socket on `socket_descriptor`.

    `warm_up` is a result of `describe_warm_up`, which is applied first. If `reports_early`, the worker sends one as a
    response without an id when it first connects, since a model's reply can take seconds.
    """
    server = get_server()
    if warm_up:
        apply_warm_up(warm_up)
    with socket.socket(fileno=os.dup(socket_descriptor)) as descriptor_socket:
        (descriptor,) = socket.recv_fds(descriptor_socket, 1, 1)[1]
    try:
        if not (pid := fork_quietly()):
            os.close(socket_descriptor)
            _serve_worker(server, descriptor, token, reports_early)
    finally:
        os.close(descriptor)
    server.worker_pids.add(pid)
    return pid


def reap_worker(pid: int) -> None:
    """Kill and reap the worker `pid` and all of its descendants."""
    server = get_server()
    server.worker_pids.discard(pid)
    processes.kill_children(server.worker_pids)


def describe_warm_up() -> dict[str, Any] | None:
    """In a worker, return the library modules that it imported and the models that it built."""
    server = get_server()
    # The trial's own configuration may have determined what its imports did.
    if dict(os.environ) != server.variables or sys.path != server.search_path:
        return None
    warm_up = {
        "module_names": preloading.list_library_modules(server.module_names, server.target),
        "model_names": preloading.list_built_models(),
    }
    access_log.append_record("warm_up", warm_up)
    return warm_up


def _serve_worker(server: ForkServer, descriptor: int, token: str, reports_early: bool) -> NoReturn:
    try:
        os.setsid()
        os.set_inheritable(descriptor, False)
        processes.become_subreaper()
        server.safety.reopen_descriptors()
        server.randomness.reseed_generators()
        interception.set_process_token(token)
        server.variables = dict(os.environ)
        connection = Connection(descriptor, os.dup(descriptor))
        if reports_early:
            _report_at_first_connection(connection)
        connection.serve_jobs()
    finally:
        os._exit(1)


def _report_at_first_connection(connection: Connection) -> None:
    connect, first_call = socket.socket.connect, threading.Lock()

    def report_and_connect(client_socket: socket.socket, address: Any) -> None:
        if first_call.acquire(blocking=False):
            with suppress(Exception):  # Another thread may be importing a module.
                connection.write_response(None, {"value": describe_warm_up()})
        connect(client_socket, address)

    socket.socket.connect = report_and_connect  # type: ignore[method-assign,assignment]


def apply_warm_up(warm_up: dict[str, Any]) -> None:
    """Import the modules and build the models of `warm_up`, a result of `describe_warm_up`."""
    module_names = [name for name in warm_up["module_names"] if name not in sys.modules]
    if module_names and _is_preloading_safe(module_names):
        preloading.import_libraries(module_names, {})
    preloading.build_models(warm_up["model_names"])
    get_server().capture_state()


def _is_preloading_safe(module_names: list[str]) -> bool:
    """An import cannot be undone, so a throwaway fork shows whether it leaves the server safe to fork."""
    if not (pid := fork_quietly()):
        is_safe = False
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_PRELOAD_TIMEOUT_SECONDS)
            safety = ForkSafety()
            is_safe = preloading.import_libraries(module_names, {}) and safety.prepare_fork()
        finally:
            os._exit(not is_safe)
    with suppress(ChildProcessError):
        return os.waitpid(pid, 0)[1] == 0
    return False


def fork_quietly() -> int:
    """Return the result of `os.fork`, without its warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns about the native threads that `ForkSafety` accepts.
        return os.fork()
