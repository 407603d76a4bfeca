"""The keys of a scenario that describe its sandbox and the files in it."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from evallanes.config.base import Settings, Text, create_validation_error
from evallanes.config.candidate import VariableName

_HOST = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*(:\d{1,5})?", re.ASCII)
_MAX_NAME_BYTES = 255


def _validate_file_paths(files: dict[str, str]) -> dict[str, str]:
    paths = [PurePosixPath(name) for name in files]
    for name, path in zip(files, paths, strict=True):
        if path.is_absolute() or ".." in path.parts or not path.parts or name.endswith("/"):
            raise create_validation_error(
                "has a path that is not a file inside the workspace", "Write a relative path without '..'."
            )
        if "{{" in name or not name.isprintable() or max(len(part.encode()) for part in path.parts) > _MAX_NAME_BYTES:
            raise create_validation_error(
                "has a path that is not a valid file name", "Write a plain path; only the text is a template."
            )
    directories = {directory for path in paths for directory in path.parents}
    if len(set(paths) - directories) < len(paths):
        raise create_validation_error("uses one path twice, or as both a file and a directory", "Rename one of them.")
    return files


def _expand_shell_command(value: Any) -> Any:
    return ["/bin/sh", "-c", value] if isinstance(value, str) else value


def _validate_argv(argv: list[str]) -> list[str]:
    if not argv[0].strip() or (argv[:2] == ["/bin/sh", "-c"] and not argv[-1].strip()):
        raise create_validation_error("is empty", "Write a shell command, or a list of a program and its arguments.")
    return argv


def _parse_hosts(value: Any) -> Any:
    hosts = [value] if isinstance(value, str) else value
    if hosts == ["all"]:
        return "all"
    if hosts == ["none"]:
        return []
    is_valid = isinstance(hosts, list) and all(isinstance(host, str) and _HOST.fullmatch(host) for host in hosts)
    if not is_valid or {"true", "false", "yes", "no", "all"} & set(hosts):
        raise create_validation_error(
            "must be all or a list of hosts", "Write all, or [pypi.org, '*.example.com', 'example.com:443']."
        )
    return hosts


Files = Annotated[dict[str, Text], AfterValidator(_validate_file_paths)]
Argv = Annotated[
    list[Text],
    Field(min_length=1),
    BeforeValidator(_expand_shell_command, list[Text] | str),
    AfterValidator(_validate_argv),
]
"""A program and its arguments. A single string is run with `sh -c`."""
Hosts = Annotated[Literal["all"] | list[str], BeforeValidator(_parse_hosts, list[str] | str)]
NonEmptyText = Annotated[Text, Field(min_length=1)]


def _build_short_form_validator(key: str, model: type[Settings]) -> BeforeValidator:
    """Return a validator that expands a scalar to `{key: scalar}` for `model`."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value}, model | str)


class Repository(Settings):
    """A git commit to check out in the workspace."""

    url: NonEmptyText = Field(description="A git URL, or a path relative to the suite's directory.")
    ref: NonEmptyText = Field("HEAD", description="The branch, tag or commit to check out.")


class Solution(Settings):
    """The reference solution that the oracle agent applies."""

    answer: Text | None = Field(None, description="The oracle's answer. Default: the output of `shell`.")
    shell: NonEmptyText | None = Field(None, description="A command that the oracle runs in the workspace.")


def _validate_solution(solution: Solution) -> Solution:
    if solution.answer is None and solution.shell is None:
        raise create_validation_error("is empty", "Add 'answer', 'shell' or both.")
    return solution


class WorkspaceContents(Settings):
    """The initial contents of a workspace. Each value is a template."""

    files: Files = Field({}, description="The workspace's initial files, as text by path.")
    folder: NonEmptyText | None = Field(
        None, description="A directory to copy into the workspace, relative to the suite's directory."
    )
    repository: Annotated[Repository, _build_short_form_validator("url", Repository)] | None = Field(
        None, description="A git commit to check out in the workspace."
    )
    image: NonEmptyText | None = Field(None, description="The Docker image of the sandbox.")
    setup: Argv | None = Field(None, description="A command that prepares the workspace; its result is cached.")


class SandboxSettings(WorkspaceContents):
    """The keys of a scenario that configure its sandbox."""

    network: Hosts = Field(
        [], description="The hosts that the sandbox may reach, or `all`: live, or through a `command`'s recording."
    )
    memory_mb: int | None = Field(
        None, ge=16, le=2**24, description="The sandbox's memory limit, in MiB. Default: 4096."
    )
    output_mb: float | None = Field(
        None, gt=0, le=1024, description="The limit on each command's output, in MiB. Default: 16."
    )
    solution: (
        Annotated[Solution, _build_short_form_validator("answer", Solution), AfterValidator(_validate_solution)] | None
    ) = Field(None, description="The reference solution, for the oracle agent.")
    task: NonEmptyText | None = Field(
        None, description="The directory of a Harbor task, a directory of tasks, or a glob."
    )
    task_env: list[VariableName] = Field(
        [], description="The host's environment variables that the Harbor task may read."
    )
    keep_processes: bool = Field(
        False, description="Leave the agent's processes running for the Harbor task's verifier."
    )
