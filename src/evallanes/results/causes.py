"""Trial causes, with the text that users read. All text is constant, so it is publishable."""

from enum import StrEnum
from typing import Literal, Self

from evallanes.common.errors import is_archive_enabled, is_private_output_allowed
from evallanes.results.agent_messages import AGENT_MESSAGES

Outcome = Literal["pass", "fail", "infra", "skip"]


def format_show_hint(subject: str, show_command: str = "evallanes show", *, has_archive: bool = False) -> str:
    """Return advice on viewing `subject` with `show_command`. Transcripts are stored only when `CI` is unset."""
    if is_private_output_allowed():
        return f"Run `{show_command}` to see {subject}."
    if has_archive or is_archive_enabled():
        return f"To see {subject}, download the archive and run `evallanes show --archive FILE --identity KEY`."
    return f"To see {subject}, rerun locally with CI unset, then run `{show_command}`."


class Cause(StrEnum):
    """Why a trial did not pass. A member is defined by its value, outcome, description and optional advice."""

    outcome: Outcome
    description: str
    _advice: str

    def __new__(cls, code: str, outcome: Outcome = "fail", description: str = "", advice: str = "") -> Self:
        member = str.__new__(cls, code)
        member._value_ = code
        member.outcome = outcome
        member.description = description
        member._advice = advice
        return member

    @property
    def agent_message(self) -> str:
        """The description to send to an agent. Unlike `description`, it is stable across releases."""
        return AGENT_MESSAGES.get(self, self.description)

    @property
    def hint(self) -> str:
        """The default result of `format_hint`."""
        return self.format_hint()

    def format_hint(self, *, show_command: str = "evallanes show", suggests_resume: bool = True) -> str:
        """Return the user's next step, or "". Pass `suggests_resume=False` for a command that has no `--resume`."""
        sentences = [self._advice]
        if suggests_resume and self in _RESUME_HINT_CAUSES:
            sentences.append("Continue the run with --resume.")
        if subject := _TRANSCRIPT_DETAILS.get(self):
            sentences.append(format_show_hint(subject, show_command))
        return " ".join(filter(None, sentences))

    CHECK_FAILED = "check_failed", "fail", "a check failed"
    AGENT_CRASHED = "agent_crashed", "fail", "the agent crashed"
    NO_ANSWER = "no_answer", "fail", "the agent finished without an answer"
    TRUNCATED = (
        "truncated",
        "fail",
        "the reply was truncated at the output token limit",
        "Increase the candidate's max_output_tokens.",
    )
    REFUSED = "refused", "fail", "the model or its content filter refused to answer"
    TIMEOUT = (
        "timeout",
        "fail",
        "the agent timed out",
        "Fix the agent, or increase the scenario's timeout or the candidate's budget.",
    )
    REQUEST_CAP = (
        "request_cap",
        "fail",
        "the agent exceeded its limit on model calls",
        "Fix the agent's loop, or increase max_requests.",
    )
    INVALID_REQUEST = (
        "invalid_request",
        "fail",
        "the provider rejected an invalid request caused by the agent or its model's output",
    )
    INVALID_OUTPUT = "invalid_output", "fail", "the provider could not parse the model's tool call or JSON output"
    NO_MODEL_CALL = (
        "no_model_call",
        "fail",
        "the agent answered without receiving a model reply through the gateway",
        "Look for a caught exception or a hard-coded base URL. To allow no calls, add `model_calls: {exactly: 0}`.",
    )
    STEP_NOT_REACHED = "step_not_reached", "fail", "the event that a step waits for never occurred"
    FAULT_NOT_SURVIVED = "fault_not_survived", "fail", "the agent did not survive the injected fault"
    TRIAL_BUDGET = (
        "trial_budget",
        "fail",
        "the agent reached its per-trial token or cost budget",
        "Fix the agent, or increase the candidate's budget.",
    )
    LIMIT_EXCEEDED = "limit_exceeded", "fail", "the agent exceeded its memory, output or tool call limit"
    BAD_STREAM = (
        "bad_stream",
        "fail",
        "the agent's output stream was malformed, truncated or out of order",
        "Run `evallanes check` to see the agent's version.",
    )
    INPUT_REQUIRED = "stopped_to_ask", "fail", "the runner stopped to request input"
    BAD_RUNNER_RESULT = "bad_runner_result", "fail", "the runner did not write a valid result.json"
    EXCLUDED_PATH = "excluded_path", "fail", "the runner committed an excluded path"
    RECORDING_MISSING = (
        "recording_missing",
        "fail",
        "the trial has no script or recording to replay",
        "Add a script to the scenario, or run it once with --record.",
    )
    RECORDING_STALE = "recording_stale", "fail", "the recording is stale", "Record it again with --record."
    CONNECTION_BLOCKED = (
        "connection_blocked",
        "fail",
        "the agent opened a connection that cannot be replayed",
        "Add its host to the candidate's allow_hosts, or decorate the function that uses it with @recorded.",
    )
    JUDGE_RECORDING_MISSING = (
        "judge_recording_missing",
        "fail",
        "the judge's verdict is not recorded",
        "Run once with --record; only the judge's calls are billed.",
    )
    JUDGE_RECORDING_STALE = (
        "judge_recording_stale",
        "fail",
        "the judge's recorded verdict is for a different answer, rubric or model",
        "Record it again with --record; only the judge's calls are billed.",
    )
    USER_RECORDING_MISSING = (
        "user_recording_missing",
        "fail",
        "the simulated user's replies are not recorded",
        "Run once with --record.",
    )
    USER_RECORDING_STALE = (
        "user_recording_stale",
        "fail",
        "the simulated user's recording is for a different goal, persona, model or conversation",
        "Record it again with --record.",
    )
    SCRIPT_EXHAUSTED = (
        "script_exhausted",
        "fail",
        "the agent requested more replies than the script contains",
        "End the script with a `say` step.",
    )

    NO_CREDENTIALS = (
        "no_credentials",
        "infra",
        "an environment variable that the provider requires is not set",
        "Export the variable.",
    )
    ACCESS_DENIED = (
        "unqualified",
        "infra",
        "the provider rejected the API key, account or model",
        "Check the API key, the account's credit, the model name and base_url.",
    )
    OUTAGE = "outage", "infra", "the provider did not respond", "Check the provider's status and base_url."
    INCOMPLETE_REPLY = (
        "incomplete_reply",
        "infra",
        "the reply's finish reason does not indicate a complete reply",
        "Check the server's log.",
    )
    UNSUPPORTED_ROUTE = (
        "unsupported_route",
        "infra",
        "the agent called a provider's route that evallanes does not serve",
        "Its cost cannot be metered. Use a route that docs/reference/gateway.md lists.",
    )
    UNSUPPORTED_REPLY = "unsupported_reply", "infra", "the provider's reply has a structure that evallanes cannot parse"
    RATE_LIMITED = (
        "rate_limited",
        "infra",
        "the provider's rate limit persisted through all retries",
        "Set requests_per_minute in the lane file.",
    )
    PROVIDER_STALLED = (
        "provider_stalled",
        "infra",
        "the trial timed out waiting for the provider",
        "Increase the timeout if the model is slow.",
    )
    REQUEST_REJECTED = (
        "request_rejected",
        "infra",
        "the provider rejected the request",
        "Check the candidate's params and the prompt's length.",
    )
    UNBOUNDED_REQUEST = (
        "unbounded_request",
        "infra",
        "the request's cost has no upper bound, so it was not sent",
        "Set the candidate's max_call_cost_usd to the most that one call can cost.",
    )
    UNPRICED_MODEL = (
        "unpriced_model",
        "infra",
        "the agent called a model with no known price, so the request was not sent",
        "Make the agent call the candidate's model, or a model with a known price.",
    )
    NO_MODEL = (
        "no_model",
        "infra",
        "the agent called a model, but its candidate specifies none",
        "Add 'model' to the candidate.",
    )
    PROGRAM_MISSING = "program_missing", "infra", "the agent's program is not installed", "Run `evallanes check`."
    SANDBOX_ERROR = "sandbox_broken", "infra", "the sandbox failed", "Run `evallanes check`."
    FAULT_NEVER_FIRED = (
        "fault_never_fired",
        "infra",
        "the fault was never triggered",
        "Run the fault alone with --fault.",
    )
    BAD_TRACE = "bad_trace", "infra", "the attempt's trace failed verification", "Check the disk, then rerun the trial."
    TOOL_ERROR = "tool_broken", "infra", "one of the scenario's tools failed unexpectedly"
    RESET_ERROR = "reset_error", "infra", "the candidate's reset function failed", "Fix it; no trial can run before it."
    BAD_RECORDING = (
        "bad_recording",
        "infra",
        "the recording cannot be read or written",
        "Delete the recording, then run with --record.",
    )
    ACCOUNTING_GAP = (
        "accounting_gap",
        "infra",
        "the runner's sessions do not account for its model calls",
        "List every session in sessions.json.",
    )
    WEB_SEARCH = (
        "web_search",
        "infra",
        "the agent requested the provider's web search",
        "Disable web search in the agent, or set `web_search: true` on the scenario.",
    )
    AGENT_NOT_STARTED = (
        "agent_not_started",
        "infra",
        "the agent could not start in the test's environment",
        "Fix its import, or set its environment variables before the first eval_agent.say.",
    )
    AGENT_UNUSED = "agent_unused", "infra", "the test sent no message to the agent", "Call eval_agent.say."
    RUNNER_VOID = (
        "runner_void",
        "infra",
        "the runner declared its attempt void",
        "Check the runner's sessions and their limits.",
    )
    GRADER_ERROR = "grader_error", "infra", "a check could not be evaluated"
    JUDGE_UNAVAILABLE = (
        "judge_unavailable",
        "infra",
        "the judge's provider did not respond",
        "Check the judge's API key, model and base_url.",
    )
    USER_UNAVAILABLE = (
        "user_unavailable",
        "infra",
        "the simulated user's provider did not respond",
        "Check the API key, model and base_url under `user`, or the judge's.",
    )
    USER_ERROR = "user_error", "infra", "the simulated user's model gave no usable reply"
    NOT_REGRADABLE = (
        "not_regradable",
        "infra",
        "the scenario has changed, or a check requires data that was not stored",
        "Rerun the scenario.",
    )
    HARNESS_ERROR = "harness_error", "infra", "evallanes had an internal error"

    BUDGET = "budget", "skip", "the cap was reached", "Increase --max-cost."
    STEP_UNSUPPORTED = "step_unsupported", "skip", "the agent does not support one of the scenario's steps"
    USER_UNSUPPORTED = (
        "user_unsupported",
        "skip",
        "the scenario has a simulated user, but the agent takes only one message",
        "Configure the agent for follow-ups, or remove it from the scenario's candidates.",
    )
    FAULT_INAPPLICABLE = "fault_inapplicable", "skip", "the fault does not apply to this agent or scenario"
    FAULT_NEEDS_SCRIPT = (
        "fault_needs_script",
        "skip",
        "the fault made the agent diverge from its recording",
        "Add a script to the scenario.",
    )
    FAULT_CHANGED_ANSWER = (
        "fault_changed_answer",
        "skip",
        "the fault changed the judge's input, so no recorded verdict applies",
        "Add a check that does not use a judge.",
    )
    NOT_APPLICABLE = "not_applicable", "skip", "the scenario does not apply to this agent in this lane"
    SCENARIO_SKIPPED = "scenario_skipped", "skip", "the scenario is skipped", "Remove `skip` to run it."
    TEST_SKIPPED = (
        "test_skipped",
        "skip",
        "pytest skipped the test",
        "Remove the skip, or deselect the test with -k or -m.",
    )
    CANCELLED = "cancelled", "skip", "the run was stopped before the trial finished"


