"""JSON Schemas of the file formats, for editors. `python -m evallanes.schemas DIRECTORY` writes them."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from evallanes.agents.registry import AGENTS
from evallanes.checks.base import Check
from evallanes.checks.groups import WeightedSettings
from evallanes.checks.registry import CHECKS
from evallanes.config.criteria import CriteriaFile, Criterion
from evallanes.config.lane import Lane
from evallanes.config.report import AlertSettings, ReportSettings
from evallanes.config.suite import CandidatesFile, Scenario, Suite
from evallanes.config.traceability import Manifest
from evallanes.loading.candidate_expansion import EXPANDED_KEYS
from evallanes.results.run import Results
from evallanes.results.sampling import SamplingResult
from evallanes.results.scorecard import Dimension
from evallanes.results.validation import ValidationReport

Schema = dict[str, Any]
_SCENARIO = {"$ref": "#/$defs/Scenario"}
_TEMPLATE = {"type": "string", "pattern": r"\{[{%]"}


class _SchemaComposer:
    """Joins models that are validated in different layers into one schema."""

    def __init__(self) -> None:
        self._definitions: Schema = {}

    def add_model(self, model: type[BaseModel], **properties: Schema) -> Schema:
        schema = model.model_json_schema()
        self._definitions |= schema.pop("$defs", {})
        schema["properties"] |= properties
        return schema

    def build_candidates_schema(self) -> Schema:
        variants = []
        for name in AGENTS.built_in:
            agent = AGENTS.find_class(name)
            assert agent
            variants.append(self.add_model(agent.settings, agent={"const": name}))
            properties = variants[-1]["properties"]
            for key in (key for key in EXPANDED_KEYS if key in properties):
                text = {"type": "string"}
                alternatives = [{"type": "array", "items": text}, {"type": "object", "additionalProperties": text}]
                properties[key] = {"anyOf": [properties[key], *alternatives]}
            if name != "chat":
                variants[-1]["required"].append("agent")
        return {"type": "array", "items": {"anyOf": variants}}

    def _define_checks(self) -> Schema:
        checks = {
            name: self._build_check_schema(check_class)
            for name in CHECKS.built_in
            if (check_class := CHECKS.find_class(name))
        }
        checks["dimension"] = TypeAdapter(Dimension).json_schema()
        checks["metric"] = {"type": "string", "description": "The name under which the check's scores are aggregated."}
        checks["not"] = {"$ref": "#/$defs/Checks", "description": "This check fails.", "maxProperties": 1}
        group_items = {"type": "array", "items": {"$ref": "#/$defs/Checks"}, "minItems": 1}
        checks["any_of"] = {**group_items, "description": "At least one of these checks passes."}
        checks["weighted"] = self.add_model(WeightedSettings, checks=group_items)
        checks["weight"] = {"type": "number", "minimum": 0, "description": "The check's weight inside `weighted`."}
        checks["transform"] = {
            "description": "A `javascript` or `python` function, or a list of them, whose result the check reads.",
            "anyOf": [{"$ref": "#/$defs/Checks"}, group_items],
        }
        self._definitions["Checks"] = {"type": "object", "properties": checks, "minProperties": 1}
        return {"$ref": "#/$defs/Checks"}

    def build_criteria_schema(self) -> Schema:
        schema, entry = self.add_model(CriteriaFile), self._define_checks()
        properties = schema["properties"]
        properties["expect"]["anyOf"] = [{"type": "array", "items": entry, "minItems": 1}, entry]
        # A check that is not also a criterion's kind, or that has the long form, may be an item of `criteria`.
        names = [name for name in (*CHECKS.built_in, "not") if name not in Criterion.model_fields]
        long_forms = [
            {"required": [name], "properties": {name: {"type": ["object", "array"]}}}
            for name in CHECKS.built_in
            if name in Criterion.model_fields
        ]
        check = {**entry, "anyOf": [*({"required": [name]} for name in names), *long_forms]}
        criteria = properties["criteria"]["anyOf"][0]
        criteria["items"] = {"anyOf": [criteria["items"], check]}
        return self.build_document(schema)

    def build_scenarios_schema(self) -> Schema:
        entry = self._define_checks()
        item = {"anyOf": [{**entry, "maxProperties": 4}, _TEMPLATE]}
        expect = {"anyOf": [{"type": "array", "items": item, "minItems": 1}, entry, _TEMPLATE]}
        scenario = self._definitions["Scenario"] = self.add_model(Scenario, expect=expect)
        identity = [{"required": scenario.pop("required")}, {"required": ["task"]}]
        return {"type": "array", "items": {**_SCENARIO, "anyOf": identity}, "minItems": 1}

    def _build_check_schema(self, check_class: type[Check]) -> Schema:
        schema = self.add_model(check_class)
        for name, field in schema["properties"].items():
            variants = [field, _TEMPLATE]
            schema["properties"][name] = {
                "anyOf": variants,
                **{key: field[key] for key in field.keys() & {"description"}},
            }
        return {
            "description": schema.get("description", ""),
            "anyOf": [next(iter(schema["properties"].values())), schema],
        }

    def build_document(self, schema: Schema) -> Schema:
        return {**schema, "$defs": self._definitions}


def build_schemas() -> dict[str, str]:
    """Return the text of each schema by file name."""
    suite, candidates = _SchemaComposer(), _SchemaComposer()
    suite_schema = suite.add_model(
        Suite, candidates=suite.build_candidates_schema(), scenarios=suite.build_scenarios_schema(), defaults=_SCENARIO
    )
    has_checks = {"anyOf": [{"required": ["expect"]}, {"required": ["task"]}]}
    suite_schema["if"] = {"required": ["defaults"], "properties": {"defaults": {"required": ["expect"]}}}
    suite_schema["else"] = {"properties": {"scenarios": {"items": has_checks}}}
    candidates_schema = candidates.add_model(CandidatesFile, candidates=candidates.build_candidates_schema())
    documents = {
        "suite": suite.build_document(suite_schema),
        "candidates": candidates.build_document(candidates_schema),
        "lane": Lane.model_json_schema(),
        "traceability": Manifest.model_json_schema(),
        "check": TypeAdapter(ValidationReport).json_schema(),
        "alerts": AlertSettings.model_json_schema(),
        "criteria": _SchemaComposer().build_criteria_schema(),
        "sampling": TypeAdapter(SamplingResult).json_schema(),
        "report": ReportSettings.model_json_schema(),
        "results": TypeAdapter(Results).json_schema(),
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {f"{name}.schema.json": json.dumps(dialect | schema, indent=1) + "\n" for name, schema in documents.items()}


if __name__ == "__main__":
    for file_name, text in build_schemas().items():
        Path(sys.argv[1], file_name).write_text(text)
