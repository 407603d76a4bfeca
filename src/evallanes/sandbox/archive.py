"""Tar archives for transferring files to and from a container."""

import io
import stat
import tarfile
import time
from collections.abc import Iterable

from evallanes.sandbox.file_tree import Entry


def create_archive(entries: Iterable[Entry], owner: tuple[int, int]) -> bytes:
    """Return a tar archive of `entries`; `owner` is the uid and gid of every member."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for entry in entries:
            member = tarfile.TarInfo(str(entry.name))
            member.mode = stat.S_IMODE(entry.mode)
            member.mtime = int(time.time() if entry.mtime is None else entry.mtime)
            member.uid, member.gid = owner
            if stat.S_ISDIR(entry.mode):
                member.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(entry.mode):
                member.type, member.linkname = tarfile.SYMTYPE, entry.data.decode(errors="surrogateescape")
            else:
                member.size = len(entry.data)
            archive.addfile(member, io.BytesIO(entry.data))
    return buffer.getvalue()


def extract_file(data: bytes) -> bytes | None:
    """Return the content of the first member of the archive `data`, or None if it is not a regular file."""
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        member = archive.next()
        file = archive.extractfile(member) if member and member.isfile() else None
        return file.read() if file else None
