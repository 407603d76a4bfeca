"""Parsing and assertions for a report directory."""

import hashlib
import json
from html.parser import HTMLParser

from support.links import find_broken_links, find_unreachable_pages


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts, self.tags = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data.replace("\u200b", ""))


def assert_all_pages_reachable(report):
    """With no run, index.html is the history."""
    assert find_broken_links(report) == []
    redirects = json.loads((report / "manifest.json").read_text()).get("redirects", ())
    assert find_unreachable_pages(report) <= {report / name for name in ("latest.html", "history.html", *redirects)}


def read_report_files(report):
    return {str(path.relative_to(report)): path.read_bytes() for path in report.rglob("*") if path.is_file()}


def assert_manifest_is_valid(report):
    files = read_report_files(report)
    manifest_digests = json.loads(files.pop("manifest.json"))["files"]
    assert manifest_digests == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def assert_report_is_valid(report):
    """Assert that the manifest has the digest of every file and that no link is broken."""
    assert_manifest_is_valid(report)
    assert_all_pages_reachable(report)
