"""Writes the viewer's directory, which only its owner can read."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from evallanes.common.file_locks import lock_file
from evallanes.common.filesystem import translate_write_errors
from evallanes.common.json_codec import encode_json
from evallanes.reporting import formatting
from evallanes.reporting.html.renderer import create_environment, iter_builtin_assets
from evallanes.reporting.transcript_viewer.data_files import ViewerRun, iter_data_files

DIRECTORY_NAME = "transcripts"
_ASSET_DIRECTORY = Path(__file__).with_name("assets")
_STYLE_SHEETS = ("layout.css", "conversation.css")
_SCRIPTS = ("dom.js", "data.js", "steps.js", "conversation.js", "detail.js", "list.js", "keyboard.js", "app.js")


def write_viewer(parent: Path, runs: Sequence[ViewerRun], *, initial_trial: str | None, limit_note: str) -> Path:
    """Replace the viewer in `parent` with one for `runs`, and return the path of its page.

    The page opens the first of `runs`, at the trial whose id is `initial_trial`, and displays `limit_note`.
    """
    directory = parent / DIRECTORY_NAME
    # A page that is still open must fail to load the next viewer's data, whose trials are in another order.
    data_prefix = os.urandom(4).hex()
    run_entries = _describe_runs(runs, data_prefix)
    manifest = encode_json({"runs": run_entries, "initialTrial": initial_trial})
    page = create_environment(Path(__file__).parent).get_template("transcripts.html").render(limit_note=limit_note)
    style_sheets = [dict(iter_builtin_assets())["style.css"].encode(), *map(_read_asset, _STYLE_SHEETS)]
    scripts = [b'"use strict";\nconst manifest = %b;' % manifest, *map(_read_asset, _SCRIPTS)]
    with translate_write_errors(directory):
        (parent / "locks").mkdir(parents=True, exist_ok=True)
        with lock_file(parent / "locks" / DIRECTORY_NAME):
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(mode=0o700)
            for run, entry in zip(runs, run_entries, strict=True):
                for name, content in iter_data_files(run, entry["file"]):
                    _write_private_file(directory / name, content)
            _write_private_file(directory / "viewer.css", b"\n".join(style_sheets))
            _write_private_file(directory / "viewer.js", b"\n".join(scripts))
            _write_private_file(directory / "index.html", page.encode())
    return directory / "index.html"


def _describe_runs(runs: Sequence[ViewerRun], data_prefix: str) -> list[dict[str, str]]:
    entries: list[dict[str, str]] = []
    for index, viewer_run in enumerate(runs):
        run = viewer_run.run
        # Archives from different machines may have the same run number.
        duplicate_count = sum(other.run.number == run.number for other in runs[:index])
        suffix = f".{duplicate_count + 1}" if duplicate_count else ""
        name = viewer_run.name + suffix
        description = f"{name[0].upper()}{name[1:]} · {run.lane} · {formatting.format_timestamp(run.started_at)}"
        file_name = f"data-{data_prefix}-{index}"
        entries.append({"key": f"{run.number}{suffix}", "name": name, "description": description, "file": file_name})
    return entries


def _read_asset(name: str) -> bytes:
    return (_ASSET_DIRECTORY / name).read_bytes()


def _write_private_file(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)
