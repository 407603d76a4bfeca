"""The `javascript` agent: a user's JavaScript or TypeScript function, run by Node.js."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from evallanes.agents.base import AgentError
from evallanes.agents.function import FunctionAgent, FunctionCandidate
from evallanes.agents.source_files import SourceFiles
from evallanes.config.base import Text, create_validation_error, wrap_in_list
from evallanes.nodeworker.command import FUNCTION_PATTERN, NODE_HINT, add_node_interception, build_worker_command
from evallanes.results.causes import Cause


def _validate_function_name(target: str) -> str:
    if not re.fullmatch(FUNCTION_PATTERN, target):
        hint = "Write it like src/agent.ts:run, or agent.mjs for the default export."
        raise create_validation_error("must be file:name, with the file's extension", hint)
    return target


FunctionName = Annotated[str, AfterValidator(_validate_function_name)]


class JavaScriptCandidate(FunctionCandidate):
    function: FunctionName = Field(description="file.ts:name or file.js:name; without a name, the default export.")
    reset: FunctionName | None = Field(None, description=FunctionCandidate.model_fields["reset"].description)
    node: Annotated[list[Text], Field(min_length=1), BeforeValidator(wrap_in_list, list[str] | str)] = Field(
        ["node"], description="Node.js 26 or later, with any options, as in [node, --import, tsx]."
    )


class JavaScriptAgent(FunctionAgent):
    """Calls the candidate's `function` in Node.js processes. Node.js cannot fork, so each one imports it."""

    settings = JavaScriptCandidate
    program_key = "node"
    program_hint = NODE_HINT
    candidate: JavaScriptCandidate

    def get_source_files(self) -> Sequence[Path]:
        names = [target.partition(":")[0] for target in (self.candidate.function, self.candidate.reset) if target]
        entry_points = [base / name for base in (self.directory, self.project.root) for name in names]
        return list(SourceFiles(self.project, entry_points).files)

    def _find_interpreter(self) -> str:
        name = self.candidate.node[0]
        paths = [root / name for root in self.project.environment_roots] if os.sep in name else [name]
        if interpreter := next(filter(None, map(shutil.which, paths)), None):
            return str(interpreter)
        raise AgentError(Cause.PROGRAM_MISSING, f"{name} is not an executable file or a program on PATH")

    def get_command(self) -> list[str]:
        return build_worker_command([self._find_interpreter(), *self.candidate.node[1:]], "agent")

    def extend_variables(self, variables: dict[str, str]) -> dict[str, str]:
        return add_node_interception(variables)

    def _read_interpreter_version(self) -> str:
        version = subprocess.run([self._find_interpreter(), "--version"], capture_output=True, text=True).stdout
        return f"Node.js {version.strip().removeprefix('v')}"
