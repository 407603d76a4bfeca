"""Public model outputs, served by a mock provider, must get the labels that were published with them."""

import json
from collections import Counter

import pytest
from support.project import get_reference_data_path

GSM8K_CORRECT = {"6b_finetuning": 286, "6b_verification": 515, "175b_finetuning": 458, "175b_verification": 742}
BBH_DIRECT_CORRECT = {"boolean_expressions": 221, "date_understanding": 159, "word_sorting": 126}


def read_json_lines(name):
    return [json.loads(line) for line in get_reference_data_path(name).read_text().splitlines()]


@pytest.mark.slow
def test_all_5276_gsm8k_labels_are_reproduced_row_by_row(project, provider):
    rows = read_json_lines("data/gsm8k/example_model_solutions.jsonl")
    rows_by_question = {row["question"]: row for row in rows}
    provider.reply = lambda call: rows_by_question[call.prompt][call.body["model"]]["solution"]
    dataset = str(get_reference_data_path("data/gsm8k/test.jsonl"))
    project.write_suite(
        {"dataset": dataset, "prompt": "{{ question }}", "expect": [{"number": "{{ answer }}"}]},
        candidates=[{"id": name, "model": f"openai/{name}"} for name in GSM8K_CORRECT],
    )
    trials = project.run_live("--concurrency", "64").trials
    labels = {
        (str(row_number), name): "pass" if row[name]["is_correct"] else "fail"
        for row_number, row in enumerate(rows, 1)
        for name in GSM8K_CORRECT
    }
    assert {(trial["row"], trial["candidate"]): trial["outcome"] for trial in trials} == labels
    assert Counter(trial["candidate"] for trial in trials if trial["outcome"] == "pass") == GSM8K_CORRECT


def test_big_bench_hard_published_direct_accuracies_are_reproduced(project, provider):
    answers, scenarios = {}, []
    for task in BBH_DIRECT_CORRECT:
        path = get_reference_data_path(f"data/bbh/{task}.json")
        examples = json.loads(path.read_text())["examples"]
        for output in read_json_lines(f"data/bbh/{task}.outputs.jsonl"):
            answers[examples[output["index"]]["input"]] = output["direct"]
        scenarios.append(
            {"id": task, "dataset": str(path), "prompt": "{{ input }}", "expect": [{"equals": "{{ target }}"}]}
        )
    provider.reply = lambda call: answers[call.prompt]
    project.write_suite(*scenarios)
    result = project.run_live()
    assert result.summary["tally"]["passed"] + result.summary["tally"]["failed"] == 750
    assert Counter(trial["scenario"] for trial in result.trials if trial["outcome"] == "pass") == BBH_DIRECT_CORRECT
