"""The expected parse result of each captured stream, given the script of its mock model."""

from dataclasses import dataclass

DONE, ANSWER, WARNING = "All done.", "The answer is 42.", "warning"
# One complete reply reports 100 input tokens, 40 of them cached, and 20 output tokens.
NO_REPLY, ONE_REPLY, TWO_REPLIES = (0, 0, 0), (100, 40, 20), (200, 80, 40)

Tokens = tuple[int, int, int] | None


@dataclass(frozen=True)
class ExpectedStream:
    outcome: str
    events: list[str]
    tokens: Tokens = None
    http_status: int | None = None

    @property
    def answer(self) -> str | None:
        return self.events[-1] if self.outcome == "finished" else None


def expect_finished(*events: str, tokens: Tokens = ONE_REPLY) -> ExpectedStream:
    return ExpectedStream("finished", list(events), tokens)


def expect_tool_use(tool: str, *before: str, outcome: str = "ran", tokens: Tokens = TWO_REPLIES) -> ExpectedStream:
    return expect_finished(*before, f"call {tool}", f"{outcome} {tool}", DONE, tokens=tokens)


def expect_fatal_error(http_status: int | None, warnings: int = 0, tokens: Tokens = None) -> ExpectedStream:
    return ExpectedStream("error", [WARNING] * warnings + ["fatal"], tokens, http_status)


CANCELLED = ExpectedStream("cancelled", [], NO_REPLY)
REJECTED = ExpectedStream("no_answer", ["call bash", "failed bash"], ONE_REPLY)
PLAIN = {
    "text-answer": expect_finished(ANSWER),
    "reasoning": expect_finished(ANSWER),
    "resume-turn1": expect_finished("Noted: blue."),
    "resume-turn2": expect_finished("It was blue."),
}

# Codex opens every run with a warning about the unknown model name.
_BY_PROGRAM = {
    "codex": {
        **{name: expect_finished(WARNING, *plain.events) for name, plain in PLAIN.items()},
        "resume-turn2": expect_finished(WARNING, "It was blue.", tokens=TWO_REPLIES),
        "shell-tool": expect_tool_use("command_execution", WARNING, "Running it."),
        "shell-fail": expect_tool_use("command_execution", WARNING, outcome="failed"),
        "permission-denied": expect_tool_use("command_execution", WARNING, outcome="failed"),
        "file-write": expect_tool_use("file_change", WARNING),
        "unfinished-command": expect_finished(WARNING, "call command_execution", DONE, tokens=TWO_REPLIES),
        "provider-401": expect_fatal_error(401, 7),
        "provider-402": expect_fatal_error(402, 7),
        "provider-500": expect_fatal_error(None, 7),
        "cut-stream": expect_fatal_error(None, 7),
        "provider-429": expect_finished(WARNING, WARNING, DONE),
        "cut-stream-once": expect_finished(WARNING, WARNING, DONE),
    },
    "claude": {
        **PLAIN,
        "partial-messages": expect_finished(ANSWER),
        "shell-tool": expect_tool_use("Bash", "Running it."),
        "shell-fail": expect_tool_use("Bash", outcome="failed"),
        "permission-denied": expect_tool_use("Bash", outcome="failed"),
        "file-write": expect_tool_use("Write"),
        "provider-401": expect_fatal_error(401, 10, NO_REPLY),
        "provider-402": expect_fatal_error(402, 0, NO_REPLY),
        "provider-500": expect_fatal_error(500, 10, NO_REPLY),
        "cut-stream": expect_fatal_error(None, 10, (1100, 440, 11)),
        "provider-429": expect_finished(WARNING, DONE),
        "cut-stream-once": expect_finished(WARNING, DONE, tokens=(200, 80, 21)),
        "max-turns": ExpectedStream("error", ["call Bash", "ran Bash"] * 2 + ["fatal"], TWO_REPLIES),
        "sigint": CANCELLED,
    },
    "opencode": {
        **PLAIN,
        "shell-tool": expect_tool_use("bash", "Running it."),
        "shell-fail": expect_tool_use("bash", outcome="failed"),
        "permission-denied": REJECTED,
        "file-write": expect_tool_use("write"),
        "provider-401": expect_fatal_error(401),
        "provider-402": expect_fatal_error(402),
        "provider-500": expect_fatal_error(500),
        "cut-stream": expect_fatal_error(None),
        "provider-429": expect_finished(DONE),
        "cut-stream-once": expect_finished(DONE),
        "clean-eof-once": expect_finished(DONE),
    },
    "pi": {
        **PLAIN,
        "shell-tool": expect_tool_use("bash", "Running it."),
        "shell-fail": expect_tool_use("bash", outcome="failed"),
        "file-write": expect_tool_use("write"),
        "provider-401": expect_fatal_error(401, 0, NO_REPLY),
        "provider-402": expect_fatal_error(402, 0, NO_REPLY),
        "provider-500": expect_fatal_error(500, 3, NO_REPLY),
        "cut-stream": expect_fatal_error(None, 3, NO_REPLY),
        "clean-eof": expect_fatal_error(None, 0, NO_REPLY),
        "provider-429": expect_finished(WARNING, DONE),
        "cut-stream-once": expect_finished(WARNING, DONE),
    },
    "acpx": {
        **PLAIN,
        "shell-tool": expect_tool_use("bash", "Running it.", tokens=ONE_REPLY),
        "file-write": expect_tool_use("write", tokens=ONE_REPLY),
        "permission-allow": expect_tool_use("bash", tokens=ONE_REPLY),
        "permission-deny": REJECTED,
        "provider-401": expect_fatal_error(None),
        "provider-500": expect_fatal_error(None),
        "cut-stream-once": expect_finished(DONE),
        "sigterm": CANCELLED,
        "cancel": CANCELLED,
        "codex-shell-tool": expect_tool_use("exec_command", WARNING),
        "codex-provider-402": expect_fatal_error(402, 6),
        "claude-shell-tool": expect_tool_use("Bash"),
        "claude-provider-402": expect_fatal_error(402),
        "pi-shell-tool": expect_tool_use("execute", tokens=None),
        "pi-provider-402": ExpectedStream("no_answer", []),
    },
}

EXPECTED = {f"{program}/{name}": expected for program, cases in _BY_PROGRAM.items() for name, expected in cases.items()}
KILLED = [f"{program}/sigterm" for program in ("codex", "claude", "opencode", "pi")]
PROGRAMS = list(_BY_PROGRAM)
