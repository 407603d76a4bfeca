"""Every `python` trial starts from the state just after import, and leaves no process behind."""

import os
import subprocess
import sys

import psycopg
import pytest
from support.postgres import Postgres
from support.project import wait_until

requires_fork = pytest.mark.skipif(sys.platform != "linux", reason="other platforms spawn a process for each trial")
COUNT_IMPORT = "import os\nopen(__name__ + '.imports', 'a').write('x')\n"


def build_candidate(name, **settings):
    return {"id": name, "agent": "python", "function": f"{name}.py:run", "model": None, "price": None, **settings}


def count_imports(project, name):
    return len((project.root / f"{name}.imports").read_text())


def read_lines(project, name):
    return (project.root / name).read_text().splitlines()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def install_library(project, name, source):
    """Write a module where an installed package would be. An agent adds `LIBRARY_PATH` to import it."""
    project.write(f"site-packages/{name}.py", COUNT_IMPORT + source)


LIBRARY_PATH = "import sys\nsys.path.append(os.path.abspath('site-packages'))\n"


@requires_fork
def test_module_state_lasts_for_a_conversation_and_no_longer(project):
    project.write("table.txt", "ok")
    source = """
import logging, sqlite3
logging.basicConfig(filename="agent.log")
history, table, database = [], open("table.txt"), sqlite3.connect(":memory:")
database.execute("CREATE TABLE turns (text)")
def run(prompt, context):
    history.append(prompt)
    database.execute("INSERT INTO turns VALUES (?)", [prompt])
    assert len(history) == database.execute("SELECT count(*) FROM turns").fetchone()[0]
    assert [message["content"] for message in context.messages if message["role"] == "user"] == history
    assert table.read() == ("ok" if len(history) == 1 else "")
    return " ".join(history)
"""
    project.write("memory.py", COUNT_IMPORT + source)
    steps = [{"say": "one"}, {"say": "two"}]
    scenario = {"prompt": None, "steps": steps, "expect": [{"equals": "one two"}], "repeats": 4}
    project.write_suite(scenario, candidates=[build_candidate("memory")])
    result = project.run("--concurrency", 2)
    assert result.outcomes == ["pass"] * 4, result.output
    assert count_imports(project, "memory") == 1


@requires_fork
def test_import_that_cannot_be_forked_is_repeated_without_its_libraries(project):
    install_library(project, "plain_library", "SETTING = os.environ['SETTING']")
    install_library(
        project,
        "threaded_library",
        "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(1)\npool.submit(int)",
    )
    sources = {
        "thread": """
os.environ["SETTING"] = "ok"
import plain_library
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
pool.submit(int).result()
def run(prompt):
    return pool.submit(str, plain_library.SETTING).result()
""",
        "sqlite": """
import sqlite3
database = sqlite3.connect("orders.db", isolation_level=None, timeout=60)
database.execute("CREATE TABLE IF NOT EXISTS orders (pid)")
import_pid = os.getpid()
def run(prompt):
    database.execute("INSERT INTO orders VALUES (?)", [os.getpid()])
    return "ok" if import_pid == os.getpid() else "the connection crossed a fork"
""",
        "library_thread": """
from threaded_library import pool
def run(prompt):
    return pool.submit(str, "ok").result()
""",
    }
    for name, source in sources.items():
        project.write(f"{name}_agent.py", COUNT_IMPORT + LIBRARY_PATH + source)
    candidates = [build_candidate(f"{name}_agent") for name in sources]
    project.write_suite({"repeats": 3, "timeout": 30}, candidates=candidates)
    result = project.run()
    assert result.outcomes == ["pass"] * 9, result.output
    assert [count_imports(project, f"{name}_agent") for name in sources] == [3, 3, 3]
    assert count_imports(project, "plain_library") == 2


def test_each_trial_has_its_own_postgresql_connection(project):
    cluster = Postgres()
    try:
        project.write(
            "orders.py",
            """
            import os, psycopg
            connection = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
            def run(prompt):
                connection.execute("INSERT INTO visits SELECT pg_backend_pid()")
                return "ok"
            """,
        )
        candidate = build_candidate("orders", env=["DATABASE_URL"], allow_hosts=[f"127.0.0.1:{cluster.port}"])
        project.write_suite({"repeats": 3}, candidates=[candidate])
        with psycopg.connect(cluster.get_url(), autocommit=True) as connection:
            connection.execute("CREATE TABLE visits (pid int)")
            result = project.run(env={"DATABASE_URL": cluster.get_url()})
            assert result.outcomes == ["pass"] * 3, result.output
            assert connection.execute("SELECT count(DISTINCT pid) FROM visits").fetchone() == (3,)
    finally:
        cluster.close()


@requires_fork
def test_only_generators_without_a_seed_differ_between_trials(project):
    source = """
import random, numpy
if __name__ == "seeded":
    random.seed(1), numpy.random.seed(1)
seed = 1 if __name__ == "seeded" else None
generators = [random, random.Random(seed), numpy.random, numpy.random.default_rng(seed)]
def run(prompt):
    with open(__name__ + ".values", "a") as file:
        print(*(generator.random() for generator in generators), file=file)
    return "ok"
"""
    for name in ("seeded", "unseeded"):
        project.write(f"{name}.py", COUNT_IMPORT + source)
    project.write_suite({"repeats": 3}, candidates=[build_candidate("seeded"), build_candidate("unseeded")])
    assert project.run().outcomes == ["pass"] * 6
    for name, expected_count in (("seeded", 1), ("unseeded", 3)):
        columns = zip(*map(str.split, read_lines(project, f"{name}.values")), strict=True)
        assert [len(set(column)) for column in columns] == [expected_count] * 4
        assert count_imports(project, name) == 1


