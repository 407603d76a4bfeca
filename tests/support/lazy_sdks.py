"""Makes the imports inside the SDKs lazy, which saves 2 to 6 CPU-seconds in each process that imports one.

The SDKs' code is unchanged: each module is loaded on first use. This source is also prepended to sample agents.
"""

import sys
from importlib.machinery import PathFinder, SourceFileLoader


class _LazyImportLoader(SourceFileLoader):
    """Also the finder of its modules, and their `__lazy_modules__`, which contains every name."""

    PACKAGES = frozenset({"anthropic", "langgraph_sdk", "langsmith", "openai"})

    @classmethod
    def find_spec(cls, name, path, target=None):
        spec = PathFinder.find_spec(name, path, target) if name.partition(".")[0] in cls.PACKAGES else None
        # pydantic resolves the annotations of an API type in its module's namespace, so that stays eager.
        if (
            spec
            and type(spec.loader) is SourceFileLoader
            and (spec.submodule_search_locations or ".types." not in name)
        ):
            spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        module.__lazy_modules__ = self
        super().exec_module(module)

    def __contains__(self, _):
        return True


sys.meta_path.insert(sys.meta_path.index(PathFinder), _LazyImportLoader)
