import os
import signal
import sys
from pathlib import Path

import pytest
from support.watching import Watch

from evallanes.watch.snapshot import ProjectSnapshot

AGENT = """
    import os, pathlib, time
    os.environ["MODE"] = "MODE_VALUE"
    import library

    def run(prompt):
        with open("history.json", "a") as history:
            history.write(f"{time.time()}\\n")
        greeting = pathlib.Path(os.environ["HOME"]).parent.joinpath("project", "TXT.OLLEH"[::-1].lower()).read_text()
        return f"{greeting} WORD {library.MODE} {library.call_model(prompt)}"
"""
LIBRARY = """
    import json, os, urllib.request
    MODE, URL, KEY = os.environ["MODE"], os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
    with open(os.environ["HOME"] + "/imports", "a") as log:
        log.write("x")

    def call_model(prompt):
        body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": prompt}]}).encode()
        request = urllib.request.Request(URL + "/chat/completions", body, {"authorization": "Bearer " + KEY})
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""


def write_rows(project, *replies):
    project.write("evals/rows.csv", "id,reply\n" + "".join(f"r{n},{reply}\n" for n, reply in enumerate(replies)))


def list_process_ids(directory):
    paths = Path("/proc").glob("[0-9]*/cwd")
    return [path.parent.name for path in paths if os.path.realpath(path, strict=False) == str(directory)]


def test_edit_reruns_only_its_trials_and_an_earlier_failure_stands(project):
    rows = {"dataset": "rows.csv", "script": [{"say": "{{ reply }}"}]}
    write_rows(project, "ok", "no")
    project.write_suite(rows, {"id": "other", "script": [{"say": "ok"}]})
    watch = Watch(project.start("run", "--watch"))
    assert "FAIL 1 failed, 2 passed. Failing: suite::case/r1[model]." in watch.read_cycle()

    project.write_suite(rows, {"id": "other", "script": [{"say": "ok again"}]})
    output = watch.read_cycle()
    assert "Changed: evals/suite.yaml\nRerunning 1 of 3 trials: suite::other[model]\nFAIL 1 failed, 2 passed." in output

    project.write("evals/new.yaml", "scenarios: [")
    assert "ERROR" in watch.read_cycle()
    project.write_suite({"script": [{"say": "ok"}]}, name="new")
    assert "Rerunning 1 of 4 trials: new::case[model]\n" in watch.read_cycle()

    project.write("evals/.rows.csv.tmp", "id,reply\nr1,ok\nr0,ok\n").replace(project.root / "evals/rows.csv")
    assert "Rerunning 1 of 4 trials: suite::case/r1[model]\nPASS 4 passed." in watch.read_cycle()

    watch.process.send_signal(signal.SIGINT)
    result = project.wait_for_exit(watch.process)
    assert result.exit_code == 130
    assert "evals/new.yaml:" in result.stderr
    assert result.summary["bundle"]["the selection"].startswith("subset")


@pytest.mark.skipif(sys.platform != "linux", reason="libraries stay imported only on Linux")
def test_libraries_stay_imported_and_project_code_is_never_stale(project):
    def write_agent(word, mode):
        path = project.write("agent.py", AGENT.replace("WORD", word).replace("MODE_VALUE", mode))
        os.utime(path, (1e9, 1e9))  # Bytecode has only the size and the second of its source.

    home = Path(project.env["HOME"])
    project.write("../home/site-packages/library.py", LIBRARY)
    project.write("hello.txt", "hello")
    write_agent("one", "a")
    project.write_suite(
        {"script": [{"say": "ok"}], "expect": [{"contains": "hello one a ok"}]},
        candidates=[{"id": "own", "agent": "python", "function": "agent:run", "env": ["PYTHONPATH"]}, {}],
    )
    watch = Watch(project.start("run", "--watch", "--candidate=own", env={"PYTHONPATH": str(home / "site-packages")}))
    assert "PASS 1 passed." in watch.read_cycle()
    import_count = len((home / "imports").read_text())

    write_agent("two", "a")
    assert "hello two a ok" in watch.read_cycle()
    project.write("hello.txt", "howdy")
    assert "Changed: hello.txt\n" in (output := watch.read_cycle())
    assert "howdy two a ok" in output
    project.write("notes.md", "Unrelated.")
    assert "No trial is affected.\nFAIL" in watch.read_cycle()
    assert len((home / "imports").read_text()) == import_count

    write_agent("two", "b")
    assert "howdy two b ok" in watch.read_cycle()
    assert len((project.root / "history.json").read_text().splitlines()) == 4

    watch.process.send_signal(signal.SIGINT)
    assert project.wait_for_exit(watch.process).exit_code == 130
    assert not list_process_ids(project.root)


def test_one_cap_covers_a_live_watch_and_an_edit_during_a_run_is_not_lost(project, provider):
    def edit_during_call(call):
        if len(provider.calls) == 1:
            project.write_suite({"prompt": "Second."})
        return "ok"

    provider.reply = edit_during_call
    project.write_suite({"prompt": "First."})
    project.write("lanes/live.yaml", {"max_cost_usd": 1})
    watch = Watch(project.start("run", "--watch", "--record"))
    output = watch.read_cycle()
    assert "one cap of $1.00 covers them all" in output
    assert "Changed: evals/suite.yaml\nRerunning 1 of 1 trial" in output  # The recording is no edit.
    project.write("lanes/live.yaml", {"max_cost_usd": 0.000001})
    assert "is spent, so nothing runs" in (output := watch.read_cycle())
    assert "INCOMPLETE 1 not run." in output
    assert len(provider.calls) == 2
    watch.process.terminate()
    summary = project.wait_for_exit(watch.process).summary
    assert summary["cap_usd"] == pytest.approx(1 - summary["charged_usd"], abs=1e-9)
    assert summary["cap_usd"] < 1


def test_edit_of_a_python_scenario_reruns_only_that_scenario(project):
    def write_tests(expected, limit=1):
        project.write(
            "evals/test_chat.py",
            f"""
            import pytest
            pytestmark = pytest.mark.eval_scenario(script=[{{"say": "ok"}}])

            @pytest.fixture(autouse=True)
            def test_settings(monkeypatch):
                monkeypatch.setitem(globals(), "LIMIT", {limit})

            def test_first(eval_agent):
                assert eval_agent.say("Hello.") and LIMIT

            def test_second(eval_agent):
                eval_agent.say("Hello.")
                assert {expected}
            """,
        )

    project.write("evals/candidates.yaml", [{"id": "model", "model": "openai/gpt-test"}])
    write_tests(0)
    watch = Watch(project.start("run", "--watch"))
    assert "FAIL 1 failed, 1 passed." in watch.read_cycle()
    write_tests(1)
    assert "Rerunning 1 of 2 trials: test_chat::test_second[model]\nPASS 2 passed." in watch.read_cycle()
    write_tests(1, limit=0)
    assert "FAIL 1 failed, 1 passed. Failing: test_chat::test_first[model]." in watch.read_cycle()


def test_file_that_a_live_run_rewrites_is_not_paid_for(project):
    script = "echo x >> 'state.json'; echo ok"
    state = project.write("state.json", "")
    project.write("agent.py", f"import os\n\ndef run(prompt):\n    return os.popen({script!r}).read()\n")
    scenario = {"expect": [{"model_calls": {"exactly": 0}}]}
    project.write_suite(scenario, candidates=[{"agent": "python", "function": "agent:run"}])
    watch = Watch(project.start("run", "--watch", "--lane=live"))
    assert "nothing is spent on it. Save again to rerun.\nINCOMPLETE" in watch.read_cycle()
    assert state.read_text() == "x\n"
    state.touch()
    assert "state.json changes in every run, so it now counts as the run's output.\nPASS" in watch.read_cycle()
    assert state.read_text() == "x\nx\n"


def test_watch_is_rejected_where_it_cannot_work(project):
    project.write_suite({"script": [{"say": "ok"}]})
    result = project.run("--watch", "--json", env={"CI": "1"})
    assert result.exit_code == 2
    assert "CI is set" in result.stderr
    assert "cannot be combined with --json" in result.stderr
    assert "Use `evallanes run --watch`" in project.run_pytest("--eval-watch").stderr


def test_snapshot_reports_only_changed_content_and_installed_packages(project):
    packages = project.write(".venv/pyvenv.cfg", "").parent / "lib/python3.15/site-packages"
    packages.mkdir(parents=True)
    edited, saved, deleted = (project.write(name, "text") for name in ("src/a.py", "b.md", ".env"))
    snapshot = ProjectSnapshot(project.root)
    for name in ("src/a.py", "b.md~", ".b.md.swp", "4913", "app.log", "app.db-wal", ".cache/a.json", "new/c.txt"):
        project.write(name, "other")
    saved.write_text("text")
    deleted.unlink()
    assert snapshot.collect_changes() == {edited: False, deleted: False, project.root / "new/c.txt": True}
    assert not snapshot.has_package_changes()
    (packages / "library-1.0.dist-info").mkdir()
    assert snapshot.has_package_changes()
