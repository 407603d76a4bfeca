"""Generates the command and key references from the parsers and the models. Run it with `make reference`."""

import json
import os
import re
from argparse import SUPPRESS
from pathlib import Path

from evallanes.agents.coding.settings import CodingCandidate
from evallanes.agents.registry import AGENTS
from evallanes.checks.registry import CHECKS
from evallanes.cli.main import COMMANDS, build_command_parser
from evallanes.config.candidate import Candidate
from evallanes.config.criteria import CriteriaFile
from evallanes.config.lane import Lane
from evallanes.config.report import AlertSettings, ReportSettings
from evallanes.config.suite import CandidatesFile, Scenario, Suite
from evallanes.config.traceability import Manifest

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "docs/reference"
NOTICE = "<!-- `make reference` writes this page from the code. -->"
GUIDES = {
    "init": "../getting-started/github", "github": "../getting-started/github",
    "run": "running", "check": "checking", "runs": "reports", "show": "reports", "report": "reports",
    "regrade": "checks", "experiment": "experiments", "experiments": "experiments", "sample": "sampling",
    "prune": "recordings", "judge": "judges", "merge": "shards", "trace": "traceability", "serve": "workspace",
    "worker": "workers", "diff": "behavior-diff", "import": "promptfoo",
}  # fmt: skip
TITLES = {
    "BalancedSchedule": "Schedule", "StaticResult": "Static result", "JudgeSettings": "Judge",
    "ProviderLimits": "Provider limits", "RecordingSettings": "Recording", "RunnerSettings": "Runner",
    "ScriptStep": "Script step", "TextCondition": "Condition", "TrialBudget": "Trial budget",
}  # fmt: skip
# These keys are validated in a higher layer, so their schemas have no type.
DEFERRED_KEYS = {
    "candidates": "[candidate](#candidate)",
    "scenarios": "[scenario](#scenario)",
    "expect": "[check](#checks)",
}


def format_table(header, rows):
    def format_row(cells):
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([format_row(header), "|" + "---|" * len(header), *map(format_row, rows)])


def escape_markdown(text):
    """Escape `*`, `$` and `<` in plain `text`, except in code spans."""
    parts = " ".join((text or "").split()).split("`")
    return "`".join(part if index % 2 else re.sub(r"([*$<])", r"\\\1", part) for index, part in enumerate(parts))


def format_literal(value):
    return "nothing" if value == "" else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def format_option(action):
    value = action.metavar or ("|".join(action.choices) if action.choices else action.dest.upper())
    value = {0: "", "?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ..."}.get(action.nargs, value)
    return f"`{' '.join([', '.join(action.option_strings), value]).strip()}`", escape_markdown(action.help)


def iter_command_sections():
    yield "# Commands"
    yield NOTICE
    yield (
        "`evallanes COMMAND --help` prints the same text. pytest accepts each option of [`run`](#evallanes-run) as"
        " `--eval-NAME`. [Concepts](../getting-started/concepts.md#exit-codes) lists the exit codes."
    )
    for name, purpose in COMMANDS.items():
        parser = build_command_parser(name)
        guide = os.path.normpath(f"../guides/{GUIDES[name]}.md")
        title = (REFERENCE_DIRECTORY / guide).read_text().splitlines()[0].removeprefix("# ")
        yield f"## evallanes {name}"
        yield f"{purpose[0].upper()}{purpose[1:]}. Guide: [{title}]({guide})."
        for index, group in enumerate(parser._action_groups):
            actions = [action for action in group._group_actions if action.dest != "help" and action.help != SUPPRESS]
            if index == 0:
                arguments = actions
            elif rows := [*arguments, *actions]:
                yield format_table(
                    ["Argument" if index == 1 else group.title.capitalize(), "Description"], map(format_option, rows)
                )
                arguments = []
        if parser.epilog:
            yield f"```text\n{parser.epilog.strip(chr(10))}\n```"


