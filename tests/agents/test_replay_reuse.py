"""A replay may reuse a process, but its results equal those of new processes."""

import textwrap

from gateway.client_source import ASK

TRIAL_COUNT = 3
SOURCE = """
history = []
def log_process(name):
    with open(name + ".pids", "a") as file:
        print(os.getpid(), file=file)
def stateless(prompt):
    log_process("stateless")
    return ask(prompt)
def in_request(prompt):
    log_process("in_request")
    history.append(prompt)
    return ask(" ".join(history))
def in_answer(prompt):
    log_process("in_answer")
    history.append(prompt)
    return ask(prompt) * len(history)
def lazy_index(prompt):
    log_process("lazy_index")
    history[:] = history or [ask("index")]
    return ask(prompt)
def leaks_thread(prompt):
    import threading
    log_process("leaks_thread")
    threading.Timer(600, int).start()
    return ask(prompt)
"""


def pop_pids(project, name):
    path = project.root / f"{name}.pids"
    pids = path.read_text().split()
    path.unlink()
    return pids


def write_project(project, names):
    project.write("agent.py", textwrap.dedent(ASK) + SOURCE)
    candidates = [{"id": name, "agent": "python", "function": f"agent:{name}"} for name in names]
    project.write_suite({**project.write_dataset(TRIAL_COUNT), "expect": [{"equals": "ok"}]}, candidates=candidates)


def test_process_is_reused_until_its_agent_is_seen_to_carry_state(project):
    stateful_names = ["in_request", "in_answer", "lazy_index"]
    names = ["stateless", "leaks_thread", *stateful_names]
    write_project(project, names)
    assert project.run("--record").outcomes == ["pass"] * TRIAL_COUNT * len(names)
    assert [len(set(pop_pids(project, name))) for name in names] == [TRIAL_COUNT] * len(names)

    result = project.run("--concurrency", 1)
    assert result.outcomes == ["pass"] * TRIAL_COUNT * len(names), result.output
    assert len(set(pop_pids(project, "stateless"))) == 1
    assert len(set(pop_pids(project, "leaks_thread"))) == TRIAL_COUNT
    # Only the second trial runs twice.
    assert [len(pop_pids(project, name)) for name in stateful_names] == [TRIAL_COUNT + 1] * len(stateful_names)

    # A call that only a new process makes must fail every trial, not only the first.
    project.write("agent.py", textwrap.dedent(ASK) + SOURCE + "stateless = lazy_index")
    result = project.run("--concurrency", 1, "--candidate", "stateless")
    assert result.causes == ["recording_stale"] * TRIAL_COUNT


def test_process_is_not_reused_if_the_scenario_has_tools(project):
    project.write("agent.py", textwrap.dedent(ASK) + SOURCE)
    scenario = {**project.write_dataset(2), "tools": [{"name": "lookup", "returns": "found"}]}
    project.write_suite(scenario, candidates=[{"agent": "python", "function": "agent:stateless"}])
    for arguments in (["--record"], ["--concurrency", 1]):
        result = project.run(*arguments)
        assert (result.outcomes, len(set(pop_pids(project, "stateless")))) == (["pass"] * 2, 2), result.output
