"""The lifecycle of trace files in end-to-end runs."""

import asyncio
import json
import signal
from base64 import b64decode

import pytest
from support.project import API_KEY, BIN, wait_until
from support.provider import HANG, MockReply, RawResponse

SCRIPT = {"script": [{"say": "ok"}]}
LOOK_TOOL = {"name": "look", "description": "Look.", "returns": "seen"}
DISPOSITIONS = ["mapped", "generic", "ignored", "rejected", "operator_only"]
LINEAGE = ["one_to_one", "one_to_many", "many_to_one"]


def list_trace_files(temp_directory):
    return sorted(temp_directory.glob("evallanes-traces-*/*"))


def read_frames(path):
    records = map(json.loads, path.read_bytes().splitlines())
    return [b64decode(record["base64"]) for record in records if record["kind"] == "frame"]


async def wait_for_trace_containing(temp_directory, text):
    while True:
        for path in list_trace_files(temp_directory):
            try:
                if any(text.encode() in frame for frame in read_frames(path)):
                    return path
            except OSError, ValueError:
                continue  # Another attempt is writing or deleting this file.
        await asyncio.sleep(0.05)


def test_only_summary_is_stored_and_attempt_without_frames_has_no_summary(project, temp_directory):
    script = [{"say": "Looking.", "call": {"look": {}}}, {"say": "ok"}]
    project.write_suite(
        {"tools": [LOOK_TOOL], "script": script, "expect": [{"trace": {"lineage": ["one_to_many"]}}]},
        {"id": "missing", **SCRIPT, "expect": [{"trace": {"dispositions": ["mapped", "rejected"]}}]},
        candidates=[{}, {"id": "idle", "agent": "nop", "model": None, "price": None}],
    )
    result = project.run()
    trials = {(trial["scenario"], trial["candidate"]): trial for trial in result.trials}
    trace = trials["case", "model"]["trace"]
    assert trials["case", "model"]["outcome"] == "pass", result.output
    assert (trace["verified"], trace["status"], trace["frames"]) == (True, "complete", 4)
    assert (trace["dispositions"], trace["lineage"]) == (["mapped", "generic"], ["one_to_one", "one_to_many"])
    assert trace["sha256"] in project.read_report_text()
    assert trials["missing", "model"]["checks"][0]["miss"] == "trace_lacks"
    assert (trials["case", "idle"]["outcome"], trials["case", "idle"]["trace"]) == ("fail", None)
    assert not list(temp_directory.iterdir())


def test_trace_file_is_private_and_contains_retries_and_chunks_without_api_key(project, provider, temp_directory):
    observed = {}

    async def handle_call(call):
        if len(provider.calls) == 1:
            return RawResponse(
                500, {"error": {"message": f"{API_KEY} and dummy-****tests failed"}}, {"retry-after-ms": "1"}
            )
        if call.turn == 0:
            return MockReply(f"streamed {API_KEY}", calls=[("look", {})])
        path = await wait_for_trace_containing(temp_directory, "seen")
        observed.update(frames=read_frames(path), modes=[entry.stat().st_mode & 0o777 for entry in (path, path.parent)])
        return "ok"

    provider.reply = handle_call
    project.write_suite({"prompt": f"My key is {API_KEY}.", "tools": [LOOK_TOOL]}, candidates=[{"stream": True}])
    trial = project.run_live().trial
    assert (trial["outcome"], trial["trace"]["dispositions"]) == ("pass", ["mapped", "generic", "operator_only"])
    assert observed["modes"] == [0o600, 0o700]
    request, error, retry, *chunks, _ = observed["frames"]
    assert request == retry
    assert json.loads(request) == json.loads(json.dumps(provider.calls[0].body).replace(API_KEY, "[key]"))
    assert b"[key] and [key] failed" in error
    assert b"".join(chunks).startswith(b"data: ")
    assert API_KEY.encode() not in b"".join(observed["frames"])
    assert not list(temp_directory.iterdir())


def flip_payload_byte(content):
    index = content.index(b'"base64":"') + 12
    return content[:index] + (b"B" if content[index] != ord("B") else b"C") + content[index + 1 :]


def swap_frames(content):
    lines = content.splitlines(keepends=True)
    lines[0], lines[2] = lines[2], lines[0]
    return b"".join(lines)


CORRUPTIONS = {
    "flipped": (flip_payload_byte, "bad_digest"),
    "dropped": (lambda content: content.partition(b"\n")[2], "sequence"),
    "swapped": (swap_frames, "sequence"),
    "truncated": (lambda content: content[:-20], "bad_record"),
    "retimed": (lambda content: content.replace(b'"time_ns":1', b'"time_ns":2', 1), "altered"),
    "deleted": (None, "unwritable"),
    "untouched": (lambda content: content, None),
}


