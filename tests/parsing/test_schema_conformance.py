import json

import pytest

from evallanes.common.errors import InvalidSettingError
from evallanes.parsing import schema_keywords
from evallanes.parsing.json_schema import build_schema_validator

FORMAT_EXAMPLES = {
    "date-time": "2027-01-09T17:30:00Z",
    "datetime": "2027-01-09T17:30:00+01:00",
    "date": "2028-02-29",
    "time": "17:30:00Z",
    "duration": "P3DT4H",
    "email": "bo@example.test",
    "hostname": "example.test",
    "ipv4": "127.0.0.1",
    "ipv6": "::1",
    "uri": "https://example.test/a?b",
    "url": "https://example.test",
    "iri": "https://example.test/\u00e9",
    "uuid": "2eb8aa08-aa98-11ea-b4aa-73b441d16380",
    "json-pointer": "/a/0",
}
BACKTRACKING, BACKTRACKING_INPUT = r"^(\w+_?)+$", "a" * 5000 + "!"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def is_valid(schema, document):
    return not schema_keywords.collect_schema_errors(build_schema_validator(schema), document, 1)


def test_formats_and_unicode_patterns_are_enforced_in_answers_and_tool_arguments(project):
    cases = [({"format": name}, example) for name, example in FORMAT_EXAMPLES.items()]
    cases += [({"$schema": DRAFT_7, "format": "duration"}, "P1D"), ({"pattern": r"^\p{L}+$"}, "Zo\u00eb")]
    rows = [
        {"schema": schema, "reply": json.dumps(text)} for schema, valid in cases for text in (valid, "next Tuesday")
    ]
    project.write("evals/rows.jsonl", "\n".join(map(json.dumps, rows)))
    tool = {"name": "book", "parameters": {"at": {"type": "string", "format": "date-time"}}}
    calls = [{"call": {"book": {"at": text}}} for text in (FORMAT_EXAMPLES["date-time"], "next Tuesday")]
    project.write_suite(
        {"dataset": "rows.jsonl", "script": [{"say": "{{ reply }}"}], "expect": [{"json_schema": "{{ schema }}"}]},
        {"id": "tool", "tools": [tool], "script": [*calls, {"say": "ok"}]},
    )
    *answers, tool_trial = project.run().trials
    assert [trial["outcome"] for trial in answers] == ["pass", "fail"] * len(cases)
    assert (tool_trial["tool_calls"], tool_trial["tool_errors"]) == (2, 1)


@pytest.mark.parametrize(
    ("pattern", "matching", "non_matching"),
    [
        (r"^abc$", "abc", "abc\n"),
        (r"^\d+$", "42", "\u0664\u0662"),
        (r"^[\w-]+$", "a_1-", "\u00e9"),
        (r"^[^\D]$", "7", "x"),
        (r"^[\S]$", "\x85", "\ufeff"),
        (r"\bcaf\b", "caf\u00e9", "cafe"),
        (r"^.$", "\U0001f600", "\r"),
        (r"^[^]$", "\n", ""),
        (r"^[$.[]+$", "$.[", "a"),
        (r"^\p{Script=Greek}\P{L}$", "\u03b11", "a1"),
        (r"^\u{1F600}\uD83D\uDE00\cJ$", "\U0001f600\U0001f600\n", "x"),
        (r"^(?<x>a|b)\k<x>$", "bb", "ab"),
        (r"(?i)^yes\Z", "YES", "yes\n"),
    ],
)
def test_patterns_follow_ecma_262(pattern, matching, non_matching):
    assert is_valid({"pattern": pattern}, matching)
    assert not is_valid({"pattern": pattern}, non_matching)


@pytest.mark.parametrize(
    ("schema", "document"),
    [
        ({"unevaluatedProperties": False, "patternProperties": {BACKTRACKING: {}}}, {BACKTRACKING_INPUT: 1}),
        (
            {
                "unevaluatedProperties": False,
                "$ref": "#/$defs/a",
                "$defs": {"a": {"patternProperties": {BACKTRACKING: {}}}},
            },
            {BACKTRACKING_INPUT: 1},
        ),
        ({"items": {"$schema": DRAFT_7, "pattern": BACKTRACKING}}, [BACKTRACKING_INPUT]),
        ({"propertyNames": {"pattern": BACKTRACKING}}, {BACKTRACKING_INPUT: 1}),
    ],
)
def test_every_pattern_keyword_enforces_timeout(monkeypatch, schema, document):
    monkeypatch.setattr(schema_keywords, "MAX_MATCH_SECONDS", 0.02)
    with pytest.raises(InvalidSettingError, match="took more than"):
        is_valid(schema, document)


def test_unevaluated_keywords_consider_only_applicable_subschemas():
    branches = [{"properties": {"a": {"type": "integer"}}}, {"patternProperties": {r"^\p{Lu}$": {}}}]
    schema = {"anyOf": branches, "unevaluatedProperties": False}
    assert [is_valid(schema, document) for document in ({"a": 1, "\u00c9": 1}, {"a": "x"}, {"b": 1})] == [
        True,
        False,
        False,
    ]
    schema = {"allOf": [{"prefixItems": [{}]}], "contains": {"type": "string"}, "unevaluatedItems": False}
    assert [is_valid(schema, document) for document in ([1, "a"], [1, "a", 2])] == [True, False]


def test_multiple_of_uses_decimal_arithmetic():
    assert [is_valid({"multipleOf": 0.01}, number) for number in (19.99, 19.999)] == [True, False]
