"""The `judge` check: a model grades the answer against a rubric."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from evallanes.checks.base import CheckContext, Evidence, Missed, Scored
from evallanes.checks.model_graded import ModelGradedCheck, copy_mapping, set_child
from evallanes.common.errors import Diagnostic, InputError, InvalidSettingError
from evallanes.common.text import to_text
from evallanes.config.base import Settings, Text, create_validation_error
from evallanes.config.judge import JudgeSettings
from evallanes.judge.prompts import JudgePrompt, build_scoring_prompt
from evallanes.parsing.yaml_loader import Node
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import Event

MAX_RUBRIC_CHARACTERS = 100_000
_SPEAKERS = {"prompt": "user", "steer": "user", "reply": "agent", "tool_result": "tool result"}


def _validate_rubric(text: str) -> str:
    if not text.strip():
        raise create_validation_error("is empty", "Describe what a good answer does.")
    if len(text) > MAX_RUBRIC_CHARACTERS:
        raise create_validation_error(f"is over {MAX_RUBRIC_CHARACTERS:,} characters", "Shorten it.")
    return text.strip()


class _RubricSettings(Settings):
    """A separate base class, so that `rubric` is the first field, which the short form sets."""

    rubric: Annotated[Text, AfterValidator(_validate_rubric)] = Field("", description="What a good answer does.")
    rubric_file: str | None = Field(None, description="A file that contains the rubric, relative to the suite file.")
    reference: Text = Field("", description="An answer that is known to be correct.")
    threshold: float | None = Field(
        None, gt=0, le=1, description="The minimum score. If unset, the judge decides whether the answer passes."
    )
    require_pass: bool = Field(
        False, description="With `threshold`, the judge must also decide that the answer passes."
    )
    transcript: bool | None = Field(
        None, description="If true, the judge also sees tool calls. If false, it sees no earlier turns."
    )


class Judge(JudgeSettings, _RubricSettings, ModelGradedCheck):
    """A judge model decides that the answer meets this rubric."""

    @classmethod
    def resolve_settings(cls, node: Node, context: CheckContext) -> tuple[Node, Sequence[Path]]:
        """Replace `rubric_file` with `rubric`, so that the file's text is a template too."""
        if "rubric_file" not in node.value:
            if "rubric" not in node.value:
                raise InputError(Diagnostic(node.location, "'rubric' is missing", "Add 'rubric' or 'rubric_file'."))
            return node, ()
        if "rubric" in node.value:
            raise InputError(Diagnostic(node.location, "both 'rubric' and 'rubric_file' are set", "Remove one."))
        project, file_node = context.resources.project, node.get_child("rubric_file")
        try:
            path = project.resolve_file_setting(context.directory, to_text(file_node.value), "rubric_file")
        except InvalidSettingError as error:
            raise InputError(error.to_diagnostic(file_node.location)) from None
        resolved_node = copy_mapping(node, [key for key in node.value if key != "rubric_file"])
        set_child(resolved_node, "rubric", Node(project.get_text_file(path).read_text(), file_node.location))
        return resolved_node, [path]

    def build_prompt(self, prompt: str, answer: str, events: Sequence[Event] = ()) -> JudgePrompt:
        transcript = "\n".join(filter(None, map(_format_event, events)))
        return build_scoring_prompt(self.rubric, prompt, answer, self.reference, transcript)

    def is_passing(self, value: float, *, passed: bool) -> bool:
        if self.threshold is None:
            return passed
        return value >= self.threshold and (passed or not self.require_pass)

    def get_rubric(self) -> str:
        return self.rubric

    def get_reference_answer(self) -> str:
        return self.reference

    def _select_events(self, events: Sequence[Event]) -> Sequence[Event]:
        """By default, omit tool calls and restarts: faults change them, which would invalidate the recorded verdict."""
        if self.transcript is not None:
            return events if self.transcript else ()
        turns = [event for event in events if event.kind in ("prompt", "steer", "reply") and event.name != "restart"]
        return turns if len({event.text for event in turns if event.kind != "reply"}) > 1 else ()

    async def grade(self, evidence: Evidence) -> Scored:
        assert evidence.judge
        events = evidence.observation.events
        # A Python scenario has no `prompt`, so use the first message that its test sent.
        prompt = next(
            (event.display_text for event in events if event.kind == "prompt" and event.text), evidence.prompt
        )
        score = await evidence.judge(self.build_prompt(prompt, evidence.answer, self._select_events(events)))
        if self.is_passing(score.value, passed=score.passed):
            failure = None
        elif self.threshold is None or score.value >= self.threshold:
            failure = Missed(CheckFailureCode.JUDGED_NO, (score.value,), self.rubric, evidence.answer)
        else:
            failure = Missed(CheckFailureCode.JUDGED_LOW, (score.value, self.threshold), self.rubric, evidence.answer)
        return Scored(score.value, failure, score.reason)


def _format_event(event: Event) -> str:
    if event.kind == "tool_call":
        return f"[tool call] {event.name}({to_text(event.arguments)})"
    return f"[{_SPEAKERS[event.kind]}] {event.text}" if event.kind in _SPEAKERS else ""
