"""Times users' agents through the command line and pytest, on a small and a ten times larger input.

Each time is followed by its ratio to the floor: the same agent work against the same mock, with no harness. A floor
starts a process for each trial only if the agent cannot be forked or reused.
"""

import argparse
import resource
import shutil
import ssl
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import trustme

from bench.agent_workloads import AGENTS_BIN, WORKLOADS, Setup
from bench.harness import BIN, ENV, time_command

# `bench.agent_workloads` has put the tests on the path.
from support.provider import MockProvider  # isort: skip

PYTEST = "pytest -p evallanes -p no:cacheprovider -q evals"
COMMANDS = {
    "live": ("evallanes run --lane live", f"{PYTEST} --eval-lane live"),
    "record": ("evallanes run --record", f"{PYTEST} --eval-record"),
    "replay": ("evallanes run", f"{PYTEST} --eval-lane deterministic"),
    "chaos": ("evallanes run --lane chaos", f"{PYTEST} --eval-lane chaos"),
    "experiment": ("evallanes experiment --lane live --baseline agent --challenger challenger --repeats 1", None),
}
INCONCLUSIVE_EXIT_CODE = 3


@contextmanager
def serve_mocks(directory: Path) -> Iterator[tuple[list[MockProvider], dict[str, str]]]:
    """Yield a mock provider and a mock HTTPS API, and an environment that can reach nothing else."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(certificate_path := directory / "ca.pem")
    with closing(MockProvider()) as provider, closing(MockProvider(context)) as api:
        yield (
            [provider, api],
            ENV
            | dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "dummy-key-0123456789")
            | dict.fromkeys(("ANTHROPIC_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY"), provider.url)
            | {
                "PATH": f"{BIN}:{AGENTS_BIN}:/usr/local/bin:/usr/bin:/bin",
                "HOME": str(directory),
                "NO_PROXY": "127.0.0.1",
                "OPENAI_BASE_URL": f"{provider.url}/v1",
                "TOOL_URL": api.url,
                "SSL_CERT_FILE": str(certificate_path),
            },
        )


def measure_seconds(command: str, project: Path, env: dict[str, str], *, is_cpu: bool) -> float:
    """Return the wall seconds of the shell `command` or, if `is_cpu`, the CPU seconds of its processes."""
    allowed_codes = (0, INCONCLUSIVE_EXIT_CODE) if " experiment " in command else (0,)
    shutil.rmtree(project / ".evallanes", ignore_errors=True)
    initial_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, _ = time_command(["sh", "-c", command], project, env, allowed_codes=allowed_codes)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - initial_cpu_seconds if is_cpu else seconds


def print_rows(label: str, setup: Setup, project: Path, env: dict[str, str], arguments: argparse.Namespace) -> None:
    harness_env = env | ({"PYTHONPATH": str(arguments.source.resolve())} if arguments.source else {})
    if setup.needs_recording:
        measure_seconds(COMMANDS["record"][0], project, harness_env, is_cpu=False)
    floors: dict[str, float] = {}
    for step in setup.steps:
        if step.floor not in floors:
            floors[step.floor] = measure_seconds(step.floor, project, env, is_cpu=arguments.cpu)
        cells = [label, step.mode, f"{floors[step.floor]:.2f} s"]
        for command in COMMANDS[step.mode]:
            if not command or (arguments.no_pytest and command.startswith("pytest")):
                cells.append("")
                continue
            if step.mode == "record":
                shutil.rmtree(project / "evals/suite.recordings", ignore_errors=True)
            seconds = measure_seconds(command, project, harness_env, is_cpu=arguments.cpu)
            cells.append(f"{seconds:.2f} s, {seconds / floors[step.floor]:.1f}x")
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS)
    parser.add_argument("--scale", type=int, nargs="+", default=[1, 10], help="multiples of the small size")
    parser.add_argument("--cpu", action="store_true", help="print CPU seconds, which vary less on a busy machine")
    parser.add_argument("--no-pytest", action="store_true", help="time only the command line")
    parser.add_argument("--source", type=Path, help="time the src directory of another checkout")
    arguments = parser.parse_args()
    print("| workload | mode | floor | command line | pytest |\n|---|---|---|---|---|")
    for name in arguments.workloads or WORKLOADS:
        for scale in arguments.scale:
            workload = WORKLOADS[name]
            size = workload.small_size * scale
            with tempfile.TemporaryDirectory() as directory, serve_mocks(Path(directory)) as (mocks, env):
                setup = workload.write_project(project := Path(directory, "project"), size, mocks[0].url)
                for mock in mocks:
                    mock.reply = setup.reply
                    mock.calls = mock.completed_calls = deque(maxlen=0)  # Retained requests would slow the mock.
                print_rows(f"{name}, {workload.unit}: {size}", setup, project, env, arguments)


if __name__ == "__main__":
    main()
