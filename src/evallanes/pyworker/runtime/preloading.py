"""Moves work on libraries, which every fork would repeat, into the fork server."""

from __future__ import annotations

import importlib
import os
import socket
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any

from evallanes.pyworker.runtime.exceptions import is_library_file


def list_library_modules(known_names: Container[str], target: str) -> list[str]:
    """Return the imported library modules not in `known_names`. The package of the function `target` is no library."""
    agent_package = target.partition(":")[0].partition(".")[0]
    return [
        name
        for name, module in list(sys.modules.items())
        if name not in known_names
        and name.partition(".")[0] != agent_package
        and is_library_file(get_file_name(module))
    ]


def import_libraries(module_names: list[str], variables: dict[str, str]) -> bool:
    """Import `module_names` with the environment `variables` set. Return False if one tried to use the network."""
    with set_variables(variables), _reject_connections() as addresses:
        for module_name in module_names:
            # A trial that needs the module gets the same error from its own import.
            with suppress(BaseException):
                importlib.import_module(module_name)
    return not addresses


@contextmanager
def set_variables(variables: dict[str, str]) -> Iterator[None]:
    """Set the environment `variables` for the duration of the block."""
    original_variables = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    yield
    for name, value in original_variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def list_built_models() -> list[str]:
    """Return the `module:name` of each library's pydantic model whose deferred schema has been built."""
    base_model = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    names, pending_models = set(), [base_model] if hasattr(base_model, "model_rebuild") else []
    while pending_models:
        model: Any = pending_models.pop()
        pending_models += model.__subclasses__()
        is_built = model.model_config.get("defer_build") and model.__pydantic_complete__
        if is_built and is_library_file(get_file_name(sys.modules.get(model.__module__))):
            names.add(f"{model.__module__}:{model.__qualname__}")
    return sorted(names)


def build_models(model_names: list[str]) -> None:
    """Build the schemas of `model_names`. The provider SDKs defer that to a response type's first use."""
    for model_name in model_names:
        module_name, _, name = model_name.partition(":")
        with suppress(Exception):  # A generic or local class has no importable name.
            attrgetter(name)(sys.modules[module_name]).model_rebuild()


def get_file_name(module: Any) -> str:
    """Return the `__file__` of `module` as text."""
    # `getattr` would trigger a lazy module's import.
    with suppress(AttributeError):
        return str(object.__getattribute__(module, "__dict__").get("__file__"))
    return ""


@contextmanager
def _reject_connections() -> Iterator[list[Any]]:
    """A library's request at import belongs to the recording of the trial that imports it."""
    addresses: list[Any] = []
    connect, is_active = socket.socket.connect, True

    def reject_connection(connection: socket.socket, address: Any) -> None:
        if not is_active:
            return connect(connection, address)
        addresses.append(address)
        raise ConnectionRefusedError

    socket.socket.connect = reject_connection  # type: ignore[method-assign,assignment]
    try:
        yield addresses
    finally:
        is_active = False  # A library may have wrapped the method in turn.