def test_corrupted_trace_makes_passing_or_failing_attempt_infra_error(project, provider, temp_directory):
    async def handle_call(call):
        if call.turn == 0:
            return MockReply(f"second-{call.prompt[:20]}", calls=[("look", {})])
        path = await wait_for_trace_containing(temp_directory, f"second-{call.prompt[:20]}")
        while len(read_frames(path)) < 3:
            await asyncio.sleep(0.05)
        corrupt_content, _ = CORRUPTIONS[call.prompt.split()[0]]
        if corrupt_content:
            path.write_bytes(corrupt_content(path.read_bytes()))
        else:
            path.unlink()
        return "ok"

    provider.reply = handle_call
    variants = {"passing": {}, "failing": {"expect": [{"contains": "other"}]}, "large": {}}
    padding = {"large": "x" * 70_000}  # Exceeds BATCH_BYTES, so the file is verified line by line.
    project.write_suite(
        *(
            {"id": f"{name}-{variant}", "prompt": f"{name} {variant} {padding.get(variant, '')}", "tools": [LOOK_TOOL]}
            | overrides
            for name in CORRUPTIONS
            for variant, overrides in variants.items()
        )
    )
    result = project.run_live("--concurrency", 32)
    for trial in result.trials:
        name, variant = trial["scenario"].split("-")
        _, expected_error = CORRUPTIONS[name]
        check_cause = "check_failed" if variant == "failing" else None
        expected_cause = "bad_trace" if expected_error else check_cause
        assert (trial["trace"]["flaw"], trial["cause"]) == (expected_error, expected_cause)
    assert result.exit_code == 3
    assert not list(temp_directory.iterdir())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_deletes_its_traces(project, provider, temp_directory, signal_number):
    provider.reply = HANG
    project.write_suite()
    process = project.start("run", "--lane", "live")
    wait_until(lambda: list_trace_files(temp_directory))
    process.send_signal(signal_number)
    assert project.wait_for_exit(process).exit_code == 128 + signal_number
    assert not list(temp_directory.iterdir())


def test_next_run_removes_traces_of_killed_run_but_not_active_run(project, provider, temp_directory):
    provider.reply = HANG
    project.write_suite(SCRIPT)
    project.write("other/evals/suite.yaml", (project.root / "evals/suite.yaml").read_text())
    project.start("run", "--lane", "live", cwd="other")
    wait_until(lambda: list_trace_files(temp_directory))
    active_run_files = list_trace_files(temp_directory)
    killed_process = project.start("run", "--lane", "live")
    wait_until(lambda: len(list_trace_files(temp_directory)) == 2)
    killed_process.kill()
    killed_process.wait()
    assert len(list_trace_files(temp_directory)) == 2
    assert project.run().exit_code == 0
    assert list_trace_files(temp_directory) == active_run_files


ACP_AGENT = """
    import json, os, sys, urllib.request

    def send_message(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    def send_text(text):
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        send_message(method="session/update", params={"sessionId": "s", "update": update})

    for line in sys.stdin:
        request = json.loads(line)
        if request["method"] == "initialize":
            send_message(id=request["id"], result={"protocolVersion": 1})
        elif request["method"] == "session/new":
            send_message(id=request["id"], result={"sessionId": "s"})
        else:
            body = {"model": os.environ["OPENAI_MODEL"], "messages": [{"role": "user", "content": "hi"}]}
            headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
            if request["params"]["prompt"][0]["text"] == "varied":
                print("a diagnostic", file=sys.stderr, flush=True)
                send_message(id=1, method="fs/read_text_file", params={"sessionId": "s", "path": "a"})
                input()
                for status in ("in_progress", "completed"):
                    call = {"toolCallId": status, "title": "look", "status": status, "rawInput": {"a": 1}}
                    update = {"sessionUpdate": "tool_call", **call}
                    send_message(method="session/update", params={"sessionId": "s", "update": update})
            send_text("o")
            send_text("k")
            send_message(id=request["id"], result={"stopReason": "end_turn"})
"""


def test_dispositions_and_lineage_reflect_agent_messages(project, temp_directory):
    project.write("agent.py", ACP_AGENT)
    project.write_suite(
        *({"id": name, "prompt": name, **SCRIPT} for name in ("varied", "plain")),
        candidates=[{"agent": "acp", "command": [str(BIN / "python"), "agent.py"], "sandbox": "none"}],
    )
    result = project.run()
    assert result.exit_code == 0, result.output
    varied, plain = (trial["trace"] for trial in result.trials)
    assert (varied["dispositions"], varied["lineage"]) == (DISPOSITIONS, LINEAGE)
    assert varied["channels"] == ["gateway", "agent", "stderr"]
    assert (plain["dispositions"], plain["lineage"]) == (["mapped", "generic", "ignored"], ["many_to_one"])


def test_receipts_check_is_not_applicable_without_event_stream(project):
    project.write_suite({**SCRIPT, "expect": [{"trace": {"receipts": True}}]})
    assert project.run().causes == ["not_applicable"]
