"""Patterns for the text in coding agents' requests that depends on the date or the machine.

Each pattern is tied to the program's own wording, so that the same words in a user's prompt are still compared.
"""

_CLAUDE_ENVIRONMENT = r"You have been invoked in the following environment: ?(?:\n - .*)*?\n - "
_OPENCODE_ENVIRONMENT = r"<env>(?:\n  .*)*?\n  "

FACT_PATTERNS = (
    # Codex
    *(rf"<environment_context>(?:\n .*)*?\n  <{tag}>\K[^<\n]*" for tag in ("shell", "current_date", "timezone")),
    r"\AChunk ID: \K\w+",
    r"\A(?:(?:Chunk ID|Exit code): .*\n)?Wall time: \K[\d.]+",
    r"\AChunk ID: .*\n(?:.*\n){1,2}Original token count: \K\d+",
    r'"metadata":\{"exit_code":\d+,"duration_seconds":\K[\d.]+',
    r"\AScript (?:completed|failed|terminated|running with cell ID \w+)\nWall time \K[\d.]+ seconds.*",
    r'\{"chunk_id":"\K\w+(?=","wall_time_seconds":)',
    r'\{(?:"chunk_id":"\w+",)?"wall_time_seconds":\K[\d.e-]+',
    # Claude Code
    *(rf"{_CLAUDE_ENVIRONMENT}{fact}: \K.*" for fact in ("Is a git repository", "Platform", "Shell", "OS Version")),
    r"<system-reminder>\nToday's date is \K[\d-]+",
    r"x-anthropic-billing-header: cc_version=\d+\.\d+\.\d+\.\K\w+",
    r"<total_tokens>\K\d+(?= tokens left)",
    r"The current month is \K\w+ \d{4}(?=\W+ (?:You MUST )?use this)",
    # OpenCode
    *(rf"{_OPENCODE_ENVIRONMENT}{fact}: \K.*" for fact in ("Is directory a git repo", "Platform", "Today's date")),
    r"\nBe aware: OS: \K\w+, Shell: \w+",
    # Python's default repr, which the errors of its HTTP clients contain
    r" object at 0x\K[0-9a-fA-F]+(?=>)",
    # The test runners that they all call
    r"\b\d+ (?:passed|failed|skipped|errors?|warnings?|deselected|tests?) in \K\d+\.\d+s\b",
)
"""Text that may differ."""

HANDLE_PATTERNS = (
    r"\AChunk ID: .*\n.*\nProcess running with session ID \K\d+",
    r"Command running in background with ID: \K\w+",
    r"\nUse `\K[^`\n]+(?=` for temporary work outside the workspace)",
    r"\n- (?:Main documentation|Additional docs|Examples): \K/.*(?=/(?:README\.md|docs|examples)\b)",
)
"""Text that may differ, and that the model may use in its reply."""
