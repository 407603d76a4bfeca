"""An attempt's `context`, which is computed only if a check reads it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from evallanes.checks.base import CheckUnavailableError
from evallanes.config.messages import Message
from evallanes.gateway.types import LoggedCall
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.parsing.system_prompt import is_template
from evallanes.parsing.templates import Variables
from evallanes.planning.plan import Trial
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import Observation
from evallanes.results.transcript import Transcript
lazy from evallanes.execution.context import extract_context, list_scenario_texts


class AttemptContext(Sequence[str]):
    """The texts that the scenario's `context` key selects, else those in `model_calls` or in `stored_transcript`.

    Reading it raises `CheckUnavailableError` if `stored_transcript` does not have them.
    """

    def __init__(
        self,
        trial: Trial,
        variables: Variables,
        observation: Observation,
        model_calls: Sequence[LoggedCall],
        stored_transcript: Transcript | None = None,
    ) -> None:
        self._scenario, self._system = trial.group.scenario, trial.candidate.agent.system
        self._variables, self._observation = variables, observation
        self._model_calls, self._stored_transcript = model_calls, stored_transcript
        self.texts: list[str] | None = None
        """None until they are read."""
        self.messages: Sequence[Message] | None = None
        """The message list that the agent was given, if any."""

    def preload_for_judges(self) -> None:
        """Compute the texts if a judge reads them. It may be skipped now, and run in a regrade."""
        if any(judge.reads_context for judge in self._scenario.model_graded_expectations):
            with suppress(CheckUnavailableError):
                self._load_texts()

    def compute_texts(self, answer: str, messages: Sequence[Message] | None) -> list[str]:
        """Return the texts, given the agent's `answer` and the scenario's `messages`."""
        if self._scenario.settings.context is not None:
            return self._scenario.render_context(self._variables, answer)
        if stored := self._stored_transcript:
            if (texts := stored.extracted_context) is None:
                raise CheckUnavailableError(CheckFailureCode.CONTEXT_NOT_STORED)
            return texts
        return self.extract_texts(messages)

    def extract_texts(self, messages: Sequence[Message] | None) -> list[str]:
        """Return the texts in the agent's model calls, without the scenario's `messages`."""
        # A system prompt that reads the row delivers passages. A constant one is only configuration.
        system = "" if is_template(self._system, self._variables["row"]) else self._system
        return extract_context(self._model_calls, list_scenario_texts(self._observation.events, messages, system))

    def _load_texts(self) -> list[str]:
        if self.texts is None:
            answer = strip_reasoning(self._observation.answer or "")
            self.texts = self.compute_texts(answer, self.messages or self._scenario.render_messages(self._variables))
        return self.texts

    def __getitem__(self, index: Any) -> Any:
        return self._load_texts()[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._load_texts())

    def __len__(self) -> int:
        return len(self._load_texts())
