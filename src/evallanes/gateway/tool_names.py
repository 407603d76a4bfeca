"""Converts between tool names and the qualified names that agent programs give to the MCP server's tools."""

import re
from collections.abc import Collection, Iterable

MCP_SERVER = "evallanes"
"""The name to configure the server under. Programs put it before each tool's name."""
MCP_EXTENSION = "mcp"
MCP_PATH = f"/evallanes/{MCP_EXTENSION}"
_PREFIX = re.compile(rf"(?:mcp[_.]+)?{MCP_SERVER}(?:__|[_./])")


def strip_mcp_prefix(qualified_name: str, names: Collection[str]) -> str:
    """Return the member of `names` that `qualified_name` refers to, else `qualified_name` itself."""
    if qualified_name in names or not (prefix := _PREFIX.match(qualified_name)):
        return qualified_name
    suffix = qualified_name[prefix.end() :]
    # Codex turns hyphens into underscores.
    return (
        suffix
        if suffix in names
        else next((name for name in names if name.replace("-", "_") == suffix), qualified_name)
    )


def find_qualified_name(name: str, offered_names: Iterable[str]) -> str:
    """Return the form of `name` in `offered_names`. An MCP tool takes precedence over a built-in tool of that name."""
    return next(
        (
            offered_name
            for offered_name in offered_names
            if offered_name != name and strip_mcp_prefix(offered_name, [name]) == name
        ),
        name,
    )
