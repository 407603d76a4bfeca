"""Recognizes the programs whose sockets are intercepted in process, and so need no network namespace."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

_INTERCEPTED_PROGRAM = re.compile(r"python[\d.]*t?|uvx?|poetry|node(js)?|npm|npx|pnpm|yarn")
_MAX_SHEBANG_BYTES = 256


def is_intercepted_program(program: str, search_path: str | None = None) -> bool:
    """Return whether `program`, a path or a name on `search_path`, is Python, Node.js or a script for one of them."""
    words = [program]
    with suppress(OSError), Path(shutil.which(program, path=search_path) or program).open("rb") as file:
        if (line := file.readline(_MAX_SHEBANG_BYTES)).startswith(b"#!"):
            words += line[2:].decode(errors="replace").split()
    return any(_INTERCEPTED_PROGRAM.fullmatch(Path(word).name) for word in words)
