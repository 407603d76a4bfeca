"""Reports that the `workspace` extra is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from evallanes.common.errors import Diagnostic, InputError, SourceLocation


@contextmanager
def require_workspace_extra(command: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` in the block to an input error for the subcommand `command`."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"this command requires the workspace extra, and {error.name} is not installed"
        hint = "In your clone of evallanes, run: pip install '.[workspace]'"
        raise InputError(Diagnostic(SourceLocation(f"evallanes {command}"), message, hint)) from None
