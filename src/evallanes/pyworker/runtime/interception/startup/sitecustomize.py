"""Installs the interception at the start of a Python process, then runs the `sitecustomize` that this one shadows."""

import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType


def load_module(name: str, search_path: "list[str]") -> "ModuleType | None":
    """Execute the module `name` from `search_path`, without its parent packages, which may not be installed."""
    if not (spec := PathFinder.find_spec(name, search_path)) or not spec.loader:
        return None
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(__spec__=spec, __file__=spec.origin, __package__=spec.parent, __loader__=spec.loader)
    if spec.submodule_search_locations:
        module.__path__ = spec.submodule_search_locations
    spec.loader.exec_module(module)
    return module


directory = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != directory]
if "EVALLANES_TOKEN" in os.environ and "EVALLANES_GATEWAY_URL" in os.environ and sys.version_info >= (3, 9):
    runtime_directory = os.path.dirname(os.path.dirname(directory))
    if interception := load_module("evallanes.pyworker.runtime.interception", [runtime_directory]):
        interception.install(os.environ)
load_module("sitecustomize", sys.path)
