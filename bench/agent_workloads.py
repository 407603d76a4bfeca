"""The projects that `bench.agents` times, each with its floor: the same agent work with no harness."""

import json
import runpy
import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from evallanes.agents.coding.settings import AgentConfigContext, select_api
from evallanes.agents.registry import AGENTS

REPOSITORY = Path(__file__).parents[1]
sys.path.insert(0, str(REPOSITORY / "tests"))

from support.coding_agents import AGENTS_BIN, CLAUDE, make_shell_responder  # noqa: E402
from support.provider import RawResponse  # noqa: E402

CONCURRENCY = 16
CONVERSATION_COUNT = 10
PARAGRAPH = "The parcel left the warehouse on time, and the carrier expects to deliver it this week. " * 5
PYTHON_AGENT = {"agent": "python", "function": "agent:answer_prompt"}
CODING_ARGUMENTS = {
    "codex": "codex exec --json --skip-git-repo-check -",
    "claude-code": "claude -p --output-format stream-json --verbose --permission-mode dontAsk",
    "opencode": "opencode run --pure --format json --title bench",
    "pi": "pi -p --mode json",
}


@dataclass(frozen=True)
class Step:
    """One timed command. `mode` is a key of `bench.agents.COMMANDS`, and `floor` is a shell command."""

    mode: str
    floor: str


@dataclass(frozen=True)
class Setup:
    """A project that has been written. `reply` is the mock provider's reply function."""

    steps: list[Step]
    reply: Callable
    needs_recording: bool = False
    """Whether an untimed `--record` must precede `steps`."""


@dataclass(frozen=True)
class Workload:
    """`write_project` takes the directory, the size in `unit` and the mock provider's URL."""

    small_size: int
    unit: str
    write_project: Callable[[Path, int, str], Setup]


