"""The terminal output of `evallanes judge`. The judge's text is omitted when `CI` is set."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from evallanes.common.errors import is_private_output_allowed
from evallanes.common.text import escape_control_characters
from evallanes.reporting import formatting
from evallanes.results.judge import (
    AgreementReport,
    ComparisonReport,
    CriteriaGenerationReport,
    JudgeSpend,
    UnansweredCounts,
)

_MAX_QUOTES = 5
_MAX_QUOTE_CHARACTERS = 300


class _Criterion(Protocol):
    @property
    def rubric(self) -> str: ...


def format_generated_criteria(
    report: CriteriaGenerationReport, criteria: Mapping[str, Sequence[_Criterion]]
) -> list[str]:
    """Return the lines for `report`, quoting the generated `criteria`."""
    lines = []
    for name, scenario_criteria in criteria.items():
        status = f"saved to {report.file}" if name in report.drafted else "not saved"
        lines += [
            escape_control_characters(f"{name}: {len(scenario_criteria)} criteria {status}"),
            *(line for criterion in scenario_criteria for line in _format_quote(criterion.rubric)),
        ]
    lines += [
        escape_control_characters(f"{name}: has a judge check already, so nothing was drafted")
        for name in report.already_judged
    ]
    if report.drafted:
        lines += ["", "Read and edit them, then record their verdicts with `evallanes run --record`."]
    return lines


def format_comparison(report: ComparisonReport, reasons: Mapping[int, str]) -> list[str]:
    """Return the lines for a comparison `report`, quoting some of the judge's `reasons`."""
    lines = []
    for index in [index for index, pair in enumerate(report.pairs) if pair.winner and reasons[index]][:_MAX_QUOTES]:
        pair = report.pairs[index]
        case = "/".join(filter(None, (pair.scenario, pair.row)))
        lines += [escape_control_characters(f"{pair.suite}::{case}: {pair.winner}"), *_format_quote(reasons[index]), ""]
    task_count = sum(report.wins.values()) + report.ties
    win_summary = ", ".join(f"{name} won {wins:,}" for name, wins in report.wins.items())
    lines.append(
        escape_control_characters(
            f"Of {formatting.format_count(task_count, 'task')} in run #{report.run}, "
            f"{win_summary} and {report.ties:,} tied."
        )
    )
    notes = {
        "won because the other failed without an answer": report.forfeits,
        "tied because the judge chose differently when the order was reversed": report.followed_position,
        "excluded because an answer is missing": report.not_compared,
    }
    lines += [f"{formatting.format_count(count, 'pair')} {note}." for note, count in notes.items() if count]
    verdict = f"{report.winner} is better" if report.winner else "No winner: the difference could be random variation"
    return [*lines, escape_control_characters(f"{verdict} (sign test, p = {report.p_value:.2g}).")]


def format_agreement(report: AgreementReport, reasons: Mapping[str, str]) -> list[str]:
    """Return the lines for an agreement `report`, quoting some of the judge's `reasons`."""
    lines = []
    for kind, names in (("false pass", report.false_passes), ("false fail", report.false_fails)):
        for name in names[:_MAX_QUOTES]:
            lines += [
                escape_control_characters(f"{report.file}, row {name}: {kind}"),
                *_format_quote(reasons[name]),
                "",
            ]
    if not (rate := report.agreement):
        return [f"None of the {formatting.format_count(report.examples, 'example')} has a verdict."]
    kappa = "unknown: every label and verdict is the same" if report.kappa is None else f"{report.kappa:.2f}"
    interval = f"95% interval {rate.low:.1%} to {rate.high:.1%}"
    return [
        *lines,
        f"agreement      {rate.passed:,} of {rate.scored:,} ({rate.value:.1%}; {interval})",
        f"Cohen's kappa  {kappa}",
        f"false passes   {len(report.false_passes):,} of {report.labelled_fail:,} labelled fail",
        f"false fails    {len(report.false_fails):,} of {report.labelled_pass:,} labelled pass",
    ]


def format_footer(unanswered: UnansweredCounts, error_details: Mapping[str, str], spend: JudgeSpend) -> list[str]:
    """Return the final lines: the `unanswered` requests, their `error_details` and the judge's `spend`."""
    lines = [""]
    if unanswered.total:
        counts_by_kind = {
            "unreadable": unanswered.unreadable,
            "with no reply": unanswered.no_reply,
            "not sent": unanswered.capped,
        }
        lines.append(
            f"Excluded requests: {', '.join(f'{count:,} {kind}' for kind, count in counts_by_kind.items() if count)}."
        )
    for message, detail in error_details.items():
        lines += [f"  {message}", *_format_quote(detail)]
    models = f" to {', '.join(spend.models)}" if spend.models else ""
    return [
        *lines,
        escape_control_characters(
            f"Judge spend: {formatting.format_usd(spend.cost_usd)}, "
            f"in {formatting.format_count(spend.calls, 'call')}{models}."
        ),
    ]


def _format_quote(text: str) -> list[str]:
    single_line = " ".join(text.split())
    excerpt = (
        f"{single_line[:_MAX_QUOTE_CHARACTERS]} [...]" if len(single_line) > _MAX_QUOTE_CHARACTERS else single_line
    )
    return [escape_control_characters(f"    {excerpt}")] if single_line and is_private_output_allowed() else []
