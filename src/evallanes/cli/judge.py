"""`evallanes judge`: generates criteria, compares candidates or measures a judge's agreement."""

import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path

from pydantic_core import to_json

from evallanes.cli.arguments import parse_run_number
from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.config.project import Project
from evallanes.judge_tools import terminal
from evallanes.judge_tools.agreement import measure_agreement
from evallanes.judge_tools.batch import COMMAND_LOCATION, JudgeBatch
from evallanes.judge_tools.comparison import compare_candidates
from evallanes.judge_tools.criteria_generation import generate_suite_criteria
from evallanes.planning.digests import compute_digest
from evallanes.results.run import ExitCode

_SUBCOMMANDS = {
    "draft": ("SUITE", "write criteria for each scenario that has no judge check, and save them there"),
    "rule": ("A B", "report which of two candidates gave the better answers in a stored run"),
    "agree": ("FILE", "measure the judge against a dataset with the columns answer and label"),
}
_MIN_ANSWERED_SHARE = 0.9


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes judge` to `parser`."""
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.epilog = "\n".join(
        f"  {f'{verb} {usage}':<13} {description}" for verb, (usage, description) in _SUBCOMMANDS.items()
    )
    parser.add_argument("verb", choices=_SUBCOMMANDS, help="the subcommand; see below")
    parser.add_argument("operands", nargs="*", default=[], metavar="ARGUMENT", help="its arguments; see below")
    parser.add_argument("--case", action="append", default=[], metavar="GLOB,...", help="only these scenarios")
    parser.add_argument("--run", type=parse_run_number, metavar="N", help="rule: the run (default: the latest)")
    parser.add_argument("--rubric", metavar="TEXT", help="rule, agree: override the scenario's rubric")
    parser.add_argument("--model", metavar="PROVIDER/NAME", help="override the suite's or the project's judge")
    parser.add_argument("--max-cost", metavar="USD", help="the cost cap, as for run")
    parser.add_argument("--concurrency", metavar="N", help="the number of concurrent judge requests")
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(arguments: Namespace) -> int:
    """Run the subcommand `arguments.verb`, and return exit code 3 if too many judge requests failed."""
    _check_usage(arguments)
    try:
        return _run_subcommand(arguments)
    except KeyboardInterrupt:
        print("Interrupted. Repeat the command to pay only for the missing verdicts.", file=sys.stderr)
        raise


def _run_subcommand(arguments: Namespace) -> int:
    flags = {"max-cost": arguments.max_cost, "concurrency": arguments.concurrency}
    operands = arguments.operands
    selection = compute_digest(
        arguments.verb, operands, arguments.case, arguments.run, arguments.rubric, arguments.model
    )
    batch = JudgeBatch(Project.discover_from(Path.cwd()), flags, arguments.model, selection)
    report: object
    if arguments.verb == "draft":
        report, criteria = generate_suite_criteria(batch, Path(operands[0]), arguments.case)
        lines, has_enough_answers = terminal.format_generated_criteria(report, criteria), not batch.unanswered.total
    elif arguments.verb == "rule":
        report, reasons = compare_candidates(batch, operands, arguments.run, arguments.case, arguments.rubric)
        lines = terminal.format_comparison(report, reasons)
        has_enough_answers = _has_enough_answers(len(report.pairs), batch.unanswered.total + report.not_compared)
    else:
        report, objections = measure_agreement(batch, Path(operands[0]), arguments.case, arguments.rubric)
        lines = terminal.format_agreement(report, objections)
        has_enough_answers = _has_enough_answers(report.labelled_pass + report.labelled_fail, batch.unanswered.total)
    lines += terminal.format_footer(batch.unanswered, batch.error_details, batch.spend)
    print(*lines, *batch.notices, sep="\n", file=sys.stderr if arguments.json else sys.stdout)
    if arguments.json:
        sys.stdout.buffer.write(to_json(report) + b"\n")
    return ExitCode.PASSED if has_enough_answers else ExitCode.NO_VERDICT


def _has_enough_answers(answered_count: int, unanswered_count: int) -> bool:
    return answered_count >= _MIN_ANSWERED_SHARE * (answered_count + unanswered_count)


def _check_usage(arguments: Namespace) -> None:
    verb, operands = arguments.verb, arguments.operands
    usage = _SUBCOMMANDS[verb][0]
    if not len(operands) == len(set(operands)) == len(usage.split()):
        raise InputError(
            Diagnostic(COMMAND_LOCATION, f"'{verb}' takes {usage}", f"Write it like `evallanes judge {verb} {usage}`.")
        )
    for option, verbs in (("run", ["rule"]), ("rubric", ["rule", "agree"])):
        if getattr(arguments, option) is not None and verb not in verbs:
            raise InputError(
                Diagnostic(SourceLocation(f"--{option}"), f"this option does not apply to '{verb}'", "Remove it.")
            )
    if verb == "agree" and arguments.case and arguments.rubric is not None:
        raise InputError(
            Diagnostic(SourceLocation("--case"), "cannot be combined with --rubric", "Remove one of them.")
        )
