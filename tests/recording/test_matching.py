"""Unit tests of storage and matching, for inputs too varied or timing-dependent to test through the CLI."""

import asyncio
import tempfile
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evallanes.config.project import Project
from evallanes.gateway.protocols.openai_chat import OPENAI_CHAT
from evallanes.gateway.protocols.types import Reply
from evallanes.gateway.types import Request, TrialError, UsageMeter
from evallanes.recording.context import RecordingContext
from evallanes.recording.masks import Masks
from evallanes.recording.matching import RequestMatcher
from evallanes.recording.replay_source import ReplaySource
from evallanes.recording.storage import RecordingStore
from evallanes.recording.types import Clock, RecordedCall, Recording
from evallanes.results.causes import Cause

MASKS = Masks([], [], [], is_exact=False)
TEXT_FRAGMENTS = [
    "@lines",
    "@block",
    "@repeat",
    "@",
    "values",
    "⟦⟧",
    "⟦",
    "\n",
    "\r",
    "2031-05-01",
    "12:30",
    "é" * 1000,
    "a",
]
TEXTS = st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=3).map("".join)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(TEXTS, children, max_size=3),
    max_leaves=6,
)
DAYS = st.dates(date(2026, 1, 1), date(2040, 1, 1))
FORMATS = ["%F", "%A, %B %d, %Y", "%a %b %d %Y", "%B %-d, %Y", "%-d %b %Y", "%d.%m.%Y", "%-m/%-d/%Y", "%Y/%m/%d"]


def create_store(directory):
    return RecordingStore(Project(Path(directory)), Path(directory, "suite.yaml"))


@given(st.lists(VALUES, min_size=1, max_size=4), st.lists(st.lists(st.integers(0, 3), max_size=6), max_size=4), VALUES)
def test_recording_round_trips_through_storage(messages, histories, json_value):
    requests = [
        {"messages": [messages[index % len(messages)] for index in indexes], "tools": json_value}
        for indexes in histories
    ]
    recording = Recording(
        {}, calls=[RecordedCall("openai-chat", request, {"reply": json_value}) for request in requests]
    )
    with tempfile.TemporaryDirectory() as directory:
        create_store(directory).write_recording(path := Path(directory, "trial.json"), recording)
        assert create_store(directory).read_recording(path) == recording


@given(DAYS, DAYS, st.sampled_from(FORMATS))
def test_recording_date_matches_only_replay_date(recording_date, replay_date, date_format):
    clocks = [Clock(int(datetime.combine(day, time(12), UTC).timestamp()), 0) for day in (recording_date, replay_date)]
    matcher = RequestMatcher(MASKS, Recording({}, clocks[0]), clocks[1], set())
    tomorrow = replay_date + timedelta(days=1)
    assert tomorrow == recording_date or not matcher.match_request(
        f"On {recording_date:{date_format}}.", f"On {tomorrow:{date_format}}."
    )
    assert matcher.match_request(f"On {recording_date:{date_format}}.", f"On {replay_date:{date_format}}.")


@pytest.mark.parametrize(
    ("recorded_messages", "sent_messages", "is_stale"),
    [
        (["main", "title"], ["main"], False),
        (["main"], ["title", "main"], False),
        (["main", "title"], ["title", "main"], False),
        (["main", "title"], ["main", "other title"], True),
        (["main", "title"], ["title"], True),
    ],
)
def test_side_call_may_be_omitted_or_reordered_but_not_changed(tmp_path, recorded_messages, sent_messages, is_stale):
    store, path, reply = create_store(tmp_path), tmp_path / "trial.json", OPENAI_CHAT.write_reply(Reply("ok", []), "m")
    calls = [
        RecordedCall(OPENAI_CHAT.name, {"messages": [text]}, reply, optional=text != "main")
        for text in recorded_messages
    ]
    store.write_recording(path, Recording({}, calls=calls))
    replay_source, causes = ReplaySource(RecordingContext(store, path, {}, MASKS, set), None), []
    for text in sent_messages:
        try:
            request = Request(OPENAI_CHAT, {"messages": [text]}, is_side_call=text != "main")
            asyncio.run(replay_source.serve(request, UsageMeter(), None))
        except TrialError as error:
            causes.append(error.cause)
    if close_error := replay_source.close(None):
        causes.append(close_error.cause)
    assert (Cause.RECORDING_STALE in causes) == is_stale
