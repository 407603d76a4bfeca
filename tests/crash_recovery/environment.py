"""Runs a workload in an isolated project and checks the invariants after every interruption."""

import json
import random
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crash_recovery import state_inspection
from crash_recovery.workloads import CALL_USD, CONCURRENCY, PHASES, WORKLOADS, get_trial_key, reply_to_call
from privacy.canaries import KEYS, read_files
from support.age import RECIPIENTS, create_age_key
from support.network import MockNetwork
from support.project import BIN, wait_until
from support.stores import read_store_bytes

FAILURE_INJECTOR = Path(__file__).with_name("failure_injector.py")
_SIGNALS = [signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT]
_USD_TOLERANCE = 1e-9
# Phases are interrupted in execution order, because a completed run has no trial left to interrupt.
_PHASE_ORDER = (
    *("worktree", "store", "scratch", "workers", "trials", "recordings"),
    *("history", "finalization", "archive", "report", "swap"),
)


@dataclass(frozen=True)
class InjectionPoint:
    phase: str
    count: int = 1
    delay: float = 0
    """Seconds after the matching event, so that some faults occur between events."""

    @classmethod
    def choose_random(cls, rng, phase):
        max_delay = 0.3 if phase == "workers" else 0.02
        return cls(phase, rng.randint(1, PHASES[phase][1]), rng.choice([0, 0, rng.uniform(0, max_delay)]))


