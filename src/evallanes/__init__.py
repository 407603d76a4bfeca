"""CI for LLM agents. Every pytest run loads this file, so its exports are imported on first use.

PYTEST_DONT_REWRITE: `evallanes run` may start pytest after this is imported.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evallanes.pytest_plugin.eval_agent import EvalAgent
    from evallanes.recorder import recorded

__all__ = ["EvalAgent", "recorded"]
_EXPORT_MODULES = {"EvalAgent": "evallanes.pytest_plugin.eval_agent", "recorded": "evallanes.recorder"}


def __getattr__(name: str) -> object:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'evallanes' has no attribute '{name}'")
    from importlib import import_module

    return getattr(import_module(_EXPORT_MODULES[name]), name)
