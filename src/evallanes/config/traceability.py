"""The traceability manifest, which maps each finding to the scenarios and tests that cover it."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from evallanes.config.base import Name, Settings

MANIFEST_PATH = "spec/evals/stress-workflow-traceability.json"
MAX_FINDINGS = 10_000
_StrippedText = Annotated[str, StringConstraints(strip_whitespace=True)]


class Finding(Settings):
    """A known defect or risk, and its coverage."""

    id: int = Field(description="The finding's number, from 1 to the manifest's expected_count.")
    title: _StrippedText = Field(min_length=1, description="A description of the defect or risk.")
    kind: Literal["workflow_eval", "regression_test", "explicit_exclusion"] = Field(
        alias="class", description="How the finding is covered."
    )
    workflows: list[Name] = Field(
        [],
        description="The ids of the catalog scenarios that cover the finding. A workflow_eval requires at least one.",
    )
    anchors: list[_StrippedText] = Field(
        [], description="The pytest node ids that cover the finding. Required, except for an explicit_exclusion."
    )
    reason: _StrippedText = Field("", description="Why the finding is not covered. Required for an explicit_exclusion.")


class Manifest(Settings):
    """The findings that `evallanes trace` verifies."""

    editor_schema: str | None = Field(
        None, alias="$schema", description="The location of the JSON Schema, for editors."
    )
    version: int = Field(alias="schema", ge=1, le=1, description="The version of the manifest format.")
    campaign: Name = Field(description="A name for this set of findings.")
    expected_count: int = Field(
        ge=1, le=MAX_FINDINGS, description="The number of findings. Their ids run from 1 to this number."
    )
    catalog: list[str] = Field(
        ["evals"],
        min_length=1,
        description="The suite files or directories that contain the workflows, relative to the project root.",
    )
    workflows: list[Name] = Field(description="The id of every scenario in the catalog.")
    findings: list[Finding] = Field(description="The findings, each with the scenarios and tests that cover it.")
