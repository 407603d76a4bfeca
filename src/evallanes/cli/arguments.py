"""Argument parsers that several commands share."""

from argparse import ArgumentTypeError


def parse_positive_int(text: str) -> int:
    """Parse `text` as a positive 64-bit integer."""
    if not text.isdecimal() or not 0 < int(text) < 2**63:
        raise ArgumentTypeError("must be a positive integer")
    return int(text)


def parse_run_number(text: str) -> int:
    """Parse `text` as a run number, with an optional leading '#'."""
    number = parse_positive_int(text.removeprefix("#"))
    if number >= 2**62:
        raise ArgumentTypeError("is too large")
    return number
