"""Resolves and validates the files that a scenario attaches to its prompt."""

from pathlib import Path
from typing import Any

from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import Cell, to_text
from evallanes.config.project import Project
from evallanes.parsing.cell_decoding import decode_collection

MAX_ATTACHMENTS = 100
MAX_ATTACHMENT_BYTES = 100 * 2**20
"""The limit on the total size of one trial's attachments."""


def resolve_attachments(value: Any, directory: Path, project: Project) -> list[Path]:
    """Return the files that `value`, the rendered `attachments`, names in `directory`. Raises `InvalidSettingError`."""
    names = _list_names(value)
    if len(names) > MAX_ATTACHMENTS:
        raise InvalidSettingError(f"'attachments' names more than {MAX_ATTACHMENTS} files", "Attach fewer files.")
    paths = [project.resolve_file_setting(directory, name, "attachments") for name in names]
    for path in paths:
        _validate_file(path, directory, project)
    if len({path.name for path in paths}) < len(paths):
        raise InvalidSettingError("two attachments have the same file name", "Rename or remove one of them.")
    if sum(path.stat().st_size for path in paths) > MAX_ATTACHMENT_BYTES:
        raise InvalidSettingError(
            f"the attachments exceed {MAX_ATTACHMENT_BYTES // 2**20} MiB in total", "Attach smaller files."
        )
    return paths


def _list_names(value: Any) -> list[str]:
    """A cell may hold one name, a list of names or nothing."""
    if isinstance(value, Cell) and (collection := decode_collection(value)) is not None:
        value = collection
    if isinstance(value, list):
        return [name for item in value for name in _list_names(item)]
    return [name] if (name := to_text(value).strip()) else []


def _validate_file(path: Path, directory: Path, project: Project) -> None:
    """A dataset may come from a third party, and must not be able to send arbitrary files to a provider."""
    real_path = path.resolve()
    roots = [root for root in (directory.resolve(), project.root.resolve()) if real_path.is_relative_to(root)]
    if not roots or any(part.startswith(".") for part in real_path.relative_to(roots[0]).parts):
        message = "'attachments' names a hidden file, or one outside the project"
        raise InvalidSettingError(message, "Copy the file next to the suite.", private=str(path)[:200])
    try:
        path.open("rb").close()
    except OSError as error:
        message = f"an attachment cannot be read: {error.strerror}"
        raise InvalidSettingError(message, "Fix its permissions.", private=str(path)[:200]) from None
