"""Inspects files, processes and containers without using the product's code."""

import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class StoreSnapshot:
    attempts: dict = field(default_factory=dict)
    """Finished attempts by id."""
    charged_usd: float = 0


def read_store(directory):
    """Read a copy of the store, so that crash recovery is left to the next command."""
    with tempfile.TemporaryDirectory() as copy_directory:
        for path in directory.glob("store.sqlite*"):
            shutil.copy(path, copy_directory)
        with closing(sqlite3.connect(Path(copy_directory, "store.sqlite"))) as store:
            assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            if store.execute("PRAGMA user_version").fetchone() == (0,):
                return StoreSnapshot()
            results = {key: json.loads(result) for key, result in store.execute("SELECT id, result FROM attempts")}
            (charged_picodollars,) = store.execute("SELECT total(coalesce(settled, reserved)) FROM ledger").fetchone()
    return StoreSnapshot(
        {key: attempt for key, attempt in results.items() if attempt["outcome"] != "skip"}, charged_picodollars / 1e12
    )


def assert_manifest_matches(report):
    files = {path.relative_to(report).as_posix(): path for path in report.rglob("*") if path.is_file()}
    manifest_digests = json.loads(files.pop("manifest.json").read_bytes())["files"]
    assert {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()} == manifest_digests


def find_processes(directory):
    """Return the processes whose working directory or command line contains `directory`."""
    matches = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            description = f"{(process / 'cwd').readlink()}/ {os.fsdecode((process / 'cmdline').read_bytes())}"
            if f"{directory}/" in description:
                matches.append(f"{process.name} {description[:300]}")
    return matches


def find_containers(temp_directory, env):
    labels = [f"label=evallanes.scope={link.readlink()}" for link in temp_directory.glob("*/scope")]
    listings = (subprocess.check_output(["docker", "ps", "-aq", "--filter", label], env=env) for label in labels)
    return [name for listing in listings for name in listing.split()]


def find_leaked_files(root, temp_directory):
    staging_paths = [
        path for pattern in ("*.unfinished", "*.partial", "*draft", "*-aside") for path in root.rglob(pattern)
    ]
    worktrees = [path for path in root.glob(".evallanes/worktrees/*-*") if not path.with_suffix(".ready").exists()]
    registered_worktrees = [
        path for path in root.glob(".git/worktrees/*") if not any(root.glob(f".*/*/{path.name}.ready"))
    ]
    persistent_names = f"evallanes-sandboxes-{os.getuid()}", "evallanes-sandboxes-0", "scope"
    return [
        *staging_paths,
        *worktrees,
        *registered_worktrees,
        *(
            path
            for path in temp_directory.rglob("*")
            if path.name not in persistent_names and "/node-compile-cache" not in str(path)
        ),
    ]