@requires_fork
def test_lazily_imported_library_is_preloaded_only_if_it_can_be_forked(project):
    install_library(project, "lazy_library", "calls = []")
    install_library(project, "lazy_threaded", "import threading\n(timer := threading.Timer(600, int)).start()")
    sources = {
        "plain": "import lazy_library\n    lazy_library.calls.append(1)\n    assert len(lazy_library.calls) == 1",
        "threaded": "import lazy_threaded\n    assert lazy_threaded.timer.is_alive()",
    }
    for name, source in sources.items():
        project.write(f"{name}.py", f"import os\n{LIBRARY_PATH}def run(prompt):\n    {source}\n    return 'ok'")
    project.write_suite({"repeats": 5}, candidates=list(map(build_candidate, sources)))
    assert project.run("--concurrency", 1).outcomes == ["pass"] * 10
    assert count_imports(project, "lazy_library") == 3  # The first trial, the safety check and the server.


def test_reset_runs_before_each_trial_and_after_the_previous_checks(project):
    project.write(
        "store.py",
        """
        import pathlib, time
        path = pathlib.Path("store.txt")
        async def clear():
            path.write_text("")
        def fail():
            raise OSError("disk")
        def run(prompt):
            time.sleep(0.02)
            path.write_text(path.read_text() + prompt)
            return "ok"
        def check(prompt):
            time.sleep(0.02)
            return path.read_text() == prompt
        """,
    )
    candidates = [
        build_candidate("store", id=name, reset=f"store.py:{function}", isolation=isolation)
        for name, function, isolation in (("a", "clear", "trial"), ("b", "clear", "shared"), ("c", "fail", "trial"))
    ]
    scenario = {**project.write_dataset(3), "expect": [{"python": {"function": "store.py:check"}}]}
    project.write_suite(scenario, candidates=candidates)
    result = project.run()
    assert result.causes == [None, None, "reset_error"] * 3, result.output
    assert result.outcomes[2] == "infra"


def test_package_file_with_relative_imports_loads_by_path(project):
    project.write("src/shop/__init__.py", "NAME = 'o'")
    project.write("src/shop/agents/__init__.py", "")
    project.write("src/shop/agents/types.py", "from shop import NAME\nSUFFIX = 'k'")
    project.write(
        "src/shop/agents/main.py", "from .. import NAME\nfrom .types import SUFFIX\nrun = lambda _: NAME + SUFFIX"
    )
    project.write("plain/words.py", "WORD = 'ok'")
    project.write("plain/main.py", "from . import words\nrun = lambda _: words.WORD")
    candidates = [build_candidate("src/shop/agents/main", id="package"), build_candidate("plain/main", id="namespace")]
    project.write_suite(candidates=candidates)
    result = project.run()
    assert result.outcomes == ["pass"] * 2, result.output


@requires_fork
def test_processes_are_bounded_by_concurrency_and_repeated_candidates_share_an_import(project):
    source = """
open("servers", "a").write(f"{os.getpid()}\\n")
def run(prompt):
    live_count = sum(os.path.exists(f"/proc/{pid}") for pid in open("servers").read().split())
    return "ok" if live_count <= 2 else f"{live_count} servers"
"""
    for index in range(3):
        project.write(f"agent{index}.py", COUNT_IMPORT + source)
        for copy_name in "ab":
            project.write_suite(
                {"repeats": 2}, candidates=[build_candidate(f"agent{index}")], name=copy_name + str(index)
            )
    result = project.run("--concurrency", 2)
    assert result.outcomes == ["pass"] * 12, result.output
    assert len(read_lines(project, "servers")) == 3


ESCAPING_AGENT = """
    import os, subprocess, time
    def run(prompt):
        for name in os.listdir("."):
            if name.endswith(".pid"):
                assert not os.path.exists("/proc/" + open(name).read().strip()), name
        # A daemon: in a new session, without the environment, and with no parent.
        command = f"/bin/sleep 600 & echo $! > {prompt}.new; /bin/mv {prompt}.new {prompt}.pid"
        subprocess.run(["/usr/bin/env", "-i", "/bin/sh", "-c", command], start_new_session=True)
        if prompt == "exits":
            os._exit(1)
        time.sleep(600 if prompt == "hangs" else 0)
        return "ok"
"""


@requires_fork
def test_no_process_survives_its_trial(project):
    project.write("daemon.py", ESCAPING_AGENT)
    expected_causes = {"returns": None, "exits": "agent_crashed", "hangs": "timeout"}
    scenarios = [{"id": name, "prompt": name, "timeout": 1 if name == "hangs" else 60} for name in expected_causes]
    project.write_suite(*scenarios, candidates=[build_candidate("daemon")])
    result = project.run("--concurrency", 1)
    assert result.causes == list(expected_causes.values()), result.output
    assert "AssertionError" not in result.output
    assert not any(is_running(int(path.read_text())) for path in project.root.glob("*.pid"))


@requires_fork
def test_no_process_survives_a_killed_harness(project):
    project.write("daemon.py", ESCAPING_AGENT)
    project.write_suite({"prompt": "hangs"}, candidates=[build_candidate("daemon")])
    harness, pid_file = project.start("run"), project.root / "hangs.pid"
    wait_until(pid_file.exists)
    os.kill(harness.pid, 9)
    wait_until(lambda: not is_running(int(pid_file.read_text())), timeout=20)
