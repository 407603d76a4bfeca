"""A literal credential in a promptfoo config reaches no file and no output."""

import json

SECRETS = [f"hunter{number}Secret" for number in range(9)] + ["0123456789abcdef-vars"]
PREFIXED_KEY = "sk-proj-" + "a1B2" * 8


def test_literal_credentials_become_environment_variables(project, provider):
    url = f"{provider.url}/ask"
    post = {"method": "POST", "body": {"question": "{{prompt}}"}}
    project.write("provider.py", "def call_api(prompt, options, context): ...\n")
    config = {
        "env": {"OPENAI_API_KEY": SECRETS[0]},
        "prompts": ["{{question}}"],
        "providers": [
            {"id": "openai:gpt-4.1-mini", "config": {"apiKey": SECRETS[1], "headers": {"X-Team-Token": SECRETS[2]}}},
            {
                "id": f"{url}?api_key={SECRETS[3]}",
                "config": post | {"headers": {"Authorization": f"Bearer {SECRETS[4]}"}},
            },
            {"id": url.replace("://", f"://user:{SECRETS[5]}@"), "config": post},
            {"id": "file://provider.py", "config": {"database": {"password": SECRETS[6]}}},
            {"id": f"exec:cat --token {SECRETS[7]}"},
            {"id": f"wss://user:{SECRETS[8]}@service.test"},
        ],
        "tests": [
            {"description": f"Use {PREFIXED_KEY}", "vars": {"question": f"Use {PREFIXED_KEY}"}},
            {"vars": {"question": f"Repeat {SECRETS[1]}"}, "metadata": {"key": SECRETS[2]}},
            {"vars": {"question": "Why?"}},
            {"vars": {"question": "How?", "serviceApiKey": SECRETS[9]}},
        ],
    }
    project.write("config.json", json.dumps(config))
    result = project.run_cli("import", "promptfoo", "config.json")
    text = result.output + "".join(path.read_text() for path in (project.root / "evals/promptfoo").iterdir())
    assert [secret for secret in (*SECRETS, PREFIXED_KEY) if secret.lower() in text.lower()] == []
    assert (result.exit_code, "3 tests skipped" in result.stdout) == (1, True)
    assert "Bearer ${HTTP_AUTHORIZATION}" in text
    assert "Export it as HTTP_AUTHORIZATION." in result.stdout
    assert project.run("--plan").exit_code == 0


def test_key_for_another_server_gets_its_own_variable(project):
    settings = {"apiBaseUrl": "https://models.test/v1", "apiKey": SECRETS[0]}
    project.write("config.yaml", {"providers": [{"id": "openai:chat:gpt-4.1", "config": settings}], "prompts": ["Hi."]})
    assert project.run_cli("import", "promptfoo", "config.yaml").exit_code == 0
    assert "api_key_env: OPENAI_CUSTOM_API_KEY" in (project.root / "evals/promptfoo/suite.yaml").read_text()


def test_error_does_not_quote_a_credential(project):
    project.write("config.yaml", f"providers: [echo]\nenv:\n  {PREFIXED_KEY}: 1\n  {PREFIXED_KEY}: 2\n")
    result = project.run_cli("import", "promptfoo", "config.yaml")
    assert (result.exit_code, PREFIXED_KEY in result.output) == (2, False)
