"""Loads a config's prompts, and translates each to a template of text or messages."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evallanes.common.errors import InputError, InvalidSettingError, SourceLocation
from evallanes.config.messages import parse_messages
from evallanes.parsing.yaml_loader import Node, parse_yaml
from evallanes.parsing.yaml_writer import map_strings
from evallanes.promptfoo.context import (
    DATA_SUFFIXES,
    FILE_PREFIX,
    ImportContext,
    is_script_reference,
    split_function_reference,
)
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.nunjucks import MARKUP, to_jinja
from evallanes.promptfoo.values import list_members, list_one_or_more, to_compact_json

_FILE_NAME = re.compile(r"[\w./*-]+\.(?:txt|md|j2|json|jsonl|ya?ml|csv|py|[cm]?[jt]s)(?::[\w.]+)?")
_EXTERNAL_PROMPT = re.compile(r"(exec):|(langfuse|portkey|helicone)://")
_DELIMITER = re.compile(r"^[^\S\n]*---[^\S\n]*$", re.MULTILINE)
_PLACEHOLDER = "nunjucksoutput{}x"


@dataclass(slots=True)
class ImportedPrompt:
    """One prompt: `text` for a template, or `function` with its file and name."""

    location: SourceLocation
    text: str = ""
    function: tuple[Path, str | None] | None = None
    name: str = ""
    """The suggested part of a candidate's id."""
    labels: list[str] = field(default_factory=list)
    """The names by which providers and tests select it."""
    config: dict[str, Any] = field(default_factory=dict)
    path: Path | None = None
    """The file that contains only this prompt. After translation, it is set only if evallanes can read it as it is."""
    template: str | list[Any] = ""
    """The translation: Jinja source, or messages whose strings are."""
    reads_computed_variables: bool = False
    is_conversation: bool = False
    """Whether the tests' `steps` replace this prompt, except for the template of its `system` message."""
    system: str = ""

    @property
    def is_built_by_adapter(self) -> bool:
        """Whether an adapter builds the text during each trial."""
        return bool(self.function or self.reads_computed_variables)

    @property
    def is_json(self) -> bool:
        """Whether promptfoo renders the prompt string by string."""
        return parse_json_container(self.text) is not None


def load_prompts(node: Node, context: ImportContext) -> list[ImportedPrompt]:
    """Return the prompts at `node`. One that has no translation is reported and omitted."""
    if node.value is None:
        return [ImportedPrompt(node.location, "{{prompt}}")]
    items = list_one_or_more(node)
    if isinstance(node.value, dict):
        items = [
            Node({"id": key, "label": member.value}, member.location) for key, member in list_members(node).items()
        ]
    prompts: list[ImportedPrompt] = []
    for item in items:
        try:
            prompts += _iter_item_prompts(item, context)
        except UntranslatableError as error:
            context.findings.add(error.finding)
    return prompts


def _iter_item_prompts(node: Node, context: ImportContext) -> Iterator[ImportedPrompt]:
    settings, location = node.value if isinstance(node.value, dict) else {"raw": node.value}, node.location
    if not isinstance(text := settings.get("raw") or settings.get("id"), str):
        raise UntranslatableError(location, "this prompt has no text", "Give it 'raw', or a file's path in 'id'.")
    if match := _EXTERNAL_PROMPT.match(text):
        message = f"'{match[1] or match[2]}' prompts have no equivalent"
        raise UntranslatableError(location, message, "Save the prompt in a file, or build it in your own agent.")
    labels = [str(settings[key]) for key in ("label", "id") if settings.get(key)]
    config = context.inline_files(settings.get("config"), location)
    base = ImportedPrompt(location, text, labels=labels, config=config if isinstance(config, dict) else {})
    base.name = next((label for label in labels if label != text), "")
    if "\n" in text.strip() or not (text.startswith(FILE_PREFIX) or _is_file_name(text, context)):
        yield replace(base, labels=[*labels, text])
        return
    reference, function_name = split_function_reference(text.strip())
    for path in context.resolve_glob(reference, location):
        prompt = replace(base, name=base.name or function_name or path.stem)
        prompt.labels = [
            *labels,
            text,
            reference,
            path.relative_to(context.config_path.parent, walk_up=True).as_posix(),
        ]
        if is_script_reference(path.name):
            yield replace(prompt, text="", function=(path, function_name))
            continue
        prompt.location = SourceLocation(context.project.get_text_file(path).name, 1)
        texts = _read_prompt_file(path, prompt.location, context)
        yield from (replace(prompt, text=part, path=path if len(texts) == 1 else None) for part in texts)


