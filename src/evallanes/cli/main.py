"""Parses the command line. A command's module is imported only when it runs, to keep start-up fast."""

import argparse
import atexit
import importlib
import io
import os
import signal
import sys
from contextlib import suppress
from types import ModuleType
from typing import NoReturn

from evallanes.common.gc_tuning import reduce_gc_frequency
from evallanes.common.lazy_dependencies import defer_unused_dependencies
from evallanes.version import __version__
lazy from evallanes.common.errors import InputError, redact_exceptions
lazy from evallanes.common.filesystem import StorageWriteError, translate_storage_errors
lazy from evallanes.gateway.redaction import SecretRedactor

COMMANDS = {
    "init": "write a working project and its GitHub workflows",
    "import": "translate a promptfoo config to a suite",
    "run": "run suites and write the report",
    "check": "validate the project before anything is spent",
    "runs": "list the latest runs",
    "show": "explain a run's failures, or print selected trials in full",
    "diff": "show how the behavior in the recordings changed since a git ref",
    "report": "rebuild the report from the store or from results.json files",
    "regrade": "apply changed checks to a stored run, with no agent call",
    "experiment": "decide whether a challenger is worse than a baseline",
    "experiments": "list experiments, or print one",
    "sample": "score interactions from production logs",
    "judge": "generate criteria, compare two candidates, or measure a judge against labels",
    "prune": "delete obsolete recordings, old transcripts and unused caches",
    "merge": "merge the results of shards into one report",
    "trace": "verify the manifest that maps findings to scenarios and tests",
    "github": "publish the latest report to a GitHub job and its pull request",
    "serve": "start the web workspace",
    "worker": "run the workspace's evaluations on this machine",
}
"""Each name is a module of this package, with `add_arguments(parser)` and `execute(arguments)`."""


def build_command_parser(name: str) -> argparse.ArgumentParser:
    """Return the argument parser of the command `name`."""
    parser = argparse.ArgumentParser(prog=f"evallanes {name}", description=COMMANDS[name], allow_abbrev=False)
    _import_command(name).add_arguments(parser)
    return parser


def _import_command(name: str) -> ModuleType:
    return importlib.import_module(f"evallanes.cli.{name}")


def _parse_command_name(argv: list[str]) -> str:
    listing = "\n".join(f"  {name:<12} {description}" for name, description in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="evallanes",
        usage="evallanes COMMAND [options]",
        description=f"CI for LLM agents: scenarios by candidates, offline or live under a cap.\n\ncommands:\n{listing}",
        epilog="Start with `evallanes init`, or with `evallanes run suite.yaml`.\n"
        "`evallanes COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"evallanes {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    return str(parser.parse_args(argv[:1] or ["--help"]).command)


def main() -> NoReturn:
    """Run the command in `sys.argv` and exit with its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    reduce_gc_frequency()
    defer_unused_dependencies()
    exit_code: int | None = None

    @atexit.register
    def skip_teardown() -> None:
        """Exit after all other exit handlers, skipping the 0.1 s that freeing modules and results takes."""
        if exit_code is not None:
            sys.stderr.flush()
            os._exit(exit_code)

    try:
        exit_code = _run_command(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        exit_code = 128 + signal.SIGINT
    except BrokenPipeError:
        _discard_output()
        exit_code = 128 + signal.SIGPIPE
    sys.exit(exit_code)


def _run_command(argv: list[str]) -> int:
    name = argv[0] if argv and argv[0] in COMMANDS else _parse_command_name(argv)
    parser = build_command_parser(name)
    try:
        with redact_exceptions(BrokenPipeError, StorageWriteError), translate_storage_errors():
            exit_code = int(_import_command(name).execute(parser.parse_intermixed_args(argv[1:])))
            sys.stdout.flush()
            return exit_code
    except InputError as error:
        # When CI is unset, the message quotes errors from user code, which can contain an API key.
        print(SecretRedactor(())(str(error)), file=sys.stderr)
        return 2
    except StorageWriteError as error:
        print(error, file=sys.stderr)
        with suppress(OSError):
            sys.stdout.flush()
        _discard_output()
        return 3


def _discard_output() -> None:
    """Redirect stdout to the null device, because flushing its buffer would fail again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
