"""`evallanes merge` on 20 shards of 5,000 trials, which real sharded runs wrote."""

import shutil
import tempfile
from pathlib import Path

from bench.harness import BIN, time_command

SHARDS, TRIALS_PER_SHARD, CANDIDATES = 20, 5000, 4
ENV = {"PATH": f"{BIN}:/usr/bin:/bin", "LANG": "C.UTF-8", "CI": "1"}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        project, merge_directory = directory / "project", directory / "elsewhere"
        (project / "evals").mkdir(parents=True)
        merge_directory.mkdir()
        rows = 1000
        (project / "evals/rows.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(rows)))
        candidates = ", ".join(f"{{id: c{index}, model: openai/gpt-5-mini}}" for index in range(CANDIDATES))
        (project / "evals/suite.yaml").write_text(
            f"candidates: [{candidates}]\nrepeats: {SHARDS * TRIALS_PER_SHARD // rows // CANDIDATES}\nscenarios:\n"
            "- {id: echo, dataset: rows.csv, prompt: 'Say {{ n }}.', script: [say: ok], expect: [contains: ok]}\n"
        )
        files = [str(directory / f"{index}.json") for index in range(1, SHARDS + 1)]
        for index, file in enumerate(files, 1):
            time_command([str(BIN / "evallanes"), "run", "--shard", f"{index}/{SHARDS}"], project, ENV)
            shutil.copy(project / ".evallanes/report/results.json", file)
        seconds, mebibytes = time_command([str(BIN / "evallanes"), "merge", *files], merge_directory, ENV)
    print("| measure | figure | target |\n|---|---|---|")
    print(f"| merge {SHARDS} shards of {TRIALS_PER_SHARD:,} trials, with the report | {seconds:.1f} s | under 15 s |")
    print(f"| its peak memory | {mebibytes:.0f} MiB | |")


if __name__ == "__main__":
    main()
