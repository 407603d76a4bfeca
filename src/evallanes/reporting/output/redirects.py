"""Builds the pages that redirect to another page of the report."""

from evallanes.reporting.output.staging import ReportFile

# page.js redirects first, and keeps the query and the anchor. The refresh is for browsers without JavaScript.
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'self' file:; img-src data:">
<meta http-equiv="refresh" content="0; url={root}{target}">
<title>Run #{number}</title>
<link rel="icon" href="data:,">
<a id="redirect" href="{root}{target}">This page of run #{number}</a>
<script src="{root}page.js"></script>
"""


def build_redirect(path: str, target: str, run_number: int) -> ReportFile:
    """Return the file `path`, which redirects to `target` of run `run_number`. Both paths start at the report root."""
    return path, [_PAGE.format(root="../" * path.count("/"), target=target, number=run_number).encode()]
