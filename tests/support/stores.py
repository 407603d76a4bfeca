"""Builds stores without running trials, and reads their raw contents."""

import json
import random
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from evallanes.results.run import RunSummary
from evallanes.results.trial import TrialResult
from evallanes.store.database import Store, deserialize_json
from evallanes.store.transcripts import unpack_transcript

RELEASED_STORES = Path(__file__).parents[1] / "formats/1/stores"
RESULT = TrialResult("suite", "case", None, "model", None, 1, "pass", None)


def make_text(seed, length):
    """Return `length` characters of words that no other `seed` shares a passage of."""
    return random.Random(seed).randbytes(length // 2).hex(" ", 3)[:length]


def add_run(store, transcripts=(), *, age_days=0, **fields):
    """Add an unclaimed run with `transcripts`, and `fields` in its summary. Return its number."""
    template = (RELEASED_STORES.parent / "results.json").read_text()
    with store.begin_transaction():
        number = store.connection.execute("INSERT INTO runs VALUES (NULL, '', '{}', '')").lastrowid
        started_at = (datetime.now(UTC) - timedelta(days=age_days)).isoformat()
        summary = json.loads(template)["run"] | {"number": number, "started_at": started_at, "bundle": {}} | fields
        store.save_summary(deserialize_json(RunSummary, json.dumps(summary)))
        for index, transcript in enumerate(transcripts):
            store.add_attempt(number, index, RESULT, transcript)
    return number


def read_store_files(directory):
    return b"".join(path.read_bytes() for path in directory.glob("store.sqlite*"))


def read_store_bytes(project):
    """Return the files of each store of `project`, and its transcripts, whose compression could hide a leak."""
    contents = []
    for path in (project.root / ".evallanes").rglob("store.sqlite"):
        with TemporaryDirectory() as copy:  # Opening the original would checkpoint and delete its log.
            for file in path.parent.glob("store.sqlite*"):
                shutil.copy(file, copy)
            contents.append(read_store_files(Path(copy)))
            with Store(Path(copy)) as store:
                rows = store.connection.execute("SELECT transcript FROM attempts").fetchall()
                contents += (unpack_transcript(store.connection, stored) or b"" for (stored,) in rows)
    return b"".join(contents)
