"""Worker hosts whose model calls block until a test allows them, and a client of the workspace API."""

import asyncio
import os
import signal
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from support.project import wait_until
from support.provider import MockReply
from support.web import open_shared_project

PROMPT, ANSWER, REASON, ERROR = (f"canary-in-the-{part}" for part in ("prompt", "answer", "reason", "error"))
ROWS, TRIAL_USD = 6, 1010e-6


def poll_until(condition):
    wait_until(lambda: condition() or time.sleep(0.2))


class WorkerHost:
    """A project with 2 candidates and 6 rows, run with concurrency 1. Row 6 fails."""

    def __init__(self, project, provider):
        self.project, self.provider, self.worker = project, provider, None
        self._allowed_call_count = 0
        self.write_suite()
        project.write("lanes/live.yaml", {"concurrency": 1})
        provider.reply = self._get_reply

    def write_suite(self, prompt=PROMPT):
        scenario = self.project.write_dataset(ROWS) | {"prompt": f"{prompt} {{{{ n }}}}"}
        rows = self.project.root / "evals/rows.csv"  # Rewritten with a BOM and CRLF, like a spreadsheet export.
        rows.write_text(rows.read_text(), "utf-8-sig", newline="\r\n")
        candidates = [
            {"id": name, "model": f"openai/{name}", "max_output_tokens": 1000} for name in ("first", "second")
        ]
        self.project.write_suite(scenario, candidates=candidates, publish=["answers"])

    async def _get_reply(self, call):
        while len(self.provider.completed_calls) >= self._allowed_call_count:
            await asyncio.sleep(0.03)
        return MockReply(ANSWER if call.prompt.endswith(str(ROWS)) else f"ok {ANSWER}", usage=(10, 1000))

    def allow_calls(self, count):
        """Allow `count` more model calls and wait until they complete."""
        self._allowed_call_count = len(self.provider.completed_calls) + count
        poll_until(lambda: len(self.provider.completed_calls) == self._allowed_call_count)

    def allow_all_calls(self):
        self._allowed_call_count = float("inf")

    def block_calls(self):
        self._allowed_call_count = 0
        self.provider.calls.clear()
        self.provider.completed_calls.clear()

    def wait_for_call(self):
        poll_until(lambda: self.provider.in_flight)

    def count_paid_calls(self):
        return Counter((call.body["model"], call.prompt) for call in self.provider.calls)

    def start_worker(self, url):
        self.worker = self.project.start("worker", env={"EVALLANES_WORKER_URL": url})
        assert "Online" in self.worker.stdout.readline(), self.worker.stderr.read()

    def kill_worker(self):
        self.worker.kill()
        self.project.wait_for_exit(self.worker)

    def find_supervisor_pids(self):
        """Return the PIDs of the supervisors whose command line contains this project's root."""
        pids = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if f".supervisor\0{self.project.root}/".encode() in path.read_bytes():
                    pids.append(int(path.parent.name))
        return pids

    def kill_supervisors(self):
        for pid in self.find_supervisor_pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@contextmanager
def create_worker_host(directory):
    directory.mkdir()
    with open_shared_project(directory) as (project, provider):
        host = WorkerHost(project, provider)
        try:
            yield host
        finally:
            project.close()
            host.kill_supervisors()


class WorkspaceClient:
    """A test client of the workspace API."""

    def __init__(self, server):
        self.server, self.api = server, server.api

    def create_preview(self, worker, **kwargs):
        selection = {"kind": "run", "worker": worker} | kwargs
        if selection["kind"] == "run":
            selection = {"suites": ["suite"], "candidates": ["first", "second"]} | selection
        preview = self.api.post("/api/previews", json=selection)
        return selection | {"digest": preview.json().get("digest")}, preview

    def put_evaluation(self, name, selection):
        return self.api.put(f"/api/evaluations/{name}", json=selection)

    def start_evaluation(self, name, worker, **kwargs):
        selection, preview = self.create_preview(worker, **kwargs)
        assert preview.ok, preview.text
        assert (response := self.put_evaluation(name, selection)).ok, response.text
        return selection

    def get_evaluation(self, name):
        return self.api.get(f"/api/evaluations/{name}").json()

    def cancel_evaluation(self, name):
        return self.api.post(f"/api/evaluations/{name}/cancel").json()

    def wait_for_finished_trials(self, name, count):
        poll_until(lambda: self.get_evaluation(name)["counts"]["finished"] == count)

    def wait_for_end(self, name):
        poll_until(lambda: self.get_evaluation(name)["ended_at"])
        return self.get_evaluation(name)

    def get_results(self, view):
        return self.api.get(f"/api/runs/{view['run_number']}/results").json()

    def get_worker(self, worker):
        return self.api.get(f"/api/workers/{worker}").json()


def get_child_states(view):
    return [(child["state"], child["reason"]) for child in view["children"]]
