"""Deduplicated transcripts: their round trip, the migration that adds them, and their collection."""

import json
import random
import resource
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from support.stores import RELEASED_STORES, add_run, make_text, read_store_files

from evallanes.common.filesystem import StorageWriteError
from evallanes.store import compaction, database
from evallanes.store.database import Store
from evallanes.store.migrations import MIGRATIONS
from evallanes.store.transcripts import PRUNED_TRANSCRIPT

DOCUMENT = make_text("document", 40_000)


def encode(*texts):
    return json.dumps({"texts": texts}, ensure_ascii=False).encode()


def load_transcripts(store):
    keys = store.connection.execute("SELECT run, position FROM attempts").fetchall()
    return {key: store.load_encoded_transcript(*key) for key in keys}


def get_text_bytes(store):
    return store.connection.execute("SELECT total(length(coalesce(content, packed))) FROM texts").fetchone()[0]


def copy_at_each_statement(connection, directory, copies):
    """Append to `copies` a copy of `directory` as a kill before each statement of `connection` would leave it."""

    def copy_directory(statement):
        if not statement.startswith("SELECT"):
            target = directory.with_name(f"killed-{len(copies)}")
            copies.append(shutil.copytree(directory, target, ignore=shutil.ignore_patterns("*-shm")))

    connection.set_trace_callback(copy_directory)
    return connection


@contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(params=[1, 2])
def old_store(request, tmp_path):
    """The directory of a released store at an earlier schema version, and its transcripts."""
    directory = tmp_path / "store"
    directory.mkdir()
    with closing(sqlite3.connect(shutil.copy(RELEASED_STORES / "store.sqlite", directory))) as connection:
        for migration in MIGRATIONS[1 : request.param]:
            connection.executescript(";".join(migration))
        connection.execute(f"PRAGMA user_version = {request.param}")
        rows = connection.execute("SELECT run, position, transcript FROM attempts").fetchall()
    return directory, {(run, position): transcript for run, position, transcript in rows}


def test_any_bytes_round_trip(tmp_path):
    generator = random.Random(0)
    pieces = ['"', "\\", '\\"', "\n", "é語", "\0", "a" * 9000, DOCUMENT[:3000], DOCUMENT[1000:9000], DOCUMENT[:160]]
    texts = ["".join(generator.choices(pieces, k=generator.randrange(12))) for _ in range(100)]
    transcripts = [None, *map(encode, texts, reversed(texts), strict=True), *(f"{{{text}".encode() for text in texts)]
    with Store(tmp_path) as store:
        add_run(store, transcripts)
        assert list(load_transcripts(store).values()) == transcripts


@pytest.mark.parametrize(
    "document",
    [DOCUMENT, json.dumps([{"id": n, "name": make_text(n, 8)} for n in range(1200)]), "Be polite. " * 4000],
    ids=["prose", "json", "periodic"],
)
def test_document_in_templated_prompts_is_stored_once(tmp_path, document):
    prompts = [f"{make_text(row, 20 + 7 * row)}\n{document}\nQuestion {row}?" for row in range(20)]
    transcripts = [encode(prompt, prompt) for prompt in prompts]
    with Store(tmp_path) as store:
        add_run(store, transcripts)
        first_run_bytes = get_text_bytes(store)
        add_run(store, transcripts)
        assert get_text_bytes(store) == first_run_bytes < 0.2 * sum(map(len, prompts))


def test_migration_survives_a_kill_at_each_statement(old_store, monkeypatch):
    (directory, expected), copies, connect = old_store, [], sqlite3.connect
    with monkeypatch.context() as patch:
        patch.setattr(
            database.sqlite3,
            "connect",
            lambda *args, **kwargs: copy_at_each_statement(connect(*args, **kwargs), directory, copies),
        )
        Store(directory).connection.close()
    assert len(copies) > 5
    for copy in copies:
        with Store(copy) as store:
            assert load_transcripts(store) == expected
            assert store.load_encoded_transcript(add_run(store, [encode(DOCUMENT)]), 0) == encode(DOCUMENT)


def test_old_store_is_readable_on_a_full_disk_and_migrates_later(old_store):
    directory, expected = old_store
    with limit_file_size(1000):
        with pytest.raises(StorageWriteError):
            Store(directory)
        with Store(directory, allow_read_only=True) as store:
            assert load_transcripts(store) == expected
    with Store(directory) as store:
        assert (load_transcripts(store), get_text_bytes(store)) == (expected, 0)


def test_concurrent_migrations_accept_the_writes_of_an_older_release(old_store):
    directory, expected = old_store

    def migrate_and_write(seed):
        with Store(directory) as store:
            transcript = encode(DOCUMENT, make_text(seed, 500))
            return (add_run(store, [transcript]), 0), transcript

    with closing(sqlite3.connect(directory / "store.sqlite", isolation_level=None)) as old_release:
        insert = "INSERT INTO attempts (run, position, result, transcript) VALUES (1, ?, '', ?)"
        old_release.execute(insert, (100, encode(DOCUMENT)))
        with ThreadPoolExecutor(4) as pool:
            expected |= pool.map(migrate_and_write, range(4))
        old_release.execute(insert, (101, encode(DOCUMENT)))
    expected |= dict.fromkeys([(1, 100), (1, 101)], encode(DOCUMENT))
    with Store(directory) as store:
        assert load_transcripts(store) == expected
        compaction.pack_attempts(store)
        assert (load_transcripts(store), compaction.list_unpacked_attempts(store)) == (expected, [])


def test_texts_that_a_concurrent_run_reuses_survive_collection(tmp_path):
    reused, deleted = encode(DOCUMENT), encode(make_text("deleted", 5000))
    with Store(tmp_path) as pruner, Store(tmp_path) as writer:
        compaction.delete_transcripts(pruner, add_run(writer, [reused, deleted]))
        collector = compaction.TextCollector(pruner)
        add_run(writer, [reused])
        collector.delete_unused_texts()
        assert compaction.shrink_file(pruner) is None
        assert list(load_transcripts(writer).values()) == [PRUNED_TRANSCRIPT, PRUNED_TRANSCRIPT, reused]
        assert deleted[2000:2040] not in read_store_files(tmp_path)


def test_store_is_valid_after_a_kill_at_each_statement_of_a_prune(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "_BATCH_BYTES", 2000)
    old, kept = encode(DOCUMENT[:8000]), encode(DOCUMENT[4000:9000])
    copies = []
    with Store(tmp_path / "store") as store:
        old_run, kept_run = add_run(store, [old]), add_run(store, [kept])
        copy_at_each_statement(store.connection, store.directory, copies)
        compaction.delete_transcripts(store, old_run)
        compaction.TextCollector(store).delete_unused_texts()
    assert len(copies) > 10
    for copy in copies:
        with Store(copy) as store:
            assert store.load_encoded_transcript(old_run, 0) in (old, PRUNED_TRANSCRIPT)
            assert store.load_encoded_transcript(kept_run, 0) == kept
            assert store.load_encoded_transcript(add_run(store, [old]), 0) == old
