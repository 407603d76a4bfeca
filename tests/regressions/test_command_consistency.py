"""Every command validates input, enforces the cap and escapes output in the same way as `evallanes run`."""

import json
import re

import pytest
from support.batch import run_batch
from support.judging import JUDGE, extract_tag, format_verdict
from support.logs import make_log_record, to_jsonl
from support.provider import MockReply
from support.report import Page

from evallanes.common.text import escape_control_characters

ARMS = ({"id": "old"}, {"id": "new", "model": "openai/gpt-new"})
EXPERIMENT_ARGUMENTS = ("experiment", "--baseline=old", "--challenger=new", "--lane=live")
EXPENSIVE_PRICING = {"price": {"input": 0, "output": 300}, "max_output_tokens": 1000}
"""$0.30 per call."""


def test_every_command_rejects_each_kind_of_invalid_input(project, provider):
    unpriced = {"id": "new", "model": "openai/new-model-x", "price": None}
    project.write_suite(project.write_dataset(2), candidates=[ARMS[0], unpriced])
    project.write_suite({"expect": None, "vars": {"expect": [{"contains": "72"}]}}, candidates=ARMS, name="nested")
    project.write_suite(project.write_dataset(2), candidates=[{"system": "You answer case {{ N }}."}], name="system")
    project.write("log.jsonl", to_jsonl([make_log_record()]))
    project.write("labels.csv", "answer,label\nfine,pass\n")
    project.write("kind.yaml", {"criteria": [{"judge": "Is kind."}]})
    project.write("city.yaml", {"criteria": [{"judge": "Mentions {{city}}"}], "judge": JUDGE})
    no_price_error = "no price is known for 'openai/new-model-x'"
    errors_by_command = {
        ("run", "evals/suite.yaml", "--lane=live"): no_price_error,
        (*EXPERIMENT_ARGUMENTS, "evals/suite.yaml"): no_price_error,
        ("sample", "log.jsonl", "--criteria=kind.yaml", "--judge=openai/new-model-x"): no_price_error,
        ("judge", "agree", "labels.csv", "--rubric=Is kind.", "--model=openai/new-model-x"): no_price_error,
        ("run", "evals/nested.yaml", "--lane=live"): "no checks",
        (*EXPERIMENT_ARGUMENTS, "evals/nested.yaml"): "no checks",
        ("run", "evals/suite.yaml", "--case=zebra"): "no scenario or row matches 'zebra'",
        ("run", "evals/system.yaml"): "in the system prompt, the template reads a value that is missing",
        ("sample", "log.jsonl", "--criteria=city.yaml"): "a criterion is not a template",
    }
    results = run_batch(project, *errors_by_command)
    for (exit_code, output), expected_error in zip(results, errors_by_command.values(), strict=True):
        assert exit_code == 2 and expected_error in output, output
    assert not provider.calls and not project.report.exists()


@pytest.mark.parametrize("entry_point", ["workers", "shards", "experiment", "sample"])
def test_concurrent_slow_calls_do_not_exceed_cap_from_any_entry_point(project, provider, entry_point):
    project.write_suite(project.write_dataset(10), candidates=[arm | EXPENSIVE_PRICING for arm in ARMS])
    project.write("log.jsonl", to_jsonl(make_log_record(at=offset) for offset in range(20)))
    project.write("evals/criteria.yaml", {"criteria": [{"judge": "Is kind."}], "judge": JUDGE | EXPENSIVE_PRICING})
    provider.reply = MockReply(f"ok {format_verdict()}", usage=(10, 1000), delay=0.3)
    commands = {
        "workers": [["pytest", "evals", "-n3", "-p", "xdist.plugin", "--eval-lane=live", "--eval-concurrency=20"]],
        "shards": [["evallanes", "run", "--lane=live", "--concurrency=20", f"--shard={n}/2"] for n in (1, 2)],
        "experiment": [["evallanes", *EXPERIMENT_ARGUMENTS, "--concurrency=20"]],
        "sample": [["evallanes", "sample", "log.jsonl"]],
    }
    cap = {"EVALLANES_MAX_COST_USD": "1"}
    processes = [project.start(*arguments, program=program, env=cap) for program, *arguments in commands[entry_point]]
    for result in map(project.wait_for_exit, processes):
        assert result.exit_code == 3 and re.search(
            r"cap (was |of \S+ was )?reached|reached (its|the) cap", result.output
        ), result.output
    assert 2 <= len(provider.calls) <= 3


def test_sampling_judge_fails_closed_and_reports_its_errors(project, provider):
    replies = [format_verdict(), '{"reason":"bad"}', '{"score":0}', '{"pass": tr']
    project.write("log.csv", "\ufeffreply,model\r\n".encode() + "".join(f"{n},mini\r\n" for n in range(4)).encode())
    project.write("evals/criteria.yaml", {"criteria": [{"judge": "Is kind."}], "judge": JUDGE, "min_pass_rate": 0.9})
    provider.reply = lambda call: replies[int(extract_tag(call, "answer"))]
    result = project.run_cli("sample", "log.csv")
    page = " ".join(Page((project.report / "samplings/1/index.html").read_text()).texts)
    assert result.exit_code == 3
    for text in (result.stdout, page):
        assert "1 of 4" in text, text


def test_experiment_and_sampling_escape_names_and_count_grader_errors(project, provider):
    names = ["</script><b>x</b>", "a|b\n```", "nul\0esc\x1b\ufffe]]>"]
    project.write("evals/rows.csv", b"\xef\xbb\xbfinput,target\r\n2+2,4\r\n")
    project.write("evals/graders.py", "def grade(answer):\n    raise ValueError\n")
    addition_scenario = {"dataset": "rows.csv", "prompt": "{{ input }}", "expect": [{"equals": "{{ target }}"}]}
    grader_error_scenario = {"id": "broken", "expect": [{"python": "graders.py:grade"}]}
    project.write_suite(*({"id": name, **addition_scenario} for name in names), grader_error_scenario, candidates=ARMS)
    project.write("<b>x.jsonl", to_jsonl([make_log_record()]))
    project.write("evals/criteria.yaml", {"criteria": [{"id": name, "contains": "absent"} for name in names]})
    provider.reply = lambda call: "4" if (call.prompt, call.body["model"]) == ("2+2", "gpt-test") else "5"
    results = run_batch(
        project, (*EXPERIMENT_ARGUMENTS, "--void-retries=0"), ("experiments", "--json"), ("sample", "<b>x.jsonl")
    )
    assert [exit_code for exit_code, _ in results] == [3, 0, 1], results
    (record,) = json.loads(results[1][1])["experiments"]
    assert (record["flipped_worse"], record["decision"]["tasks"], record["decision"]["dropped"]) == (3, 3, 1)
    for kind in ("experiments", "samplings"):
        html = (project.report / kind / "1/index.html").read_text()
        assert "<b>x" not in html and all(
            escape_control_characters(name) in "".join(Page(html).texts) for name in names
        )
    assert not any(re.search("[\0\x1b]", output) for _, output in results)
