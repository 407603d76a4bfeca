"""Encrypted transcripts, from a run with CI set to another machine."""

import asyncio
import html
import json
import random
import re
import resource
import shlex
import shutil
import signal
from contextlib import closing

import pytest
from support.age import RECIPIENTS, create_age_key, create_ssh_key, decrypt_lines, find_files_containing
from support.project import API_KEY, wait_until
from support.provider import HANG, MockReply

from evallanes.common.errors import InputError
from evallanes.history.archived_runs import read_archived_runs
from evallanes.store.archive.keys import read_recipients
from evallanes.store.archive.writer import ArchiveWriter
from evallanes.trace.sidecar import TraceManager
from evallanes.trace.storage import BATCH_BYTES


@pytest.fixture
def identity(tmp_path):
    return tmp_path / "key.txt"


@pytest.fixture
def ci(identity):
    """The environment of a CI job that has a recipient."""
    return {"CI": "true", RECIPIENTS: create_age_key(identity)}


@pytest.fixture
def archive(project):
    return project.root / ".evallanes/transcripts.age"


def read_answers(identity, *archives):
    (archived,) = read_archived_runs(archives, [identity])
    transcripts = map(archived.load_transcript, archived.results)
    return [transcript and transcript.answer for transcript in transcripts]


def test_shards_are_shown_and_regraded_on_another_machine(project, provider, tmp_path, identity, ci, archive):
    scenario = project.write_dataset(3)
    project.write_suite(scenario)
    provider.reply = lambda call: f"<think>REASONING</think>CANARY {call.prompt}"
    ci[RECIPIENTS] += "\n" + create_ssh_key(tmp_path / "ssh")
    downloads = tmp_path / "downloads"
    for number, result in enumerate(
        [
            lambda: project.run_live("--shard", "1/2", env=ci),
            lambda: project.run_pytest("evals", "--eval-lane", "live", "--eval-shard", "2/2", env=ci),
        ]
    ):
        output = result().output
        assert "Encrypted transcripts: .evallanes/transcripts.age" in output
        assert "evallanes show --archive FILE --identity KEY" in output
        assert "CANARY" not in output
        (downloads / str(number)).mkdir(parents=True)
        shutil.copy(archive, downloads / str(number))
    assert find_files_containing(tmp_path, "CANARY") == []
    plaintext = json.dumps(decrypt_lines(archive, tmp_path / "ssh"))
    assert ("CANARY case" in plaintext, "REASONING" in plaintext) == (True, False)
    journals = list(project.root.glob(".evallanes/journals/*"))
    assert read_answers(identity, *journals) == ["CANARY case 1", "CANARY case 2", "CANARY case 3"]

    shutil.rmtree(project.root / ".evallanes")
    options = ["--archive", *downloads.glob("*/*.age"), "--identity", tmp_path / "ssh"]
    shown = project.run_cli("show", *options, cwd=downloads)
    assert shown.exit_code == 0, shown.output
    assert [f"CANARY case {number}" in shown.stdout for number in (1, 2, 3)] == [True] * 3
    assert "CANARY" not in project.run_cli("show", *options, cwd=downloads, env=ci).output
    assert "suites are not in this directory" in project.run_cli("regrade", *options, cwd=downloads).stderr
    assert not (downloads / ".evallanes").exists()

    project.write_suite(scenario | {"expect": [{"contains": "case 2"}]})
    regraded = project.run_cli("regrade", "--archive", downloads, "--identity", identity, env=ci)
    assert (regraded.outcomes, len(provider.calls)) == (["fail", "pass", "fail"], 3)
    assert "Newly passing: suite::case/2[model]" in regraded.output
    assert find_files_containing(project.root, "CANARY") == []


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_resume_keeps_transcripts_from_before_a_signal(project, provider, identity, ci, archive, signal_number):
    project.write_suite(project.write_dataset(2))
    provider.set_reply_sequence("ok first", HANG, f"ok {API_KEY}")
    process = project.start("run", "--lane", "live", "--concurrency", "1", env=ci)
    wait_until(lambda: len(provider.calls) == 2)
    process.send_signal(signal_number)
    project.wait_for_exit(process)
    assert archive.exists() == (signal_number == signal.SIGTERM)
    assert "ok first" in read_answers(identity, archive.parent)
    (journal,) = project.root.glob(".evallanes/journals/*")
    with journal.open("ab") as file:
        file.write(b'{"sealed":"truncated by a kil')
    assert project.run_live("--concurrency", "1", "--resume", env=ci).outcomes == ["pass", "pass"]
    assert sorted(read_answers(identity, archive)) == ["ok [key]", "ok first"]
    assert list(archive.parent.glob("transcripts.*")) == [archive]


