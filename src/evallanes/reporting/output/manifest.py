"""Reads and writes `manifest.json`: the generator, each file's SHA-256, and the sections that can be carried over."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_json

from evallanes.reporting.navigation import RecordLink
from evallanes.version import __version__

MANIFEST_FILE_NAME = "manifest.json"
SITE_FILES = ("index.html", "history.html", "history.json", "charts/history.svg")
"""Regenerated whenever any section changes."""
_SAFE_PATH_PATTERN = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)*")


@dataclass(slots=True)
class ReportSection:
    """A run, an experiment or a sampling evaluation in the report. The fields are keys in manifest.json."""

    folder: str
    """Such as "runs/2/". Empty for the latest run."""
    identity: str
    published: list[str] = field(default_factory=list)
    """The kinds of model output that the run's suites publish."""
    link: RecordLink | None = None
    size: int = 0
    """In bytes."""
    files: dict[str, str] = field(default_factory=dict)
    """Each file's SHA-256, by its path in `folder`."""


@dataclass(slots=True)
class Manifest:
    """The contents of a report directory."""

    parts: list[ReportSection] = field(default_factory=list)
    site_files: dict[str, str] = field(default_factory=dict)
    github_run_id: str | None = None
    """Lets `evallanes github` distinguish this workflow run's report from a stale one."""
    redirects: ReportSection = field(default_factory=lambda: ReportSection("", ""))
    """Pages that redirect to another page. They are regenerated with the site files."""

    @property
    def latest(self) -> ReportSection | None:
        """The section of the latest run."""
        return next((section for section in self.parts if not section.folder), None)

    @property
    def files(self) -> dict[str, str]:
        """Each file's SHA-256, by its path from the report root."""
        section_files = {
            section.folder + name: digest for section in self.parts for name, digest in section.files.items()
        }
        return dict(sorted((section_files | self.redirects.files | self.site_files).items()))

    def to_json_bytes(self) -> bytes:
        """Serialize the manifest."""
        generator = {"name": "evallanes", "version": __version__, "sha256": _compute_generator_digest()}
        origin = {"github_run_id": self.github_run_id} if self.github_run_id else {}
        redirects = {"redirects": sorted(self.redirects.files)} if self.redirects.files else {}
        fields = ("folder", "identity", "published", "link", "size")
        sections = [{name: getattr(section, name) for name in fields} for section in self.parts]
        return to_json(
            {"format": 1, "generator": generator, **origin, "parts": sections, **redirects, "files": self.files},
            indent=1,
        )

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Read the manifest in `directory`, or return None if there is no valid one that evallanes wrote."""
        try:
            document = json.loads((directory / MANIFEST_FILE_NAME).read_bytes())
            if document["generator"]["name"] != "evallanes":
                return None
            sections = {section.folder: section for section in map(_parse_section, document["parts"])}
            manifest = cls(list(sections.values()), github_run_id=document.get("github_run_id"))
            redirect_paths = set(document.get("redirects", ()))
            for path, digest in document["files"].items():
                if not _SAFE_PATH_PATTERN.fullmatch(path):
                    return None
                section = sections.get("/".join(path.split("/")[:2]) + "/") or sections.get("")
                if path in redirect_paths:
                    manifest.redirects.files[path] = digest
                elif section is None or path in SITE_FILES:
                    manifest.site_files[path] = digest
                else:
                    section.files[path.removeprefix(section.folder)] = digest
        except OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
            return None
        return manifest


def _parse_section(entry: dict[str, Any]) -> ReportSection:
    if not re.fullmatch(r"(?:[a-z]+/\d+/)?", entry["folder"]):
        raise ValueError(f"invalid section directory: {entry['folder']!r}")
    link = entry["link"] and RecordLink(**entry["link"])
    return ReportSection(
        entry["folder"], str(entry["identity"]), list(map(str, entry["published"])), link, int(entry["size"])
    )


def _compute_generator_digest() -> str:
    package_directory = Path(__file__).parents[1]
    patterns = ("*.py", "charts/*.py", "html/*.py", "output/*.py", "experiment/*.py", "sampling/*.py", "templates/*.*")
    sources = sorted(path for pattern in patterns for path in package_directory.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
