"""Paid replies of unfinished work, kept until that work is finished.

Replies belong to one run and one trial index, so repeats and other runs never share them.
"""

import time
from collections.abc import Iterable

from msgspec import Struct
from msgspec.msgpack import Decoder, Encoder

from evallanes.results.trial import Usage
from evallanes.store.batch_writer import BatchWriter
from evallanes.store.database import Store

RETENTION_DAYS = 30
"""Replies of work that is never resumed are deleted after this time."""


class StoredReply(Struct):
    """A provider reply that was paid for, with what is needed to match it to a later request."""

    request_digest: bytes
    body: bytes
    """JSON, in plain form."""
    usage: Usage | None
    cost: int | None
    """Picodollars. None if the provider reported no usage."""
    seconds: float = 0.0
    """The provider's latency, without waits for the cap, a rate limit or a retry."""
    request: bytes | None = None
    """JSON. Only for agents whose requests may vary between attempts, so that a digest cannot match them."""
    events: bytes | None = None
    """JSON: the provider's events, if the reply was streamed to an agent."""
    sandbox_directories: tuple[str, str, str] | None = None
    created_at: int = 0
    """Seconds since the epoch."""


_encode_reply = Encoder().encode
_decode_reply = Decoder(StoredReply).decode


class ReplyStore:
    """The stored replies of one run."""

    def __init__(
        self, store: Store, batch_writer: BatchWriter, run: int, continued_runs: Iterable[int] | None = None
    ) -> None:
        """Delete expired replies and index those of `run`.

        `continued_runs` is for a command that has no --resume: `run` takes over the replies of those runs.
        """
        self.is_paid_by_this_run = continued_runs is None
        """Whether `run` itself paid for the replies that it reuses."""
        self._store, self._batch_writer, self._run = store, batch_writer, run
        self._in_memory: dict[int, list[StoredReply]] = {}
        execute = store.connection.execute
        execute("DELETE FROM replies WHERE run != ? AND created_at < ?", (run, time.time() - RETENTION_DAYS * 86_400))
        for previous_run in continued_runs or ():
            execute("UPDATE replies SET run = ? WHERE run = ?", (run, previous_run))
        self._trial_indexes = {
            trial_index for (trial_index,) in execute("SELECT position FROM replies WHERE run = ?", (run,))
        }

    def has_replies(self, trial_index: int) -> bool:
        """Return whether any reply is stored for `trial_index`."""
        return trial_index in self._trial_indexes or trial_index in self._in_memory

    def load_replies(self, trial_index: int) -> list[StoredReply]:
        """Return the replies of `trial_index`: the persisted ones in order, then those in memory."""
        replies = []
        if trial_index in self._trial_indexes:
            self._batch_writer.flush()
            query = "SELECT reply FROM replies WHERE run = ? AND position = ? ORDER BY id"
            rows = self._store.connection.execute(query, (self._run, trial_index))
            replies = [_decode_reply(reply) for (reply,) in rows]
        return replies + self._in_memory.get(trial_index, [])

    def add_reply(self, trial_index: int, reply: StoredReply, *, persist: bool) -> None:
        """Store `reply` for `trial_index`. Without `persist`, only a retry in this process can reuse it."""
        reply.created_at = int(time.time())
        if persist:
            self._trial_indexes.add(trial_index)
            self._batch_writer.add_reply(trial_index, reply.created_at, _encode_reply(reply))
        else:
            self._in_memory.setdefault(trial_index, []).append(reply)

    def delete_replies(self, trial_index: int) -> None:
        """Delete the replies of `trial_index`, in the same commit as this event loop iteration's other writes."""
        self._in_memory.pop(trial_index, None)
        if trial_index in self._trial_indexes:
            self._trial_indexes.remove(trial_index)
            self._batch_writer.delete_replies(trial_index)


def find_runs_with_replies(store: Store, selection: str | None = None) -> list[int]:
    """Return the numbers of the unclaimed runs that have stored replies, optionally only of `selection`."""
    query = """SELECT number FROM runs WHERE number IN (SELECT run FROM replies)
               AND selection = coalesce(?, selection)"""
    return [number for (number,) in store.connection.execute(query, (selection,)) if not store.is_claimed(number)]


def count_replies(store: Store, run: int) -> int:
    """Return the number of stored replies of `run`."""
    return int(store.connection.execute("SELECT count(*) FROM replies WHERE run = ?", (run,)).fetchone()[0])


def delete_run_replies(store: Store, runs: Iterable[int]) -> None:
    """Delete all stored replies of `runs`."""
    store.connection.executemany("DELETE FROM replies WHERE run = ?", ((run,) for run in runs))
