"""The settings of a scenario's simulated user."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SkipValidation

from evallanes.config.base import Settings, Text, create_validation_error
from evallanes.config.judge import JudgeSettings

MAX_USER_TURNS = 100
MAX_USER_TEXT_CHARACTERS = 100_000


def _validate_length(text: str) -> str:
    if len(text) > MAX_USER_TEXT_CHARACTERS:
        raise create_validation_error(f"is over {MAX_USER_TEXT_CHARACTERS:,} characters", "Shorten it.")
    return text.strip()


def _require_text(text: str) -> str:
    if not text:
        raise create_validation_error("is empty", "Describe what the user wants from the agent.")
    return text


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise create_validation_error("must be an integer", "Write digits only.")
    return value


class UserBehavior(Settings):
    """The settings of a simulated user that may differ by row."""

    goal: Annotated[Text, AfterValidator(_validate_length), AfterValidator(_require_text)] = Field(
        description="What the user wants, with any facts that the agent may ask for; never published."
    )
    persona: Annotated[Text, AfterValidator(_validate_length)] = Field(
        "", description="Who the user is, and how they write; never published."
    )
    max_turns: Annotated[int, BeforeValidator(_reject_boolean, int | str)] = Field(
        5, gt=0, le=MAX_USER_TURNS, description="The maximum number of user messages, including the first."
    )


class SimulatedUserSettings(JudgeSettings, UserBehavior):
    """A model that plays the user after the first message. Default: the judge's model."""


UserEntry = Annotated[SimulatedUserSettings, SkipValidation]
"""The value of a `user` key. `LoadedUser` validates it, because `max_turns` may be a template."""
