"""Translates an HTTP provider to an `http` candidate, if that sends the same request, or else to adapter settings."""

import json
import re
from contextlib import suppress
from typing import Any

from evallanes.parsing.yaml_writer import map_strings
from evallanes.promptfoo.context import ImportContext
from evallanes.promptfoo.credentials import ENVIRONMENT_REFERENCE
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.models import translate_setting
from evallanes.promptfoo.nunjucks import MARKUP, SIMPLE_OUTPUT
from evallanes.promptfoo.provider_entries import ProviderEntry

_UNSUPPORTED_KEYS = ("request", "multipart", "signatureAuth", "tls", "session", "sessionParser")
_CODE_KEYS = ("transformRequest", "validateStatus")
_PATH_EXPRESSION = re.compile(r"json((?:\??\.[A-Za-z_]\w*|(?:\?\.)?\[\d+\])*)")
# What the adapter's renderTemplate implements.
ADAPTER_TAG = re.compile(
    r"""\{\{-?\s*[\w.]+\s*(?:\|\s*(?:dump|safe|trim|urlencode|default\((?:"[^"]*"|'[^']*'|null)\))\s*)*-?\}\}"""
    r"|\{%-?\s*(?:if\s+(?:not\s+)?[\w.]+|else|endif)\s*-?%\}"
)
_HINT = "Write a `javascript` or `python` agent that sends the request."


def is_http_provider(entry: ProviderEntry) -> bool:
    """Return whether `entry` is promptfoo's HTTP provider."""
    return entry.id in ("http", "https") or entry.id.startswith(("http:", "https:", "{{"))


def normalize_http_config(entry: ProviderEntry, context: ImportContext) -> dict[str, Any]:
    """Return the config of `entry` with `url` and `transformResponse` set. Raises `UntranslatableError`."""
    config: dict[str, Any] = {"url": entry.id} | entry.config
    if not all(isinstance(config.get(key, {}), dict) for key in ("headers", "queryParams")):
        raise UntranslatableError(entry.location, "'headers' or 'queryParams' is not a mapping", "Correct it.")
    if key := next((key for key in _UNSUPPORTED_KEYS if config.get(key)), None):
        raise UntranslatableError(entry.location, f"the HTTP setting '{key}' has no equivalent", _HINT)
    match config.pop("auth", None):
        case None:
            pass
        case {"type": "bearer", "token": token}:
            config["headers"] = {**config.get("headers", {}), "Authorization": f"Bearer {token}"}
        case {"type": "api_key", "keyName": name, "value": value} as auth:
            section = "queryParams" if auth.get("placement") == "query" else "headers"
            if "{{" not in (value := str(value)):
                value = context.credentials.replace_secrets("apiKey", value, entry.location, entry.variable_prefix)
            config[section] = {**config.get(section, {}), name: value}
        case _:
            raise UntranslatableError(entry.location, "this kind of HTTP 'auth' has no equivalent", _HINT)
    if parser := config.pop("responseParser", None):
        config.setdefault("transformResponse", parser)
    if isinstance(config.get("body"), str):
        with suppress(ValueError, RecursionError):
            config["body"] = json.loads(config["body"])
    if not config.get("validateStatus"):
        message = "a response with an error status is not graded"
        context.findings.add_difference(entry.location, message, "It fails the trial, or is INFRA.")
    return config


def build_http_candidate(config: dict[str, Any], entry: ProviderEntry, context: ImportContext) -> dict[str, Any] | None:
    """Return the settings of an `http` candidate for `config`, or None if it needs the adapter."""
    path = _PATH_EXPRESSION.fullmatch(str(config.get("transformResponse", "json")).strip())
    body, headers, query = (config.get(key) or {} for key in ("body", "headers", "queryParams"))
    if not (path and all(isinstance(value, dict) for value in (body, headers, query))) or ".length" in path[0]:
        return None
    content_type = next((value for name, value in headers.items() if name.lower() == "content-type"), "")
    is_json_post = str(config.get("method")).upper() == "POST" and content_type in ("", "application/json")
    if not is_json_post or config.keys() & _CODE_KEYS or not _is_simple_body(body, context):
        return None
    settings: dict[str, Any] = {"agent": "http"}
    try:
        settings["url"] = translate_setting("url", config["url"], entry, context)
        for key, values in (("headers", headers), ("query", query)):
            items = ((name, value) for name, value in values.items() if name.lower() != "content-type")
            if translated := {name: translate_setting(name, value, entry, context) for name, value in items}:
                settings[key] = translated
    except UntranslatableError:
        return None
    if re.search("://[^/]*@", settings["url"]):
        return None
    settings["body"] = map_strings(body, lambda text: SIMPLE_OUTPUT.sub(_translate_output, text))
    return settings | {"answer": ".".join(re.findall(r"\w+", path[1])) or "."}


def _translate_output(match: re.Match[str]) -> str:
    return "{{ prompt }}" if match[1] == "prompt" else f"{{{{ row.{match[1]} }}}}"


def _is_simple_body(body: dict[str, Any], context: ImportContext) -> bool:
    """Whether `body` uses the prompt, has no credential, and reads only variables that are always plain text."""
    text = json.dumps(body, indent=1, ensure_ascii=False)
    names = set(SIMPLE_OUTPUT.findall(text))
    has_secret = context.credentials.redact(text) != text
    has_plain_values = all(context.templates.samples.get_member(name).is_plain_text for name in names - {"prompt"})
    return "prompt" in names and has_plain_values and not has_secret and not MARKUP.search(SIMPLE_OUTPUT.sub("", text))


def validate_adapter_templates(config: dict[str, Any], entry: ProviderEntry) -> None:
    """Raise `UntranslatableError` if a template in `config` has a tag that the adapter does not render."""

    def validate_text(text: str) -> str:
        if re.search(r"\{[{%]", ADAPTER_TAG.sub("", ENVIRONMENT_REFERENCE.sub("", text))):
            raise UntranslatableError(entry.location, "the request's template has a loop or an expression", _HINT)
        return text

    map_strings([config.get(key) for key in ("url", "headers", "queryParams", "body")], validate_text)
