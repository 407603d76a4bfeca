"""The JSON record of each run.

Experiments and samplings have separate stores, so that their numbers and ledgers are independent.
"""

from pathlib import Path

from pydantic_core import to_json

from evallanes.store.database import Store, deserialize_json

EXPERIMENTS_DIRECTORY, SAMPLINGS_DIRECTORY = "experiments", "samplings"
"""The directories of those stores, inside the project's store directory."""
JUDGE_DIRECTORY = "judge"
"""The directory of the store that contains the ledger and the replies of `evallanes judge`."""


def save_record(store: Store, number: int, record: object) -> None:
    """Insert or replace `record` as the record of run `number`."""
    store.connection.execute("INSERT OR REPLACE INTO records VALUES (?, ?)", (number, to_json(record)))


def load_record[RecordT](store: Store, record_type: type[RecordT], number: int) -> RecordT | None:
    """Return the record of run `number` as a `record_type`, or None."""
    row = store.connection.execute("SELECT body FROM records WHERE run = ?", (number,)).fetchone()
    return deserialize_json(record_type, row[0]) if row else None


def load_latest_records[RecordT](
    store: Store, record_type: type[RecordT], limit: int, max_number: int | None = None
) -> list[RecordT]:
    """Return up to `limit` records of runs numbered at most `max_number`, newest first."""
    query = "SELECT body FROM records WHERE run <= coalesce(?, run) ORDER BY run DESC LIMIT ?"
    return [deserialize_json(record_type, body) for (body,) in store.connection.execute(query, (max_number, limit))]


def read_records[RecordT](directory: Path, record_type: type[RecordT], *, limit: int = -1) -> list[RecordT]:
    """Return up to `limit` records from the store in `directory`, newest first; none if it does not exist."""
    if not directory.is_dir():
        return []
    with Store(directory, allow_read_only=True) as store:
        return load_latest_records(store, record_type, limit)
