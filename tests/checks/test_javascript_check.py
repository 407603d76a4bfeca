import pytest
from support.node import add_node

CHECKS = """
import assert from "node:assert";
export const byName = (row: { n: string }, /* the text, (trimmed) */ answer: string, limit = [1, 2]) =>
  row.n === "1" && answer.length > limit.length;
export async function destructured({ output, messages }: Record<string, any>) {
  console.log("noise");
  return output.total === 3 && messages.length === 2;
}
export default (trial) => ({ score: trial.output.total / 10, reason: "PRIVATE" });
export const asserts = (output) => assert.equal(output.total, 4);
export const unknown = (text) => true;
"""


@pytest.fixture(autouse=True)
def _node(project):
    add_node(project)
    project.write("evals/checks.ts", CHECKS)


def write_checks(project, checks):
    scenario = {**project.write_dataset(1), "script": [{"say": '{"total": 3}'}]}
    project.write_suite(*({**scenario, "id": f"c{index}", "expect": [check]} for index, check in enumerate(checks)))


def test_results_of_expressions_and_functions(project):
    cases = [
        ("output.total === 3 && prompt === 'case {{ n }}'", "pass"),
        ("const total = await output.total; return total > 2;", "pass"),
        ("answer.length > 200", "fail"),
        ({"expression": "output.total / 4", "threshold": 0.7}, "pass"),
        ({"function": "checks.ts:byName"}, "pass"),
        ({"function": "checks.ts:destructured"}, "pass"),
        ({"function": "checks.ts", "threshold": 0.5}, "fail"),
        ({"function": "checks.ts:asserts"}, "fail"),
        ("output.absent", "infra"),
        ("output.absent.length < 200", "infra"),
        ("'false'", "infra"),
        ("({pass: output.absent, score: 1})", "infra"),
        ({"expression": "NaN", "threshold": 0}, "infra"),
        ("process.exit(0)", "infra"),
        ({"expression": "for (;;); return true", "timeout": 0.2}, "infra"),
    ]
    write_checks(project, [{"javascript": check} for check, _ in cases] + [{"not": {"javascript": "null.field"}}])
    result = project.run("--concurrency", 1)
    assert result.outcomes == [outcome for _, outcome in cases] + ["infra"], result.output
    assert "PRIVATE" not in project.read_report_text()


def test_invalid_checks_are_reported_before_any_trial(project):
    checks = ["answer.length <", {"function": "checks.ts:unknown"}, {"function": "absent.mjs:run"}, {"timeout": 1}]
    write_checks(project, [{"javascript": check} for check in checks])
    result = project.run()
    assert result.exit_code == 2
    for text in ("syntax error", "unknown parameter 'text'", "Cannot find module", "either 'expression' or 'function'"):
        assert text in result.stderr


def test_resume_is_rejected_after_an_edit_to_a_module_that_a_check_imports(project, provider):
    project.write("evals/rule.mjs", "export const limit = 200;")
    project.write(
        "evals/short.mjs", 'import { limit } from "./rule.mjs"; export default (answer) => answer.length < limit;'
    )
    project.write_suite({"expect": [{"javascript": {"function": "short.mjs"}}]})
    assert project.run_live("--max-cost", "0.0000001").summary["status"] == "capped"
    project.write("evals/rule.mjs", "export const limit = 1;")
    result = project.run_live("--resume", "--max-cost", 1)
    assert (result.exit_code, "rule.mjs" in result.stderr) == (2, True), result.output
