"""The mock's client, and one run of one peer in a scratch directory."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import psutil

PEERS_DIRECTORY = Path(__file__).resolve().parent
PORT = 8099
URL = f"http://127.0.0.1:{PORT}"


def call_mock(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(URL + path, data) as reply:
        return json.load(reply)


def get_process_tree_rss(pid):
    try:
        root = psutil.Process(pid)
        return sum(p.memory_info().rss for p in [root, *root.children(recursive=True)])
    except psutil.Error:
        return 0


class Job:
    """A scratch directory with a copy of one driver, the cases and a home of its own."""

    def __init__(self, peers, driver, trials, concurrency=1, prompt_suffix="", **env):
        (peers / "runs").mkdir(exist_ok=True)
        self.root = Path(tempfile.mkdtemp(prefix=f"{driver or 'command'}-", dir=peers / "runs"))
        self.work = self.root / "work"
        self.output = self.root / "output.txt"
        for name in ("work", "home", "tmp"):
            (self.root / name).mkdir()
        if driver:
            shutil.copytree(PEERS_DIRECTORY / "drivers" / driver, self.work, dirs_exist_ok=True)
        with (self.work / "cases.jsonl").open("w") as cases:
            for i in range(1, trials + 1):
                prompt = f"What is the code word for case-{i}?{prompt_suffix}"
                print(json.dumps({"id": i, "input": prompt, "target": f"answer-{i}-ok"}), file=cases)
        self.env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(self.root / "home"),
            "TMPDIR": str(self.root / "tmp"),
            "OPENAI_BASE_URL": f"{URL}/v1",
            "OPENAI_API_KEY": "dummy-key",
            "BENCH_PEERS": str(peers),
            "BENCH_CASES": str(self.work / "cases.jsonl"),
            "BENCH_MODEL": "gpt-4o-mini",
            "BENCH_TRIALS": str(trials),
            "BENCH_CONCURRENCY": str(concurrency),
            **env,
        }

    def run(self, argv, timeout, kill_when=None):
        """Run and measure argv. Its process group gets SIGKILL on timeout or once kill_when() holds."""
        load = os.getloadavg()[0]
        done = threading.Event()
        observed = {"rss": 0, "killed": False}
        start = time.perf_counter()
        with self.output.open("a") as out:
            child = subprocess.Popen(
                argv,
                cwd=self.work,
                env=self.env,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
            )

        def monitor_process():
            while not done.wait(0.02 if kill_when else 0.5):
                if not kill_when:
                    observed["rss"] = max(observed["rss"], get_process_tree_rss(child.pid))
                if time.perf_counter() - start > timeout or (kill_when and kill_when()):
                    observed["killed"] = True
                    os.killpg(child.pid, signal.SIGKILL)
                    return

        threading.Thread(target=monitor_process, daemon=True).start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
        except KeyboardInterrupt:
            os.killpg(child.pid, signal.SIGKILL)
            raise
        finally:
            done.set()
        child.returncode = os.waitstatus_to_exitcode(status)
        return {
            "wall_s": round(time.perf_counter() - start, 3),
            "cpu_s": round(usage.ru_utime + usage.ru_stime, 3),
            "rss_mb": round(max(usage.ru_maxrss * 1024, observed["rss"]) / 2**20),
            "load": round(load, 2),
            "exit": child.returncode,
            "killed": observed["killed"],
        }

    def count(self):
        """What the peer's own result file says: passed, failed, errors (None if unreadable)."""
        reply = subprocess.run(["./driver.sh", "count"], cwd=self.work, env=self.env, capture_output=True)
        return json.loads(reply.stdout.splitlines()[-1]) if reply.returncode == 0 else None
