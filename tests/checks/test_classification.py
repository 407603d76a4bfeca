import pytest

# The expected label and the answer.
ROWS = [("spam", "Spam."), ("spam", "ham"), ("ham", '"ham"'), ("ham", "MODEL-TEXT"), ("eggs", ""), ("ham", "bacon")]


def test_classification_reports_macro_averages_and_only_declared_labels(project, provider):
    provider.reply = lambda call: ROWS[int(call.prompt)][1]
    project.write("evals/rows.csv", "n,label\n" + "".join(f"{n},{row[0]}\n" for n, row in enumerate(ROWS)))
    check = {"classification": {"label": "{{ label }}", "labels": ["spam", "ham", "eggs", "bacon"]}}
    project.write_suite({"dataset": "rows.csv", "prompt": "{{ n }}", "expect": [check]})
    project.write("lanes/live.yaml", {"min_metrics": {"f1": 0.5}})
    result = project.run_live()

    assert result.outcomes == ["pass", "fail", "pass", "fail", "fail", "fail"]
    means = {metric["name"]: metric["mean"] for metric in result.results["metrics"]}
    assert means == pytest.approx({"accuracy": 2 / 6, "precision": 1.5 / 4, "recall": 5 / 24, "f1": (0.4 + 2 / 3) / 4})
    (matrix,) = result.results["confusion_matrices"]
    assert [scores["label"] for scores in matrix["labels"]] == ["bacon", "eggs", "ham", "spam"]
    assert matrix["counts"] == [[0, 0, 0, 0, 0], [0, 0, 0, 0, 1], [1, 0, 1, 0, 1], [0, 0, 1, 1, 0]]
    assert "| spam | 0 | 0 | 1 | 1 | 0 | 2 | 1.000 | 0.500 | 0.667 |" in (project.report / "summary.md").read_text()
    assert "model-text" not in project.read_report_text().lower()
    assert result.exit_code == 1
    assert "The live lane failed: metric f1 of model is 0.267, below the minimum of 0.5." in result.stdout


def test_labels_are_recognized_in_decorated_and_structured_answers(project):
    cases = [
        ("**Spam**!", None, "spam"),
        ("\u2018spam\u2019\u3002", None, "spam"),
        ("```text\nspam\n```", None, "spam"),
        ("This is not spam.", None, None),
        ('{"result": {"intent": "Spam"}}', "result.intent", "spam"),
        ('```json\n{"intent": "ham"}\n```', "intent", "ham"),
        ('{"other": "spam"}', "intent", None),
        ("spam", "intent", None),
    ]
    project.write_suite(
        *(
            {
                "id": f"c{index}",
                "script": [{"say": answer}],
                "expect": [{"classification": {"label": "spam", "labels": ["spam", "ham"], "path": path}}],
            }
            for index, (answer, path, _) in enumerate(cases)
        )
    )
    assert [trial["labels"]["accuracy"][1] for trial in project.run().trials] == [label for *_, label in cases]
