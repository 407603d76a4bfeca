"""The watching process. It imports none of the project's code: each cycle is a fork, so that none sees stale code."""

import gc
import importlib
import os
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn

from pydantic import ValidationError

from evallanes.agents.library_servers import WatchContext
from evallanes.common.errors import InputError, redact_exceptions
from evallanes.common.filesystem import StorageWriteError, translate_storage_errors
from evallanes.common.forking import exit_with_parent
from evallanes.common.money import to_usd
from evallanes.common.text import escape_control_characters, format_truncated_list
from evallanes.config.project import Project
from evallanes.gateway.persistent_endpoint import PersistentEndpoint
from evallanes.gateway.redaction import SecretRedactor
from evallanes.history.trial_table import TrialTable
from evallanes.pyworker.runtime.access_log import LOG_VARIABLE
from evallanes.pyworker.runtime.preloading import build_models, list_built_models, list_library_modules
from evallanes.reporting.formatting import format_usd
from evallanes.reporting.terminal import colorize_labels
from evallanes.results.run import RunSummary
from evallanes.results.transcript import Transcript
from evallanes.results.trial import TrialResult
from evallanes.store.database import Store, deserialize_json
from evallanes.watch.cycle import CycleReport, WatchCycle
from evallanes.watch.edit_classifier import MAX_CONSECUTIVE_EDITS, EditClassifier
from evallanes.watch.impact import CHECKS_OWNER, is_environment_file
from evallanes.watch.snapshot import ProjectSnapshot
from evallanes.watch.state import MAX_LISTED_NAMES, WatchState
from evallanes.watch.worker_usage import WorkerUsage

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class WatchSupervisor:
    """Calls `run_cycle` in a fork for each edit of `project`. `charged_usd` was spent before a restart."""

    def __init__(
        self, project: Project, run_cycle: Callable[[WatchCycle], None], charged_usd: float, *, is_recording: bool
    ) -> None:
        self.state = WatchState(charged_usd=charged_usd)
        self._project = project
        self._run_cycle = run_cycle
        self._snapshot = ProjectSnapshot(project.root)
        self._classifier = EditClassifier(is_recording=is_recording)
        self._edited_cycle_count = 0
        """The number of consecutive cycles during which a file was edited."""
        self._child_pid: int | None = None
        self._signal_number: int | None = None
        self._has_package_changes = False

    def watch(self, *, use_color: bool) -> int | None:
        """Watch until a signal, and return its number. Return None if the installed packages have changed."""
        with suppress(KeyboardInterrupt), ExitStack() as resources:
            for signal_number in _STOP_SIGNALS:
                signal.signal(signal_number, self._handle_signal)
            self._endpoint = PersistentEndpoint(resources)
            self._usage = WorkerUsage(self._project.root, self._endpoint)
            resources.callback(self._usage.close_servers)
            while not self._has_package_changes:
                has_new_edits = self._complete_cycle()
                if not has_new_edits:
                    self._print_state(use_color=use_color)
                    self._snapshot.wait_until(self._collect_edits)
        return self._signal_number

    def _handle_signal(self, signal_number: int, _frame: object) -> None:
        is_first, self._signal_number = not self._signal_number, self._signal_number or signal_number
        if self._child_pid:
            os.kill(self._child_pid, signal.SIGTERM if signal_number == signal.SIGHUP else signal_number)
        elif is_first:
            raise KeyboardInterrupt

    def _complete_cycle(self) -> bool:
        """Run one cycle, and return whether a file was edited meanwhile."""
        if changed_files := self.state.changed_files:
            print(f"\nChanged: {self._format_names(changed_files)}")
        if any(map(is_environment_file, changed_files)):
            self._usage.close_servers()  # A library may have read the file at import.
        started_at_ns = time.time_ns()
        while (report := self._fork_cycle()).has_stale_server:
            print("The agent sets other environment variables now, so its libraries are imported again.")
            self._usage.close_servers()
        read_files = self.state.list_read_files()
        self._snapshot.add_files((report.files | read_files) - self._usage.written_files, started_at_ns)
        has_new_edits = self._collect_edits_during_cycle(report)
        self._usage.update_servers()
        _warm_up_harness(report)
        return self._collect_edits() or has_new_edits

    def _fork_cycle(self) -> CycleReport:
        receiver, sender = Pipe(duplex=False)
        parent_pid = os.getpid()
        self.state.has_error = True  # Until the cycle reports a valid plan.
        report = CycleReport(self.state)
        sys.stdout.flush()
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        with warnings.catch_warnings(action="ignore"):  # The closed file watcher's thread may still be exiting.
            self._child_pid = pid = os.fork()
        if not pid:
            exit_with_parent(parent_pid)  # A live run would otherwise keep spending after a SIGKILL.
            receiver.close()
            self._serve_cycle(sender)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        sender.close()
        with receiver, suppress(EOFError):
            while message := receiver.recv():
                report = message
        self._child_pid = None
        exit_status = os.waitpid(pid, 0)[1]
        if self._signal_number:
            raise KeyboardInterrupt
        self._apply_report(report)
        if exit_status:
            print(f"The run exited with status {os.waitstatus_to_exitcode(exit_status)}.")
            self.state.has_error = True
            self._usage.close_servers()  # A job may be half sent.
        return report

    def _apply_report(self, report: CycleReport) -> None:
        state = self.state = report.state
        if report.run_number and state.cap_usd is not None:
            with Store(self._project.state_directory, allow_read_only=True) as store:
                state.charged_usd += to_usd(store.get_charged_picodollars(report.run_number))
        for (owner, spec), path in {**report.logs, (CHECKS_OWNER, None): self._get_checks_log_path()}.items():
            state.read_files.setdefault(owner, set()).update(self._usage.read_log(path, spec))

    def _get_checks_log_path(self) -> Path:
        return self._endpoint.directory / "checks.jsonl"

    def _serve_cycle(self, sender: Connection) -> NoReturn:
        exit_code = 1
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The watching process forwards it.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            PersistentEndpoint.available = self._endpoint
            os.environ[LOG_VARIABLE] = str(self._get_checks_log_path())
            known_names, context = set(sys.modules), WatchContext(self._usage.servers, self._endpoint.directory)
            cycle = WatchCycle(self.state, context, sender.send)
            try:
                with redact_exceptions(BrokenPipeError, StorageWriteError), translate_storage_errors():
                    self._run_cycle(cycle)
            except (InputError, StorageWriteError) as error:
                self.state.has_error = True
                if not context.has_stale_server:
                    sys.stdout.flush()
                    print(SecretRedactor(())(str(error)), file=sys.stderr, flush=True)
            cycle.report.has_stale_server = context.has_stale_server
            cycle.report.module_names = _list_harness_modules(known_names)
            cycle.report.model_names = list_built_models()
            sys.stdout.flush()
            sender.send(cycle.report)
            sender.send(None)  # A process that a test forked may keep the pipe open.
            exit_code = 0
        except KeyboardInterrupt, BrokenPipeError:
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(exit_code)

    def _collect_edits(self) -> bool:
        """Add the files that changed between cycles to the state, and return whether there are any."""
        self._has_package_changes = self._snapshot.has_package_changes()
        self.state.changed_files.update(edited_files := self._snapshot.collect_burst())
        if edited_files:
            self._classifier.record_edits(edited_files)
            self.state.may_spend = True
        return bool(edited_files) or self._has_package_changes

    def _collect_edits_during_cycle(self, report: CycleReport) -> bool:
        """Add the files edited during the cycle of `report` to the state, and return whether to start another."""
        changes = self._classifier.classify_changes(self._snapshot.collect_changes(), report, self._usage.written_files)
        if changes.new_output_files:
            names = self._format_names(changes.new_output_files)
            print(f"{names} changes in every run, so it now counts as the run's output.")
        self.state.changed_files.update(edited_files := changes.edited_files)
        self.state.may_spend = changes.has_confirmed_edit
        self._edited_cycle_count = self._edited_cycle_count + 1 if edited_files else 0
        # Each run may generate a source file, which would start the next run forever.
        is_over_limit = self._edited_cycle_count >= MAX_CONSECUTIVE_EDITS
        if is_over_limit or (self.state.cap_usd is not None and not self.state.may_spend):
            self._snapshot.discard_digests(edited_files)
        if is_over_limit:
            print(f"Files changed during every recent run: {self._format_names(edited_files)}. The next save reruns.")
        return bool(edited_files) and not is_over_limit

    def _format_names(self, paths: Iterable[Path]) -> str:
        names = sorted(self._project.get_text_file(path).name for path in paths)
        return escape_control_characters(format_truncated_list(names, MAX_LISTED_NAMES))

    def _print_state(self, *, use_color: bool) -> None:
        state = self.state
        line = state.format_summary()
        if state.cap_usd is not None:
            line += f" Spent {format_usd(state.charged_usd)} of the watch's {format_usd(state.cap_usd)} cap."
        print(*colorize_labels([f"{line} Watching for changes; Ctrl-C stops."], color=use_color), flush=True)


def _list_harness_modules(known_names: set[str]) -> list[str]:
    """Return the modules that are not in `known_names` and that the watching process can import too."""
    names = list_library_modules(known_names, "")
    if "pytest" not in sys.modules:
        return names
    # The others may be libraries of the project's tests, which could read its settings at import.
    return ["pytest", *(name for name in names if name.startswith("evallanes.") and "pytest" not in name)]


def _warm_up_harness(report: CycleReport) -> None:
    """Do the imports and build the validators that each later cycle would repeat after `report`'s."""
    for name in report.module_names:
        with suppress(Exception):
            importlib.import_module(name)
    build_models(report.model_names)
    for stored_type in (RunSummary, TrialTable, TrialResult, Transcript):
        with suppress(ValidationError):
            deserialize_json(stored_type, "null")
    gc.freeze()