@pytest.mark.parametrize("size", [10, BATCH_BYTES])
def test_trace_files_are_encrypted_and_verified(monkeypatch, size):
    async def write_and_verify():
        with closing(TraceManager(bytes)) as traces:
            trace = traces.create_trace([])
            frame = trace.add_frame("gateway", "to_provider", "http", "openai", b"x" * size)
            trace.file.flush()
            trace.interpret_frame("gateway", frame, "generic", "request")
            await trace.verify()
            return trace.summary.verified, b"gateway" in trace.file.path.read_bytes()

    monkeypatch.setenv(RECIPIENTS, "age1")
    assert asyncio.run(write_and_verify()) == (True, False)


def test_experiment_writes_an_archive(project, provider, identity, ci, archive):
    project.write_suite(candidates=[{"id": "old"}, {"id": "new", "model": "openai/gpt-new"}])
    provider.reply = lambda call: f"ok CANARY {call.model}"
    arguments = ["experiment", "--lane", "live", "--baseline", "old", "--challenger", "new"]
    rejected = project.run_cli(*arguments, env=ci | {RECIPIENTS: "age1typo"})
    assert (rejected.exit_code, provider.calls) == (2, [])
    project.run_cli(*arguments, env=ci)
    assert read_answers(identity, archive) == ["ok CANARY gpt-test", "ok CANARY gpt-new"]
    assert find_files_containing(project.root, "CANARY") == []


def test_bad_recipients_and_archives_have_specific_errors(project, provider, tmp_path, identity, ci, archive):
    project.write_suite()
    rejected = project.run_live(env={RECIPIENTS: identity.read_text()})
    assert (rejected.exit_code, provider.calls, "AGE-SECRET" in rejected.output) == (2, [], False)
    assert f"{RECIPIENTS}: it contains a private key" in rejected.stderr
    assert project.run_live("--max-cost", "0.0000001", env=ci).causes == ["budget"]
    (archived,) = read_archived_runs([archive], [identity])
    assert archived.run.status == "capped"

    create_age_key(tmp_path / "other")
    content = archive.read_bytes()
    decrypted = "".join(json.dumps(line) + "\n" for line in decrypt_lines(archive, identity)).encode()
    assert read_archived_runs([project.write("decrypted", decrypted)], [])[0].run == archived.run
    for file_content, identities, expected_error in [
        (content, [tmp_path / "other"], "does not match any of its recipients"),
        (content, [], "the archive is encrypted. Pass --identity"),
        (content[:-1], [identity], "truncated or corrupted"),
        (content[:60], [identity], "truncated or corrupted"),
        (b"", [identity], "not an evallanes transcript archive"),
        (b"PK\x03\x04", [identity], "Unzip it first"),
        (b'{"header": {"format": 1}}\n', [identity], "or it is corrupted"),
        (b'{"header": {"format": 2}}\n', [identity], "written by a newer evallanes"),
    ]:
        with pytest.raises(InputError, match=expected_error):
            read_archived_runs([project.write("input.age", file_content)], identities)


def read_viewer_command(project):
    """Return the arguments of the command on the report's first attempt page."""
    command = re.search(r"<code>evallanes (show [^<]*--open=[^<]*)</code>", project.read_report_text())[1]
    return shlex.split(html.unescape(command))


