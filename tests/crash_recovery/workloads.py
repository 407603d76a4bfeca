"""The workloads under test, and the phases in which they can be interrupted."""

import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from support.judging import format_verdict, is_judge_call
from support.logs import make_log_record, to_jsonl
from support.provider import MockReply

CONCURRENCY = 3
CALL_USD = 0.1
"""Every call costs exactly its reservation, so any overspend exceeds the cap."""
PRICE_SETTINGS = {"price": {"input": 0, "output": 1000}, "max_output_tokens": 100}
JUDGE = {"model": "openai/gpt-judge", **PRICE_SETTINGS}
USER = {"model": "openai/gpt-user", "goal": "canaryExpected", "max_turns": 3, **PRICE_SETTINGS}

PHASES = {
    "store": (r"/locks|\.gitignore w|^CREATE|^PRAGMA|INTO runs", 9),
    "trials": (r"INTO (ledger|attempts)|^UPDATE ledger|^COMMIT", 14),
    "finalization": (r"^UPDATE runs|INTO records|/locks/report", 4),
    "report": (r"evallanes-draft/", 12),
    "swap": (r"renameat2|os.rename \S+-draft |evallanes-draft/manifest|^os.(remove|rmdir) [\w.-]+ \d", 2),
    "recordings": (r"\.recordings/", 12),
    "scratch": (r"evallanes-(scratch|sandboxes|traces)-|^subprocess", 12),
    "worktree": (r"^subprocess.Popen (/bin/sh|.*worktree)|\.ready", 3),
    "history": (r"history/", 2),
    "workers": (r"^subprocess|^socket.bind", 4),
    "archive": (r"/journals|/transcripts\.", 9),
    "ledger": (r"INTO ledger", 1),
    "archive-rename": (r"os.rename \S+ \S+/transcripts.age", 1),
}
"""For each phase: the pattern of its events and their approximate count."""
RUN_PHASES = ("store", "trials", "trials", "finalization", "report", "swap")
REPORT_PHASES = ("report", "report", "swap")

AGENT = """
    import json, os, sys, urllib.request

    def run(prompt):
        body = json.dumps({"model": "model", "messages": [{"role": "user", "content": prompt}]}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

    if __name__ == "__main__":
        with open("notes.txt", "w") as notes:
            notes.write("Started.")
        print(run(sys.stdin.read()))
"""
AGENTS = {
    "chat": {},
    "fork": {"agent": "python", "function": "tool_agent:run", "env": ["TOOL_TOKEN"]},
    "shared": {"agent": "python", "function": "tool_agent:run", "env": ["TOOL_TOKEN"], "isolation": "shared"},
    "javascript": {"agent": "javascript", "function": "tool_agent.mjs:run", "env": ["TOOL_TOKEN"]},
    "program": {"agent": "command", "command": ["python", "tool_agent.py"], "sandbox": "none", "env": ["TOOL_TOKEN"]},
    "service": {
        "agent": "http",
        "start": "python tool_agent.py {{ port }}",
        "url": "http://127.0.0.1:{{ port }}/chat",
        "env": ["TOOL_TOKEN"],
    },
    "python": {"agent": "python", "function": "agent:run"},
    **{
        sandbox: {"agent": "command", "command": ["python", "-S", "agent.py"], "sandbox": sandbox}
        for sandbox in ("none", "bwrap", "docker")
    },
}


def reply_to_call(request):
    if request.model == USER["model"].partition("/")[2]:
        text = f"case {get_trial_key(request)[1]} canaryProse {request.prompt.count('<user>')}"
    else:
        text = format_verdict() if is_judge_call(request) else f"ok, {request.history[-1]['content']} canaryAnswer"
    return MockReply(text, usage=(10, 100), delay=0.005)


def get_trial_key(request):
    """Return the candidate id and row id of `request`."""
    candidate_id = "model" if request.model.startswith("gpt-") else request.model
    return candidate_id, re.search(r"case (\d+)", json.dumps(request.body))[1]


