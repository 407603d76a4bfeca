import csv
import io
import json

import pytest

from evallanes.common.errors import DiagnosticCollector, InputError
from evallanes.parsing.tables import read_rows
from evallanes.parsing.text_file import TextFile

ROWS = [{"question": "One", "answer": "ok"}, {"question": "Two", "answer": "ok"}]
ECHO_SCENARIO = {
    "prompt": "{{ question }}",
    "script": [{"say": "{{ answer }}"}],
    "expect": [{"equals": "{{ answer }}"}],
}


def load_rows(directory, name, text):
    (directory / name).write_bytes(text.encode())
    diagnostics = DiagnosticCollector()
    rows = [row for _, row in read_rows(TextFile(directory / name, name), {"question", "answer"}, diagnostics)]
    diagnostics.raise_if_any()
    return rows


def test_literal_quote_never_merges_rows(project):
    text = 'question\tanswer\n"Hello\tok\nTwo\tok\nA nail of 5"\tok\n'
    project.write("evals/rows.tsv", text)
    project.write("evals/rows.csv", text.replace("\t", ","))
    project.write_suite(*({"id": name, "dataset": name, **ECHO_SCENARIO} for name in ("rows.tsv", "rows.csv")))
    result = project.run()
    assert result.exit_code == 2
    for name in "rows.tsv", "rows.csv":
        assert f"{name}:2: a quote at the start of a cell merges lines 2 to 4 into one row" in result.stderr


@pytest.mark.parametrize(
    "rows",
    [
        [('"Hello" she said', "a"), ("Two", "b")],
        [('"Never closed', "a"), ("Two", "b")],
        [('"Hello', "a"), ("Two", "b"), ("Three", '5"')],
        [('"One', "a"), ('5"', "b"), ('"Yes" or "no"', '"c"')],
    ],
)
def test_unquoted_tsv_keeps_its_quotes(tmp_path, rows):
    text = "".join(f"{question}\t{answer}\n" for question, answer in [("question", "answer"), *rows])
    assert [tuple(row.values()) for row in load_rows(tmp_path, "rows.tsv", text)] == rows


@pytest.mark.parametrize("separator", ",;\t")
def test_multi_line_cells_from_csv_writer_load(tmp_path, separator):
    cells = ["Hi\nthere", "Hi\nyes, you", "Total\n1,000 dollars", 'A nail\nof 5"', "f() {\n\treturn\n\t}", "a\n\nb"]
    rows = [row for cell in cells for row in [(cell, "x"), ("x", cell), (cell, cell)]]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("question", "answer"), *rows])
    assert [tuple(row.values()) for row in load_rows(tmp_path, "rows.csv", text.getvalue())] == rows


def test_fully_quoted_multi_line_row_loads(tmp_path):
    rows = load_rows(tmp_path, "rows.csv", 'question,answer\n"Sum","1\n2,3"\n')
    assert rows == [{"question": "Sum", "answer": "1\n2,3"}]


def test_missing_header_is_reported(project):
    files = {"many.tsv": "One\tok\nTwo\tok\n", "one.csv": "One,ok\n", "equal.csv": "ok,ok\nTwo,ok\n"}
    for name, text in files.items():
        project.write(f"evals/{name}", text)
    project.write_suite(*({"id": name, "dataset": name, **ECHO_SCENARIO} for name in files))
    result = project.run()
    assert result.exit_code == 2
    for name in files:
        assert any(name in line and "header row" in line and "required" in line for line in result.stderr.splitlines())


def test_json_layouts_load_under_either_extension(project):
    layouts = {
        "array": json.dumps(ROWS),
        "indented": json.dumps(ROWS, indent=2),
        "lines": "\n".join(map(json.dumps, ROWS)),
        "objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    }
    files = {f"{name}.{extension}": text for name, text in layouts.items() for extension in ("json", "jsonl")}
    for name, text in files.items():
        project.write(f"evals/{name}", text)
    project.write_suite(*({"id": name, "dataset": name, **ECHO_SCENARIO} for name in files))
    assert project.run().outcomes == ["pass"] * 2 * len(files)


@pytest.mark.parametrize("text", [json.dumps(ROWS, indent=2)[:-9], '[{"role": "user"}]\n' * 5])
def test_malformed_json_document_in_jsonl_is_one_error(tmp_path, text):
    with pytest.raises(InputError) as raised:
        load_rows(tmp_path, "rows.jsonl", text)
    assert len(raised.value.diagnostics) == 1
