"""Reads exceptions from a worker's response or from a program's output. Nothing here may be published."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

_ANSI_ESCAPE = re.compile(r"\x1b\[[\d;]*m")
_GROUP_MARGIN = re.compile(r" +[|+] ?")
_PYTHON_HEADER = re.compile(r"Traceback \(most recent call last\):$")
_PYTHON_FRAME = re.compile(r' {2}File "(.+)", line (\d{1,9})(?:, in .*)?$')
_CHAIN_SEPARATORS = ("During handling of the above exception", "The above exception was the direct cause")
_EXCEPTION_LINE = re.compile(r"([^\W\d][\w.<>$]*)(?: \[\w+\])?(?:: ?(.*))?$")
_NODE_STACK = re.compile(r"^( {4,})at .*\n?(?:\1(?:at |\.\.\. ).*\n?)*", re.MULTILINE)
_NODE_HEADER = re.compile(
    r"^ *(?:\[?cause\]?: )?((?:[A-Z][\w$]*)?(?:Error|Exception))(?: \[\w+\])?(?:: ?|$)", re.MULTILINE
)
_NODE_LAST_LINE_HEADER = re.compile(r"^ *([\w$]+)(?: \[\w+\])?(?:: ?|$)(?=.*\n\Z)", re.MULTILINE)
_NODE_FRAME = re.compile(r"^ +at (?:async )?(?:.*? \()?(file://)?(/.*):(\d{1,9}):\d+", re.MULTILINE)


@dataclass(slots=True)
class PrivateException:
    """An exception as the user's process reported it."""

    types: list[str] = field(default_factory=list)
    """The names of its class and then of its base classes. In Python each is qualified with its module."""
    message: str = ""
    frames: list[tuple[str, int]] = field(default_factory=list)
    """The path and line of each frame, including those of libraries, outermost first."""


def read_worker_exceptions(exceptions: Iterable[Mapping[str, Any]]) -> list[PrivateException]:
    """Convert the `exceptions` field of a worker's response."""
    return [
        PrivateException(
            [str(name) for name in exception["types"]],
            str(exception["message"]),
            [(str(file), line) for file, line in exception["frames"] if isinstance(line, int)],
        )
        for exception in exceptions
    ]


def parse_tracebacks(output: str) -> list[list[PrivateException]]:
    """Return each traceback in `output`, in order, as its exception followed by the causes and group members."""
    output = _ANSI_ESCAPE.sub("", output)
    return _parse_python_tracebacks(output) or _parse_node_tracebacks(output)


def _parse_node_tracebacks(output: str) -> list[list[PrivateException]]:
    tracebacks: list[list[PrivateException]] = []
    previous_end = 0
    for stack in _NODE_STACK.finditer(output):
        preceding_text, previous_end = output[previous_end : stack.start()], stack.end()
        exception = PrivateException()
        # A message may have several lines, so the header is not always the line before the frames.
        headers = [*_NODE_HEADER.finditer(preceding_text)] or [*_NODE_LAST_LINE_HEADER.finditer(preceding_text)]
        if headers:
            exception.types, exception.message = [headers[-1][1]], preceding_text[headers[-1].end() :].strip()
        for scheme, file, line in reversed(_NODE_FRAME.findall(stack[0])):
            exception.frames.append((unquote(file) if scheme else file, int(line)))
        if not (tracebacks and len(stack[1]) > len("    ")):  # A cause or a group's member is indented further.
            tracebacks.append([])
        tracebacks[-1].append(exception)
    return tracebacks


def _parse_python_tracebacks(output: str) -> list[list[PrivateException]]:
    tracebacks: list[list[PrivateException]] = []
    current = PrivateException(types=["unused"])  # Receives the output that precedes the first traceback.
    is_chained = False
    for raw_line in output.splitlines():
        margin = _GROUP_MARGIN.match(raw_line)
        line = raw_line[margin.end() :] if margin else raw_line
        is_member = margin is not None and margin.end() > len("  | ")
        frame = _PYTHON_FRAME.match(line)
        # The header is absent before a syntax error, and after the start of the output was discarded.
        if _PYTHON_HEADER.search(line) or (frame and current.types):
            current = PrivateException()
            if not (tracebacks and (is_chained or is_member)):
                tracebacks.append([])
            tracebacks[-1].insert(len(tracebacks[-1]) if is_member else 0, current)
            is_chained = False
        if frame:
            current.frames.append((frame[1], int(frame[2])))
        elif line.startswith(_CHAIN_SEPARATORS):
            is_chained = True
        elif current.types:
            current.message += f"\n{line}"
        elif exception_line := _EXCEPTION_LINE.match(line):
            current.types, current.message = [exception_line[1]], exception_line[2] or ""
    return tracebacks
