"""Whether time and memory grow linearly with input size, from a quarter of its limit to just under it."""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench.harness import BIN, time_command

MAX_GROWTH_FACTOR = 6
"""For four times the input; a quadratic cost would be sixteen."""
ENV = {"PATH": f"{BIN}:/usr/bin:/bin", "LANG": "C.UTF-8"}
Files = dict[str, str]


def _build_suite(**kwargs: object) -> Files:
    scenario = {"id": "case", "prompt": "Hello.", "script": [{"say": "ok"}], "expect": [{"contains": "ok"}], **kwargs}
    return {"suite.yaml": json.dumps({"candidates": [{"id": "a", "model": "openai/gpt-5"}], "scenarios": [scenario]})}


def _make_dataset_builder(name: str, item: str) -> Callable[[float], Files]:
    return lambda fraction: (
        _build_suite(dataset=name) | {name: f'[{{"a": [{", ".join([item] * int(1_990_000 * fraction))}]}}]'}
    )


def _build_template_case(fraction: float) -> Files:
    return _build_suite(prompt=f"{{% for n in range({int(99_000 * fraction)}) %}}{'x' * 160}{{{{ n }}}}{{% endfor %}}")


def _build_schema_case(fraction: float) -> Files:
    answer = json.dumps([{"n": f"a{n}"} for n in range(int(40_000 * fraction))])
    schema = {"uniqueItems": True, "items": {"properties": {"n": {"pattern": r"^a\d+$"}}}}
    return _build_suite(script=[{"say": answer}], expect=[{"json_schema": schema}])


CASES = {
    "YAML": _make_dataset_builder("rows.yaml", "1"),
    "JSON": _make_dataset_builder("rows.json", "{}"),
    "template": _build_template_case,
    "schema": _build_schema_case,
}


def _measure_run(files: Files) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, name).write_text(text)
        return time_command([str(BIN / "evallanes"), "run", "suite.yaml"], Path(directory), ENV)


def main() -> None:
    print("| input | a quarter | just under the limit |\n|---|---|---|")
    is_linear = True
    for name, build_files in CASES.items():
        small, large = _measure_run(build_files(0.25)), _measure_run(build_files(1))
        print(f"| {name} | {small[0]:.1f} s, {small[1]:.0f} MiB | {large[0]:.1f} s, {large[1]:.0f} MiB |", flush=True)
        is_linear &= all(
            large_value <= MAX_GROWTH_FACTOR * small_value
            for small_value, large_value in zip(small, large, strict=True)
        )
    sys.exit(not is_linear)


if __name__ == "__main__":
    main()
