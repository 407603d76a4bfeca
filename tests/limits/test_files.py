"""A user's file that exceeds a limit is rejected with an error that gives its location."""

import io
import json
import re
import zipfile

import openpyxl
from limits.resource_limited_cli import MEBIBYTE, make_gzip_payload, run_and_get_error_lines, run_with_resource_limits

DOUBLING_TEMPLATE = "{% set a = 'x' * 1000 %}" + "{% set a = a ~ a %}" * 40 + "{{ a }}"
NESTING_TEMPLATE = "{% set a = ['x' * 1000] %}" + "{% set a = [a, a] %}" * 40 + "{{ a }}"
ERRORS_BY_TEMPLATE = {
    "{% for a in range(99999) %}" + "x" * 1000 + "{% endfor %}": "16 MiB",
    "{% set a %}{% for a in range(99999) %}" + "x" * 50_000 + "{% endfor %}{% endset %}.": "256 MiB",
    "{{ range(99999) | map('center', 9999999) | list }}": "256 MiB",
    DOUBLING_TEMPLATE: "16 MiB",
    DOUBLING_TEMPLATE.replace("~", "+"): "16 MiB",
    NESTING_TEMPLATE: "16 MiB",
    "{{ (1,) * 9999999999 }}": "16 MiB",
    "{{ ['x' * 999999] * 999999 }}": "16 MiB",
    "{{ 'x' | center(9999999999) }}": "16 MiB",
    "{{ 'x'.zfill(9999999999) }}": "16 MiB",
    "{{ '%9999999999s' % 'x' }}": "16 MiB",
    "{{ '%*s' | format(9999999999, 'x') }}": "16 MiB",
    "{{ '{:>9999999999}'.format('x') }}": "16 MiB",
    "{{ ('x' * 999999) | replace('x', 'y' * 999999) }}": "16 MiB",
    "{{ range(99999) | join('y' * 999999) }}": "16 MiB",
    "{{ ('y' * 999999).join('x' * 99999) }}": "16 MiB",
    "{{ ('x\\n' * 99999) | indent(999999) }}": "16 MiB",
    "{{ ((9 ** 999) ** 999) ** 999 }}": "4,000 digits",
    "{% for a in [1] %}" * 30 + "{% endfor %}" * 30: "nested too deeply",
    "{{ " + "(" * 500 + "1" + ")" * 500 + " }}": "nested too deeply",
    "{{ " + "1" * 5000 + " }}": "not valid Jinja",
    "{{ 1 }}" * 10_001: "10,000 tags",
}
LOWERED_LIMITS = [
    ("parsing.yaml_loader", "MAX_VALUES", 20_000),
    ("parsing.tables", "MAX_JSON_CONTAINERS", 20_000),
    ("parsing.xlsx", "MAX_ROWS", 1000),
    ("parsing.template_sandbox", "MAX_SECONDS", 0.1),
]
HUGE_PATTERN = "((a{1000}){1000}){1000}"
CHECKS_AND_ERRORS = [
    *(({"contains": template}, expected_text) for template, expected_text in ERRORS_BY_TEMPLATE.items()),
    ({"regex": HUGE_PATTERN}, "100,000 characters"),
    ({"json_schema": {"properties": {"a": {"pattern": HUGE_PATTERN}}}}, "100,000 characters"),
    ({"json_schema": {"pattern": "a{99999999999}"}}, "100,000 characters"),
    ({"json_schema": {"items": {"properties": {"a": {"maxLenght": 3}}}}}, "Did you mean 'maxLength'"),
]


def build_workbook(modify_archive):
    workbook, original_buffer, modified_buffer = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    workbook.active.append(["q"])
    workbook.active.append(["One"])
    workbook.save(original_buffer)
    with zipfile.ZipFile(original_buffer) as source_archive, zipfile.ZipFile(modified_buffer, "w") as target_archive:
        for name in source_archive.namelist():
            target_archive.writestr(name, source_archive.read(name))
        target_archive.writestr("filler", b"")
        modify_archive(source_archive, target_archive)
    return modified_buffer.getvalue()


def build_workbook_with_replacement(pattern, replacement):
    sheet = "xl/worksheets/sheet1.xml"

    def modify_archive(source_archive, target_archive):
        target_archive.filelist.remove(target_archive.NameToInfo.pop(sheet))
        target_archive.writestr(sheet, re.sub(pattern, replacement, source_archive.read(sheet).decode()))

    return build_workbook(modify_archive)


