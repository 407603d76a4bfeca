"""Normalizes the forms in which a config names a provider."""

import re
from dataclasses import dataclass
from typing import Any

from evallanes.common.errors import SourceLocation
from evallanes.parsing.yaml_loader import Node
from evallanes.promptfoo.context import DATA_SUFFIXES, FILE_PREFIX, ImportContext
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.values import list_members, list_one_or_more

FIXED_OUTPUT_ID = "provider-output"
"""The id of the provider that stands for the tests' `providerOutput`."""
_KNOWN_KEYS = frozenset({"id", "label", "config", "env", "prompts", "transform"})


@dataclass(slots=True)
class ProviderEntry:
    """One provider. `members` are all keys of its mapping, such as `transform` and `prompts`."""

    id: str
    label: str
    config: dict[str, Any]
    environment: dict[str, str]
    members: dict[str, Node]
    location: SourceLocation
    is_listed: bool = True
    """False if only the tests that name it as their `provider` use it."""

    @property
    def variable_prefix(self) -> str:
        """The start of the names of the environment variables that replace its literal credentials."""
        name = self.label or ("provider" if self.id.startswith(FILE_PREFIX) else self.id.partition(":")[0])
        return re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_").lstrip("0123456789_")[:40] or "PROVIDER"


def _is_data_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(FILE_PREFIX) and value.endswith(DATA_SUFFIXES)


def list_provider_nodes(node: Node, context: ImportContext) -> list[Node]:
    """Return the providers that `node` stands for: itself, or those in the file that it names."""
    if not _is_data_reference(node.value):
        return [node]
    document = context.documents.load_dereferenced(context.resolve_path(node.value, node.location))
    context.credentials.register_secrets(document.value, is_setting=True)
    return list_one_or_more(document)


def parse_provider_entry(node: Node, context: ImportContext) -> ProviderEntry:
    """Parse an id, a mapping with `id`, or a mapping from the id to the other keys. Raises `UntranslatableError`."""
    node = next(iter(list_provider_nodes(node, context)), node)
    provider_id, members = node.value, list_members(node)
    if "id" in members:
        provider_id = members["id"].value
    elif isinstance(node.value, dict) and len(node.value) == 1:
        (provider_id,) = node.value
        members = list_members(node.get_child(provider_id))
    if not isinstance(provider_id, str):
        raise UntranslatableError(node.location, "this provider has no 'id'", "Write it like openai:gpt-4.1.")
    for key in sorted(members.keys() - _KNOWN_KEYS):
        hint = "Limit the provider's rate in lanes/live.yaml." if key == "delay" else "Settings belong under `config`."
        context.findings.add_difference(members[key].location, f"the provider key '{key[:60]}' was not copied", hint)
    values = {key: member.value for key, member in members.items()}
    config = context.inline_files(values.get("config", {}), node.location)
    if not isinstance(config, dict):
        raise UntranslatableError(node.location, "the provider's 'config' is not a mapping", "Correct it.")
    environment = context.read_environment(members["env"]) if "env" in members else {}
    return ProviderEntry(provider_id, str(values.get("label", "")), config, environment, members, node.location)
