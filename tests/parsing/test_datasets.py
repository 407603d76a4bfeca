import csv
import gzip
import io
import json

from hypothesis import given
from hypothesis import strategies as st

from evallanes.common.errors import DiagnosticCollector
from evallanes.parsing.tables import read_rows
from evallanes.parsing.text_file import TextFile

PLAIN_CSV = "id,question,answer\n007,Caf\u00e9?,1.10\nb,Two,true\n"
JSON_ROWS = '{"id": "007", "question": "Caf\u00e9?", "answer": 1.10}', '{"id": "b", "question": "Two", "answer": true}'
DATASET_FILES = {
    "clean.csv": PLAIN_CSV.encode(),
    "excel.csv": b"\xef\xbb\xbf" + PLAIN_CSV.replace("\n", "\r\n").encode(),
    "mac.csv": PLAIN_CSV.replace("\n", "\r").encode(),
    "semicolons.csv": PLAIN_CSV.replace(",", ";").encode(),
    "hinted.csv": b"sep=;\n" + PLAIN_CSV.replace(",", ";").encode(),
    "spaced.csv": PLAIN_CSV.replace(",", " , ").encode(),
    "titled.csv": b"Questions, spring 2027\n,,\n" + PLAIN_CSV.encode(),
    "gaps.csv": b"\n" + PLAIN_CSV.replace("\n", "\n,,\n\n").encode(),
    "trailing.csv": PLAIN_CSV.replace("\n", ",,\n").encode(),
    "header.CSV": PLAIN_CSV.replace("id,question,answer", "ID, Question ,ANSWER").encode(),
    "tabs.tsv": PLAIN_CSV.replace(",", "\t").encode(),
    "packed.csv.gz": gzip.compress(PLAIN_CSV.encode()),
    "lines.jsonl": "\n\n".join(JSON_ROWS).encode(),
    "packed.jsonl.gz": gzip.compress("\n".join(JSON_ROWS).encode()),
    "list.json": f"[{','.join(JSON_ROWS)}]".encode(),
    "wrapped.json": f'{{"tags": ["x"], "examples": [{",".join(JSON_ROWS)}]}}'.encode(),
    "rows.yaml": "- {id: 007, question: 'Caf\u00e9?', answer: 1.10}\n- {id: b, question: Two, answer: true}\n".encode(),
}


def test_file_format_variants_produce_same_trials(project, provider):
    for name, content in DATASET_FILES.items():
        project.write(f"evals/{name}", content)
    scenario = {"prompt": "{{ question }}", "expect": [{"equals": "{{ row.answer }}"}]}
    project.write_suite(*({"id": name, "dataset": name, **scenario} for name in DATASET_FILES))
    provider.reply = lambda call: {"Caf\u00e9?": "1.10", "Two": "true"}[call.prompt]
    for result in project.run_live(), project.run_pytest("evals", "--eval-lane", "live"):
        actual = [(trial["scenario"], trial["row"], trial["outcome"]) for trial in result.trials]
        assert actual == [(name, row, "pass") for name in DATASET_FILES for row in ("007", "b")]


def test_row_values_are_never_rendered_as_templates(project, provider):
    text = "{{ 7 * 7 }} {% if %} <b>&amp;\n"
    project.write("evals/rows.jsonl", json.dumps({"text": text, "items": ["a", "b"]}))
    prompt = "Say {{ text }}{{ row.items | join('+') }} ${#all} {{ absent | default('-') }}\n"
    project.write_suite({"dataset": "rows.jsonl", "prompt": prompt, "expect": [{"contains": "{{ text }}"}]})
    provider.reply = text
    result = project.run_live()
    assert provider.calls[0].prompt == f"Say {text}a+b ${{#all}} -\n"
    assert (result.trial["row"], result.trial["outcome"]) == ("1", "pass")


def test_script_preserves_types_of_row_values(project):
    project.write("evals/rows.jsonl", '{"order": 17, "steps": ["refund"]}\n')
    project.write(
        "evals/graders.py", "def check_types(tool_calls):\n    return tool_calls[0]['arguments'] == {'order': 17}\n"
    )
    scenario = {
        "dataset": "rows.jsonl",
        "tools": [{"name": "refund"}],
        "script": [{"call": {"refund": {"order": "{{ order }}"}}}, {"say": "Refunded {{ order }}."}],
        "expect": [{"python": "graders.py:check_types"}, {"tool_order": "{{ steps }}"}, {"equals": "Refunded 17."}],
    }
    project.write_suite(scenario)
    assert project.run().outcomes == ["pass"]


cells = st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff"), max_size=12).filter(str.strip)


@given(rows=st.lists(st.tuples(cells, cells), min_size=1, max_size=5), separator=st.sampled_from(",;\t|"))
def test_arbitrary_table_round_trips(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL).writerows([("question", "answer"), *rows])
    path = tmp_path_factory.mktemp("table") / "rows.csv"
    path.write_bytes(text.getvalue().encode())
    diagnostics = DiagnosticCollector()
    parsed_rows = read_rows(TextFile(path, path.name), {"question", "answer"}, diagnostics)
    assert [(row["question"], row["answer"]) for _, row in parsed_rows] == rows
    assert not diagnostics.items