def _is_file_name(text: str, context: ImportContext) -> bool:
    name = split_function_reference(text)[0].replace("\\", "/")
    exists = "." in name and os.path.isfile(context.config_path.parent / name)  # noqa: PTH113 - It may be too long.
    return exists or bool(_FILE_NAME.fullmatch(text.replace("\\", "/")))


def _read_prompt_file(path: Path, location: SourceLocation, context: ImportContext) -> list[str]:
    text = context.read_text(path)
    if path.suffix == ".txt":
        return list(filter(None, map(str.strip, _DELIMITER.split(text))))
    if path.suffix == ".jsonl":
        return list(filter(None, text.split("\n")))
    if path.suffix == ".json" and parse_json_container(text) is None:
        return [text]
    if path.suffix in DATA_SUFFIXES:
        with suppress(InputError):  # promptfoo then treats it as text.
            return [to_compact_json(context.inline_files(context.documents.load_document(path).value, location))]
    elif path.suffix not in (".md", ".j2"):
        hint = "Save each prompt as a .txt, .md, .j2, .json or .yaml file."
        raise UntranslatableError(location, f"prompts cannot be read from a {path.suffix[:20] or 'plain'} file", hint)
    return [text]


def parse_json_container(text: str) -> Any:
    """Return the list or object that `text` contains as JSON, or None."""
    with suppress(ValueError, RecursionError):
        return json.loads(text) if text.lstrip().startswith(("[", "{")) else None
    return None


def _parse_yaml_messages(prompt: ImportedPrompt, context: ImportContext) -> Any:
    """promptfoo parses such text after rendering it. Parsing it first keeps each value inside its own message."""
    outputs: list[str] = []

    def hide_output(match: re.Match[str]) -> str:
        outputs.append(match[0])
        return _PLACEHOLDER.format(len(outputs) - 1)

    def restore_outputs(text: str) -> str:
        return re.sub(_PLACEHOLDER.format(r"(\d+)"), lambda match: outputs[int(match[1])], str(text))

    file = context.project.get_text_file(context.config_path)
    try:
        document = parse_yaml(file, re.sub(r"\{\{.*?\}\}", hide_output, prompt.text), allows_number_comments=True)
    except InputError:
        hint = "Write it as a list of messages whose contents are templates."
        raise UntranslatableError(prompt.location, "the chat prompt is not YAML until it is rendered", hint) from None
    return map_strings(document.value, restore_outputs)


def translate_prompt(prompt: ImportedPrompt, context: ImportContext) -> None:
    """Set the `template` of `prompt`, and clear its `path` if that file differs. Raises `UntranslatableError`."""

    def translate_text(text: str) -> str:
        return to_jinja(context.templates.translate_template(text, prompt.location))

    data = parse_json_container(prompt.text)
    if data is None and prompt.text.lstrip().startswith("- role:"):
        data = _parse_yaml_messages(prompt, context)
    if data is None:
        prompt.template = translate_text(prompt.text)
    elif isinstance(data, list) and data and all(isinstance(item, dict) and "role" in item for item in data):
        try:
            parse_messages(data)
        except InvalidSettingError as error:
            raise UntranslatableError(prompt.location, error.message, "Send it from your own agent.") from None
        prompt.template = map_strings(data, translate_text)
    else:
        prompt.template = _build_json_template(map_strings(data, translate_text))
    if prompt.path and prompt.template != _read_as_evallanes(prompt.path, context):
        message = "this prompt was copied, because its translation differs from the file"
        context.findings.add_difference(prompt.location, message, "Edit the copy from now on.")
        prompt.path = None


def _build_json_template(data: Any) -> str:
    """Return the template of the JSON text of `data`, whose strings are templates."""
    sources: list[str] = []

    def hide_template(source: str) -> str:
        sources.append(source)
        return _PLACEHOLDER.format(len(sources) - 1) if MARKUP.search(source) else source

    text = json.dumps(map_strings(data, hide_template), ensure_ascii=False, indent=2)
    pattern = f'"{_PLACEHOLDER.format(r"(\d+)")}"'
    return re.sub(pattern, lambda match: f"{{% filter to_json %}}{sources[int(match[1])]}{{% endfilter %}}", text)


def _read_as_evallanes(path: Path, context: ImportContext) -> Any:
    if path.suffix in DATA_SUFFIXES:
        with suppress(InputError):
            return context.project.load_document(path).value
        return None
    return context.read_text(path).strip() if path.suffix == ".txt" else context.read_text(path)
