"""`isolation: shared` runs trials concurrently in one process."""

import asyncio
import textwrap

from gateway.client_source import ASK
from support.provider import MockReply

TRIAL_COUNT = 3


def build_candidate(name, **settings):
    return {"id": name, "agent": "python", "function": f"agent:{name}", "isolation": "shared", **settings}


def test_concurrent_calls_are_attributed_to_their_trials(project, provider):
    source = """
        import asyncio, threading
        from concurrent.futures import ThreadPoolExecutor
        open("imports", "a").write("x")
        pool = ThreadPoolExecutor(8)
        def in_thread(prompt):
            answers = []
            (thread := threading.Thread(target=lambda: answers.append(ask(prompt)))).start()
            thread.join()
            return answers[0]
        def in_pool(prompt):
            return pool.submit(ask, prompt).result()
        async def in_executor(prompt):
            return await asyncio.get_running_loop().run_in_executor(None, ask, prompt)
    """
    project.write("agent.py", textwrap.dedent(ASK) + textwrap.dedent(source))
    names = ["in_thread", "in_pool", "in_executor"]
    barrier = asyncio.Barrier(TRIAL_COUNT * len(names))

    async def reply_together(call):
        await asyncio.wait_for(barrier.wait(), 30)
        return MockReply(call.prompt, usage=(int(call.prompt.split()[1]), 0))

    provider.reply = reply_together
    scenario = {**project.write_dataset(TRIAL_COUNT), "expect": [{"equals": "case {{ n }}"}]}
    project.write_suite(scenario, candidates=list(map(build_candidate, names)))
    result = project.run_live()
    assert result.outcomes == ["pass"] * TRIAL_COUNT * len(names), result.output
    assert all(trial["usage"]["input"] == int(trial["row"]) for trial in result.trials)
    assert (project.root / "imports").read_text() == "x" * len(names)


def test_timeout_cancels_a_task_and_replaces_the_process_of_a_thread(project):
    project.write(
        "agent.py",
        """
        import asyncio, sys, time
        hanging = []
        def block(prompt):
            assert not hanging
            if prompt == "exits":
                sys.exit(1)
            if prompt == "hangs":
                hanging.append(prompt)
                time.sleep(600)
            return "ok"
        async def wait(prompt):
            assert not hanging
            if prompt == "exits":
                sys.exit(1)
            try:
                hanging.append(prompt)
                await asyncio.sleep(600 if prompt == "hangs" else 0)
            finally:
                hanging.clear()
            return "ok"
        """,
    )
    scenarios = [
        {"id": "hangs", "prompt": "hangs", "timeout": 0.2, "repeats": 2},
        {"id": "exits", "prompt": "exits"},
        {"id": "returns", "repeats": 3},
    ]
    candidates = [build_candidate(name, model=None, price=None) for name in ("block", "wait")]
    project.write_suite(*scenarios, candidates=candidates)
    result = project.run("--concurrency", 1)
    assert result.causes == ["timeout"] * 4 + ["agent_crashed"] * 2 + [None] * 6, result.output
