"""Detection of credentials by name, position or format."""

import json
from urllib.parse import quote

import pytest

from evallanes.gateway.credentials import find_credentials
from evallanes.gateway.redaction import SecretRedactor

VALUE = "Zq81xv02LmNp47Rt5566aaBB"
CREDENTIAL_TEXTS = [
    *(
        f'{{"{name}": "{VALUE}"}}'
        for name in ("api_key", "apiKey", "X-Api-Key", "client_secret", "stripe_key", "token")
    ),
    f"{{'password': '{VALUE}'}}",
    f"connect(host='db', passwd='{VALUE}')",
    f"auth=('ann', '{VALUE}')",
    f"AWS_SECRET_ACCESS_KEY={VALUE}",
    f"line\nAuthorization: Bearer {VALUE}\nAccept: */*",
    f"Authorization: Basic {VALUE}==",
    f"redis://:{VALUE}@cache.test:6379",
    f"https://{VALUE}@git.test/repo",
    f"https://api.test/v1?q=1&key={VALUE}&page=2",
    f"https://blob.test/f?sv=1&sig={VALUE}",
    "https://proxy.test/?next=" + quote(f"https://api.test/?access_token={VALUE}&a=1", safe=""),
    f"Server=db;Uid=ann;Pwd={VALUE};",
    f"https://hooks.slack.com/services/T0/B0/{VALUE}",
    *(f"use\n{prefix}{VALUE} now" for prefix in ("sk-proj-", "sk_" + "live_", "hf_", "gh" + "p_", "xo" + "xb-")),
    f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0NTY3ODkwIn0.{VALUE}",
    "-----BEGIN RSA PRIVATE" + f" KEY-----\n{VALUE}\n{VALUE}\n-----END RSA PRIVATE KEY-----",
]
ORDINARY_TEXTS = [
    '{"max_tokens": 100, "max_completion_tokens": "4096", "token_count": 12345678, "secret": 12345678}',
    'sorted(rows, key="name")',
    "DEBUG=true AUTH=false PASSWORD=${DB_PASSWORD} api_key=<your-key>",
    '{"token": "hello", "next_page_token": "abc123def456", "cache_key": "user-42-profile", "key": "PROJ-1234"}',
    '{"password": {"type": "string"}, "author": "Ann Lee 2nd", "monkey": "capuchin-2024", "passed": "all-12-tests"}',
    "The password: required. Basic information about the bearer instrument.",
    "client = Client(api_key=settings.api_key, token=get_token())",
    "https://example.test:8080/a@b?sort_key=created_at&key=name git@example.test:team/repo",
    "A task-based risk-assessment-framework-for-2024",
]


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_credentials_are_detected_at_any_json_escaping_depth(depth):
    def escape_text(text):
        for _ in range(depth):
            text = json.dumps(text)
        return text

    def redact_text(text):
        return json.loads(SecretRedactor(()).redact_json(json.dumps(escape_text(text)).encode()))

    assert [text for text in CREDENTIAL_TEXTS if VALUE in redact_text(text)] == []
    assert [text for text in ORDINARY_TEXTS if any(find_credentials(escape_text(text)))] == []


def test_known_secret_is_redacted_in_lowercase_and_double_url_encoding():
    redactor = SecretRedactor(["open/sesame+42"])
    assert redactor("open%2fsesame%2b42 open%252Fsesame%252B42") == "[key] [key]"
