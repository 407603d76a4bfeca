"""Recognizes credentials by their name, their position or their format."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from pydantic_core import SchemaValidator, core_schema

SECRET_PLACEHOLDER = r"__secret_\d+__"
CREDENTIAL_NAME = re.compile(r"key|token|secret|pass|pwd|cookie|session|auth|credential|dsn", re.IGNORECASE)
"""Searched for in the names of configured variables and headers. Traffic needs the narrower functions below."""
KEY_FORMATS = (
    r"evallanes-[0-9a-f]{32}|(?:\b|(?<=\\[nt])|(?<=%[23][0-9A-F]))(?:"
    r"(?:sk|pplx|tvly|xai|nvapi|glpat)-(?=[\w-]{0,200}\d)[\w-]{20,}"
    r"|(?:[rs]k_(?:live|test)|whsec|gsk|hf|npm|r8|gh[pousr])_[A-Za-z0-9]{24,}|(?:github_pat|lsv2_[ps][tk])_\w{30,}"
    r"|AIza[\w-]{30,}|ya29\.[\w-]{30,}|A[KS]IA[A-Z0-9]{16}|xox[abeprs]-[\w-]{10,}|SG\.[\w-]{20,}\.[\w-]{20,}"
    r"|pypi-Ag[\w-]{30,}|eyJ[\w-]{10,500}+\.eyJ[\w-]{10,}\.[\w-]*"
    r")|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]{40,8000}-----END [A-Z ]*PRIVATE KEY-----"
)
# Matched against the last two words of a name, such as `api_key` for `X-Api-Key` and `searchApiKey`.
_SECRET_NAME = re.compile(
    r"(?:\w+_)?(?:\w*passw(?:or)?d|passphrase|\w*secret|apikey|authorization|cookie|credentials?)"
    r"|\w+_pwd|(?:db|smtp|mail|email|redis|admin|user|proxy)_pass"
    r"|(?:api|access|secret|private|license|subscription|account|signing|encryption|master|auth|app)_key"
    r"|(?:api|access|refresh|auth|bearer|session|security|id|bot|private)_token|(?:\w+_)?(?:access|auth|api)token"
)
_AMBIGUOUS_NAME = re.compile(
    r"(?!(?:page|next|prev|continuation|cursor|sync|idempotency|cache|sort|partition|primary|foreign|object|row|public"
    r"|s3|file|issue|project|dedup|eos|bos|pad|stop)_)(?:\w+_key|(?:\w+_)?(?:token|auth|pass|pat|dsn|jwt))|pwd"
)
_URL_SECRET_NAMES = ("key", "sig", "signature", "appid", "appkey", "csrfmiddlewaretoken")
_PATTERNS = {
    # Each may be escaped for JSON any number of times, and a separator for a URL.
    "assignment": r"""(?i:key|token|secret|pass(?:w(?:or)?d|phrase)?|pwd|credentials?|auth(?:orization)?|cookie|sig"""
    r"""(?:nature)?)(?=\\*+["']?[ \t]*(?:[:=]|%3D)[ \t]*"""
    r"""(?:(?P<quote>\\*["'])(?P<quoted>[^\n]{0,2000}?)(?<!\\)(?P=quote)"""
    r"""|(?P<bare>[^\s"'\\&;,<>(){}\[\]`=]{1,2000}+(?:=[\w.%+/-]{0,2000}+=*)?)))""",
    # The look-ahead skips the parameters of a WWW-Authenticate challenge.
    "scheme": r"(?i:bearer|basic)(?: |%20|\+)(?![a-z_]+=)([\w.~+/=-]{8,})",
    "url": r"""(?::\\*/\\*/[^/\s:@"'\\]{0,200}:([^/\s"'\\]{1,500})@|://([\w-]{20,200})@"""
    r"|%3A%2F%2F[\w.-]{0,200}%3A((?:(?!%2F)[\w.%-]){1,500}?)%40"
    r"|hooks\.slack\.com/services/([\w/]{20,})|discord(?:app)?\.com/api/webhooks/\d+/([\w-]{20,})|/bot(\d+:[\w-]{30,}))",
    "pair": r"""auth\\*["']?[:=] ?[(\[]\\*["'][^"'\\]*\\*["'], ?\\*["']([^"'\\]+)""",
    "format": KEY_FORMATS,
}
# A text that has none of a pattern's substrings, in lowercase, is not searched with it. That is 10 times faster.
_SUBSTRINGS = {
    "assignment": "key token secret pass pwd credential auth cookie sig",
    "scheme": "bearer basic",
    "url": ":// \\/ %3a%2f /bot hooks",
    "pair": "auth",
    "format": "evallanes- sk- pplx- tvly- xai- nvapi- glpat- k_live k_test whsec_ gsk_ hf_ npm_ r8_ ghp_ gho_ ghu_ "
    "ghs_ ghr_ github_pat lsv2_ aiza ya29. akia asia xox sg. pypi- eyj -----begin",
}
# pydantic's regex engine finds any of many substrings in one vectorized pass, which neither `re` nor `in` does.
_SUBSTRING_VALIDATORS = {
    kind: SchemaValidator(core_schema.str_schema(pattern="|".join(map(re.escape, substrings.split()))))
    for kind, substrings in _SUBSTRINGS.items()
}
_NAME_AT_END = re.compile(r"(?:\\[nt]|%[0-9A-F]{2})?([A-Za-z][\w-]*)$")
_NOT_A_VALUE = re.compile(
    r"(?i:true|false|null|none|undefined|yes|no|string|required|password|secret|token|test|dummy|example)"
    rf"|\W*|x+|\$\{{?[A-Z_]+\}}?|<.*>|\{{.*\}}|\[.*\]|⟦.*⟧|{SECRET_PLACEHOLDER}"
)
_SCHEME_PREFIX = re.compile(r"(?i:bearer|basic|token)(?: |$)")


def is_random_looking(value: str) -> bool:
    """Return whether `value` has a run of 16 letters and digits, as generated keys do and identifiers do not."""
    return any(not (run.isalpha() or run.isdigit()) for run in re.findall(r"[A-Za-z0-9]{16,}", value))


def is_distinctive(value: str) -> bool:
    """Return whether `value` is unlikely to occur in text by chance, unlike a word or a short number."""
    return len(value) >= (12 if value.isalpha() or value.isdigit() else 6)


def is_credential(name: str, value: str) -> bool:
    """Return whether the `value` of a variable, parameter or field called `name` is a credential."""
    suffix = _get_name_suffix(name)
    if _SECRET_NAME.fullmatch(suffix):
        return not _NOT_A_VALUE.fullmatch(value)
    if not _AMBIGUOUS_NAME.fullmatch(suffix) or _NOT_A_VALUE.fullmatch(value) or re.search(r"\s|^[.~]?/", value):
        return False
    return len(value) >= 8 and (any(map(str.isdigit, value)) or len(value) >= 20)


def is_credential_name(name: str) -> bool:
    """Return whether a parameter or field called `name` is a credential, whatever its value."""
    return bool(_SECRET_NAME.fullmatch(_get_name_suffix(name)))


def is_url_credential(name: str, value: str) -> bool:
    """Like `is_credential`, for a query or form parameter, where a name such as `key` also denotes a credential."""
    return is_credential("token" if name.lower().rpartition("-")[2] in _URL_SECRET_NAMES else name, value)


def find_field_credential(name: str, value: str) -> Iterator[tuple[int, int]]:
    """Yield the span of `value` that is a credential, without a scheme such as `Bearer`."""
    start = prefix.end() if (prefix := _SCHEME_PREFIX.match(value)) else 0
    if is_credential(name, value[start:]):
        yield start, len(value)


def find_credentials(text: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of credentials in any `text`, such as JSON, a URL, a header or a traceback."""
    lowercase = text.lower().encode(errors="replace").replace(b"tokens", b"")  # Every transcript has token counts.
    for kind, validator in _SUBSTRING_VALIDATORS.items():
        if validator.isinstance_python(lowercase):
            for match in _compile_pattern(kind).finditer(text):
                if kind == "assignment":
                    yield from _find_assigned_credential(text, match)
                    continue
                group = match.lastindex or 0
                is_prose = kind == "scheme" and not re.search(r"[0-9=]|[a-z][A-Z]|[-_].+[-_]", match[group])
                if not (is_prose or _NOT_A_VALUE.fullmatch(match[group])):
                    yield match.span(group)


def _find_assigned_credential(text: str, match: re.Match[str]) -> Iterator[tuple[int, int]]:
    name_match = _NAME_AT_END.search(text, max(0, match.end() - 60), match.end())
    assert name_match
    name, name_start = name_match[1], name_match.start(1)
    if match["quote"]:
        offset = match.start("quoted")
        yield from ((offset + start, offset + end) for start, end in find_field_credential(name, match["quoted"]))
        return
    value, start = match["bare"].partition("%26")[0].rstrip(".:"), match.start("bare")
    if text.endswith(("?", "&", ";", "%3F", "%26", "\\u0026"), 0, name_start):
        is_secret = is_url_credential(name, value)
    else:
        # Unquoted, it is as likely prose or code: `password: required`, `api_key=settings.api_key`, `"secret": 12`.
        is_secret = is_credential(name, value) and is_distinctive(value) and bool(re.search(r"\d|-.+-", value))
        is_secret &= text[match.end()] not in "\\\"'" or not value[:1].isdigit()
    if is_secret:
        yield start, start + len(value)


@cache
def _compile_pattern(kind: str) -> re.Pattern[str]:
    """Compiled on first use, since start-up time is measured."""
    return re.compile(_PATTERNS[kind])


@lru_cache(maxsize=4096)
def _get_name_suffix(name: str) -> str:
    return "_".join(re.findall(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*", name[-60:])[-2:]).lower()
