"""The jobs of a library server, which keeps an agent's libraries imported between the runs of `run --watch`.

Each of its forks takes the place of a new worker process, and imports the project's modules itself.
"""

from __future__ import annotations

import importlib
import os
import pkgutil
import socket
import sys
from typing import Any, NoReturn

from evallanes.pyworker.runtime import access_log, agent, fork_server, interception, preloading, processes, shared
from evallanes.pyworker.runtime.exceptions import is_library_file
from evallanes.pyworker.runtime.jobs import Connection

_MAX_DESCRIPTORS = 4
_preset_variables: list[dict[str, str]] = []


def load_libraries(target: str, module_names: list[str], variables: dict[str, str]) -> bool:
    """Import `module_names` with the `variables` that the project sets. Return whether forks can use them."""
    _preset_variables.append(variables)
    return fork_server.load_libraries(target, module_names, variables, list(sys.path)) and _has_only_libraries()


def extend_libraries(module_names: list[str], model_names: list[str]) -> bool:
    """Also import `module_names` if that is safe, and build `model_names`. Return whether forks can use them."""
    with preloading.set_variables(_preset_variables[0]):
        fork_server.apply_warm_up({"module_names": module_names, "model_names": model_names})
    return _has_only_libraries()


def fork_process(socket_descriptor: int, token: str, variables: dict[str, str], isolation: str) -> list[int]:
    """Fork a worker with `token`, `variables` and `isolation` for the next descriptors on `socket_descriptor`.

    It serves the first descriptor. Returns its pid, followed by its numbers of the others.
    """
    with socket.socket(fileno=os.dup(socket_descriptor)) as descriptor_socket:
        descriptors = socket.recv_fds(descriptor_socket, 1, _MAX_DESCRIPTORS)[1]
    try:
        if not (pid := fork_server.fork_quietly()):
            os.close(socket_descriptor)
            _serve_process(descriptors, token, variables, isolation)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    return [pid, *descriptors[1:]]


def kill_processes() -> None:
    """Kill and reap every descendant."""
    processes.kill_children()


def load_agent(job: str, **load_arguments: Any) -> dict[str, Any]:
    """In a worker, run the load `job` with `load_arguments`, and log its libraries.

    Returns only `is_stale` if its server imported them under other environment variables than the project now sets.
    """
    variables = access_log.project_variables
    try:
        result: dict[str, Any] = pkgutil.resolve_name(f"evallanes.pyworker.runtime.{job}")(**load_arguments)
    except BaseException:
        # An import that failed may not have set all of its variables.
        if all(variables.items() <= preset.items() for preset in _preset_variables):
            raise
        return {"is_stale": True}
    if any(variables != preset for preset in _preset_variables):
        return {"is_stale": True}
    names = preloading.list_library_modules((), load_arguments["target"])
    access_log.append_record("libraries", {"module_names": names, "variables": variables})
    return result


def _serve_process(descriptors: list[int], token: str, variables: dict[str, str], isolation: str) -> NoReturn:
    try:
        os.setsid()
        server = fork_server.get_server()
        server.safety.reopen_descriptors()
        server.randomness.reseed_generators()
        interception.set_process_token(token)
        os.environ.update(variables)
        interception.install(os.environ)
        access_log.start_logging()
        server.variables = dict(os.environ)
        importlib.invalidate_caches()  # The project may have new files.
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        connection = Connection(descriptors[0], os.dup(descriptors[0]))
        server.safety.reset_baseline()
        agent.prepare_import()
        if isolation == "shared":
            shared.serve_concurrently(connection)
        connection.serve_jobs()
    finally:
        os._exit(1)


def _has_only_libraries() -> bool:
    """Return False if a library has imported one of the project's modules, which would then never be reloaded."""
    files = map(preloading.get_file_name, list(sys.modules.values()))
    return all(is_library_file(file) for file in files if file.startswith("/"))