class KillTestEnvironment:
    def __init__(self, name, project, provider, disks=None):
        self.workload, self.project, self.provider = WORKLOADS[name], project, provider
        self._directory = project.root.parent
        self._log_path = self._directory / "failure_injector.log"
        self._log_path.touch()
        self.temp_directory = self._directory / "temporary"
        self.temp_directory.mkdir()
        project.env["TMPDIR"] = str(self.temp_directory)
        self._network = MockNetwork(self._directory)
        project.env |= self._network.env | {"OPENAI_API_KEY": KEYS["OPENAI_API_KEY"], "TOOL_TOKEN": "warblerTool4f1c9a"}
        self._identity_path = self._directory / "identity.txt"
        if self.workload.is_ci:
            project.env |= {"CI": "true", RECIPIENTS: create_age_key(self._identity_path)}
        self._command_prefix = disks.attach_environment(self) if disks else ()
        provider.reply = reply_to_call
        self.workload.prepare(self)
        self._store_directory = project.root / ".evallanes" / self.workload.store
        self._initial_snapshot = self._snapshot = state_inspection.read_store(self._store_directory)
        self._had_report = project.report.exists()
        self._billed_usd = 0
        self.unfinished_trials = set()
        """The trials that the last command paid for and did not store."""
        self._recording_paths = set(self._list_recordings())
        self._answered_requests = set()
        """The requests whose replies are known to have been stored or recorded."""
        if "--record" in self.workload.arguments:
            self._answered_requests.update(map(_get_request_key, provider.calls))
        provider.calls.clear()
        self._network.requests.clear()

    def close(self):
        self._network.close()

    def run_program(self, *arguments):
        program, *program_arguments = (*self._command_prefix, *arguments)
        return self.project.wait_for_exit(self.project.start(*program_arguments, program=program))

    def run_git(self, *arguments):
        assert self.run_program("/usr/bin/env", "git", *arguments).exit_code == 0

    def run_cli(self, *arguments, expected_exit_code=0):
        result = self.run_program(BIN / "evallanes", *arguments)
        assert result.exit_code == expected_exit_code, result.output
        return result

    def run_workload(self, injection_point=None, *, is_capped=True, **fault_options):
        """Run the workload. Return its `CommandResult` and whether the fault was injected."""
        workload, injection_count = self.workload, len(self._read_log_entries("injected"))
        arguments = [*(("-p", "evallanes") if workload.program == "pytest" else ()), *workload.arguments]
        if workload.cap:
            arguments.append(
                f"--{'eval-' if workload.program == 'pytest' else ''}max-cost={workload.cap if is_capped else 100}"
            )
        trigger = (
            {
                "pattern": PHASES[injection_point.phase][0],
                "count": injection_point.count,
                "delay": injection_point.delay,
            }
            if injection_point
            else {}
        )
        plan = {"log": str(self._log_path), "pattern": "^$", "count": 0, **trigger, **fault_options}
        result = self.run_program(
            sys.executable, FAILURE_INJECTOR, json.dumps(plan), BIN / workload.program, *arguments
        )
        assert not (leaked_processes := self._read_log_entries("leaked")), leaked_processes[:5]
        self._check_spend(workload.cap if is_capped else None)
        self._check_files()
        self._check_canaries(result.output)
        if workload.is_ci:
            self._check_archive()
        return result, len(self._read_log_entries("injected")) > injection_count

    def _read_log_entries(self, kind):
        return [line.partition(" ")[2] for line in self._log_path.read_text().splitlines() if line.startswith(kind)]

    def get_finished_trials(self):
        new_attempts = (
            attempt for key, attempt in self._snapshot.attempts.items() if key not in self._initial_snapshot.attempts
        )
        return {(attempt["candidate"].partition("@")[0], attempt["row"]) for attempt in new_attempts}

    def _check_spend(self, cap):
        wait_until(lambda: not self.provider.in_flight)
        calls, self.provider.calls = self.provider.calls, []
        billed_trials, finished_before, previous_snapshot = (
            set(map(get_trial_key, calls)),
            self.get_finished_trials(),
            self._snapshot,
        )
        self._snapshot = state_inspection.read_store(self._store_directory)
        assert previous_snapshot.attempts.items() <= self._snapshot.attempts.items(), (
            "a finished trial was lost or changed"
        )
        assert all(attempt["outcome"] == "pass" for attempt in self._snapshot.attempts.values()), (
            self._snapshot.attempts
        )
        self._billed_usd += len(calls) * CALL_USD
        ledger_usd = self._snapshot.charged_usd - self._initial_snapshot.charged_usd
        assert self._billed_usd <= ledger_usd + _USD_TOLERANCE, "a sent call is missing from the ledger"
        assert cap is None or self._billed_usd <= cap, "the cap was exceeded"
        self.paid_call_count = len(calls)
        if self.workload.keeps_trials:
            assert not billed_trials & finished_before, "a finished trial was paid for again"
            self.unfinished_trials = billed_trials - self.get_finished_trials()
            assert len(self.unfinished_trials) <= CONCURRENCY, "more trials were lost than were in flight"
            self._check_repeated_requests(calls, finished_before)

    def _check_repeated_requests(self, calls, finished_trials):
        tool_requests, self._network.requests = self._network.requests, []
        tool_trials = {("model", request.path.rpartition("/")[2]) for request in tool_requests}
        assert not tool_trials & finished_trials, "a finished trial called its tool again"
        repeated_requests = self._answered_requests.intersection(map(_get_request_key, calls))
        assert not repeated_requests, f"answered requests were paid for again: {repeated_requests}"
        if not self.workload.is_ci:
            # A trial's calls are sequential, so only its last one can have been in flight.
            last_calls = {get_trial_key(call): call for call in calls}
            self._answered_requests.update(_get_request_key(call) for call in calls if call not in last_calls.values())

    def _list_recordings(self):
        return list(self.project.root.glob("evals/*.recordings/**/*.json"))

    def _check_canaries(self, output):
        """Search for plain text only. tests/privacy also searches for encodings, which is much slower."""
        root = self.project.root
        assert "warbler" not in output + read_files(root), "a key was printed or stored"
        published_paths = [self.project.report, root / "history"]
        if self.workload.is_ci:  # A worktree is a copy of the project's own files.
            published_paths += [path for path in root.glob(".evallanes/*") if path.name != "worktrees"]
            assert "canary" not in output, output
        assert not [path for path in published_paths if "canary" in read_files(self._log_path, path)]

    def _check_archive(self):
        """Assert that the file that a workflow would upload has the transcript of every finished trial."""
        if finished_trials := self.get_finished_trials():
            paths = [self.project.root / ".evallanes" / name for name in ("transcripts.partial", "transcripts.age")]
            path = next(filter(Path.exists, paths))
            options = ("--case=*", "--limit=999", "--json", f"--archive={path}", f"--identity={self._identity_path}")
            result = self.project.run_cli("show", *options, env={"CI": None})
            assert result.exit_code == 0, result.output
            archived_trials = {
                (trial["result"]["candidate"].partition("@")[0], trial["result"]["row"])
                for trial in json.loads(result.stdout)["trials"]
                if trial["result"]["outcome"] == "pass" and "canaryAnswer" in json.dumps(trial["transcript"])
            }
            assert finished_trials <= archived_trials, "the transcript of a finished trial was lost"

    def _check_files(self):
        project = self.project
        self._had_report |= project.report.exists()
        if self._had_report:
            state_inspection.assert_manifest_matches(project.report)
        recording_paths = set(self._list_recordings())
        assert self._recording_paths <= recording_paths, "a recording was lost"
        self._recording_paths = recording_paths
        for path in (*recording_paths, *project.root.glob("history/*.json")):
            json.loads(path.read_bytes())

    def complete_workload(self):
        """Assert that rerunning completes the workload and leaves no files or containers."""
        if self.workload.cap:
            self.run_workload()
        result, _ = self.run_workload(is_capped=False)
        assert result.exit_code == 0 and self._had_report, result.output
        assert b"warbler" not in read_store_bytes(self.project), "a compressed transcript contains a key"
        if "--record" in self.workload.arguments:
            self.run_cli("run")
            assert not self.provider.calls and not self._network.requests, "the replay was not offline"
        with suppress(AssertionError):
            wait_until(lambda: not self._find_leaked_resources(), timeout=10)
        assert not (leaked_resources := self._find_leaked_resources()), leaked_resources[:5]

    def _find_leaked_resources(self):
        return [
            *state_inspection.find_containers(self.temp_directory, self.project.env),
            *state_inspection.find_leaked_files(self.project.root, self.temp_directory),
            *(name for name in self._read_log_entries("created") if Path(name).exists()),
        ]


def _get_request_key(call):
    return json.dumps([call.model, call.history])


def kill_and_finish(environment, seed, max_signals):
    """Signal up to `max_signals` consecutive runs. Return the phase and name of each delivered signal."""
    rng, phases, injections = random.Random(seed), environment.workload.phases, []
    for phase in sorted(rng.choices(phases, k=max_signals), key=_PHASE_ORDER.index):
        injection_point, signal_number = InjectionPoint.choose_random(rng, phase), rng.choice(_SIGNALS)
        targets_group = rng.random() < 0.4
        result, was_injected = environment.run_workload(
            injection_point, signal=signal_number, targets_group=targets_group
        )
        # A signal delivered after the verdict does not change the exit code.
        assert result.exit_code in (-signal_number, 128 + signal_number, 0) or (
            environment.workload.cap and result.exit_code == 3
        ), (
            injection_point,
            signal_number,
            result.output,
        )
        if was_injected:
            injections.append((phase, signal_number.name + " to the group" * targets_group))
    environment.complete_workload()
    return injections
