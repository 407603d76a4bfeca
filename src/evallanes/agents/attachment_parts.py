"""Encodes attachments as the content parts of a chat message."""

from base64 import b64encode
from collections.abc import Collection, Sequence
from pathlib import Path

from evallanes.common.errors import InvalidSettingError
from evallanes.config.messages import Message, get_parts
from evallanes.gateway.protocols.types import Json

_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_PDF_TYPE = "application/pdf"


def attach_files(messages: Sequence[Message], paths: Sequence[Path], part_types: Collection[str]) -> list[Message]:
    """Return `messages` with the files at `paths` in the last user message, as parts of a protocol's `part_types`.

    Raises `InvalidSettingError` for a file that is not an image, a PDF or UTF-8 text.
    """
    index = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=None)
    if index is None:
        raise InvalidSettingError("'attachments' needs a message with role 'user'", "Add one to the messages.")
    parts = [*(_encode_file(path, part_types) for path in paths), *get_parts(messages[index])]
    return [*messages[:index], messages[index] | {"content": parts}, *messages[index + 1 :]]


def _encode_file(path: Path, part_types: Collection[str]) -> Json:
    content, suffix = path.read_bytes(), path.suffix.lower()
    if suffix in _IMAGE_TYPES:
        url = f"data:image/{_IMAGE_TYPES[suffix]};base64,{b64encode(content).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}
    if suffix == ".pdf":
        return _encode_pdf(path.name, b64encode(content).decode(), part_types)
    try:
        return {"type": "text", "text": f"[attachment {path.name}]\n{content.decode('utf-8-sig')}"}
    except UnicodeDecodeError:
        message = "an attachment is not a PNG, JPEG, GIF or WebP image, a PDF or UTF-8 text"
        raise InvalidSettingError(message, "Convert it to one of these.", private=path.name) from None


def _encode_pdf(name: str, data: str, part_types: Collection[str]) -> Json:
    file = {"filename": name, "file_data": f"data:{_PDF_TYPE};base64,{data}"}
    if "file" in part_types:
        return {"type": "file", "file": file}
    if "input_file" in part_types:
        return {"type": "input_file", **file}
    return {"type": "document", "source": {"type": "base64", "media_type": _PDF_TYPE, "data": data}}
