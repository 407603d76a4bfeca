"""A stub that act runs for GitHub's actions: `action_stub.py ACTION`, with the input names in INPUTS.

Caches and artifacts are directories under HUB. The stub implements the behavior that the workflows depend on.
"""

import fnmatch
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

HUB = Path(os.environ["HUB"])
inputs = {name: os.environ.get(f"IN_{name.replace('-', '_')}", "") for name in json.loads(os.environ["INPUTS"])}
path = Path(inputs.get("path", ""))
artifacts = HUB / "artifacts" / os.environ["GITHUB_RUN_ID"]


def copy_path(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copytree(source, target, dirs_exist_ok=True) if source.is_dir() else shutil.copy(source, target)


def append_to_env_file(variable, line):
    with Path(os.environ[variable]).open("a") as file:
        print(line, file=file)


match sys.argv[1]:
    case "checkout" if (depth := inputs["fetch-depth"]) and Path(os.environ["REPOSITORY"], ".git").exists():
        subprocess.run(
            ["git", "clone", "-q", f"--depth={depth}", Path(os.environ["REPOSITORY"]).as_uri(), "."], check=True
        )
    case "checkout":
        copy_path(Path(os.environ["REPOSITORY"]), Path.cwd())
    case "cache/save":
        if path.exists() and not (entry := HUB / "caches" / inputs["key"]).exists():
            copy_path(path, entry / "content")
    case "cache/restore":
        newest_first = sorted(HUB.glob("caches/*"), key=lambda entry: -entry.stat().st_mtime_ns)
        prefixes = [inputs["key"], *inputs["restore-keys"].split()]
        if entry := next(
            (stored_path for prefix in prefixes for stored_path in newest_first if stored_path.name.startswith(prefix)),
            None,
        ):
            copy_path(entry / "content", path)
            append_to_env_file("GITHUB_OUTPUT", f"cache-matched-key={entry.name}")
    case "upload-artifact":
        if not path.exists():
            sys.exit("no files were found" if inputs["if-no-files-found"] == "error" else 0)
        if inputs["overwrite"] == "true":
            shutil.rmtree(artifacts / inputs["name"], ignore_errors=True)
        copy_path(path, artifacts / inputs["name"] / ("" if path.is_dir() else path.name))
    case "download-artifact":
        matches = [
            stored_path for stored_path in artifacts.glob("*") if fnmatch.fnmatch(stored_path.name, inputs["pattern"])
        ]
        for stored_path in matches:
            copy_path(stored_path, path if len(matches) == 1 else path / stored_path.name)
