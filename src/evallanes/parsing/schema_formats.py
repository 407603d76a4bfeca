"""The `format` keyword. `jsonschema` skips a format whose optional package is absent; `jsonschema_rs` has them all."""

import re
from functools import cache

lazy import jsonschema_rs

_FORMATS = (
    "date", "date-time", "duration", "email", "hostname", "idn-email", "idn-hostname", "ipv4", "ipv6", "iri",
    "iri-reference", "json-pointer", "regex", "relative-json-pointer", "time", "uri", "uri-reference", "uri-template",
    "uuid",
)  # fmt: skip
# An unknown format accepts every value, so common spellings such as `datetime` and `url` are enforced too.
_FORMATS_BY_KEY = {name.replace("-", ""): name for name in _FORMATS} | {"url": "uri"}


def matches_format(text: str, format_name: str) -> bool:
    """Return whether `text` has the format `format_name`. A nonstandard one, such as `int64`, accepts any text."""
    standard_name = _FORMATS_BY_KEY.get(re.sub("[-_ ]", "", format_name).lower())
    try:
        return standard_name is None or _build_validator(standard_name).is_valid(text)
    except ValueError:  # `text` contains a lone surrogate.
        return False


@cache
def _build_validator(format_name: str) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator({"format": format_name}, validate_formats=True)
