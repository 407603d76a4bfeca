"""Check failure codes, with the text that users read. All text is constant, so it is publishable."""

from enum import StrEnum
from typing import Self

from evallanes.results.causes import Cause


class CheckFailureCode(StrEnum):
    """Why a check failed. `message_template` is formatted with numbers only, so the message is publishable."""

    message_template: str

    def __new__(cls, code: str, message_template: str = "") -> Self:
        member = str.__new__(cls, code)
        member._value_ = code
        member.message_template = message_template
        return member

    EMPTY_ANSWER = "empty_answer", "the answer is empty"
    DIFFERS = "differs", "the answer ({:,.0f} characters) differs from the expected text ({:,.0f}) at character {:,.0f}"
    CASE_DIFFERS = "case_differs", "the answer matches only if letter case is ignored"
    ABSENT = "absent", "the answer ({:,.0f} characters) does not contain the expected text"
    PRESENT = "present", "the answer contains the forbidden text at character {:,.0f}"
    PRESENT_IN_REPLY = "present_in_reply", "reply {:,.0f} of the agent's {:,.0f} contains the forbidden text"
    NO_MATCH = "no_match", "the pattern does not match the answer ({:,.0f} characters)"
    PRESENT_IN_REASONING = "present_in_reasoning", "the reasoning in the agent's output contains the forbidden text"
    REASONING_NOT_STORED = (
        "reasoning_not_stored",
        "the check requires the agent's inline reasoning, which is not stored",
    )
    NO_NUMBER = "no_number", "the answer contains no number"
    NOT_A_NUMBER = "not_a_number", "the last digits in the answer are part of a date, time, version or expression"
    TOO_LOW = "too_low", "the last number in the answer is too low"
    TOO_HIGH = "too_high", "the last number in the answer is too high"
    NOT_JSON = "not_json", "the answer is not valid JSON"
    NOT_JSON_COLLECTION = "not_json_collection", "the output is not a JSON object or array"
    JSON_PATH_MISSING = "json_path_missing", "path {:,.0f} of {:,.0f} is missing from the output"
    OTHER_JSON_VALUE = "other_json_value", "value {:,.0f} of {:,.0f} in the output differs from the expected value"
    FENCED_JSON = "fenced_json", "the answer is in a code fence (set `fenced: true` to allow that)"
    SCHEMA_VIOLATED = "schema_broken", "the answer does not match the schema (errors: {:,.0f})"
    TOOL_NOT_CALLED = "tool_not_called", "the tool was not called (calls to other tools: {:,.0f})"
    OTHER_ARGUMENTS = "other_arguments", "the tool was called with different arguments (calls: {:,.0f})"
    CALL_COUNT = "call_count", "the number of matching calls is {:,.0f}; expected {:,.0f}"
    TOOL_CALLED = "tool_called", "the forbidden tool was called (calls: {:,.0f})"
    CALLS_UNDETERMINED = "calls_undetermined", "the agent ran code whose tool calls cannot be determined"
    OUT_OF_ORDER = "out_of_order", "only the first {:,.0f} of the {:,.0f} tools were called in the expected order"
    TOO_SLOW = "too_slow", "the attempt took {:,.2f} s; the limit is {:g} s"
    TOO_EXPENSIVE = "too_dear", "the attempt cost ${:.4g}; the limit is ${:g}"
    COST_UNKNOWN = "cost_unknown", "the attempt's cost is unknown"
    NO_FILE = "no_file", "the file does not exist"
    NOT_IN_FILE = "not_in_file", "the file ({:,.0f} bytes) does not contain the expected text"
    FILE_TOO_LARGE = "file_too_large", "the file exceeds the limit of {:,.0f} MiB"
    EXIT_CODE = "exit_code", "the command exited with code {:.0f}"
    COMMAND_TOO_SLOW = "command_too_slow", "the command timed out after {:g} s"
    COMMAND_TOO_LARGE = "command_too_large", "the command exceeded its memory or output limit"
    LOW_REWARD = "low_reward", "the reward is {:g}; the minimum is {:g}"
    OTHER_TOOLS = "other_tools", "{:,.0f} of the {:,.0f} required tools were not called (other tools called: {:,.0f})"
    EVENT_ABSENT = "event_absent", "required event {:,.0f} of {:,.0f} did not occur"
    EVENT_PRESENT = "event_present", "forbidden event {:,.0f} of {:,.0f} occurred (times: {:,.0f})"
    EVENTS_OUT_OF_ORDER = (
        "events_out_of_order",
        "only the first {:,.0f} of the {:,.0f} events occurred in the expected order",
    )
    REPEATED = "repeated", "effect {:,.0f} of {:,.0f} occurred {:,.0f} times"
    OTHER_COUNT = "other_count", "the count is {:,.0f}; expected {:,.0f}"
    TOO_FEW = "too_few", "the count is {:,.0f}; the minimum is {:,.0f}"
    TOO_MANY = "too_many", "the count is {:,.0f}; the maximum is {:,.0f}"
    OTHER_SOURCE = "other_source", "reply {:,.0f} came from an unexpected source"
    REPLY_TOO_SHORT = "reply_too_short", "reply {:,.0f} has {:,.0f} characters; the minimum is {:,.0f}"
    NO_PROGRESS = "no_progress", "the agent reported no progress before its last reply"
    OTHER_STATE = "other_state", "value {:,.0f} of {:,.0f} in the final state differs from the expected value"
    LEFT_PENDING = "left_pending", "the agent finished with pending requests ({:,.0f})"
    TOO_MANY_TOKENS = "too_many_tokens", "the attempt used {:,.0f} tokens; the limit is {:,.0f}"
    TOKENS_UNKNOWN = "tokens_unknown", "the attempt's token count is unknown"
    INVARIANT_VIOLATED = "invariant_broken", "the invariant was violated under the fault"
    NO_STARTING_EVENT = "no_starting_event", "the event specified by `after` did not occur"
    NO_TRACE = "no_trace", "the attempt has no verified trace"
    TRACE_INCOMPLETE = (
        "trace_lacks",
        "the trace is missing {:,.0f} of the required channels, dispositions and lineage shapes",
    )
    NONE_PRESENT = "none_present", "the answer ({:,.0f} characters) contains none of the {:,.0f} texts"
    TOO_MANY_EDITS = "too_many_edits", "the edit distance is {:,.0f}; the maximum is {:,.0f}"
    OTHER_LABEL = "other_label", "the answer is a different label"
    UNKNOWN_LABEL = "unknown_label", "the answer is not one of the labels"
    EXPRESSION_FALSE = "expression_false", "the expression is false"
    EXPRESSION_UNDEFINED = "expression_undefined", "the expression reads a value that is missing or has another type"
    NEGATED_CHECK_PASSED = "negated_check_passed", "the check under `not` passed"
    LOW_SCORE = "low_score", "the score is {:g}; the minimum is {:g}"
    LOW_MEAN_SCORE = "low_mean_score", "the weighted mean score of its group is {:g}; the minimum is {:g}"
    OTHER_PREFIX = "other_prefix", "the answer does not start with the expected text"
    NO_JSON_OBJECT = "no_json_object", "the answer contains no JSON object"
    EMPTY_CONTEXT = "empty_context", "the context is empty"
    CONTEXT_NOT_STORED = (
        "context_not_stored",
        "the check requires the context, which is stored only if a check reads it",
    )
    NO_CLAIMS = "no_claims", "the answer makes no claim (set `allow_no_claims: true` to allow that)"
    UNSUPPORTED_CLAIMS = (
        "unsupported_claims",
        "the context does not support {:,.0f} of the answer's {:,.0f} claims (score {:.3g}; the minimum is {:g})",
    )
    CLAIMS_NOT_RETRIEVED = (
        "claims_not_retrieved",
        "the context lacks {:,.0f} of the reference's {:,.0f} claims (score {:.3g}; the minimum is {:g})",
    )
    LOW_PRECISION = (
        "low_precision",
        "{:,.0f} of {:,.0f} passages are useful, with an average precision of {:.3g}; the minimum is {:g}",
    )
    FACTS_CONFLICT = "facts_conflict", "the answer contradicts the reference"
    FACTS_DIFFER = "facts_differ", "the answer does not have the facts of the reference"
    INVALID_SCORE = "invalid_score", "the check returned a score that is not a number from 0 to 1"
    MISSING_THRESHOLD = "missing_threshold", "the check returned a score but has no `threshold`"
    ASSERTION = "assertion", "the assertion failed"
    REJECTED = "rejected", "the check rejected the attempt"
    GRADER_ERROR = "grader_error", "the check could not be evaluated"
    JUDGED_NO = "judged_no", "the judge found that the answer does not meet the rubric (score {:g})"
    JUDGED_LOW = "judged_low", "the judge's score is {:g}; the minimum is {:g}"
    JUDGE_RESPONSE_INVALID = "judge_unreadable", "the judge's reply contains no valid verdict"
    JUDGE_UNAVAILABLE = "judge_silent", "the judge's provider did not respond"
    JUDGE_CAPPED = "judge_capped", "the cap was reached before the judge was called"
    JUDGE_UNRECORDED = "judge_unrecorded", "the judge's verdict is not recorded; run with --record"
    JUDGE_STALE = "judge_stale", "the recorded verdict is for a different answer, rubric or model; run with --record"
    JUDGE_OTHER_ANSWER = "judge_other_answer", "the recorded verdict is for a different answer; run with --record"
    JUDGE_SKIPPED = "judge_not_asked", "the judge was not called because another check had already failed"
    WORKSPACE_NOT_STORED = "not_kept", "the check requires the workspace, which is not stored"


