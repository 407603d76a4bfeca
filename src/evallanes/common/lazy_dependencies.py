"""Makes libraries import lazily the modules that a run does not use, such as the price updater's HTTP client.

Each library module gets the `__lazy_modules__` that it could have declared, so a deferred module loads on first use.
This is for the command line's own process only. The listed modules have no import side effects.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_LAZY_MODULES_BY_PACKAGE = {
    "aiohttp": {
        "aiohttp._cookie_helpers",
        "aiohttp._websocket.helpers",
        "aiohttp._websocket.reader",
        "aiohttp._websocket.writer",
        "aiohttp.http",
        "aiohttp.http_websocket",
        "aiohttp.tracing",
        "email.parser",
        "email.policy",
        "urllib.request",
    },
    "genai_prices": {"genai_prices.update_prices"},
    "msgspec": {"msgspec", "msgspec._json_schema"},
    "yarl": {"idna"},
}


def defer_unused_dependencies() -> None:
    """Apply `_LAZY_MODULES_BY_PACKAGE` to the libraries that are not imported yet."""
    if _LibraryFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _LibraryFinder)


def stop_deferring_dependencies() -> None:
    """Import libraries unchanged from now on. Call it before this process runs a user's code."""
    if _LibraryFinder in sys.meta_path:
        sys.meta_path.remove(_LibraryFinder)


class _LibraryFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _LAZY_MODULES_BY_PACKAGE:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _LibraryLoader(name, spec.loader.path)
        return spec


class _LibraryLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__lazy_modules__"] = _LAZY_MODULES_BY_PACKAGE[self.name.partition(".")[0]]
        super().exec_module(module)