def write_workload_suite(
    environment, row_count, agent="chat", *, candidate_ids=("model",), judged=False, padding=0, **scenario
):
    project = environment.project
    project.write("agent.py", AGENT)
    shutil.copytree(Path(__file__).with_name("agents"), project.root, dirs_exist_ok=True)
    project.write("lanes/live.yaml", {"concurrency": CONCURRENCY})
    scenario = project.write_dataset(row_count) | {"script": [{"say": "ok"}]} | scenario
    scenario["prompt"] += " canaryPrompt" + " x" * padding
    scenario |= {"expect": [{"judge": "Says ok"}]} if judged else {}
    scenario |= {"image": "evallanes-base"} if agent == "docker" else {}
    candidates = [{"id": name, "model": f"openai/{name}", **PRICE_SETTINGS, **AGENTS[agent]} for name in candidate_ids]
    project.write_suite(scenario, candidates=candidates, judge=JUDGE)


def prepare_stored_run(environment):
    write_workload_suite(environment, 12)
    environment.run_cli("run", "--lane=live")
    write_workload_suite(environment, 12, judged=True)


def prepare_recordings(environment, *, is_stale=False, **kwargs):
    """Record every trial, as in a fresh clone. If `is_stale`, the agent's second model call then changes."""
    write_workload_suite(environment, **kwargs)
    environment.run_cli("run", "--record")
    shutil.rmtree(environment.project.root / ".evallanes")
    if is_stale:
        for path in environment.project.root.glob("tool_agent.*"):
            path.write_text(path.read_text().replace("Summarize", "Rephrase"))


def prepare_git_repository(environment):
    write_workload_suite(environment, 8, candidate_ids=("old", "new"))
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for arguments in (("init", "-qb", "main"), ("add", "."), ("commit", "-qm", "Work")):
        environment.run_git(*identity, *arguments)


def prepare_shards(environment):
    write_workload_suite(environment, 12)
    for shard in (1, 2):
        environment.run_cli("run", "--lane=live", f"--shard={shard}/2")
        shutil.copy(environment.project.report / "results.json", environment.project.root / f"{shard}.json")


def prepare_interaction_log(environment):
    environment.project.write("log.jsonl", to_jsonl(make_log_record(reply=f"ok, case {n}", at=n) for n in range(12)))
    environment.project.write("evals/criteria.yaml", {"criteria": [{"judge": "Says ok"}], "judge": JUDGE})


@dataclass(frozen=True)
class Workload:
    prepare: Callable
    arguments: tuple
    """For `run`, includes `--resume`, so that repeating the command continues the run."""
    phases: tuple = RUN_PHASES
    program: str = "evallanes"
    cap: float | None = None
    """A cost cap in USD that is too low to finish; the final run raises it."""
    store: str = ""
    keeps_trials: bool = True
    needs: tuple = ()
    is_ci: bool = False
    """Whether `CI` is set, and the run writes an encrypted archive."""


def make_run_workload(*arguments, row_count=12, agent="chat", extra_phases=(), program="evallanes", cap=None, **kwargs):
    arguments = (*arguments, "--resume", f"--concurrency={CONCURRENCY}")
    arguments = (
        ("evals", *(argument.replace("--", "--eval-") for argument in arguments))
        if program == "pytest"
        else ("run", *arguments)
    )
    extra_phases = (*extra_phases, "scratch", "scratch") if agent != "chat" or kwargs.get("padding") else extra_phases
    needs = (agent,) if agent in ("bwrap", "docker") else ()
    return Workload(
        partial(write_workload_suite, row_count=row_count, agent=agent, **kwargs),
        arguments,
        (*RUN_PHASES, *extra_phases),
        program,
        cap,
        needs=needs,
    )


def make_agent_workload(*arguments, agent, row_count=5, prepare=write_workload_suite, is_ci=False, **kwargs):
    """Return a workload of an agent in `agents/`, whose phases favor the time when its processes run."""
    run_options = {name: kwargs.pop(name) for name in ("program", "cap") if name in kwargs}
    phases = ("workers", "workers", "trials", "trials", "trials", "finalization")
    phases += (RECORDING_PHASES if "--record" in arguments else ()) + (("archive",) * 3 if is_ci else ())
    return replace(
        make_run_workload(*arguments, **run_options),
        prepare=partial(prepare, agent=agent, row_count=row_count, script=None, **kwargs),
        phases=tuple(phase for phase in phases if phase != "workers" or agent != "chat"),
        needs=("node",) if agent == "javascript" else (),
        is_ci=is_ci,
    )