def write_suite(directory: Path, candidates: list[dict], scenario: dict, row_count: int) -> None:
    shutil.copytree(REPOSITORY / "bench/agent_files", directory, dirs_exist_ok=True)
    for name in ("evals", "lanes"):
        (directory / name).mkdir(exist_ok=True)
    (directory / "lanes/live.yaml").write_text("min_pass_rate: 1\nmin_scored: 1\nmax_cost_usd: 1000\n")
    (directory / "evals/rows.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(row_count)))
    scenario = {
        "id": "case",
        "dataset": "rows.csv",
        "prompt": "case {{ n }}",
        "expect": [{"contains": "ok"}],
    } | scenario
    document = {
        "candidates": [{"id": "agent", "model": "openai/gpt-4o-mini", **candidate} for candidate in candidates],
        "scenarios": [{key: value for key, value in scenario.items() if value is not None}],
    }
    (directory / "evals/suite.yaml").write_text(json.dumps(document))


def repeat_command(command: str, count: int) -> str:
    """Return a shell command that runs `command` in `count` processes, with the harness's default concurrency."""
    return f"seq {count} | xargs -P {CONCURRENCY} -I @ {command}"


def build_reply(call):
    if call.path == "/orders":
        orders = [{"id": f"{call.query['page']}-{index}", "note": PARAGRAPH[:80]} for index in range(20)]
        return RawResponse(200, {"orders": orders})
    return f"ok {call.headers['content-length']}. {PARAGRAPH}"


def write_command_project(directory: Path, size: int, url: str) -> Setup:
    write_suite(directory, [{"agent": "command", "command": ["python", "agent.py"]}], {}, size)
    floor = repeat_command("python agent.py", size)
    return Setup([Step("record", floor), Step("replay", floor)], build_reply)


def write_javascript_project(directory: Path, size: int, url: str) -> Setup:
    write_suite(directory, [{"agent": "javascript", "function": "agent.mjs:answerPrompt"}], {}, size)
    steps = [Step("record", repeat_command("node agent.mjs 1", size)), Step("replay", f"node agent.mjs {size}")]
    return Setup(steps, build_reply)


def write_service_project(directory: Path, size: int, url: str) -> Setup:
    candidate = {"agent": "http", "start": ["python", "service.py"], "url": "http://127.0.0.1:{{ port }}/"}
    write_suite(directory, [candidate], {}, size)
    floor = "python bare.py run_services"
    return Setup([Step("record", f"{floor} {size} 1"), Step("replay", f"{floor} 1 {size}")], build_reply)


def write_https_project(directory: Path, size: int, url: str) -> Setup:
    write_suite(
        directory, [{"agent": "python", "function": "https_agent:answer_prompt", "env": ["TOOL_URL"]}], {}, size
    )
    floor = f"python bare.py call_https_tools {size}"
    return Setup([Step("record", floor), Step("replay", floor)], build_reply)


def write_conversation_project(candidate: dict, directory: Path, size: int, url: str) -> Setup:
    prompts = [f"Question {index}. {PARAGRAPH}" for index in range(size)]
    scenario = {"prompt": None, "steps": [{"say": f"{{{{ n }}}} {prompt}"} for prompt in prompts], "max_requests": size}
    write_suite(directory, [candidate], scenario, CONVERSATION_COUNT)
    (directory / "prompts.json").write_text(json.dumps(prompts))
    floor = f"python bare.py run_scripted_conversations {CONVERSATION_COUNT}"
    return Setup([Step(mode, floor) for mode in ("live", "record", "replay")], build_reply)


def write_simulated_user_project(directory: Path, size: int, url: str) -> Setup:
    scenario = {"user": {"goal": "Keep asking about the parcel.", "max_turns": size}, "max_requests": size}
    write_suite(directory, [PYTHON_AGENT], scenario, CONVERSATION_COUNT)
    floor = f"python bare.py run_simulated_conversations {CONVERSATION_COUNT} {size}"
    return Setup([Step(mode, floor) for mode in ("live", "record", "replay")], build_reply)


def write_coding_project(name: str, directory: Path, size: int, url: str) -> Setup:
    """The floor runs the program unsandboxed, with the configuration that the harness writes, in a new home."""
    model = CLAUDE if name == "claude-code" else "openai/gpt-4o-mini"
    candidate = {"id": "agent", "agent": name, "model": model, "sandbox": "bwrap"}
    expect = [{"equals": "All done."}, {"file_contains": {"greeting.txt": "Hello"}}]
    write_suite(directory, [candidate], {"prompt": "Write a greeting.", "expect": expect}, size)
    agent_class = AGENTS.find_class(name)
    settings = agent_class.settings.model_validate(candidate)
    context = AgentConfigContext(settings, select_api(settings, agent_class.profile), "", url, "", False, None)
    configuration = agent_class.profile.configure(context)
    for file_name, text in configuration.files.items():
        (path := directory / "home" / file_name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    variables = shlex.join(f"{variable}={value}" for variable, value in configuration.env.items())
    (directory / "bare.sh").write_text(
        'export HOME="$PWD/home-$1"\ncp -r home "$HOME" && mkdir "$HOME/work" && cd "$HOME/work" &&\n'
        f"echo Write a greeting. | env EVALLANES_TOKEN=dummy-key {variables} {CODING_ARGUMENTS[name]} 2>/dev/null &&\n"
        'test -f greeting.txt && rm -rf "$HOME"\n'
    )
    steps = [Step("replay", repeat_command("sh bare.sh @", size))]
    return Setup(steps, make_shell_responder("echo Hello > greeting.txt"), needs_recording=True)


def write_support_project(mode: str, directory: Path, size: int, url: str) -> Setup:
    """The example's `policy` scenario: two model calls and an embedding, and in the live lane a judge."""
    example = REPOSITORY / "examples/support"
    for name in ("src", "lanes"):
        shutil.copytree(example / name, directory / name)
    mock = runpy.run_path(str(example / "mock_server.py"))
    candidate = {
        "agent": "python",
        "function": "support_agent.agent:answer_message",
        "reset": "support_agent.database:delete_tickets",
        "model": "openai/gpt-5.6-luna",
    }
    is_judged, is_experiment = mode == "live", mode == "experiment"
    scenario = {
        "prompt": "How long do I have to return item {{ n }}?",
        "expect": [{"tool_called": "search_articles"}, *([{"faithfulness": {"threshold": 0.8}}] * is_judged)],
    }
    write_suite(directory, [candidate, *([candidate | {"id": "challenger"}] * is_experiment)], scenario, size)
    (directory / ".env").write_text(f"ORDERS_URL={url}\nORDERS_API_KEY=orders_9f8Kq2LmZx71Vb\n")
    # The chaos lane runs each row once for each of its two faults, and an experiment once for each arm.
    floor = f"PYTHONPATH=src python bare.py ask_support_questions {size if is_judged else 2 * size} {int(is_judged)}"

    def build_support_reply(call):
        return RawResponse(200, mock["build_embeddings" if "input" in call.body else "build_completion"](call.body))

    return Setup([Step(mode, floor)], build_support_reply, needs_recording=mode == "chaos")


WORKLOADS = {
    "command": Workload(6, "trials", write_command_project),
    "javascript": Workload(6, "trials", write_javascript_project),
    "http": Workload(6, "trials", write_service_project),
    **{
        name: Workload(1, "trials", partial(write_coding_project, name))
        for name in CODING_ARGUMENTS
        if (AGENTS_BIN / "pi").exists()
    },
    "https": Workload(10, "trials", write_https_project),
    "conversation": Workload(10, "turns", partial(write_conversation_project, PYTHON_AGENT)),
    "chat": Workload(10, "turns", partial(write_conversation_project, {})),
    "user": Workload(10, "turns", write_simulated_user_project),
    "judge": Workload(5, "rows", partial(write_support_project, "live")),
    "chaos": Workload(3, "rows", partial(write_support_project, "chaos")),
    "experiment": Workload(3, "rows", partial(write_support_project, "experiment")),
}
