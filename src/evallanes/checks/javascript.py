"""The `javascript` check: a user's expression or function, run in a Node.js worker."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import Field

from evallanes.checks.arguments import ARGUMENT_GETTERS
from evallanes.checks.base import CheckContext, Evidence
from evallanes.checks.python import FunctionCheck, Options
from evallanes.checks.scores import Threshold
from evallanes.common.errors import InvalidSettingError
from evallanes.nodeworker.command import FUNCTION_PATTERN
from evallanes.nodeworker.pool import NodeWorkerPool

_VARIABLES = "answer, output, prompt, messages, context, row, tool_calls, events, state, trial"


class JavaScript(FunctionCheck):
    """This JavaScript `expression` or `function` returns true, or a score of at least `threshold`.

    Parameters: answer, raw_answer, output, prompt, messages, context, row, tool_calls, events, state, options, trial.
    """

    has_source_code = True

    expression: str | None = Field(None, min_length=1, description="An expression, or statements with `return`.")
    function: str | None = Field(
        None, pattern=f"^{FUNCTION_PATTERN}$", description="file.mjs:name or file.ts:name, relative to the suite file."
    )
    threshold: Threshold = None
    options: Options = None
    timeout: float = Field(60, gt=0, le=86_400, description="The timeout in seconds.")

    @property
    def _target(self) -> str:
        return self.function or f"expression:{self.expression}"

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        if (self.expression is None) == (self.function is None):
            hint = 'Write {expression: "answer.length < 200"}, or {function: checks.mjs:name}.'
            raise InvalidSettingError("'javascript' needs either 'expression' or 'function'", hint)
        workers = context.resources.get_or_create(NodeWorkerPool)
        hint = f"Name an exported function that takes any of {_VARIABLES}."
        try:
            return workers.locate_function("check", self._target, context.directory, hint)
        except InvalidSettingError as error:
            if self.function or not error.private:
                raise
            hint = f"Write a JavaScript expression that uses any of {_VARIABLES}."
            raise InvalidSettingError("'expression' has a syntax error", hint, private=error.private) from None

    async def call_function(self, evidence: Evidence) -> dict[str, Any]:
        workers = evidence.context.resources.get_or_create(NodeWorkerPool)
        argument_names = _find_argument_names(self.expression) if self.expression else None
        return await self._call_in_worker(workers, self._target, evidence, argument_names)


@lru_cache(1000)
def _find_argument_names(expression: str) -> list[str]:
    """Return the arguments that `expression` may read."""
    return [name for name in (*ARGUMENT_GETTERS, "trial") if name in expression]
