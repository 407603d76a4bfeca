"""`evallanes prune` on transcripts and results."""

import json

from support.project import wait_until
from support.provider import HANG
from support.stores import add_run, make_text, read_store_files

from evallanes.config.project import Project
from evallanes.pruning import hint
from evallanes.pruning.stores import select_old_runs
from evallanes.results.trend import SELECTION_COMPONENT
from evallanes.stats.baseline import SUBSET_PREFIX
from evallanes.store.database import Store


def test_prune_beside_a_run_deletes_old_transcripts_and_keeps_results(project, provider):
    state, prompt = project.root / ".evallanes", make_text("prompt", 30_000)
    project.write_suite({"prompt": prompt})
    answers = [f"ok {make_text(number, 200_000)}" for number in range(2)]
    for provider.reply in answers:
        project.run_live()
    assert read_store_files(state).count(prompt[-40:].encode()) == 1
    project.run_cli("show", "1", "--web")
    provider.reply = HANG
    running = project.start("run", "--lane", "live")
    wait_until(lambda: len(provider.calls) == 3)

    assert "Would delete 1 transcript viewer and the transcripts of 1 run." in (
        project.run_cli("prune", "--dry-run", "--keep", "2").stdout
    )
    size_bytes = (state / "store.sqlite").stat().st_size
    assert answers[0][3:40].encode() in read_store_files(state)
    assert ".evallanes/store.sqlite: the transcripts of run #1 (" in project.run_cli("prune", "--keep", "2").stdout
    assert (state / "store.sqlite").stat().st_size < size_bytes - 190_000
    assert not any(answers[0][3:40].encode() in path.read_bytes() for path in state.rglob("*") if path.is_file())
    running.terminate()
    assert project.wait_for_exit(running).summary["status"] == "interrupted"

    shown = project.run_cli("show", "1", "case").stdout
    assert ("PASS" in shown, "deleted by `evallanes prune`" in shown, "CI is set" in shown) == (True, True, False)
    assert "deleted by evallanes prune" in project.run_cli("show", "1", "--web").stdout
    assert any('"isPruned":true' in path.read_text() for path in (state / "transcripts").glob("data-*"))
    assert "deleted by `evallanes prune`" in project.run_cli("regrade", "1").stderr

    assert "the results and transcripts of run #1" in project.run_cli("prune", "--keep", "1", "--results").stdout
    assert project.run_cli("regrade", "2").outcomes == ["pass"]
    assert [run["number"] for run in json.loads(project.run_cli("runs", "--json").stdout)["runs"]] == [4, 3, 2]


def test_runs_that_later_work_needs_are_kept(tmp_path):
    subset = {"bundle": {SELECTION_COMPONENT: f"{SUBSET_PREFIX} of one case"}}
    with Store(tmp_path) as store:
        runs = {
            "old": add_run(store, lane="live"),
            "abandoned": add_run(store, lane="live", status="interrupted", age_days=31),
            "resumable": add_run(store, lane="live", status="running", age_days=29),
            "has replies": add_run(store, lane="live"),
            "claimed": add_run(store, lane="live"),
            "regraded": add_run(store, lane="live"),
            "latest full": add_run(store, lane="live"),
            "old subset": add_run(store, lane="live", **subset),
            "latest": add_run(store, lane="live", **subset),
            "old regrade": add_run(store, lane="live", regraded_from=1),
            "reusable verdicts": add_run(store, lane="live", regraded_from=6),
            "latest regrade": add_run(store, lane="live", regraded_from=6),
            "other lane": add_run(store, lane="chaos", **subset),
        }
        store.connection.execute("INSERT INTO replies VALUES (1, ?, 0, 0, '')", (runs["has replies"],))
        store.claim_run(runs["claimed"])
        assert select_old_runs(store, 1) == [runs[name] for name in ("old", "abandoned", "old subset", "old regrade")]
        retained_numbers = {*runs.values()} - {*select_old_runs(store, 0)}
        assert retained_numbers == {runs[name] for name in ("resumable", "has replies", "claimed")}
    with Store(tmp_path / "experiments") as store:
        add_run(store, lane="live", status="capped", age_days=100)
        expired_baseline = add_run(store, lane="live", age_days=2)
        add_run(store, lane="live")
        assert select_old_runs(store, 0) == [expired_baseline]


def test_hint_appears_once_prune_would_free_enough_and_is_not_recomputed(tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr(hint, "MIN_FREED_BYTES", 150_000)
    (tmp_path / "evals").mkdir()
    project, hints = Project.discover_from(tmp_path), []
    for number in range(8):
        with Store(project.state_directory) as store:
            add_run(store, [json.dumps([make_text(number, 100_000)]).encode()])
        hints.append(hint.list_prune_hints(project))
    assert hints[:6] == [[]] * 6
    assert hints[7][0].startswith("`evallanes prune` would free about ")
    monkeypatch.setattr(hint, "list_store_directories", None)
    assert hint.list_prune_hints(project) == hints[7]
    monkeypatch.setenv("CI", "1")
    assert hint.list_prune_hints(project) == []
