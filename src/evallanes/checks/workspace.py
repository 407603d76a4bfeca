"""The checks on the agent's workspace: `command` and `file_contains`."""

import posixpath
import re
import shlex
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from evallanes.checks.base import PLACEHOLDER_ANSWER, Evidence, GraderError, Missed, WorkspaceCheck
from evallanes.checks.text import Exact, Phrase
from evallanes.config.base import OneOrMore, Text, create_validation_error
from evallanes.config.sandbox import Argv, Files
from evallanes.parsing.normalization import normalize_pair
from evallanes.results.check_failures import CheckFailureCode
from evallanes.sandbox import FileTooLargeError, Result, Sandbox
from evallanes.sandbox.config import MIB

_MAX_FILE_MEBIBYTES = 16
_MAX_SHOWN_CHARACTERS = 2000
_COMMAND_NOT_FOUND_STATUS = 127
_NOT_FOUND_MESSAGE = re.compile(r"([\w./+-]+)\W?: (?:(?:command )?not found|No such file or directory)$", re.MULTILINE)


def _reject_answer_in_shell(run: Any) -> Any:
    if isinstance(run, str) and PLACEHOLDER_ANSWER in run:
        hint = "Pass it as an argument in the list form, or put it in one of 'files'."
        raise create_validation_error("puts the answer in a shell command, where it would run as code", hint)
    return run


def check_command_limits(result: Result, timeout: float, expected: str) -> Missed | None:
    """Return a failure if the command of `result` was killed at its `timeout`, or at a memory or output limit."""
    if result.exceeded_limit == "time":
        return Missed(CheckFailureCode.COMMAND_TOO_SLOW, (timeout,), expected, result.summary)
    return Missed(CheckFailureCode.COMMAND_TOO_LARGE, (), expected, result.summary) if result.exceeded_limit else None


class Command(WorkspaceCheck):
    """This command exits with status 0 in the sandbox, after the agent has finished."""

    run: Annotated[Argv, BeforeValidator(_reject_answer_in_shell, list[Text] | str)]
    files: Files = Field({}, description="Files to write first, replacing any that the agent left.")
    timeout: float = Field(60, gt=0, description="The timeout in seconds.")

    async def grade(self, evidence: Evidence) -> Missed | None:
        sandbox = await evidence.open_sandbox()
        if self.files:
            await sandbox.write(self.files)
        result = await sandbox.run([argument.replace("\0", "\ufffd") for argument in self.run], timeout=self.timeout)
        if result.ok:
            return None
        if result.exit_code == _COMMAND_NOT_FOUND_STATUS and (
            program := await self._find_missing_program(sandbox, result)
        ):
            raise GraderError(f"the sandbox has no {program}; name an `image` that has it, or install it in `setup`")
        expected = f"exit 0 from {shlex.join(self.run)[:200]}"
        limit_failure = check_command_limits(result, self.timeout, expected)
        return limit_failure or Missed(CheckFailureCode.EXIT_CODE, (result.exit_code,), expected, result.summary)

    async def _find_missing_program(self, sandbox: Sandbox, result: Result) -> str | None:
        """Return a missing program that the check itself names. One in the workspace was the agent's to create."""
        scripts = {posixpath.normpath(name): text for name, text in self.files.items()}
        check_text = "\n".join([*self.run, *scripts.values()])
        for name in _NOT_FOUND_MESSAGE.findall(result.stderr[-2000:].decode(errors="replace")):
            if shebang := re.match(r"#!\s*(\S+)", scripts.get(posixpath.normpath(name), "")):
                name = shebang[1]  # A script whose interpreter is missing is itself reported as missing.
            is_outside = "/" not in name or (name.startswith("/") and not name.startswith(f"{sandbox.workspace}/"))
            is_named = re.search(rf"(?<![\w./-]){re.escape(name)}(?![\w./-])", check_text)
            if is_outside and is_named and not (await sandbox.run(f"command -v {shlex.quote(name)}", timeout=30)).ok:
                return str(name)
        return None


class FileContains(WorkspaceCheck):
    """Each of these files contains its text, or each of its texts."""

    is_first_field_mapping = True

    files: dict[Annotated[str, Field(pattern=r"^[^\x00]+$")], OneOrMore[Phrase]] = Field(min_length=1)
    ignore_case: bool = False
    exact: Exact = False

    def get_required_files(self) -> Collection[str]:
        return self.files

    async def grade(self, evidence: Evidence) -> Missed | None:
        sandbox = await evidence.open_sandbox()
        for path, phrases in self.files.items():
            try:
                data = await sandbox.read(path, max_bytes=_MAX_FILE_MEBIBYTES * MIB)
            except FileTooLargeError as error:
                return Missed(
                    CheckFailureCode.FILE_TOO_LARGE, (_MAX_FILE_MEBIBYTES,), f"{path}: {phrases[0]}", str(error)
                )
            if data is None:
                return Missed(CheckFailureCode.NO_FILE, (), f"{path}: {phrases[0]}", f"no file {path}")
            text = data.decode(errors="replace")
            for phrase in phrases:
                expected, content = normalize_pair(phrase, text, exact=self.exact, ignore_case=self.ignore_case)
                if expected not in content:
                    actual = f"{path}: {text[:_MAX_SHOWN_CHARACTERS]}"
                    return Missed(CheckFailureCode.NOT_IN_FILE, (len(data),), f"{path}: {phrase}", actual)
        return None
