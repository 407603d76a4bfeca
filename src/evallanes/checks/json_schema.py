"""The `json_schema` check."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jsonschema.protocols import Validator
from pydantic import Field, field_validator
from pydantic_core import from_json

from evallanes.checks.base import Check, CheckContext, Evidence, GraderError, Missed
from evallanes.config.base import Data, create_validation_error
from evallanes.parsing.code_fences import unwrap_code_fence
from evallanes.parsing.embedded_json import MAX_OBJECT_STARTS, TooManyObjectsError, iter_json_objects
from evallanes.parsing.json_schema import build_schema_validator
from evallanes.parsing.schema_keywords import collect_schema_errors
from evallanes.parsing.yaml_loader import resolve_scalar_types
from evallanes.results.check_failures import CheckFailureCode

_MAX_COUNTED_ERRORS = 1000


class IsJson(Check):
    """The whole answer is a JSON value, with no code fence."""

    required: bool = Field(True, description="Must be true.")

    @field_validator("required")
    @classmethod
    def _reject_false(cls, required: bool) -> bool:
        if not required:
            raise create_validation_error("is false", "To forbid JSON, write `not: {is_json: true}`.")
        return required

    async def grade(self, evidence: Evidence) -> Missed | None:
        try:
            from_json(evidence.answer, allow_inf_nan=False)
        except ValueError as error:
            return Missed(CheckFailureCode.NOT_JSON, (), f"JSON ({error})", evidence.answer)
        return None


class JsonSchema(Check):
    """The answer is JSON that satisfies this schema."""

    is_first_field_mapping = True

    definition: Data = Field(alias="schema", description="A JSON Schema, or the name of a file that contains one.")
    fenced: bool = Field(False, description="Also accept JSON inside one Markdown code fence.")
    embedded: bool = Field(False, description="Pass if any JSON object inside the answer satisfies the schema.")

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        self._build_validator(context)
        return [context.directory / self.definition] if isinstance(self.definition, str) else []

    def _build_validator(self, context: CheckContext) -> Validator:
        schema = self.definition
        if isinstance(schema, str):
            project = context.resources.project
            schema = resolve_scalar_types(
                project.load_document(project.resolve_file_setting(context.directory, schema, "json_schema")).value
            )
        return build_schema_validator(schema)

    async def grade(self, evidence: Evidence) -> Missed | None:
        if self.embedded:
            return await asyncio.to_thread(self._grade_embedded, self._build_validator(evidence.context), evidence)
        text = evidence.answer.strip()
        if (code := unwrap_code_fence(text)) is not None:
            if not self.fenced:
                return Missed(CheckFailureCode.FENCED_JSON, (), "bare JSON", evidence.answer)
            text = code
        try:
            document = from_json(text, allow_inf_nan=False)
        except ValueError as error:
            return Missed(CheckFailureCode.NOT_JSON, (), f"JSON ({error})", evidence.answer)
        return await asyncio.to_thread(_validate_document, self._build_validator(evidence.context), document, evidence)

    def _grade_embedded(self, validator: Validator, evidence: Evidence) -> Missed | None:
        failure: Missed | None = Missed(CheckFailureCode.NO_JSON_OBJECT, (), "a JSON object", evidence.answer)
        try:
            for document in iter_json_objects(evidence.answer):
                if not (failure := _validate_document(validator, document, evidence)):
                    break
        except TooManyObjectsError:
            raise GraderError(f"the answer has more than {MAX_OBJECT_STARTS:,} possible JSON objects") from None
        return failure


def _validate_document(validator: Validator, document: Any, evidence: Evidence) -> Missed | None:
    if not (errors := collect_schema_errors(validator, document, _MAX_COUNTED_ERRORS)):
        return None
    violations = "; ".join(f"{error.json_path}: {error.message}" for error in errors[:5])
    return Missed(CheckFailureCode.SCHEMA_VIOLATED, (len(errors),), violations, evidence.answer)
