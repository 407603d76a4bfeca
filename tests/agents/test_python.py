import os
import subprocess
import sys
from pathlib import Path

from gateway.client_source import ASK
from support.project import API_KEY, wait_until


def build_python_candidates(**settings):
    return [{"agent": "python", "function": "agent:run", **settings}]


def build_model_free_candidates(**settings):
    return build_python_candidates(model=None, price=None, **settings)


def build_scenarios(*names, **settings):
    return [{"id": name, "prompt": name, **settings} for name in names]


def is_running(pid_file):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid_file.read_text()], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_agents_sdk_agent_reuses_its_client_across_trials(project):
    project.write(
        "support/agent.py",
        """
        import os
        from agents import Agent, Runner, function_tool
        from agents.tracing import trace

        @function_tool
        def refund(order: int) -> str:
            return "done"

        agent = Agent(name="support", model="gpt-test", tools=[refund])
        open("imports", "a").write("x")

        async def run(prompt):
            print("PRINTED", prompt)
            assert type(trace("any")).__name__ == "NoOpTrace"
            return (await Runner.run(agent, prompt)).final_output
        """,
    )
    script = [{"call": {"refund": {"order": 17}}}, {"say": "ok"}]
    scenario = {**project.write_dataset(4), "script": script, "expect": [{"tool_called": "refund"}, {"equals": "ok"}]}
    project.write_suite(scenario, candidates=build_python_candidates(function="support.agent:run", workers=1))
    result = project.run()
    assert result.outcomes == ["pass"] * 4, result.output
    assert (project.root / "imports").read_text() == "x"
    assert "PRINTED" not in result.output


def test_return_values_and_failures_map_to_trial_causes(project):
    project.write(
        "agent.py",
        """
        import os, subprocess, time
        time.sleep(0.6)
        def run(prompt):
            if prompt == "hangs":
                open("child", "w").write(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
                time.sleep(600)
            if prompt == "exits":
                os._exit(0)
            return {"text": "ok", "data": {"a": "ok"}, "iterator": iter("ok"), "none": None, "object": object(),
                    "surrogate": "ok\\ud800", "oversized": "ok" * 9_000_000}[prompt]
        """,
    )
    expected = {
        **dict.fromkeys(("text", "data", "iterator", "surrogate")),
        **dict.fromkeys(("exits", "object", "raises"), "agent_crashed"),
        "none": "no_answer",
        "oversized": "limit_exceeded",
    }
    project.write_suite(
        *build_scenarios(*expected),
        *build_scenarios("hangs", timeout=0.5),
        candidates=build_model_free_candidates(workers=2),
    )
    result = project.run()
    assert {trial["scenario"]: trial["cause"] for trial in result.trials} == expected | {"hangs": "timeout"}
    assert not is_running(project.root / "child")


def test_agent_cannot_read_api_keys_or_bypass_gateway(project, provider):
    project.write("helper.py", ASK)
    project.write(
        "agent.py",
        f"""
        import os
        from helper import ask
        os.environ.update(OPENAI_API_KEY="{API_KEY}", OPENAI_BASE_URL="{provider.url}/v1")
        os.environ.update(GEMINI_API_KEY="{API_KEY}", CUSTOM="1")
        def run(prompt):
            assert "{API_KEY}" not in str(os.environ) and "OTHER" not in os.environ and os.environ["CUSTOM"]
            return ask(prompt, "{provider.url}/v1" if prompt == "direct" else None) + os.environ["DB_URL"]
        """,
    )
    project.write_suite(*build_scenarios("metered", "direct"), candidates=build_python_candidates(env=["DB_URL"]))
    result = project.run_live(env={"DB_URL": "postgres://me:hunter2hunter2@db/x", "OTHER": "1"})
    assert result.causes == [None, None]
    assert sorted(call.prompt for call in provider.calls) == ["direct", "metered"]
    assert [trial["cost_usd"] for trial in result.trials] == [15e-6] * 2
    show_output = project.run_cli("show", "metered").output
    assert "postgres://me:[key]@db/x" in show_output, show_output


def test_leaked_background_work_is_terminated_with_its_worker(project):
    project.write(
        "agent.py",
        """
        import asyncio, os, subprocess, threading, time
        from concurrent.futures import ThreadPoolExecutor
        pool, leaked_work = ThreadPoolExecutor(1), []
        async def run(prompt):
            assert not leaked_work, "the worker was reused after a trial leaked background work"
            leaked_work.append({
                "thread": lambda: threading.Thread(target=time.sleep, args=(600,)).start(),
                "timer": lambda: threading.Timer(600, print).start(),
                "pool": lambda: pool.submit(time.sleep, 600),
                "task": lambda: asyncio.create_task(asyncio.sleep(600)),
                "process": lambda: subprocess.Popen(["sleep", "600"]),
            }[prompt]())
            return "ok"
        """,
    )
    project.write_suite(
        *build_scenarios("thread", "timer", "pool", "task", "process", repeats=2),
        candidates=build_model_free_candidates(workers=1),
    )
    assert project.run().outcomes == ["pass"] * 10


def test_failed_import_is_attempted_once(project):
    project.write("agent.py", "open('imports', 'a').write('x')\nimport absent_package")
    project.write_suite(project.write_dataset(20), candidates=build_python_candidates())
    result = project.run()
    assert set(result.causes) == {"agent_crashed"}
    assert (project.root / "imports").read_text() == "x"
    assert "No module named 'absent_package'" in result.output


def test_agent_runs_in_interpreter_without_evallanes_installed(project):
    python = os.environ.get("EVALLANES_TEST_OTHER_PYTHON", sys.executable)
    subprocess.run([python, "-m", "venv", "--without-pip", project.root / "env"], check=True)
    project.write(
        "agent.py",
        """
        import importlib.util
        from evallanes import recorded
        assert importlib.util.find_spec("pydantic") is None
        def run(prompt):
            return "ok"
        """,
    )
    project.write_suite(
        candidates=[
            *build_model_free_candidates(python="env/bin/python"),
            *build_python_candidates(id="missing", python="none/bin/python"),
        ]
    )
    assert project.run().causes == [None, "program_missing"]


def test_workers_exit_when_harness_is_killed_and_resume_detects_changed_code(project):
    project.write("helper.py", "")
    project.write(
        "agent.py",
        """
        import os, re, helper
        def run(prompt):
            with open("pid.new", "w") as file:
                file.write(str(os.getpid()))
            os.rename("pid.new", "pid")
            re.match("(a*)*b", "a" * 99)  # Never releases the GIL.
        """,
    )
    project.write_suite(candidates=build_python_candidates())
    harness, pid_file = project.start("run"), Path(project.root, "pid")
    wait_until(pid_file.exists)
    os.kill(harness.pid, 9)
    wait_until(lambda: not is_running(pid_file))
    project.write("helper.py", "changed = True")
    result = project.run("--resume")
    assert result.exit_code == 2 and "helper.py" in result.output