class KeyReference:
    """Generates a section for each model, followed by sections for the nested models that it references first."""

    def __init__(self):
        self.definitions, self.pending_names, self.documented_names = {}, [], set()

    def load_schema(self, model):
        schema = model.model_json_schema()
        # The model's own keys precede inherited ones.
        own_fields = dict.fromkeys(key for key in model.__annotations__ if key in schema["properties"])
        schema["properties"] = own_fields | schema["properties"]
        self.definitions |= schema.get("$defs", {})
        return schema

    def iter_section(self, title, introduction, schema, inherited=None):
        own_fields = {key: field for key, field in schema["properties"].items() if field != (inherited or {}).get(key)}
        yield title
        if introduction:
            yield introduction
        required = schema.get("required", ())
        rows = [
            self.build_row(key, own_fields[key], key in required)
            for key in sorted(own_fields, key=lambda key: key not in required)
        ]
        yield format_table(["Key", "Type", "Default", "Description"], rows)
        while self.pending_names:
            definition = self.definitions[name := self.pending_names.pop(0)]
            yield from self.iter_section(
                f"### {TITLES.get(name, name)}", escape_markdown(definition.get("description")), definition
            )

    def build_row(self, key, field, is_required):
        default = field.get("default")
        default_text = "required" if is_required else "" if default in (None, "", [], {}) else format_literal(default)
        value = self.format_type(field)
        value = f"list of {DEFERRED_KEYS[key]}" if key in DEFERRED_KEYS and value in ("list", "any") else value
        return f"`{key}`", value, default_text, escape_markdown(field.get("description"))

    def format_type(self, field):
        if "$ref" in field:
            name = field["$ref"].rpartition("/")[2]
            if "properties" not in self.definitions[name]:
                return self.format_type(self.definitions[name])
            if name not in self.documented_names:
                self.documented_names.add(name)
                self.pending_names.append(name)
            title = TITLES.get(name, name).lower()
            return f"[{title}](#{title.replace(' ', '-')})"
        if "anyOf" in field:
            forms = [self.format_type(form) for form in field["anyOf"] if form.get("type") != "null"]
            if "text" in forms:  # Text may be written as a bare number or boolean.
                forms = [form for form in forms if form not in ("integer", "number", "boolean")]
            if forms == ["list of text", "text"]:
                return "text, or a list"
            return " or ".join(dict.fromkeys(forms))
        if "enum" in field or "const" in field:
            return ", ".join(map(format_literal, field.get("enum", [field.get("const")])))
        if field.get("type") in ("array", "object"):
            container = "list" if field["type"] == "array" else "mapping"
            part = field.get("items") or field.get("additionalProperties")
            part = self.format_type(part) if isinstance(part, dict) else "any"
            return (
                container
                if part == "any"
                else f"{container} of ({part})"
                if " or " in part
                else f"{container} of {part}"
            )
        return field.get("type", "any").replace("string", "text")

    def iter_agent_sections(self):
        shared, coding = self.load_schema(Candidate), self.load_schema(CodingCandidate)
        yield from self.iter_section("## Candidate", "Keys of every [agent type](../guides/agents.md).", shared)
        introduction = "Additional keys of every [coding agent](../guides/coding-agents.md)."
        yield from self.iter_section("## Coding agent", introduction, coding, shared["properties"])
        names = {}
        for name in AGENTS.built_in:
            names.setdefault(AGENTS.find_class(name).settings, []).append(name)
        for model, kinds in names.items():
            if model is not Candidate:
                base, link = (coding, "coding agent") if issubclass(model, CodingCandidate) else (shared, "candidate")
                introduction = f"In addition to the keys of a [{link}](#{link.replace(' ', '-')}):"
                title = f"## agent: {', '.join(kinds)}"
                yield from self.iter_section(title, introduction, self.load_schema(model), base["properties"])

    def iter_check_sections(self):
        yield "## Checks"
        yield (
            "The entries of `expect`. The short form, `contains: refunded`, sets the first key of the long form. An"
            " entry may also set its [`dimension`](../guides/scorecards.md) and [`metric`](../guides/metrics.md), and"
            " `not: {CHECK: ...}` negates it. `any_of` and `weighted` [group](../guides/checks.md#groups) checks,"
            " and `transform` changes what one reads. Guide: [Checks](../guides/checks.md)."
        )
        judge = self.definitions["JudgeSettings"]["properties"]
        rows = []
        for name in CHECKS.built_in:
            schema = self.load_schema(CHECKS.find_class(name))
            fields = {key: field for key, field in schema["properties"].items() if field != judge.get(key)}
            keys = [
                ": ".join(filter(None, [f"`{key}`", escape_markdown(field.get("description"))]))
                for key, field in fields.items()
            ]
            if fields != schema["properties"]:
                keys.append("The keys of a [judge](#judge).")
            rows.append((f"`{name}`", escape_markdown(schema["description"]), "<br>".join(keys)))
        yield format_table(["Check", "Description", "Long form"], rows)


def iter_key_sections():
    page = KeyReference()
    yield "# Keys"
    yield NOTICE
    yield (
        "Every key of every file that you write. An unknown key is an error. For completion in an editor, start a"
        " file with `# yaml-language-server: $schema=PATH`, naming a JSON Schema from [spec/](../../spec)."
    )
    suite_introduction = "A YAML file under `evals/`. Guide: [Suites](../guides/suites.md)."
    yield from page.iter_section("## Suite", suite_introduction, page.load_schema(Suite))
    yield from page.iter_section("## Scenario", "An entry of a suite's `scenarios`.", page.load_schema(Scenario))
    yield from page.iter_check_sections()
    yield from page.iter_agent_sections()
    for title, introduction, model in (
        ("Shared candidates", "`evals/candidates.yaml`. Guide: [Candidates](../guides/candidates.md).", CandidatesFile),
        ("Lane", "`lanes/LANE.yaml`. Guide: [Running](../guides/running.md#lane-files).", Lane),
        ("Criteria", "`evals/criteria.yaml`. Guide: [Sampling](../guides/sampling.md#criteria).", CriteriaFile),
        ("Report", "`reporting/report.yaml`. Guide: [Reports](../guides/reports.md).", ReportSettings),
        ("Alerts", "`reporting/alerts.yaml`. Guide: [Trends](../guides/trends.md#alerts).", AlertSettings),
        ("Manifest", "A JSON file. Guide: [Traceability](../guides/traceability.md).", Manifest),
    ):
        yield from page.iter_section(f"## {title}", introduction, page.load_schema(model))


def build_pages():
    sections = {"commands.md": iter_command_sections(), "keys.md": iter_key_sections()}
    return {REFERENCE_DIRECTORY / name: "\n\n".join(page) + "\n" for name, page in sections.items()}


if __name__ == "__main__":
    for path, text in build_pages().items():
        path.write_text(text)
