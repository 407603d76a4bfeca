"""Reads the texts that retriever and tool spans returned, which are the `context` of later model calls in the trace."""

import re
from typing import Any

from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import to_text
from evallanes.sampling.logs.conversation import parse_documents
from evallanes.sampling.logs.openinference import SPAN_KIND, Json, flatten_attributes
from evallanes.sampling.logs.value_parsing import parse_timestamp

CONTEXT_PREFIXES = ("retrieval.documents", "gen_ai.", "openinference.", "output.value")
_DOCUMENT_KEY = re.compile(r"retrieval\.documents\.(\d{1,6})\.(?:document\.)?content")


def extract_context_texts(attributes: Json) -> list[str]:
    """Return the documents or the tool result in a span's `attributes`, in rank order."""
    kind, operation = str(attributes.get(SPAN_KIND)).upper(), attributes.get("gen_ai.operation.name")
    if kind == "RETRIEVER":
        matches = ((_DOCUMENT_KEY.fullmatch(key), value) for key, value in flatten_attributes(attributes).items())
        texts = {int(match[1]): to_text(value) for match, value in matches if match}
        return [texts[index] for index in sorted(texts)]
    if operation == "retrieval":
        return parse_documents(attributes.get("gen_ai.retrieval.documents"))
    if kind == "TOOL" or operation == "execute_tool":
        result = attributes.get("gen_ai.tool.call.result") or attributes.get("output.value")
        return [to_text(result)] if result else []
    return []


def parse_span_time(value: Any) -> float | None:
    """Return the time `value` in Unix seconds, or None if it is missing or invalid."""
    try:
        return parse_timestamp(value, None) if value else None
    except InvalidSettingError:
        return None