def test_file_that_exceeds_limit_is_rejected(project, provider):
    alias_chain = "".join(f"k{n + 1}: &k{n + 1} {'[' * 60}*k{n}{']' * 60}\n" for n in range(30))
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    datasets = {
        "large.yaml.gz": (make_gzip_payload(b"x", 2000), "the file exceeds the limit of 128 MiB"),
        "line.csv.gz": (make_gzip_payload(b"x", 2000), "the line exceeds the limit of 16 MiB"),
        "chain.yaml": ("k0: &k0 x\n" + alias_chain, "100 levels deep"),
        "comment.yaml": (
            "- {q: '1 #1'}\n- q: 1 #2\n- q: one # 3\n- q: café order #17\n",
            "4: YAML treats the text after '#' as a comment",
        ),
        "fenced.yaml": ("```yaml\n- q: 1\n```\n", "code fence"),
        "pasted.yaml": ("- q: 1\n  a:\xa02\n  b: 3\n", "2: not valid YAML, and this line has a no-break space"),
        "aliases.yaml": (f"[&a {'x' * MEBIBYTE}{', *a' * 5000}]", "aliases expand"),
        "values.yaml.gz": (make_gzip_payload(b"~,", 1, b"["), "20,000 values"),
        "objects.json.gz": (make_gzip_payload(b"{},", 1, b"["), "20,000 lists and objects"),
        "open-quote.jsonl": ("[" + "[]," * 200 + '"' + '\\"' * 200_000, "not valid JSON"),
        "unpacks.xlsx": (
            build_workbook(
                lambda source_archive, target_archive: setattr(target_archive.getinfo("filler"), "file_size", 2**30)
            ),
            "512 MiB",
        ),
        "far-row.xlsx": (build_workbook_with_replacement('r="(A?)2"', r'r="\g<1>99999999999"'), "1,000 rows"),
        "entities.xlsx": (
            build_workbook_with_replacement(
                "(<worksheet.*)<sheetData>", rf'<!DOCTYPE a [<!ENTITY e0 "{"x" * 999}">{entities}]>\1<sheetData>&e10;'
            ),
            "not a valid workbook",
        ),
        "slow-rows.csv": ("q\n" + "99999\n" * 1000, "more than 0.1 s"),
    }
    for name, (content, _) in datasets.items():
        project.write(f"evals/{name}", content)
    slow_template = "{% for a in range(q | int) %}{% for b in range(q | int) if false %}{% endfor %}{% endfor %}."
    project.write_suite(*({"id": name, "dataset": name, "prompt": slow_template} for name in datasets))
    project.write("evals/task/task.toml", "a = " + "[" * 3000)
    project.write("evals/task/instruction.md", "Hello.")
    project.write_suite({"task": "task", "prompt": None, "expect": None}, name="tasks")
    lines = run_and_get_error_lines(project, provider, "run", "--lane", "live", lowered_limits=LOWERED_LIMITS)
    for name, (_, expected_text) in {**datasets, "task/task.toml": (None, "too deep")}.items():
        assert [expected_text in line for line in lines if line.startswith(f"evals/{name}:")] == [True], (name, lines)


def test_misnamed_settings_file_is_rejected(project, provider):
    project.write_suite()
    misnamed_files = ["lanes/Live.yaml", "lanes/live.yml", "reporting/alerts.yaml.txt", "reporting/report.json"]
    for name in ("lanes/live.yaml", "lanes/live.yaml.bak", *misnamed_files):
        project.write(name, "{}")
    lines = run_and_get_error_lines(project, provider, "run", "--lane", "live")
    assert sorted(line.partition(": this file would be ignored")[0] for line in lines) == misnamed_files


def test_reading_stops_at_invalid_row_limit(project, provider):
    project.write("evals/rows.jsonl.gz", make_gzip_payload(b"x\n", 2000))
    project.write_suite({"dataset": "rows.jsonl.gz"})
    assert run_and_get_error_lines(project, provider, "run")[0].startswith(
        "evals/rows.jsonl.gz:10000: reading stopped here"
    )


def test_template_pattern_or_schema_that_exceeds_limit_is_rejected(project, provider):
    project.write_suite(
        {"expect": [check for check, _ in CHECKS_AND_ERRORS]}, candidates=[{"recording": {"ignore": [HUGE_PATTERN]}}]
    )
    lines = sorted(
        run_and_get_error_lines(project, provider, "run", "--lane", "live"), key=lambda line: int(line.split(":")[1])
    )
    expected = ["100,000 characters", *(expected_text for _, expected_text in CHECKS_AND_ERRORS)]
    assert [
        (expected_text, line) for expected_text, line in zip(expected, lines, strict=True) if expected_text not in line
    ] == []


def test_templates_and_schemas_of_realistic_size_are_accepted(project):
    renderings = {
        "{% for a, b in {'k': 1, 'l': 2}.items() %}{{ a }}{{ loop.length }}{{ b }}{% endfor %}": "k21l22",
        "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(2) }}": "210",
        "{{ ['a', 'b'] | map('upper') | join(', ') | replace('A', 'c') | center(6) }}|": " c, B |",
        "{{ '%05.1f%%' % 2.5 }} {{ '{:>3}'.format(7) }} {{ '%d' | format(20260101) }}": "002.5%   7 20260101",
        "{{ '-'.join(['a', 'b'] + ['c']) ~ 2 ** 10 % 1000 }}": "a-b-c24",
        "{{ (('word ' * 100000) | upper | trim).split() | length }}": "100000",
    }
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Order \N{PACKAGE}",
        "properties": {"title": {"type": "array", "uniqueItems": True, "description": "Lines.", "nullable": True}},
        "patternProperties": {"^x-": {"type": "integer"}},
        "additionalProperties": False,
    }
    answers = {
        '{"title": [1, true, [1], {"a": 1}, {"a": 2}], "x-a": 1}': "pass",
        '{"title": [{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]}': "fail",
        '{"x-a": "one"}': "fail",
        '{"y-a": 1}': "fail",
    }
    scenarios = [{"script": [{"say": text}], "expect": [{"equals": source}]} for source, text in renderings.items()]
    project.write("evals/order.json", json.dumps(schema))
    scenarios += [{"script": [{"say": answer}], "expect": [{"json_schema": "order.json"}]} for answer in answers]
    project.write_suite(*({"id": f"s{number}", **scenario} for number, scenario in enumerate(scenarios)))
    assert run_with_resource_limits(project, "run").outcomes == ["pass"] * len(renderings) + list(answers.values())
