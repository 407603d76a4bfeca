"""Model calls at import, and embedding requests that every trial repeats, are paid for once."""

import textwrap

import pytest
from gateway.client_source import ASK

CANDIDATE = {"agent": "python", "function": "agent:run"}
EMBED = """
def embed(text):
    body = json.dumps({"model": "text-embedding-3-small", "input": text}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/embeddings", body, headers)).read()
"""


def list_prompts(provider):
    return sorted(call.prompt for call in provider.calls)


def test_import_call_is_paid_once_recorded_and_replayed(project, provider):
    project.write(
        "agent.py",
        """
        import httpx, os
        open("imports", "a").write("x")
        client = httpx.Client(
            base_url=os.environ["OPENAI_BASE_URL"], headers={"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        )
        def ask(text):
            body = {"model": "gpt-test", "messages": [{"role": "user", "content": text}]}
            return client.post("/chat/completions", json=body).json()["choices"][0]["message"]["content"]
        summary = ask("summarize")
        def run(prompt):
            return summary + ask(prompt)
        """,
    )
    project.write_suite({**project.write_dataset(3), "expect": [{"equals": "okok"}]}, candidates=[CANDIDATE])
    for arguments in (["check"], ["run", "--lane", "live", "--plan"]):
        result = project.run_cli(*arguments)
        assert (result.exit_code, provider.calls) == (0, []), result.output

    result = project.run("--record")
    assert result.outcomes == ["pass"] * 3, result.output
    assert list_prompts(provider) == ["case 1", "case 2", "case 3", "summarize"]
    assert [trial["requests"] for trial in result.trials] == [1] * 3
    assert round(result.summary["cost_usd"] * 1e6) == 4 * 15

    assert project.run_cli("prune").exit_code == 0
    (project.root / "imports").unlink()
    assert project.run().outcomes == ["pass"] * 3
    assert (len(provider.calls), (project.root / "imports").read_text()) == (4, "x")

    project.write("agent.py", (project.root / "agent.py").read_text().replace("summarize", "shorten"))
    assert project.run().causes == ["recording_stale"] * 3


def test_import_repeated_in_each_trial_is_paid_once_and_obeys_the_cap(project, provider):
    source = "import threading\nthreading.Timer(600, int).start()\nsummary = ask('summarize')\nrun = ask"
    project.write("agent.py", textwrap.dedent(ASK) + source)
    project.write_suite(project.write_dataset(3), candidates=[CANDIDATE])
    result = project.run_live("--max-cost", "0.000001")
    assert (set(result.outcomes), provider.calls) == ({"skip"}, []), result.output
    result = project.run_live()
    assert result.outcomes == ["pass"] * 3, result.output
    assert list_prompts(provider) == ["case 1", "case 2", "case 3", "summarize"]


def test_identical_embedding_is_paid_once_and_counted_in_every_trial(project, provider):
    source = "def run(prompt):\n    embed('handbook'), embed(prompt)\n    return ask('same')"
    project.write("agent.py", textwrap.dedent(ASK) + EMBED + source)
    project.write_suite(project.write_dataset(3), candidates=[CANDIDATE])
    result = project.run("--record")
    assert result.outcomes == ["pass"] * 3, result.output
    assert list_prompts(provider) == ["case 1", "case 2", "case 3", "handbook", "same", "same", "same"]
    (trial_cost,) = {trial["cost_usd"] for trial in result.trials}
    assert 2 * trial_cost < result.summary["cost_usd"] < 3 * trial_cost
    assert [trial["requests"] for trial in project.run().trials] == [3] * 3


@pytest.mark.parametrize(("pause_seconds", "expected_imports"), [(600, "x"), (0, "xx")])
def test_import_that_was_paused_at_its_first_call_is_resumed_or_repeated(
    project, provider, pause_seconds, expected_imports
):
    source = "open('imports', 'a').write('x')\nsummary = ask('summarize')\nrun = ask"
    project.write("agent.py", textwrap.dedent(ASK) + source)
    project.write_suite(candidates=[CANDIDATE])
    script = f"""
        import runpy
        from evallanes.agents.pool import import_probe
        import_probe.MAX_PAUSE_SECONDS = {pause_seconds}
        runpy.run_module("evallanes", run_name="__main__")
    """
    result = project.run_cli(project.write("launch.py", script), "run", "--record", program="python")
    assert (result.outcomes, list_prompts(provider)) == (["pass"], ["Hello.", "summarize"]), result.output
    assert (project.root / "imports").read_text() == expected_imports
