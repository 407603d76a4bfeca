"""A stored verdict is reused only if all of its inputs are unchanged."""

import subprocess

from experiments.helpers import ARMS, run_experiment
from support.judging import JUDGE, configure_mock_judge


def test_changed_base_url_or_check_code_invalidates_verdict_but_rotated_key_does_not(project, provider):
    configure_mock_judge(provider)
    project.write("evals/check.py", "import constants\ndef check_answer(answer): return constants.EXPECTED in answer")
    project.write("evals/constants.py", "EXPECTED = 'ok'")
    project.write_suite(
        {"expect": [{"python": "check.py:check_answer"}, {"judge": "Says ok"}]},
        candidates=[ARMS[0], ARMS[1] | {"headers": {"x-key": "${OTHER_KEY}"}}],
        judge=JUDGE | {"base_url": "${JUDGE_URL}", "api_key_env": "OTHER_KEY"},
    )
    project.env |= {"OTHER_KEY": "first-dummy-key", "JUDGE_URL": f"{provider.url}/v1"}

    def count_experiment_calls(**env_overrides):
        project.env |= env_overrides
        provider.calls.clear()
        run_experiment(project)
        return len(provider.calls)

    assert (count_experiment_calls(), count_experiment_calls(OTHER_KEY="second-dummy-key")) == (4, 0)
    assert count_experiment_calls(OPENAI_BASE_URL=f"{provider.url}/next/v1") == 4
    assert count_experiment_calls(JUDGE_URL=f"{provider.url}/next/v1") == 4
    project.write("evals/constants.py", "EXPECTED = 'goodbye'")
    assert count_experiment_calls() == 2


def test_experiment_id_depends_on_agent_inputs_but_not_output_files(project):
    arms = [
        arm | {"agent": "command", "command": ["echo", "ok"], "sandbox": "none", "env": ["MAX_TOKENS"]} for arm in ARMS
    ]
    project.write_suite(candidates=arms)
    subprocess.run(["git", "init", "-q"], cwd=project.root, env=project.env, check=True)
    experiment_ids = set()

    def is_new_experiment(*path_and_content, **env_overrides):
        project.env |= env_overrides
        if path_and_content:
            project.write(*path_and_content)
        previous_count = len(experiment_ids)
        experiment_ids.add(run_experiment(project, lane="deterministic")[1]["id"])
        return len(experiment_ids) > previous_count

    assert is_new_experiment(MAX_TOKENS="100") and not is_new_experiment("result.json", "{}")
    assert is_new_experiment(MAX_TOKENS="200")
    assert is_new_experiment("plugins/never_added.py", "")
    assert is_new_experiment(".env", "PROMPT=terse")


def test_experiment_id_depends_on_the_recordings_beside_the_candidates_file(project):
    arms = [{"model": "openai/gpt-test", "price": {"input": 1, "output": 1}} | arm for arm in ARMS]
    project.write("evals/candidates.yaml", {"candidates": arms})
    scenario = {"id": "case", "prompt": "Hello.", "script": [{"say": "ok"}], "expect": [{"contains": "ok"}]}
    project.write("evals/suite.yaml", {"scenarios": [scenario]})
    experiment_ids = set()
    for content in ("{}", "{ }"):
        project.write("evals/candidates.recordings/_imports/other.json", content)
        experiment_ids.add(run_experiment(project, lane="deterministic")[1]["id"])
    assert len(experiment_ids) == 2