PROVIDER_CAUSES = frozenset(
    {Cause.NO_CREDENTIALS, Cause.ACCESS_DENIED, Cause.OUTAGE, Cause.RATE_LIMITED, Cause.PROVIDER_STALLED}
)
UNFINISHED_CAUSES = PROVIDER_CAUSES | {
    Cause.INCOMPLETE_REPLY,
    Cause.JUDGE_UNAVAILABLE,
    Cause.USER_UNAVAILABLE,
    Cause.BUDGET,
    Cause.CANCELLED,
}
"""`--resume` retries a trial that ended with one of these causes."""
_RESUME_HINT_CAUSES = UNFINISHED_CAUSES - {Cause.NO_CREDENTIALS, Cause.ACCESS_DENIED}
_TRANSCRIPT_DETAILS = {
    Cause.AGENT_CRASHED: "the traceback",
    Cause.CONNECTION_BLOCKED: "the host",
    Cause.INVALID_REQUEST: "the provider's error",
    Cause.INCOMPLETE_REPLY: "the finish reason",
    Cause.UNSUPPORTED_REPLY: "the error",
    Cause.TOOL_ERROR: "the error",
    Cause.RESET_ERROR: "the traceback",
    Cause.GRADER_ERROR: "the error",
    Cause.USER_ERROR: "the error",
    Cause.HARNESS_ERROR: "the traceback",
}
"""What `evallanes show` adds to the description of each cause."""
RECORDING_CAUSES = frozenset(
    {Cause.RECORDING_MISSING, Cause.RECORDING_STALE, Cause.USER_RECORDING_MISSING, Cause.USER_RECORDING_STALE}
)
JUDGE_RECORDING_CAUSES = frozenset({Cause.JUDGE_RECORDING_MISSING, Cause.JUDGE_RECORDING_STALE})
UNRECORDED_CAUSES = RECORDING_CAUSES | JUDGE_RECORDING_CAUSES
INAPPLICABLE_CAUSES = frozenset(
    {
        Cause.NOT_APPLICABLE,
        Cause.SCENARIO_SKIPPED,
        Cause.STEP_UNSUPPORTED,
        Cause.USER_UNSUPPORTED,
        Cause.FAULT_INAPPLICABLE,
        Cause.FAULT_NEEDS_SCRIPT,
        Cause.FAULT_CHANGED_ANSWER,
    }
)
"""A trial with one of these causes can never be scored, so it does not count against a lane's `min_scored`."""
VOID_CAUSES = frozenset({Cause.ACCOUNTING_GAP, Cause.WEB_SEARCH, Cause.RUNNER_VOID})
"""An attempt with one of these causes is stored, and a new attempt follows it."""
