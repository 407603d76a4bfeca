"""The settings of a judge model."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from evallanes.config.base import create_validation_error
from evallanes.config.candidate import ModelSettings

DEFAULT_JUDGE = "openai/gpt-5.6-luna"
CONNECTION_KEYS = frozenset({"base_url", "protocol", "api_key_env", "headers", "query"})
_RESERVED_PARAMS = ("model", "messages", "system", "tools", "stream", "response_format")


class JudgeSettings(ModelSettings):
    """The model that evaluates `judge` checks, and its connection settings."""

    timeout: float = Field(120, gt=0, le=86_400, description="The timeout of one judge call, in seconds.")
    structured: bool = Field(
        True,
        description="Send the verdict's JSON Schema with the request. Set it to false for a server that rejects "
        "schemas.",
    )

    @field_validator("params")
    @classmethod
    def _validate_params(cls, params: dict[str, Any]) -> dict[str, Any]:
        if reserved_name := next((name for name in _RESERVED_PARAMS if name in params), None):
            raise create_validation_error(
                f"sets '{reserved_name}', which is reserved for the judge's request", "Remove it."
            )
        if not isinstance(params.get("output_config", {}), dict):
            raise create_validation_error("has an 'output_config' that is not a mapping", "Write 'key: value' pairs.")
        return params

    def merge_with_defaults(self, defaults: JudgeSettings) -> JudgeSettings:
        """Return these settings with unset keys taken from `defaults`, the settings of the enclosing scope.

        A different model does not inherit `price`, and a different `base_url` does not inherit `api_key_env`. As for a
        candidate, the provider's default key variable then applies.
        """
        overrides = {name: getattr(self, name) for name in self.model_fields_set & JudgeSettings.model_fields.keys()}
        inherited_keys = set(defaults.model_fields_set)
        if self.model and self.model != defaults.model:
            is_same_provider = self.model.partition("/")[0] == (defaults.model or "").partition("/")[0]
            inherited_keys &= CONNECTION_KEYS if is_same_provider else set()
        if self.base_url and self.base_url != defaults.base_url:
            inherited_keys -= CONNECTION_KEYS
        return JudgeSettings.model_construct(**{name: getattr(defaults, name) for name in inherited_keys} | overrides)


def _expand_judge(value: Any) -> Any:
    return {"model": value} if isinstance(value, str) else value


JudgeEntry = Annotated[JudgeSettings, BeforeValidator(_expand_judge, JudgeSettings | str)]
"""The value of a `judge` key: its settings, or only its model's name."""