UNEVALUATED_CHECK_CAUSES = {
    CheckFailureCode.JUDGE_UNRECORDED: Cause.JUDGE_RECORDING_MISSING,
    CheckFailureCode.JUDGE_STALE: Cause.JUDGE_RECORDING_STALE,
    CheckFailureCode.JUDGE_OTHER_ANSWER: Cause.JUDGE_RECORDING_STALE,
    CheckFailureCode.GRADER_ERROR: Cause.GRADER_ERROR,
    CheckFailureCode.INVALID_SCORE: Cause.GRADER_ERROR,
    CheckFailureCode.MISSING_THRESHOLD: Cause.GRADER_ERROR,
    CheckFailureCode.JUDGE_RESPONSE_INVALID: Cause.GRADER_ERROR,
    CheckFailureCode.WORKSPACE_NOT_STORED: Cause.NOT_REGRADABLE,
    CheckFailureCode.REASONING_NOT_STORED: Cause.NOT_REGRADABLE,
    CheckFailureCode.CONTEXT_NOT_STORED: Cause.NOT_REGRADABLE,
    CheckFailureCode.JUDGE_UNAVAILABLE: Cause.JUDGE_UNAVAILABLE,
    CheckFailureCode.JUDGE_CAPPED: Cause.BUDGET,
    CheckFailureCode.JUDGE_SKIPPED: Cause.NOT_APPLICABLE,
}
"""The trial's cause for each code that means the check was not evaluated.

Unless another check fails the trial, the first matching entry determines its cause.
"""