def test_commands_of_the_summary_and_attempt_page_work_verbatim(project, tmp_path, identity, ci, archive):
    project.write_suite({"script": [{"say": "no"}]})
    summary, laptop = tmp_path / "summary.md", tmp_path / "laptop"
    job = ci | {"GITHUB_RUN_ID": "7", "GITHUB_STEP_SUMMARY": str(summary)}
    project.run(env=job)
    page_arguments = read_viewer_command(project)
    shutil.rmtree(project.report)  # As after SIGKILL.
    project.run_cli("github", "--lane=deterministic", env=job)
    directory, command = re.search(r"--dir (\S+)\nevallanes (.*)", summary.read_text()).groups()
    (laptop / directory).mkdir(parents=True)
    shutil.copy(archive, laptop / directory)
    shutil.copy(identity, laptop / "KEY")
    for arguments in (shlex.split(command), page_arguments):
        result = project.run_cli(*arguments, cwd=laptop)
        assert result.exit_code == 0, result.output
    assert "`env -u CI`" in project.run_cli(*page_arguments, cwd=laptop, env=ci).stderr

    project.run(env={"CI": "true"})
    assert read_viewer_command(project) == ["show", "--web", "--open=suite::case[model]"]


def test_quoted_reasoning_is_not_archived_and_test_output_stays_in_memory(project, provider, identity, ci, archive):
    project.write(
        "agent.py",
        """
        import json, os
        from urllib.request import Request, urlopen
        def call_model(*messages):
            body = json.dumps({"model": "gpt-test", "messages": messages}).encode()
            headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
            return json.load(urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)))
        def run(prompt):
            message = {"role": "user", "content": prompt}
            reply = call_model({"role": "system", "content": str(call_model(message))}, message)
            if prompt == "crash":
                raise ValueError(reply["choices"], json.dumps(reply))
            return reply["choices"][0]["message"]["content"]
        """,
    )
    price = {"input": 1, "output": 1}
    candidate = {"id": "model", "agent": "python", "function": "agent.py:run", "model": "openai/gpt-test"}
    project.write("evals/candidates.yaml", [candidate | {"price": price}])
    project.write(
        "evals/test_shop.py",
        """
        import os
        def test_crash(eval_agent):
            print("stdout is", os.readlink("/proc/self/fd/1"))
            eval_agent.say("crash")
        """,
    )
    project.write("evals/graders.py", "def grade(raw_answer):\n    assert False, raw_answer")
    project.write_suite({"expect": [{"python": "graders.py:grade"}]}, candidates=[])
    provider.reply = MockReply(
        "<think>It's REASONING.\nMore REASONING.</think>CANARY answer", reasoning='A "REASONING" field.\nREASONING é.'
    )
    result = project.run_pytest("evals", "--eval-lane=live", env=ci)
    assert sorted(result.causes) == ["agent_crashed", "check_failed"]
    plaintext = json.dumps(decrypt_lines(archive, identity))
    assert re.search(r"ValueError: [^}]*CANARY answer", plaintext)
    assert "REASONING" not in plaintext
    assert re.search("stdout is (/memfd:|/dev/shm/)", plaintext)


def test_journal_is_readable_after_a_failed_write(project, monkeypatch, identity, ci, archive):
    project.write_suite({"script": [{"say": "ok"}]})
    project.run(env=ci)
    (archived,) = read_archived_runs([archive], [identity])
    monkeypatch.setenv(RECIPIENTS, ci[RECIPIENTS])
    writer = ArchiveWriter(archive.parent, archived.run, read_recipients(), None)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**18, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            writer.add_attempt(1, archived.results[0], json.dumps(random.Random(0).randbytes(2**20).hex()).encode())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    writer.write_archive({2: archived.results[0]}, lambda _: archived.load_encoded_transcript(0))
    assert read_answers(identity, archive) == ["ok", "ok"]
