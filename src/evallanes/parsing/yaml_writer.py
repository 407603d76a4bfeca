"""Writes suite YAML in which users' text stays text."""

import re
from collections.abc import Callable
from typing import Any

import yaml

from evallanes.parsing.templates import MAX_TAGS
from evallanes.parsing.yaml_loader import PlainScalar

_STRING_TAG = "tag:yaml.org,2002:str"
_SIMPLE_TEXT = re.compile(r"[A-Za-z][\w./-]*", re.ASCII)


class _SuiteRepresenter(yaml.representer.SafeRepresenter, yaml.resolver.Resolver):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        if isinstance(text, PlainScalar):  # The loader infers the type of an unquoted scalar from its field.
            tag = self.resolve(yaml.ScalarNode, text, (True, False))
            return self.represent_scalar(tag, str(text))
        if _SIMPLE_TEXT.fullmatch(text):
            return self.represent_scalar(_STRING_TAG, str(text))
        is_block = "\n" in text.strip() and text.replace("\n", "").isprintable() and "\\u" not in text.lower()
        return self.represent_scalar(_STRING_TAG, str(text), style="|" if is_block else '"')


_SuiteRepresenter.add_representer(str, _SuiteRepresenter.represent_text)
_SuiteRepresenter.add_multi_representer(str, _SuiteRepresenter.represent_text)
_SuiteRepresenter.add_multi_representer(dict, _SuiteRepresenter.represent_dict)
_SuiteRepresenter.add_multi_representer(list, _SuiteRepresenter.represent_list)
_SuiteRepresenter.add_multi_representer(float, lambda dumper, value: dumper.represent_float(float(value)))


class _SuiteDumper(_SuiteRepresenter, yaml.SafeDumper):
    __init__ = yaml.SafeDumper.__init__


class _FastSuiteDumper(_SuiteRepresenter, yaml.CSafeDumper):
    """Several times faster, but it escapes emoji."""

    __init__ = yaml.CSafeDumper.__init__


def dump_yaml(document: object, *, is_large: bool = False) -> str:
    """Return `document` as YAML that `parsing.yaml_loader` reads back unchanged. `is_large` favors speed."""
    dumper = _FastSuiteDumper if is_large else _SuiteDumper
    return yaml.dump(document, Dumper=dumper, allow_unicode=True, sort_keys=False, width=2**30)


def map_strings(value: Any, convert: Callable[[str], str]) -> Any:
    """Return `value` with `convert` applied to each string except keys. An unchanged string keeps its type."""
    if isinstance(value, dict):
        return {key: map_strings(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, convert) for item in value]
    return converted if isinstance(value, str) and (converted := convert(value)) != value else value


def escape_template(text: str) -> str:
    """Return a template that renders as `text`."""
    tag_count = text.count("{{") + text.count("{%")
    if not tag_count:
        return text
    # Jinja converts carriage returns even in a raw block.
    if "endraw" not in text and "\r" not in text and tag_count < MAX_TAGS - 2:
        return f"{{% raw %}}{text}{{% endraw %}}"
    literal = re.sub(r'[\\"{\r\n]', lambda match: f"\\x{ord(match[0]):02x}", text)
    return f'{{{{ "{literal}" }}}}'
