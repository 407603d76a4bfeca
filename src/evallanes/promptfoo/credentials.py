"""Keeps a config's literal credentials out of the written files and the report."""

import json
import re
from typing import Any
from urllib.parse import unquote

from evallanes.common.errors import SourceLocation
from evallanes.config.credential_detection import CREDENTIAL_PATTERN
from evallanes.gateway.credentials import (
    KEY_FORMATS,
    is_credential,
    is_credential_name,
    is_distinctive,
    is_url_credential,
)
from evallanes.promptfoo.findings import FindingCollector

ENVIRONMENT_REFERENCE = re.compile(
    r"""\$?\{\{\s*env(?:\.|\[["'])(?P<name>\w+)(?:["']\])?\s*"""
    r"""(?:(?:\|\s*d(?:efault)?\(|or)\s*["'](?P<default>[^"']*)["'](?:\s*,\s*true)?\s*\)?\s*)?\}\}"""
)
REDACTED_TEXT = "[REDACTED]"
_SCHEME = re.compile(r"(?:(?:Bearer|Basic|Token|Api-?Key|Key) )?", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(?<=://)([^/\s@:]*:)?([^/\s@]+)(?=@)")
_URL_PARAMETER = re.compile(r"(?<=[?&])([\w.-]+)=([^&#\s{$][^&#\s{]*)")
_CREDENTIAL_SUFFIX = re.compile(r"(?:^|[-_]|(?<=[a-z])(?=[A-Z]))(?i:key|token|secret|auth|authorization)$")
_ORDINARY_KEY = re.compile(
    r"(?:\w*(?:cache|sort|partition|primary|public|input|output|idempotency)[-_]?)?key", re.IGNORECASE
)
_VARIABLE_NAME = re.compile(r"\$\{\w+\}|\$[A-Z_]+|[A-Z_]+_(?:KEY|TOKEN)")
_KEY_VARIABLE = re.compile(r"(?i)(?:api.?(?:key|token|secret)|(?:access|auth|bearer).?token|client.?secret)$")
_KEY_VALUE = re.compile(r"(?:Bearer )?[\w.+/=~-]{16,}")
_PROVIDER_KEYS = ("env", "config", "providers", "provider", "targets")
_PREFIXED_KEY = re.compile(f"{KEY_FORMATS}|{CREDENTIAL_PATTERN.pattern}")
# Searching for these first is much faster than the full pattern.
_KEY_PREFIXES = (
    "sk-", "pplx-", "tvly-", "xai-", "nvapi-", "glpat-", "xox", "pypi-", "sk_", "rk_", "whsec_", "hf_", "npm_", "r8_",
    "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_", "lsv2_", "AIza", "ya29.", "AKIA", "ASIA", "SG.", "eyJ", "-BEGIN",
)  # fmt: skip


def _is_credential_setting(name: str, value: str) -> bool:
    if _VARIABLE_NAME.fullmatch(_SCHEME.sub("", value.strip(), count=1)):
        return False
    has_credential_suffix = _CREDENTIAL_SUFFIX.search(name) and not _ORDINARY_KEY.fullmatch(name)
    return is_credential_name(name) or is_credential(name, value) or bool(has_credential_suffix)


class CredentialGuard:
    """Replaces literal credentials with references to environment variables, and reports that to `findings`."""

    def __init__(self, findings: FindingCollector) -> None:
        self._findings = findings
        self._secrets: set[str] = set()
        self._variable_names: dict[str, str] = {}

    def register_secrets(self, value: Any, name: str = "", *, is_setting: bool = False) -> None:
        """Remember the credentials in the `env` and the provider settings of the document `value`, for `redact`."""
        if isinstance(value, dict):
            for key, item in value.items():
                if "://" in key:  # A provider's id may be a key.
                    self.register_secrets(key, is_setting=is_setting)
                if key != "vars":
                    self.register_secrets(item, key, is_setting=is_setting or key in _PROVIDER_KEYS)
                elif isinstance(item, dict):
                    self.register_variables(item)
        elif isinstance(value, list):
            for item in value:
                self.register_secrets(item, name, is_setting=is_setting)
        elif is_setting and isinstance(value, str):
            self._secrets.update(filter(is_distinctive, (secret for _, secret in self._find_secrets(name, value))))

    def register_variables(self, variables: dict[str, Any]) -> None:
        """Remember the API keys among a test's `variables`. Others, such as `password`, are ordinary test data."""
        for name, value in variables.items():
            if isinstance(value, str) and _KEY_VARIABLE.search(name) and _KEY_VALUE.fullmatch(value):
                self.register_secrets(value, "api_key", is_setting=True)

    def has_secret(self, name: str, value: str) -> bool:
        """Return whether the `value` of the setting `name` is or contains a literal credential."""
        return bool(self._find_secrets(name, value))

    def replace_secrets(self, name: str, value: str, location: SourceLocation, prefix: str) -> str:
        """Return the `value` of the setting `name`, with `{{env.PREFIX_NAME}}` for each literal credential."""
        value = ENVIRONMENT_REFERENCE.sub(
            lambda match: f"{{{{env.{match['name']}}}}}" if self.has_secret(name, match["default"] or "") else match[0],
            value,
        )
        for secret_name, secret in self._find_secrets(name, value):
            variable = self._variable_names.get(secret) or self._create_variable_name(f"{prefix}_{secret_name}")
            self.report_literal(secret, variable, location)
            value = value.replace(secret, f"{{{{env.{variable}}}}}")
        return value

    def report_literal(self, secret: str, variable: str, location: SourceLocation) -> None:
        """Report that `secret`, at `location`, must be supplied in the environment `variable`."""
        self._variable_names.setdefault(secret, variable)
        self._secrets.update(filter(is_distinctive, [secret]))
        self._findings.add_difference(location, "a literal credential was not copied", f"Export it as {variable}.")

    def redact(self, text: str) -> str:
        """Return `text` without the known credentials, or anything that has the format of an API key."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, REDACTED_TEXT).replace(json.dumps(secret)[1:-1], REDACTED_TEXT)
        return _PREFIXED_KEY.sub(REDACTED_TEXT, text) if any(map(text.__contains__, _KEY_PREFIXES)) else text

    def _create_variable_name(self, text: str) -> str:
        stem = re.sub(r"[^A-Z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).upper()).strip("_")[:80]
        stem = stem if stem[:1].isalpha() else f"PROVIDER_{stem}"
        names = (stem if number == 1 else f"{stem}_{number}" for number in range(1, len(self._variable_names) + 2))
        return next(name for name in names if name not in self._variable_names.values())

    @staticmethod
    def _find_secrets(name: str, value: str) -> list[tuple[str, str]]:
        """Return a name and the text of each literal credential in `value`."""
        if references := list(ENVIRONMENT_REFERENCE.finditer(value)):
            defaults = [match["default"] for match in references if match["default"]]
            secrets = [(name, default) for default in defaults if _is_credential_setting(name, default)]
        elif value.strip() and "{{" not in value and _is_credential_setting(name, value):
            return [(name, _SCHEME.sub("", value.strip(), count=1))]
        else:
            secrets = []
        secrets += [("password", match[2]) for match in _URL_PASSWORD.finditer(value) if "{{" not in match[2]]
        secrets += [
            (parameter, text)
            for parameter, text in _URL_PARAMETER.findall(value)
            if is_url_credential(parameter, unquote(text))
            or parameter == "key"
            or _is_credential_setting(parameter, text)
        ]
        return secrets + [("key", match[0]) for match in _PREFIXED_KEY.finditer(value) if match[0] not in str(secrets)]
