"""The workspace: how soon a finished trial shows in a browser, and its lists with 10,000 stored runs."""

import asyncio
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.browser import launch_chromium
from support.web import Server, open_shared_project

STORED, TRIALS, REQUESTS = 10_000, 100, 30
TIMED_TRIALS = 15
LISTS = ("/api/runs", f"/api/runs?before={STORED // 2}&series=live", "/api/evaluations", "/", "/evaluations")
RECORD_HEADING_CHANGES = """() => {
    window.shown = [];
    const note = () => shown.push([parseInt(document.querySelector("h1").textContent) || 0, Date.now() / 1000]);
    new MutationObserver(note).observe(document.body, {subtree: true, childList: true});
}"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name, open_shared_project(Path(name)) as (project, provider):
        project.write("lanes/live.yaml", {"concurrency": 1})
        project.write_suite(project.write_dataset(TRIALS))
        started = time.perf_counter()
        server = Server(project)
        server.api.get("/api/runs")
        start_up = time.perf_counter() - started
        delays = _measure_display_delays(server, provider)
        _duplicate_evaluation(project.root / ".evallanes/workspace.sqlite")
        assert server.api.get("/api/runs").json()["total"] == STORED
        lists = {path: [_time_request(server, path) for _ in range(REQUESTS)] for path in LISTS}
        server.stop()
    print("| measure | median | slowest | target |\n|---|---|---|---|")
    print(f"| `serve`, to its first answer | {start_up:.1f} s | | |")
    measurements = f"{statistics.median(delays):.2f} s | {max(delays):.2f} s"
    print(f"| from a model's reply to its trial in the browser | {measurements} | under 2 s |")
    for path, times in lists.items():
        measurements = f"{1000 * statistics.median(times):.0f} ms | {1000 * max(times):.0f} ms"
        print(f"| `{path}`, with {STORED:,} runs and evaluations | {measurements} | under 100 ms |")


def _measure_display_delays(server: Server, provider) -> list[float]:
    """Return the display delays of the last trials, when the event list is longest."""
    replied: list[float] = []

    async def reply(_: object) -> str:
        await asyncio.sleep(0.83 if len(replied) >= TRIALS - TIMED_TRIALS else 0.02)
        replied.append(time.time())
        return "ok"

    provider.reply = reply
    selection = {
        "kind": "run",
        "worker": server.wait_for_ready_worker()["id"],
        "suites": ["suite"],
        "candidates": ["model"],
    }
    selection["digest"] = server.api.post("/api/previews", json=selection).json()["digest"]
    with launch_chromium() as browser:
        page = browser.new_page()
        page.goto(f"{server.address}/sign-in?token={server.token}")
        server.api.put("/api/evaluations/timed", json=selection)
        page.goto(f"{server.address}/evaluations/timed")
        page.evaluate(RECORD_HEADING_CHANGES)
        page.get_by_role("link", name="Open the report").wait_for(timeout=120_000)
        shown = page.evaluate("shown")
    delays = [
        next(shown_at for count, shown_at in shown if count >= trial_number) - replied_at
        for trial_number, replied_at in enumerate(replied, 1)
    ]
    return delays[-TIMED_TRIALS:]


def _duplicate_evaluation(path: Path) -> None:
    """Duplicate the stored evaluation, its child and its run until there are `STORED` of each."""
    renamed = {"number": "n", "run_number": "n", "digest": "n", "id": "'e' || n", "evaluation_id": "'e' || n"}
    numbers = f"WITH RECURSIVE more(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM more WHERE n < {STORED})"
    with closing(sqlite3.connect(path, timeout=30)) as database, database:
        database.execute("BEGIN IMMEDIATE")
        for table in ("runs", "evaluations", "children"):
            columns = (renamed.get(row[1], row[1]) for row in database.execute(f"PRAGMA table_info({table})"))
            database.execute(f"{numbers} INSERT INTO {table} SELECT {', '.join(columns)} FROM {table}, more")


def _time_request(server: Server, path: str) -> float:
    started = time.perf_counter()
    assert server.api.get(path).status_code == 200
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
