"""A candidate's own prompt template, which replaces the prompt of each scenario."""

from pathlib import Path

from evallanes.common.errors import InvalidSettingError, SourceLocation
from evallanes.common.text import Cell, to_text
from evallanes.config.candidate import Candidate
from evallanes.config.messages import Message, find_messages, parse_messages
from evallanes.config.project import YAML_SUFFIXES, Project
from evallanes.parsing.templates import Template, Variables
from evallanes.parsing.yaml_loader import Node


class CandidatePrompt:
    """The `prompt` or `prompt_file` of `candidate`, which is defined at `node` of a file in `directory`.

    Raises `InputError` or `InvalidSettingError`.
    """

    def __init__(self, candidate: Candidate, node: Node, project: Project, directory: Path) -> None:
        self.files: list[Path] = []
        self._trims_lines = candidate.trim_prompt == "lines"
        source = node.get_child("prompt")
        if candidate.prompt_file:
            if candidate.prompt is not None:
                raise InvalidSettingError("both 'prompt' and 'prompt_file' are set", "Keep one.", key="prompt_file")
            self.files.append(path := project.resolve_file_setting(directory, candidate.prompt_file, "prompt_file"))
            file = project.get_text_file(path)
            is_document = path.suffix.lower() in (".json", *YAML_SUFFIXES)
            source = project.load_document(path) if is_document else Node(file.read_text(), SourceLocation(file.name))
        if not isinstance(source.value, str | list) or not source.value:
            key = "prompt_file" if self.files else "prompt"
            raise InvalidSettingError(f"'{key}' has neither text nor a list of messages", "Add either.", key=key)
        if candidate.trim_prompt and isinstance(source.value, str):
            source = Node(source.value.strip(), source.location)
        self.template = Template(source)
        template = self.template
        self.required_columns = ((template.variable_names - {"row"}) | template.row_keys) - template.optional_names

    def render(self, variables: Variables) -> str | list[Message]:
        """Return the text or the messages for `variables`. Raises `InvalidSettingError`."""
        if missing_columns := self.required_columns - variables.keys():
            name = min(missing_columns)
            hint = f"Add it to the scenario's 'vars' or dataset, or write {{{{ {name} | default('') }}}}."
            raise InvalidSettingError(f"the prompt reads '{name}', which is missing", hint)
        value = self.template.render(variables)
        if isinstance(self.template.node.value, list):
            return parse_messages(value)
        if messages := find_messages(Cell(value) if isinstance(value, str) else value):
            return messages
        text = to_text(value)
        return "\n".join(filter(None, map(str.strip, text.split("\n")))) if self._trims_lines else text
