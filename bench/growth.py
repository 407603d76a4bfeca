"""What each run adds to .evallanes/, and what `evallanes prune` frees. Run `python -m bench.growth`.

EVALLANES_COMMAND names another installation's `evallanes` to measure instead.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from bench.harness import BIN, print_table_header, print_table_row, serve_mock_provider

COMMAND = os.environ.get("EVALLANES_COMMAND") or str(BIN / "evallanes")
ROW_COUNT, PROMPT_BYTES, TURN_COUNT = 50, 20_000, 100
RUN_COUNT = 4
MAX_RUN_KIBIBYTES = 128
CANDIDATE = {"id": "model", "model": "openai/test", "price": {"input": 0.01, "output": 0.01}}
CHECKS = [{"contains": "said"}]


def generate_prose(seed: object, length: int) -> str:
    generator = random.Random(str(seed))
    words = (generator.randbytes(generator.randint(1, 4)).hex() for _ in range(length // 5))
    return " ".join(words)[:length]


def write_suite(directory: Path, scenario: dict[str, object], **candidate: object) -> None:
    (directory / "evals").mkdir()
    rows = ({"n": n, "text": generate_prose(n, PROMPT_BYTES)} for n in range(ROW_COUNT))
    (directory / "evals/rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    candidates = [CANDIDATE | candidate, CANDIDATE | {"id": "new", "system": "Be brief."}]
    suite = {"candidates": candidates, "scenarios": [{"id": "case", "expect": CHECKS} | scenario]}
    (directory / "evals/suite.yaml").write_text(json.dumps(suite))


def get_bytes_by_entry(directory: Path) -> dict[str, int]:
    """Return the size of each entry of the state directory of the project in `directory`."""
    return {
        entry.name: sum(path.stat().st_size for path in (entry, *entry.rglob("*")) if path.is_file())
        for entry in (directory / ".evallanes").iterdir()
    }


def run_command(directory: Path, env: dict[str, str], *arguments: str) -> str:
    result = subprocess.run([COMMAND, *arguments], cwd=directory, env=env, capture_output=True, text=True)
    if result.returncode == 2 or "Traceback" in result.stderr:
        sys.exit(result.stdout + result.stderr)
    return result.stdout


def measure_growth(label: str, directory: Path, run_once: Callable[[], object], max_kibibytes: int) -> None:
    """Print the size after the first call of `run_once`, and the mean growth of each entry over the later ones."""
    run_once()
    first = get_bytes_by_entry(directory)
    for _ in range(1, RUN_COUNT):
        run_once()
    growth = {
        name: (size - first.get(name, 0)) / (RUN_COUNT - 1) / 1024
        for name, size in get_bytes_by_entry(directory).items()
    }
    details = ", ".join(f"{name} {size:,.0f}" for name, size in sorted(growth.items()) if size >= 1)
    total = sum(growth.values()) - growth["report"]  # The report keeps only the latest runs.
    measurement = f"{total:,.0f} KiB without the report ({details or 'none'}); first: {sum(first.values()) >> 10:,} KiB"
    print_table_row(label, measurement, f"under {max_kibibytes} KiB", total < max_kibibytes)


def benchmark_runs(root: Path, env: dict[str, str]) -> None:
    document = generate_prose("document", PROMPT_BYTES)
    steps = [{"say": generate_prose(turn, 300)} for turn in range(TURN_COUNT)]
    workloads: dict[str, tuple[dict[str, object], dict[str, object]]] = {
        "50 prompts of 20 KB": ({"dataset": "rows.jsonl", "prompt": "{{ text }}"}, {}),
        "50 trials with a system prompt of 20 KB": (
            {"dataset": "rows.jsonl", "prompt": "{{ n }}"},
            {"system": document},
        ),
        "50 prompts that embed one document": (
            {"dataset": "rows.jsonl", "prompt": f"{{{{ n }}}} {document} {{{{ n }}}}?"},
            {},
        ),
        "5 conversations of 100 turns": ({"steps": steps, "repeats": 5}, {"max_requests": TURN_COUNT}),
    }
    for index, (label, (scenario, candidate)) in enumerate(workloads.items()):
        (directory := root / str(index)).mkdir()
        write_suite(directory, scenario, **candidate)
        run_once = partial(run_command, directory, env, "run", "--lane", "live", "--candidate", "model")
        measure_growth(f"A run of {label}", directory, run_once, MAX_RUN_KIBIBYTES)


def benchmark_other_commands(directory: Path, env: dict[str, str]) -> None:
    """Measure the other commands that write to .evallanes/, in the project with long prompts."""
    git = ("git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com")
    for arguments in (("init", "-q"), ("add", "evals"), ("commit", "-qm", "Add the suite")):
        subprocess.run([*git, *arguments], cwd=directory, env=env, check=True)
    experiment = ("experiment", "--baseline", "model@HEAD", "--challenger", "new", "--lane", "live")

    def run_experiment() -> None:
        suite = directory / "evals/suite.yaml"
        suite.write_text(suite.read_text().replace("Be brief.", "Be brief. Please."))
        run_command(directory, env, *experiment)

    measure_growth("An experiment on the 50 prompts, against a ref", directory, run_experiment, 2 * MAX_RUN_KIBIBYTES)

    def sample_log() -> None:
        record = {"timestamp": datetime.now(UTC).isoformat(), "model": "test", "response": "Done."}
        records = (record | {"prompt": generate_prose(n, PROMPT_BYTES)} for n in range(ROW_COUNT))
        (directory / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        run_command(directory, env, "sample", "log.jsonl")

    measure_growth("A sampling of 50 long interactions", directory, sample_log, MAX_RUN_KIBIBYTES)
    measure_growth("`show --web`", directory, partial(run_command, directory, env, "show", "--web"), 1)
    if "EVALLANES_COMMAND" not in os.environ:
        print(f"\n`evallanes prune --keep 1`:\n\n{run_command(directory, env, 'prune', '--keep', '1')}")


def main() -> None:
    print_table_header()
    with serve_mock_provider() as env, tempfile.TemporaryDirectory() as root:
        env["HOME"] = root
        benchmark_runs(Path(root), env)
        benchmark_other_commands(Path(root, "0"), env)


if __name__ == "__main__":
    main()
