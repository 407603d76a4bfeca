"""Decides which trials are replayed and which are recorded, and saves their recordings."""

from collections.abc import Callable
from contextlib import suppress
from copy import replace
from functools import cache
from pathlib import Path

from evallanes.common.errors import is_private_output_allowed
from evallanes.common.filesystem import StorageWriteError
from evallanes.execution.python_scenario import PythonScenario
from evallanes.execution.recording_contexts import RecordingContextFactory
from evallanes.execution.recording_notices import RecordingNotices
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.types import ReplySource, TrialError
from evallanes.history.unrecorded import has_agent_finished, is_verdict_missing
from evallanes.loading.candidate import LoadedCandidate
from evallanes.parsing.templates import Variables
from evallanes.planning.plan import Plan, Trial
from evallanes.pruning.recordings import has_obsolete_files
from evallanes.recording.context import FunctionSource, LazySource, RecordingContext
from evallanes.recording.replay_source import ReplaySource
from evallanes.recording.storage import RecordingStore
from evallanes.recording.types import Recording, list_answers
from evallanes.results.causes import INAPPLICABLE_CAUSES, RECORDING_CAUSES, Cause
from evallanes.results.transcript import Transcript
from evallanes.results.trial import TrialResult
lazy from evallanes.execution.import_recordings import ImportRecording
lazy from evallanes.execution.judge_recordings import JudgeRecording
lazy from evallanes.execution.recorded_variables import RecordedVariables
lazy from evallanes.recording.recording_source import RecordingSource
lazy from evallanes.recording.rerecording_source import RerecordingSource

_RERECORD_CAUSES = RECORDING_CAUSES | {Cause.BAD_RECORDING}
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_UNDECLARED_HOST = "(a host that the project's files do not name)"


