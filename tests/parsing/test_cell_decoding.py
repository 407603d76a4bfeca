import csv
import io
import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.provider import MockReply

from evallanes.common.text import Cell, SemicolonCell
from evallanes.parsing.cell_decoding import decode_collection, decode_for_comparison

LIST_CELLS = [
    '["red", "blue"]',
    "['red', 'blue']",
    "['red' 'blue']",
    "['red'\n 'blue']",
    "('red', 'blue')",
    "{'red', 'blue'}",
    '["red", "blue",]',
    " [\u201cred\u201d, \u201cblue\u201d] ",
    "[\u2018red\u2019,\u2018blue\u2019]",
]
BRACKETED_TEXT = ["[REDACTED]", "[citation needed]", "[a](http://b.test)", "[1] Smith, 2020", '{"a": 1}', "(a, b)"]


def format_table(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue().encode()


def test_list_cells_are_decoded_in_every_dataset_format(project):
    rows = [("cell", "reply"), *((cell, reply) for cell in LIST_CELLS for reply in ("It is blue.", "It is green."))]
    project.write("evals/rows.csv", format_table(rows))
    project.write("evals/rows.tsv", format_table(rows, "\t"))
    project.write("evals/rows.jsonl", "\n".join(json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]))
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(project.root / "evals/rows.xlsx")
    values = {
        "csv": "{{ cell }}",
        "tsv": {"text": "{{ row.cell | trim }}", "ignore_case": True},
        "jsonl": ["purple", "{{ cell }}"],
        "xlsx": "{{ cell | from_json }}",
    }
    script = [{"say": "{{ reply }}"}]
    project.write_suite(
        *(
            {"id": name, "dataset": f"rows.{name}", "script": script, "expect": [{"not_contains": value}]}
            for name, value in values.items()
        )
    )
    for result in project.run(), project.run_pytest("evals"):
        assert result.outcomes == ["fail", "pass"] * len(LIST_CELLS) * len(values)


def test_bracketed_text_is_not_decoded(project):
    project.write("evals/text.csv", format_table([["cell"], *([cell] for cell in BRACKETED_TEXT)]))
    project.write("evals/lists.csv", format_table([["cell"], ['["a", "b"]'], ["[Smith, 2020]"], ["[[1], [2]]"]]))
    echo_script, fixed_script = [{"say": "{{ cell }}"}], [{"say": "a b 1 2 Smith 2020 REDACTED citation"}]
    project.write_suite(
        {"id": "negative", "dataset": "text.csv", "script": fixed_script, "expect": [{"not_contains": "{{ cell }}"}]},
        {
            "id": "forced",
            "dataset": "lists.csv",
            "script": fixed_script,
            "expect": [{"not_contains": "{{ cell | string }}"}],
        },
        *(
            {
                "id": name,
                "dataset": f"{name}.csv",
                "script": echo_script,
                "expect": {"equals": "{{ cell }}", "contains": "{{ cell }}"},
            }
            for name in ("text", "lists")
        ),
    )
    assert project.run().outcomes == ["pass"] * 18


def test_undecodable_and_empty_cells_are_rejected_by_negative_checks(project):
    cells = ['["red", "blue"', "[red, blue]", '["red", blue]', "['a' ... 'z']", "[np.str_('a')]", "[]", "", '[""]']
    project.write("evals/rows.csv", format_table([("n", "cell"), *enumerate(cells)]))
    project.write("evals/arguments.csv", format_table([("n", "cell"), (1, ""), (2, '["a"')]))
    checks = [
        ("rows.csv", {"not_contains": "{{ cell }}"}),
        ("rows.csv", {"not_contains": ["fixed", "{{ cell }}"]}),
        ("rows.csv", {"tool_not_called": "{{ cell }}"}),
        ("rows.csv", {"tool_not_called": {"name": "refund", "with": "{{ cell }}"}}),
        ("arguments.csv", {"tool_not_called": {"name": "refund", "with": {"order": "{{ cell }}"}}}),
    ]
    project.write_suite(
        *({"id": f"s{index}", "dataset": name, "expect": [check]} for index, (name, check) in enumerate(checks))
    )
    result = project.run_live()
    assert result.exit_code == 2
    assert [result.stderr.count(f"rows.csv:{line}:") for line in range(2, 10)] == [4] * len(cells)
    assert result.stderr.count("arguments.csv:") == 2
    assert "cannot be decoded" in result.stderr and "{{ column | string }}" in result.stderr


def test_objects_numbers_and_booleans_are_decoded(project, provider):
    row = {
        "json": '{"order": 17, "rush": true}',
        "repr": "{'order': 17, 'rush': True, 'note': None}",
        "order": "17.0",
        "price": "19,90",
        "rush": "TRUE",
        "tags": "['a', 'b']",
        "zip": "007",
        "times": "1.0",
        "names": '["refund"]',
        "schema": '{"type": "integer"}',
    }
    project.write("evals/rows.csv", format_table([row, row.values()], ";"))
    arguments = {"order": 17, "price": 19.9, "rush": True, "tags": ["a", "b"], "zip": "007", "note": None}
    provider.reply = lambda call: "12" if call.turn else MockReply(calls=[("refund", arguments)])
    templates = ["{{ json }}", "{{ repr }}", *({key: f"{{{{ {key} }}}}"} for key in arguments if key != "note")]
    positive = [
        *({"tool_called": {"name": "refund", "with": template, "times": "{{ times }}"}} for template in templates),
        {"events": {"of": {"tool_call": "refund", "with": "{{ json }}"}}},
        {"tool_order": "{{ names }}"},
        {"tools_used": {"required": "{{ names }}"}},
        {"json_schema": "{{ schema }}"},
        {"nothing_pending": "{{ rush }}"},
        {"number": {"value": "{{ (json | from_json).order }}", "tolerance": "{{ price }}"}},
    ]
    negative = [{"tool_not_called": {"name": "refund", "with": template}} for template in templates]
    project.write_suite({"dataset": "rows.csv", "tools": [{"name": "refund"}], "expect": positive + negative})
    actual = [check["passed"] for check in project.run_live().trial["checks"]]
    assert actual == [True] * len(positive) + [False] * len(negative)


@pytest.mark.parametrize(
    ("cell", "actual", "expected"),
    [
        (Cell("1,200"), 0, 1200),
        (Cell("\u22125"), 0, -5),
        (Cell("9007199254740993.0"), 0, 9007199254740993),
        (Cell("0"), True, False),
        (Cell("1.10"), "1.1", "1.10"),
        (Cell("None"), None, None),
        (SemicolonCell("1.200,5"), 0, 1200.5),
    ],
)
def test_free_form_cell_is_decoded_to_type_of_actual_value(cell, actual, expected):
    decoded = decode_for_comparison(cell, actual)
    assert decoded == expected and isinstance(decoded, type(expected))


texts = st.text(st.characters(codec="utf-8") | st.sampled_from("'\"\\ ,[]{}\u201c\u2019"), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda items: st.lists(items, max_size=3) | st.dictionaries(texts, items, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=100)
@given(st.lists(values, max_size=3))
def test_json_and_repr_round_trip(value):
    assert decode_collection(json.dumps(value, ensure_ascii=False)) == value
    assert decode_collection(repr(value)) == value
