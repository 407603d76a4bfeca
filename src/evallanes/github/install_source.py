"""Determines the pip requirement from which a runner can install this evallanes, which is not on PyPI."""

import json
import re
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.common.git import query_git

SET_SOURCE_HINT = (
    "Set SOURCE there to git+https://HOST/PATH@COMMIT, or delete that file and use `evallanes init --source`."
)
_COMMIT_PATTERN = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SCP_URL_PATTERN = re.compile(r"(?:[^@/:]+@)?([\w.-]+):(?!//)(.+)")
_REMOTE_SCHEMES = ("https", "http", "ssh", "git")


@dataclass(slots=True)
class InstallSource:
    """Where a runner installs evallanes from."""

    requirement: str
    """The pip requirement, or "" if it is unknown."""
    caveats: list[str] = field(default_factory=list)
    """Why a runner may not be able to install it."""


def detect_install_source(project: Path) -> InstallSource:
    """Return the source of this installation for `project`, from the direct_url.json of pip or uv (PEP 610)."""
    direct_url = json.loads(distribution("evallanes").read_text("direct_url.json") or "{}")
    if "url" not in direct_url:
        return InstallSource(
            "", [f"This installation does not record its source, so the workflows will fail. {SET_SOURCE_HINT}"]
        )
    url, subdirectory = direct_url["url"], direct_url.get("subdirectory", "")
    if "vcs_info" in direct_url:
        return _build_git_source(url, direct_url["vcs_info"]["commit_id"], subdirectory)
    if url.startswith("file:"):
        return _build_local_source(Path(url2pathname(urlsplit(url).path), subdirectory), project)
    source = _build_url_source(url)
    if digest := direct_url.get("archive_info", {}).get("hashes", {}).get("sha256"):
        source.requirement += f"#sha256={digest}"
        if subdirectory:
            source.requirement += f"&subdirectory={quote(subdirectory)}"
    else:
        source.caveats.append(f"That archive is pinned by neither commit nor hash. {SET_SOURCE_HINT}")
    return source


def parse_install_source(name: str, project: Path) -> InstallSource:
    """Return the source for `project` that `name` specifies: a directory, or a git URL with a commit.

    Errors never include `name`, which may contain a token.
    """
    name, _, subdirectory = name.removeprefix("git+").partition("#subdirectory=")
    if not (_SCP_URL_PATTERN.fullmatch(name) or "://" in name):
        if not name or not Path(name).exists():
            raise _create_input_error("is neither a git URL nor a directory")
        return _build_local_source(Path(name, subdirectory), project)
    url, _, commit = name.rpartition("@")
    if not _COMMIT_PATTERN.fullmatch(commit):
        if "@" in re.sub(r"^([\w+]+://[^/]*|[^:]*:)", "", name):
            raise _create_input_error(
                "names a branch, a tag or a short commit, which can later resolve to different code"
            )
        installed_match = re.search(rf"@({_COMMIT_PATTERN.pattern})(#|$)", detect_install_source(project).requirement)
        if not installed_match:
            raise _create_input_error("names no commit, and the commit of this installation is unknown")
        url, commit = name, installed_match[1]
    try:
        return _build_git_source(url, commit, subdirectory)
    except ValueError:
        raise _create_input_error("is not a valid URL") from None


def _create_input_error(message: str) -> InputError:
    hint = "Write git+https://HOST/PATH@COMMIT, with the full commit hash."
    return InputError(Diagnostic(SourceLocation("--source"), f"this {message}", hint))


def _build_local_source(path: Path, project: Path) -> InstallSource:
    path = path.resolve()
    repository_root = query_git(project, "rev-parse", "--show-toplevel")
    if repository_root and path.is_relative_to(repository_root) and query_git(project, "ls-files", "--", str(path)):
        # Committed with the project, so its checkout pins it.
        parent_count = next(
            index for index, directory in enumerate((project, *project.parents)) if path.is_relative_to(directory)
        )
        relative_path = path.relative_to((project, *project.parents)[parent_count])
        source = InstallSource("/".join([".", *[".."] * parent_count, *relative_path.parts]))
        if query_git(project, "ls-files", "--stage", "--", str(path)).startswith("160000"):
            source.caveats.append("It is a submodule: add `submodules: true` to each checkout step.")
        return source
    if not (
        path.is_dir()
        and query_git(path, "ls-files", "pyproject.toml")
        and (commit := query_git(path, "rev-parse", "HEAD"))
    ):
        return InstallSource(
            "", [f"evallanes was installed from a local path that no runner can reach. {SET_SOURCE_HINT}"]
        )
    containing_refs = query_git(
        path, "for-each-ref", "--contains", commit, "--format=%(refname:lstrip=2)", "refs/remotes"
    ).split()
    remotes = [ref.partition("/")[0] for ref in containing_refs] or query_git(path, "remote").split()
    remote = "origin" if "origin" in remotes or not remotes else remotes[0]
    url = query_git(path, "config", f"remote.{remote}.url") or query_git(path, "rev-parse", "--show-toplevel")
    source = _build_git_source(url, commit, query_git(path, "rev-parse", "--show-prefix").rstrip("/"))
    if remotes and not containing_refs:
        source.caveats.append("That commit does not seem to have been pushed. Push it first.")
    if query_git(path, "status", "--porcelain", "--untracked-files=no", "."):
        source.caveats.append("The source directory of evallanes has uncommitted changes, which runners will not get.")
    return source


def _build_git_source(url: str, commit: str, subdirectory: str) -> InstallSource:
    if match := _SCP_URL_PATTERN.fullmatch(url):
        url = f"ssh://{match[1]}/{match[2].lstrip('/')}"
    source = _build_url_source(url if "://" in url else Path(url).absolute().as_uri())
    source.requirement = f"git+{source.requirement}@{commit}"
    if subdirectory:
        source.requirement += f"#subdirectory={quote(subdirectory)}"
    return source


def _build_url_source(url: str) -> InstallSource:
    """Remove the user, password and query from `url`, since any of them may be a credential."""
    parts = urlsplit(url)
    scheme, host = parts.scheme, parts.netloc.rpartition("@")[2]
    caveats = []
    if scheme not in _REMOTE_SCHEMES:
        caveats.append(f"That is a path on this machine, which a hosted runner cannot reach. {SET_SOURCE_HINT}")
    elif scheme == "ssh":
        scheme, host = "https", parts.hostname or ""
        caveats.append("A runner has no SSH key, so this uses HTTPS. The repository must be public.")
    elif "@" in parts.netloc or parts.query:
        caveats.append("The URL's credentials were removed. A runner must be able to reach it without them.")
    # Percent-encode the URL, so that it cannot contain a GitHub Actions expression.
    return InstallSource(f"{scheme}://{quote(host, safe=':[]')}{quote(parts.path, safe='/%+')}", caveats)
