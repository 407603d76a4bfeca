"""The twelve workflows on the real programs."""

import pytest
from support.project import REPOSITORY

# A `fail` is caused by the program, as docs/guides/workflows.md explains. `race`: the outcome depends on whether
# the program has saved its last call when it is killed.
EXPECTED_OUTCOMES = """
                          codex  opencode  claude-acp
final-response            pass   pass      pass
rich-activity             pass   pass      pass
verification-policy       pass   pass      pass
governed-interaction      pass   pass      pass
steering-causality        skip   skip      fail
planning-lifecycle        pass   pass      pass
review-lifecycle          pass   pass      pass
delegation-return         pass   pass      pass
completion-robustness     pass   pass      pass
restart-recovery          pass   race      race
cancellation-permissions  skip   skip      pass
trace-lineage             pass   pass      pass
"""


@pytest.mark.parametrize(
    "candidate", ["codex", *(pytest.param(name, marks=pytest.mark.slow) for name in ("opencode", "claude-acp"))]
)
@pytest.mark.slow
def test_real_programs_match_expected_outcome_grid(agents, candidate):
    agents.write("evals/workflows.yaml", (REPOSITORY / "evals/programs/workflows.yaml").read_text())
    result = agents.wait_for_exit(agents.start("run", "--candidate", candidate, "--concurrency", 3), timeout=1200)
    programs, *rows = map(str.split, EXPECTED_OUTCOMES.strip().splitlines())
    expected = {(name, program): cell for name, *cells in rows for program, cell in zip(programs, cells, strict=True)}
    expected = {cell: outcome for cell, outcome in expected.items() if cell[1] == candidate}
    actual = {(trial["scenario"], trial["candidate"]): trial["outcome"] for trial in result.trials}
    actual |= {cell: "race" for cell in actual if expected[cell] == "race" and actual[cell] in ("pass", "fail")}
    assert actual == expected, result.output
    for trial in result.trials:
        if trial["outcome"] == "skip":
            assert trial["cause"] == "step_unsupported"
        elif trial["outcome"] == "fail":
            assert [check["name"] for check in trial["checks"] if not check["passed"]] == ["at_most_once"]
