"""Runs every command on a project with a canary in every text field. tests/agents/coding covers the coding agents."""

import json

from privacy.canaries import find_keys, find_private_text, read_files
from support.batch import run_batch
from support.collector import serve_mock_collector
from support.github import TOKEN, MockGitHub
from support.stores import read_store_bytes

CI = {"CI": "true"}
CHAT_CANDIDATE_FLAGS = ("--candidate", "gpt,claude")
VERBOSE_PYTEST_FLAGS = (
    "-vv",
    "-rA",
    "--showlocals",
    "--junitxml=out/junit.xml",
    "--log-file=out/log",
    "--log-level=DEBUG",
)
EXPERIMENT_FLAGS = ("--baseline", "gpt", "--challenger", "claude", "--lane", "live", "--void-retries", "0")


def collect_outputs(project, *commands, env=None):
    """Run `commands`, each `(expected_exit_code, *arguments)`, and return their output and the report's text.

    The report includes earlier runs, so it is read once, after the last command.
    """
    command_results = run_batch(project, *(arguments for _, *arguments in commands), env=env)
    assert [exit_code for exit_code, _ in command_results] == [exit_code for exit_code, *_ in commands], command_results
    return "\n".join([*(output for _, output in command_results), read_files(project.report)])


def test_agent_text_is_not_printed_published_sent_or_stored_in_ci(canary_project, tmp_path):
    project, github, summary, event = canary_project, MockGitHub(), tmp_path / "summary.md", tmp_path / "event.json"
    event.write_text(json.dumps({"pull_request": {"number": 7, "head": {"sha": github.head}}}))
    project.env |= CI | {
        "GITHUB_ACTIONS": "true",
        "GITHUB_STEP_SUMMARY": str(summary),
        "GITHUB_EVENT_PATH": str(event),
        "GITHUB_REPOSITORY": "shop/agent",
        "GITHUB_API_URL": github.url,
        "GITHUB_TOKEN": TOKEN,
    }
    with serve_mock_collector() as collector:
        otlp_env = {"EVALLANES_OTLP_ENDPOINT": collector.url}
        live_result = project.run_live("--json", "--history", "out/history", env=otlp_env)
    causes = {(trial["scenario"], trial["candidate"]): trial["cause"] for trial in live_result.trials}
    answering_candidates = ("gpt", "claude", "python", "command", "acp", "http")
    assert {causes["checked", name] for name in answering_candidates} == {"check_failed"}
    assert {causes["broken", name] for name in (*answering_candidates[2:], "runner", "oracle")} == {"agent_crashed"}
    assert (causes["checked", "runner"], causes["broken", "gpt"]) == ("accounting_gap", "request_rejected")
    assert (causes["a", "gpt"], causes["b", "gpt"]) == ("check_failed", "grader_error")
    assert causes["checked", "locked"] == "unqualified"
    project.write("out/live.json", live_result.stdout)
    output = live_result.output + collect_outputs(project, (0, "github"), (0, "show", "--case", "*", "--limit", "99"))
    github.close()
    assert "::" in output and "No verdict" in github.comments[0]["body"] and collector.requests

    deterministic_result = project.run_pytest(
        "evals", "--eval-lane=deterministic", "--eval-candidate=gpt,command", *VERBOSE_PYTEST_FLAGS
    )
    assert "check_failed" in deterministic_result.causes
    output += deterministic_result.output + collect_outputs(
        project,
        (
            1,
            "run",
            "--lane",
            "chaos",
            "--fault",
            "malformed_reply,tool_error,restart",
            "--case",
            "checked",
            *CHAT_CANDIDATE_FLAGS,
        ),
        (3, "merge", "out/live.json"),
        (0, "report"),
        (0, "runs"),
    )
    request_bodies = [body.decode("latin-1") for _, _, body in collector.requests] + [github.comments[0]["body"]]
    stored_text = read_files(project.root / ".evallanes", project.root / "out", summary)
    assert find_private_text("\n".join([output, *request_bodies, stored_text])) == []


def test_other_commands_quote_no_private_text_in_ci(canary_project):
    output = collect_outputs(
        canary_project,
        (0, "run", "--lane", "live", "--plan"),
        (2, "run", "--lane", "live", "--case", "absent"),
        (1, "check", "oracle"),
        (1, "check", "gpt", "--case", "a", "--json"),
        (3, "experiment", *EXPERIMENT_FLAGS),
        (0, "experiments", "--json"),
        (1, "sample", "log.jsonl", "--json"),
        (1, "sample", "log.jsonl"),
        (3, "judge", "agree", "labels.csv", "--rubric", "canaryRubric"),
        (0, "judge", "draft", "evals/suite.yaml", "--case", "checked"),
        (0, "init"),
        env=CI,
    )
    assert "canaryRubric 2" in (canary_project.root / "evals/suite.yaml").read_text()
    assert (
        find_private_text(output + read_files(canary_project.root / ".evallanes", canary_project.root / ".github"))
        == []
    )


def test_local_run_prints_details_but_publishes_no_private_text_and_leaks_no_key(canary_project):
    project = canary_project
    record_result = project.run_pytest("evals", "--eval-record", *VERBOSE_PYTEST_FLAGS)
    assert "expected: canaryExpected" in record_result.stdout
    show_output = project.run_cli("show", "--case", "*", "--limit", "99", "--json").stdout
    expected_suffixes = "Prompt Answer Argument Result Tool Expected Cell Body Stderr Raised Rubric Prose"
    assert {f"canary{suffix}" for suffix in expected_suffixes.split()} <= set(find_private_text(show_output))
    assert "canaryReasoning" not in show_output

    terminal_output = collect_outputs(project, (1, "run", "--candidate", "gpt"), (1, "sample", "log.jsonl"))
    assert "canaryLogged [key]" in terminal_output
    ci_output = collect_outputs(
        project, (0, "show", "1", "--case", "*", "--json"), (2, "judge", "rule", "gpt", "claude"), env=CI
    )
    regrade_result = project.run_cli("regrade", "1", *CHAT_CANDIDATE_FLAGS)
    assert (regrade_result.causes.count("check_failed"), regrade_result.causes.count("not_regradable")) == (5, 2)
    assert find_private_text(ci_output + read_files(project.report, project.root / "out")) == []
    assert list(project.root.glob("evals/suite.recordings/checked/*"))
    (project.root / "log.jsonl").unlink()
    stored_text = read_files(project.root.parent) + read_store_bytes(project).decode("latin-1")
    assert find_keys(record_result.output + show_output + terminal_output + stored_text) == []
