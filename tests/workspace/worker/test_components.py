"""Migrations, cap sharing and approvals."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evallanes.common.errors import InputError
from evallanes.common.money import to_pico
from evallanes.config.project import Project


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_migrations_match_table_metadata(kind, tmp_path, request):
    from alembic.autogenerate import compare_metadata
    from alembic.migration import MigrationContext
    from sqlalchemy import text

    from evallanes.workspace.database import create_database_engine, migrate_database
    from evallanes.workspace.tables import metadata

    is_sqlite = kind == "sqlite"
    url = (
        f"sqlite:///{tmp_path}/a.sqlite" if is_sqlite else request.getfixturevalue("postgres").create_database("empty")
    )
    engine = create_database_engine(url)
    migrate_database(engine)
    migrate_database(engine)  # Migration is idempotent.
    with engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        connection.execute(text("UPDATE alembic_version SET version_num = 'unknown_revision'"))
    with pytest.raises(InputError, match="newer evallanes"):
        migrate_database(engine)
    engine.dispose()


WORST_CASE_COSTS = st.none() | st.floats(0, 100).map(lambda usd: round(usd, 9))


@given(st.floats(1e-9, 1e6), st.lists(st.tuples(WORST_CASE_COSTS, st.floats(0, 1)), min_size=1, max_size=8))
def test_sum_of_child_shares_never_exceeds_cap(cap, children):
    from evallanes.workspace.worker.cap_sharing import compute_cap_share

    spent_amounts = []
    for index, (_, spent_fraction) in enumerate(children):
        share = compute_cap_share(cap, spent_amounts, [worst_case_usd for worst_case_usd, _ in children[index + 1 :]])
        assert sum(map(to_pico, [*spent_amounts, share])) <= to_pico(cap)
        assert share > 0 or cap < 1e-4
        spent_amounts.append(share * spent_fraction)


def test_unneeded_cap_share_goes_to_more_expensive_candidate():
    from evallanes.workspace.worker.cap_sharing import compute_cap_share

    assert compute_cap_share(10, [], [1]) == pytest.approx(9, abs=1e-5)
    assert compute_cap_share(10, [], [9]) == 5
    assert compute_cap_share(10, [1], []) == 9


def test_invalid_approve_reports_all_errors_and_keeps_previous_approval(project):
    project.write_suite(candidates=[{"id": "priced"}, {"id": "unpriced", "price": None}, {"id": "other"}])
    result = project.run_cli("worker", "approve", "--candidate", "priced,unpriced")
    rows = {line.split()[1]: line for line in result.stdout.splitlines() if line.startswith("candidate")}
    assert list(rows) == ["priced", "unpriced"]
    assert ["not ready" in line for line in rows.values()] == [False, True]
    approval = project.root / ".evallanes" / "worker" / "approval.json"
    original_approval = approval.read_text()
    flags = ["--max-cost", "nan", "--max-repeats", "0", "--log", "bare", "--log", "a=no.jsonl", "--candidate", "pricd"]
    result = project.run_cli("worker", "approve", *flags)
    assert result.exit_code == 2 and approval.read_text() == original_approval
    for expected_message in (
        "--max-cost: ",
        "--max-repeats: ",
        "NAME=PATH",
        "no.jsonl: no such file",
        "Did you mean 'priced'?",
    ):
        assert expected_message in result.stderr


def test_grader_files_include_every_file_that_criteria_name(project):
    from evallanes.workspace.worker.approval import Approval
    from evallanes.workspace.worker.logs import find_grader_files

    names = ["evals/a.py", "pkg/b.py", "src/lib/__init__.py", "evals/c.mjs", "evals/rubric.md", "evals/schema.json"]
    for name in (*names, "evals/unused.py"):
        project.write(name, "")
    checks = [
        {"python": "a.py:grade"},
        {"not": {"python": {"function": "pkg.b:grade", "threshold": "{{ minimum }}"}}},
        {"python": "lib:grade"},
        {"javascript": {"function": "c.mjs:grade"}},
        {"judge": {"rubric_file": "rubric.md"}},
        {"json_schema": "schema.json"},
        {"contains": "unused.py"},
    ]
    project.write("evals/criteria.yaml", {"expect": checks})
    actual_paths = find_grader_files(Project(project.root), Approval.model_validate({}))
    assert actual_paths == {project.root / name for name in names}


def test_log_approval_pins_suites_unless_worker_follows_edits(project):
    from evallanes.workspace.worker.approval import Approval
    from evallanes.workspace.worker.approve_command import write_approval

    def approve_log(*, follows_edits=False):
        write_approval(root, [], flags, follows_edits=follows_edits)
        return [Approval.read(root, is_local=is_local).follows_suite_edits for is_local in (False, True)]

    project.write_suite()
    root = Project(project.root)
    flags = dict.fromkeys(("criteria", "judge", "max-repeats", "max-cost")) | {"candidate": []}
    flags["log"] = [f"calls={project.write('calls.jsonl', '')}"]
    assert approve_log() == approve_log() == [False, True]
    write_approval(root, [], flags | {"log": []}, follows_edits=False)
    assert approve_log() == [False, False]
    assert approve_log(follows_edits=True) == approve_log() == [True, True]
    assert not Approval.read(root, is_local=True).is_approved({"log calls": "edited"})


def test_worker_without_workspace_extra_prints_install_command(project):
    program = "import sys; sys.modules['sqlalchemy'] = None; from evallanes.cli.main import main; main()"
    command = [sys.executable, "-c", program, "worker"]
    result = subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True)
    assert result.returncode == 2 and "pip install '.[workspace]'" in result.stderr