class RecordingManager:
    """The recordings of `plan`. With --record, a trial is replayed up to its first difference, and is live after it."""

    def __init__(
        self, plan: Plan, redactor: SecretRedactor, on_write_error: Callable[[StorageWriteError], None]
    ) -> None:
        self._plan = plan
        self._redactor = redactor
        self._restart_causes: dict[int, Cause] = {}
        """By trial index, why an attempt with --record was discarded."""
        self._import_recordings: dict[tuple[Path, str], ImportRecording] = {}
        self._import_secrets: set[str] = set()
        """The credentials in calls at import, which a trial may use without a name that reveals them."""
        self._write_errors: dict[tuple[Path, str], str] = {}
        self._notices = RecordingNotices()
        self._judge_recordings: dict[int, JudgeRecording] = {}
        """With --record, those of the trials being graded, by trial index."""
        self._user_recordings: dict[int, JudgeRecording] = {}
        """With --record, those of the running trials' simulated users, by trial index."""
        self._contexts = RecordingContextFactory(plan, redactor, on_write_error)
        # Any other host may have come from a model, so it is not published.
        self._is_declared = cache(lambda host: host in _LOOPBACK_HOSTS or host in self._contexts.project_text)
        self._get_recorded_variables = cache(self._build_recorded_variables)

    def open_source(
        self,
        trial: Trial,
        variables: Variables,
        script: ReplySource | None,
        create_live_source: Callable[[], ReplySource],
    ) -> ReplySource:
        """Return a source that replays or records `trial`. With a `script`, that covers only tool calls."""
        context = self._contexts.build_context(trial, variables, ".functions" if script else "")
        is_recording = self._plan.options.record
        has_other_models = trial.group.scenario.model_graded_expectations or trial.group.scenario.user
        if script and is_recording and trial.candidate.route and not has_other_models:
            self._notices.shadowed_scenarios.add(f"{trial.group.suite.name}::{trial.group.scenario.settings.id}")
        if is_recording:
            return self._open_recording_source(trial, context, script, create_live_source)
        try:
            self._set_placeholders(trial.candidate)
            return ReplaySource(context, script)
        except TrialError as error:
            if error.cause is Cause.BAD_RECORDING:
                self._notices.errors.add(error.detail)
            raise

    def open_import_source(self, trial: Trial, create_live_source: Callable[[], ReplySource]) -> ReplySource:
        """Return the source for the calls that the agent of `trial` makes at import. Raises `TrialError`."""
        candidate, options = trial.candidate, self._plan.options
        if (key := (candidate.path, candidate.id)) not in self._import_recordings:
            self._import_recordings[key] = ImportRecording(
                self._contexts.build_import_context(trial),
                is_online=options.lane.is_live or options.record,
                is_recording=options.record,
                has_script=any(group.scenario.settings.script is not None for group in self._plan.groups),
            )
        return self._import_recordings[key].open_source(create_live_source)

    def finish_import(self, source: ReplySource) -> None:
        """Keep what `source` recorded in an import that succeeded. Raises `TrialError` if it cannot be written."""
        if not isinstance(source, RecordingSource):
            return
        import_recording = next(item for item in self._import_recordings.values() if item.context is source.context)
        self._report_connections(source)
        if import_recording.save_calls(source, self._redactor):
            store = source.context.recording_store
            self._notices.count_recording(store.get_display_name(store.directory), is_scripted=False)
            self._notices.http_hosts.update(map(self._get_display_host, source.http_hosts))
        self._import_secrets |= source.list_secrets()

    def create_context(self, trial: Trial, variables: Variables) -> RecordingContext:
        """Return the context that matches the requests of a resumed `trial` with its stored replies."""
        return self._contexts.build_context(trial, variables, "")

    def open_judge_recording(self, trial: Trial, variables: Variables, source: ReplySource | None) -> JudgeRecording:
        """Return the judge recording of `trial`. `source` is the agent's, and has the paths an answer may name."""
        context = self._contexts.build_context(trial, variables, ".judge")
        if isinstance(source, FunctionSource):
            context.directories = source.context.directories
        first_repeat_path = self._contexts.build_context(replace(trial, repeat=1), variables, ".judge").path
        verdicts = JudgeRecording(context, first_repeat_path, self._notices, is_recording=self._plan.options.record)
        if self._plan.options.record:
            self._judge_recordings[trial.position] = verdicts
        return verdicts

    def open_user_recording(self, trial: Trial, variables: Variables, source: ReplySource | None) -> JudgeRecording:
        """Return the recording of the simulated user of `trial`. `source` is as for `open_judge_recording`."""
        context, is_recording = self._contexts.build_context(trial, variables, ".user"), self._plan.options.record
        if isinstance(source, FunctionSource):
            context.directories = source.context.directories
        # Each repeat records its own conversation, so that no recording depends on the order of the trials.
        has_repeat_file = is_recording or context.path.exists()
        path = (
            context.path
            if has_repeat_file
            else self._contexts.build_context(replace(trial, repeat=1), variables, ".user").path
        )
        recording = JudgeRecording(
            context, path, self._notices, is_recording=is_recording, label="Simulated users' replies"
        )
        if is_recording:
            self._user_recordings[trial.position] = recording
        return recording

    def finish_attempt(
        self, trial: Trial, source: ReplySource | None, result: TrialResult, build_transcript: Callable[[], Transcript]
    ) -> bool:
        """Save what `source` recorded and update `result`. Return True if `trial` must run again, live."""
        judge_recording = self._judge_recordings.pop(trial.position, None)
        user_recording = self._user_recordings.pop(trial.position, None)
        is_cancelled = result.cause is Cause.CANCELLED
        if is_cancelled and not judge_recording:  # If judging began, the agent finished: save its replies.
            return False
        if isinstance(source, FunctionSource) and (failure := source.tool_error):
            # This failure is the root cause of any agent crash.
            result.outcome, result.cause, result.stale = failure.cause.outcome, failure.cause, failure.mismatch
        if isinstance(source, FunctionSource) and (error := source.host_error) and error.cause is result.cause:
            result.host = error.host if self._is_declared(error.host) else None
        replay = source.replay if self._plan.options.record and isinstance(source, RerecordingSource) else source
        if isinstance(replay, ReplaySource) and replay.suggested_patterns:
            self._notices.add_ignore_patterns(trial.candidate.id, replay.suggested_patterns)
        if not self._plan.options.record or result.cause in INAPPLICABLE_CAUSES:
            return False
        if isinstance(source, RecordingSource):
            self._report_connections(source)
        is_current = False
        if isinstance(source, RerecordingSource):
            can_restart = source.needs_restart or result.cause is Cause.BAD_RECORDING
            if can_restart and result.cause in _RERECORD_CAUSES:
                self._restart_causes[trial.position] = result.cause
                return True
            is_current = _is_recording_current(trial, source, result)
            self._notices.current_count += is_current
            self._notices.failing_current_count += is_current and result.cause is Cause.CHECK_FAILED
        try:
            if not is_current:
                has_finished = has_agent_finished(result) or bool(judge_recording)
                is_complete = isinstance(source, RecordingSource) and source.is_complete and has_finished
                result.is_unsaved = not (
                    isinstance(source, RecordingSource)
                    and is_complete
                    and self._save_calls(source, result, list_answers(build_transcript().events))
                )
            elif isinstance(source, RerecordingSource):
                self._update_results(source, result, list_answers(build_transcript().events))
            if not result.is_unsaved and (variables := self._get_recorded_variables(trial.candidate)):
                variables.save_names(keeps_saved=is_current)
                self._notices.uncommitted_settings |= variables.uncommitted_settings
            self._save_verdicts(trial, source, result, judge_recording)
            self._save_verdicts(trial, source, result, user_recording)
        except TrialError as error:
            result.outcome, result.cause, result.is_unsaved = error.cause.outcome, error.cause, True
            self._write_errors[trial.group.suite.path, trial.candidate.id] = error.detail
            self._notices.errors.add(error.detail)
        if result.is_unsaved:
            self._notices.unrecorded_indexes.add(trial.position)
        else:
            self._notices.unrecorded_indexes.discard(trial.position)
        return False

    def close(self) -> list[str]:
        """Return the notices for the end of the run's output."""
        plan, notices = self._plan, self._notices
        notices.can_prune = has_obsolete_files(plan.project, plan.suites, checks_blocks=notices.has_replaced)
        return notices.format_recording_notices() if plan.options.record else notices.format_replay_notices()

    def _open_recording_source(
        self,
        trial: Trial,
        context: RecordingContext,
        script: ReplySource | None,
        create_live_source: Callable[[], ReplySource],
    ) -> ReplySource:
        def create_source() -> ReplySource:
            # After a write error, further replies would be paid for and then lost too.
            if write_error := self._write_errors.get((trial.group.suite.path, trial.candidate.id)):
                raise TrialError(Cause.BAD_RECORDING, write_error)
            if not script:
                context.recording_store.require_writable()
            return script or create_live_source()

        restart_cause, replay = self._restart_causes.get(trial.position), None
        if restart_cause is not Cause.BAD_RECORDING and context.path.exists():
            with suppress(TrialError):  # Nothing is reused from a corrupted file, or after a change of settings.
                replay = ReplaySource(context, script)
        if replay is None:
            return RecordingSource(context, create_source())
        source = LazySource("scripted" if script else "live" if trial.candidate.route else None, create_source)
        if restart_cause:
            source.open_source()
        return RerecordingSource(replay, source, is_live=bool(restart_cause))

    def _build_recorded_variables(self, candidate: LoadedCandidate) -> RecordedVariables | None:
        if not candidate.agent.calls_over_http:
            return None
        root = (candidate.checkout or self._plan.project).root
        return RecordedVariables.for_agent(candidate.agent, root, self._contexts.open_candidate_store(candidate))

    def _set_placeholders(self, candidate: LoadedCandidate) -> None:
        if variables := self._get_recorded_variables(candidate):
            variables.set_placeholders()

    def _report_connections(self, source: RecordingSource) -> None:
        addresses = (f"{self._get_display_host(host)}:{port}" for host, port in source.connections)
        self._notices.unreplayable_addresses.update(addresses)

    def _get_display_host(self, host: str) -> str:
        return host if is_private_output_allowed() or self._is_declared(host) else _UNDECLARED_HOST

    def _save_verdicts(
        self, trial: Trial, source: ReplySource | None, result: TrialResult, judge_recording: JudgeRecording | None
    ) -> None:
        """Write the judge responses, if the agent's calls are saved. Raises `TrialError`."""
        if judge_recording and not result.is_unsaved:
            if isinstance(source, FunctionSource):
                judge_recording.context.agent_secrets = source.list_secrets()
            # The file's other verdicts may belong to unfinished judges, or to a recording that a script shadows.
            is_shadowing = (
                source and source.name == "scripted" and self._contexts.build_context(trial, {}, "").path.exists()
            )
            is_incomplete = not has_agent_finished(result) or is_verdict_missing(result)
            self._notices.has_replaced |= judge_recording.context.path.exists()
            judge_recording.save_responses(self._redactor, keeps_unused=bool(is_shadowing or is_incomplete))

    def _update_results(self, source: RerecordingSource, result: TrialResult, answers: list[str]) -> None:
        """Keep the answers and outcome that `evallanes diff` compares current. Raises `TrialError`."""
        if result.outcome not in ("pass", "fail") or result.cause not in (None, Cause.CHECK_FAILED):
            return
        source.context.agent_secrets |= self._import_secrets
        if not source.has_unused_calls and source.update_results(self._redactor, answers, result.outcome):
            store = source.context.recording_store
            self._notices.count_update(store.get_display_name(store.directory))

    def _save_calls(self, source: RecordingSource, result: TrialResult, answers: list[str]) -> bool:
        """Return whether the trial now has the recording that it needs."""
        recording_store, path = source.context.recording_store, source.context.path
        source.context.agent_secrets |= self._import_secrets
        recording, exists = source.build_recording(self._redactor, answers), path.exists()
        recording.outcome = result.outcome if result.outcome in ("pass", "fail") else None
        if exists and not _can_replace(recording_store, path, recording, result):
            self._notices.preserved_files.add(recording_store.get_display_name(path))
            return False
        if source.is_empty and not source.records_model_calls and not exists:
            return True  # A script, or a candidate with no model, needs no file.
        # Such a recording asserts that no model call is expected, which only a pass can establish.
        if source.records_model_calls and source.has_only_tool_calls and result.outcome != "pass":
            return False
        recording_store.write_recording(path, recording)
        self._notices.has_replaced |= exists
        self._notices.http_hosts.update(map(self._get_display_host, source.http_hosts))
        self._notices.count_recording(
            recording_store.get_display_name(recording_store.directory), is_scripted=source.name == "scripted"
        )
        return True


def _is_recording_current(trial: Trial, source: RerecordingSource, result: TrialResult) -> bool:
    # A crash or a test's failed assertion also leaves calls unused, but does not make them obsolete.
    is_interrupted = result.cause is Cause.AGENT_CRASHED or (
        result.outcome != "pass" and isinstance(trial.group.scenario, PythonScenario)
    )
    return not source.is_live and (is_interrupted or not source.has_unused_calls)


def _can_replace(recording_store: RecordingStore, path: Path, recording: Recording, result: TrialResult) -> bool:
    """Return whether `recording` may overwrite `path`. A crash, or a failure without calls, must not erase calls."""
    if recording.has_model_reply and result.cause is not Cause.AGENT_CRASHED:
        return True
    try:
        previous = recording_store.read_recording(path) or Recording({})
    except TrialError:  # The file is corrupted, so only a recording with no calls is worse.
        return bool(recording.calls)
    if result.cause is Cause.AGENT_CRASHED or (result.outcome != "pass" and not recording.calls):
        return not previous.calls
    return not previous.has_model_reply
