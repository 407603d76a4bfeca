"""The transcript viewer on a real run of 10,000 trials: writing it, opening it and searching it."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from bench.harness import print_table_header, print_table_row, serve_mock_provider, time_command

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.browser import launch_chromium

ROWS, CANDIDATES = 5000, 2
TRIALS = ROWS * CANDIDATES
SYSTEM_PROMPT = "You are the support agent of a shop. Answer from the help articles, and be brief. " * 25
PAINT_SCRIPT = """selector => new Promise(resolve => {
    const poll = () => document.querySelector(selector)
        ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now()))) : setTimeout(poll, 2);
    poll();
})"""


def write_project(directory: Path) -> None:
    (directory / "evals").mkdir()
    lines = (f"{number},{'said' if number % 10 else 'absent'}\n" for number in range(1, ROWS + 1))
    (directory / "evals/rows.csv").write_text("number,word\n" + "".join(lines))
    candidate = {"model": "openai/x", "price": {"input": 0.25, "output": 2}, "system": SYSTEM_PROMPT}
    scenario = {"id": "orders", "dataset": "rows.csv", "prompt": "Where is order-{{ number }}?"}
    suite = {
        "candidates": [candidate | {"id": f"model-{index}"} for index in range(CANDIDATES)],
        "scenarios": [scenario | {"expect": [{"contains": "{{ word }}"}]}],
    }
    (directory / "evals/suite.yaml").write_text(json.dumps(suite))


def measure_page(page_path: Path) -> tuple[float, float]:
    """Return the median seconds until a new tab draws a transcript, and until it draws the result of a search."""

    def measure_url(url: str, selector: str) -> float:
        with browser.new_page() as page:
            page.goto(url, wait_until="commit")
            return float(page.evaluate(PAINT_SCRIPT, selector)) / 1000

    with launch_chromium() as browser:
        url = page_path.as_uri()
        return (
            statistics.median(measure_url(url, ".conversation") for _ in range(3)),
            statistics.median(measure_url(f"{url}#q=order-{ROWS - 1}", ".conversation mark") for _ in range(3)),
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as name, serve_mock_provider() as env:
        directory = Path(name)
        write_project(directory)
        time_command(["evallanes", "run", "--lane", "live", "--concurrency", "64"], directory, env)
        write_seconds, mebibytes = time_command(["evallanes", "show", "--web"], directory, env, runs=3)
        viewer = directory / ".evallanes/transcripts"
        megabytes = sum(path.stat().st_size for path in viewer.iterdir()) / 1e6
        open_seconds, search_seconds = measure_page(viewer / "index.html")
    rows = [
        (f"open {TRIALS:,} transcripts ({megabytes:.0f} MB) in Chromium", open_seconds, 1),
        ("open them and search all their text", search_seconds, 3),
        (f"write them with `show --web` ({mebibytes:.0f} MiB)", write_seconds, 2),
    ]
    print_table_header()
    for label, seconds, target in rows:
        print_table_row(label, f"{seconds:.2f} s", f"under {target} s", seconds < target)
    sys.exit(any(seconds >= target for _, seconds, target in rows))


if __name__ == "__main__":
    main()
