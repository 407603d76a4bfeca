"""A tool-using agent on each real SDK is recorded against the mock provider, and replayed without keys."""

from pathlib import Path

from support.project import API_KEY, LAZY_SDK_IMPORTS
from support.provider import MockReply

# The model of each agent, and the path and key header that its provider must receive.
SDKS = {
    "openai": ("openai/gpt-test", "/v1/chat/completions", "authorization"),
    "azure": ("azure/support-prod", "/openai/deployments/support-prod/chat/completions", "api-key"),
    "anthropic": ("anthropic/claude-test", "/v1/messages", "x-api-key"),
    "google_genai": ("gemini/gemini-test", "/v1/models/gemini-test:streamGenerateContent", "x-goog-api-key"),
    "mistralai": ("mistral/mistral-test", "/v1/chat/completions", "authorization"),
    "ollama": ("ollama/llama-test", "/api/chat", None),
    "litellm": ("groq/llama-test", "/openai/v1/chat/completions", "authorization"),
    "pydantic_ai": ("gemini/gemini-test", "/v1beta/models/gemini-test:generateContent", "x-goog-api-key"),
}


def reply_with_tool_call(call):
    return MockReply("It is sunny.") if call.turn else MockReply(calls=[("get_weather", {"city": "Oslo"})])


def test_agent_on_each_sdk_is_recorded_and_replayed(project, provider):
    project.write("agents.py", LAZY_SDK_IMPORTS + Path(__file__).with_name("real_sdk_agents.py").read_text())
    expect = [{"equals": "It is sunny."}, {"tool_called": {"name": "get_weather", "times": 1}}]
    project.write_suite(
        {"expect": expect, "timeout": 150},
        candidates=[
            {"id": name, "agent": "python", "function": f"agents.py:run_{name}", "model": model}
            for name, (model, _, _) in SDKS.items()
        ],
    )
    provider.reply = reply_with_tool_call
    environment = dict.fromkeys(("AZURE_OPENAI_ENDPOINT", "MISTRAL_BASE_URL", "GROQ_BASE_URL"), provider.url)
    environment |= {f"{name}_API_KEY": API_KEY for name in ("AZURE_OPENAI", "GEMINI", "MISTRAL", "GROQ")}

    recorded = project.run("--record", "--concurrency=2", env=environment)
    assert {trial["candidate"]: trial["cause"] for trial in recorded.trials} == dict.fromkeys(SDKS), recorded.output
    assert {(trial["requests"], trial["cost_usd"]) for trial in recorded.trials} == {(2, 30e-6)}
    key_headers = [
        (call.path, next((name for name, value in call.headers.items() if API_KEY in value), None))
        for call in provider.calls
    ]
    assert sorted(key_headers) == sorted([(path, header) for _, path, header in SDKS.values()] * 2)
    assert sum("Sunny in Oslo" in str(call.body) for call in provider.calls) == len(SDKS)

    provider.calls.clear()
    replayed = project.run("--concurrency=2", env={"OPENAI_API_KEY": None, "ANTHROPIC_API_KEY": None})
    assert {(trial["cause"], trial["replies"]) for trial in replayed.trials} == {(None, "recorded")}, replayed.output
    assert not provider.calls