LIVE_LANE_FLAG, RECORDING_PHASES = "--lane=live", ("recordings",) * 3
EXPERIMENT = ("experiment", "--baseline=old@main", "--challenger=new", LIVE_LANE_FLAG, "--min-tasks=2", "--margin=0.5")
WORKLOADS = {
    "live": make_run_workload(LIVE_LANE_FLAG, row_count=30),
    "live-capped": make_run_workload(LIVE_LANE_FLAG, row_count=30, cap=1.05),
    "live-long": make_run_workload(LIVE_LANE_FLAG, padding=40_000),
    "live-pytest": make_run_workload(LIVE_LANE_FLAG, program="pytest", cap=0.75),
    "live-python": make_run_workload(LIVE_LANE_FLAG, agent="python"),
    "live-bwrap": make_run_workload(LIVE_LANE_FLAG, agent="bwrap", row_count=6),
    "live-docker": make_run_workload(LIVE_LANE_FLAG, agent="docker", row_count=4),
    "judged": make_run_workload(LIVE_LANE_FLAG, judged=True, cap=1.55),
    "record": make_run_workload("--record", extra_phases=RECORDING_PHASES, script=None),
    "record-judged": make_run_workload(
        "--record", extra_phases=RECORDING_PHASES, script=None, judged=True, agent="python", row_count=6
    ),
    "deterministic": make_run_workload(row_count=200),
    "deterministic-pytest": make_run_workload("--lane=deterministic", program="pytest", agent="none", row_count=6),
    "chaos": make_run_workload("--lane=chaos", row_count=3),
    "chaos-pytest": make_run_workload(
        "--lane=chaos", "--fault=restart,trace_truncation", program="pytest", row_count=6
    ),
    "regrade": Workload(prepare_stored_run, ("regrade", f"--concurrency={CONCURRENCY}")),
    "sample": Workload(prepare_interaction_log, ("sample", "log.jsonl"), store="samplings", keeps_trials=False),
    "experiment": Workload(
        prepare_git_repository,
        (*EXPERIMENT, f"--concurrency={CONCURRENCY}", "--setup=touch ready"),
        (*RUN_PHASES, "worktree", "worktree"),
        store="experiments",
    ),
    "merge": Workload(prepare_shards, ("merge", "1.json", "2.json", "--history=history"), (*REPORT_PHASES, "history")),
    "report": Workload(prepare_stored_run, ("report",), REPORT_PHASES),
    "fork-live": make_agent_workload(LIVE_LANE_FLAG, agent="fork", cap=0.85),
    "fork-record": make_agent_workload("--record", agent="fork"),
    "fork-replay": make_agent_workload(agent="fork", prepare=prepare_recordings, row_count=8),
    "shared-record": make_agent_workload("--record", agent="shared", program="pytest"),
    "program-record": make_agent_workload("--record", agent="program", row_count=4),
    "service-record": make_agent_workload("--record", agent="service", row_count=4),
    "service-replay": make_agent_workload(agent="service", prepare=prepare_recordings, row_count=4),
    "javascript-record": make_agent_workload("--record", agent="javascript", row_count=4),
    "javascript-replay": make_agent_workload(
        "--lane=deterministic", agent="javascript", prepare=prepare_recordings, program="pytest"
    ),
    "rerecord": make_agent_workload("--record", agent="fork", prepare=prepare_recordings, is_stale=True),
    "user-live": make_agent_workload(LIVE_LANE_FLAG, agent="chat", user=USER, judged=True, cap=2.05),
    "user-record": make_agent_workload("--record", agent="chat", user=USER, judged=True),
    "user-fork-record": make_agent_workload("--record", agent="fork", user=USER, row_count=3),
    "archive": make_agent_workload(LIVE_LANE_FLAG, agent="chat", row_count=12, is_ci=True),
    "archive-user": make_agent_workload(LIVE_LANE_FLAG, agent="fork", user=USER, row_count=3, is_ci=True),
    "archive-pytest": make_agent_workload(LIVE_LANE_FLAG, agent="service", program="pytest", is_ci=True),
}
WORKLOADS["archive-experiment"] = replace(WORKLOADS["experiment"], phases=("trials", "archive"), is_ci=True)
