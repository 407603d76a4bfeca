"""The report of a real run of 100,000 trials, and what it and a store of 1,000 runs add to a one-trial run."""

import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from bench.harness import BIN, copy_latest_run, serve_mock_provider, time_command

ROWS, CANDIDATES, STORED_RUNS = 25_000, 4, 1000
TRIALS = ROWS * CANDIDATES
EVALLANES = str(BIN / "evallanes")
ONE_TRIAL = [EVALLANES, "run", "--lane", "live", "--case", "sums/1", "--candidate", "model-0"]
FULL_RUN = [EVALLANES, "run", "--lane", "live", "--concurrency", "64"]


def main() -> None:
    with tempfile.TemporaryDirectory() as name, serve_mock_provider() as env:
        env |= {"CI": "1"}
        large, many = _write_project(Path(name, "large"), ROWS), _write_project(Path(name, "many"), 1)
        shutdown_seconds = _measure_late_shutdown(large, env)
        time_command([*FULL_RUN, "--resume"], large, env)
        seconds, mebibytes = time_command([EVALLANES, "report"], large, env)
        files = [path for path in (large / ".evallanes/report").rglob("*") if path.is_file()]
        size = sum(path.stat().st_size for path in files) / 1e6
        load_seconds = _measure_page_load(large / ".evallanes/report/index.html")
        _write_project(large, 1)
        after_large, _ = time_command(ONE_TRIAL, large, env, runs=5)
        time_command(ONE_TRIAL, many, env)
        after_few, _ = time_command(ONE_TRIAL, many, env, runs=5)
        copy_latest_run(many, STORED_RUNS)
        after_many, _ = time_command(ONE_TRIAL, many, env, runs=5)
    print("| measure | figure | target |\n|---|---|---|")
    print(f"| rebuild the report of {TRIALS:,} trials, a tenth failing | {seconds:.1f} s | under 15 s |")
    print(f"| its peak memory | {mebibytes:.0f} MiB | |")
    print(f"| its files | {len(files):,} | under 2,000 |")
    print(f"| its size | {size:.0f} MB | under 100 MB |")
    print(f"| its first page, loaded and drawn in Chromium | {load_seconds:.2f} s | under 1 s |")
    print(f"| from SIGINT late in that run to its report | {shutdown_seconds:.1f} s | under 2 s |")
    print(f"| one live trial, after a few runs | {after_few:.2f} s | |")
    print(f"| the same after that large run | {after_large:.2f} s | |")
    print(f"| the same after {STORED_RUNS:,} runs | {after_many:.2f} s | |")
    sys.exit(seconds >= 15 or len(files) >= 2000 or size >= 100 or load_seconds >= 1)


def _write_project(directory: Path, rows: int) -> Path:
    (directory / "evals").mkdir(parents=True, exist_ok=True)
    lines = (f"{n},{'said' if n % 10 else 'absent'}\n" for n in range(1, rows + 1))
    (directory / "evals/rows.csv").write_text("n,word\n" + "".join(lines))
    candidate = "{{id: model-{}, model: openai/x, price: {{input: 0.25, output: 2}}}}"
    (directory / "evals/suite.yaml").write_text(
        f"candidates: [{', '.join(map(candidate.format, range(CANDIDATES)))}]\nscenarios:\n"
        "- {id: sums, dataset: rows.csv, prompt: 'Say {{ n }}.', expect: [contains: '{{ word }}']}\n"
    )
    return directory


def _measure_late_shutdown(project: Path, env: dict[str, str]) -> float:
    store = project / ".evallanes/store.sqlite"
    with subprocess.Popen(FULL_RUN, cwd=project, env=env, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None and _count_attempts(store) < 0.95 * TRIALS:
            time.sleep(0.1)
        started = time.perf_counter()
        run.send_signal(signal.SIGINT)
    if run.returncode != 128 + signal.SIGINT:
        sys.exit(f"the run exited with {run.returncode}")
    return time.perf_counter() - started


def _count_attempts(store: Path) -> int:
    try:
        with closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True)) as connection:
            return connection.execute("SELECT max(id) FROM attempts").fetchone()[0] or 0
    except sqlite3.OperationalError:  # The store does not exist yet.
        return 0


def _measure_page_load(page: Path) -> float:
    from playwright.sync_api import sync_playwright

    disabled_features = ["background-networking", "component-update", "sync", "quic"]
    flags = [*(f"--disable-{name}" for name in disabled_features), "--no-first-run"]
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-headless-shell") or sys.exit("needs Chromium")
        tab = playwright.chromium.launch(executable_path=program, args=flags).new_page()
        tab.goto(page.as_uri())
        paint_script = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
        return float(tab.evaluate(paint_script)) / 1000


if __name__ == "__main__":
    main()
