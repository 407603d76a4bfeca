"""Runs every benchmark, or those named. A benchmark is a module here with a `main` function."""

import pkgutil
import subprocess
import sys
from pathlib import Path

BENCH_DIRECTORY = Path(__file__).parent
names = [
    module.name
    for module in pkgutil.iter_modules([str(BENCH_DIRECTORY)])
    if "def main(" in (BENCH_DIRECTORY / f"{module.name}.py").read_text()
]
names.remove("__main__")
if unknown := set(sys.argv[1:]) - set(names):
    sys.exit(f"unknown: {', '.join(sorted(unknown))}. Choose from: {', '.join(names)}")
failed = False
for name in sys.argv[1:] or names:
    print(f"\n## {name}\n", flush=True)
    failed |= subprocess.run([sys.executable, "-m", f"bench.{name}"], cwd=BENCH_DIRECTORY.parent).returncode != 0
sys.exit(failed)
