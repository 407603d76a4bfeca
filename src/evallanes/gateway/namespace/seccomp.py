"""Suspends a process's `connect` and `listen` calls until the harness responds. See seccomp_unotify(2).

`helper.py` also imports this module, so it uses only the standard library.
"""

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import suppress

# Each machine's AUDIT_ARCH value, and its numbers of seccomp, connect and listen.
_SYSCALLS = {"x86_64": (0xC000003E, 317, 42, 50), "aarch64": (0xC00000B7, 277, 203, 201)}
_AUDIT_ARCH, _SYS_SECCOMP, _SYS_CONNECT, _SYS_LISTEN = _SYSCALLS.get(os.uname().machine, (0, 0, 0, 0))
_SYS_PIDFD_OPEN, _SYS_PIDFD_GETFD = 434, 438
_SET_MODE_FILTER = 1
_FLAG_SPEC_ALLOW, _FLAG_NEW_LISTENER, _FLAG_WAIT_KILLABLE_RECV = 4, 8, 32
_IOCTL_RECEIVE, _IOCTL_SEND = 0xC0502100, 0xC0182101
_FLAG_CONTINUE = 1
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NOTIFY, _ALLOW = 0x7FC00000, 0x7FFF0000
_INSTRUCTIONS = [
    (_LOAD, 0, 0, 4),  # seccomp_data.arch
    (_JUMP_IF_EQUAL, 0, 4, _AUDIT_ARCH),
    (_LOAD, 0, 0, 0),  # seccomp_data.nr
    (_JUMP_IF_EQUAL, 1, 0, _SYS_CONNECT),
    (_JUMP_IF_EQUAL, 0, 1, _SYS_LISTEN),
    (_RETURN, 0, 0, _NOTIFY),
    (_RETURN, 0, 0, _ALLOW),
]
_FILTER = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *fields) for fields in _INSTRUCTIONS))
_PROGRAM = struct.pack("HP", len(_INSTRUCTIONS), ctypes.addressof(_FILTER))
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_MAX_ADDRESS_BYTES = 28  # sizeof(struct sockaddr_in6)
_syscall = ctypes.CDLL(None, use_errno=True).syscall


def _invoke_syscall(*arguments: int | bytes) -> int:
    result: int = _syscall(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def install_filter() -> int:
    """Filter the calling process and its descendants, and return the descriptor that receives their calls."""
    if not _AUDIT_ARCH:
        raise OSError(errno.ENOSYS, f"{os.uname().machine} is not supported")
    flags = _FLAG_NEW_LISTENER | _FLAG_SPEC_ALLOW
    with suppress(OSError):  # Since Linux 5.19, a signal need not restart a call that the harness is handling.
        return _invoke_syscall(_SYS_SECCOMP, _SET_MODE_FILTER, flags | _FLAG_WAIT_KILLABLE_RECV, _PROGRAM)
    return _invoke_syscall(_SYS_SECCOMP, _SET_MODE_FILTER, flags, _PROGRAM)


def copy_descriptor(pid: int, descriptor: int) -> int:
    """Return a duplicate of `descriptor` of the process `pid`."""
    pidfd = _invoke_syscall(_SYS_PIDFD_OPEN, pid, 0)  # Some builds of Python lack `os.pidfd_open`.
    try:
        return _invoke_syscall(_SYS_PIDFD_GETFD, pidfd, descriptor, 0)
    finally:
        os.close(pidfd)


class SuspendedCall:
    """The next call that `filter_descriptor` has received. Raises `OSError` if its thread was interrupted."""

    def __init__(self, filter_descriptor: int) -> None:
        self._filter_descriptor = filter_descriptor
        fcntl.ioctl(filter_descriptor, _IOCTL_RECEIVE, buffer := bytearray(_NOTIFICATION.size))
        self._id, self.thread_id, _, number, _, _, *self._arguments = _NOTIFICATION.unpack(buffer)
        self.is_connect = number == _SYS_CONNECT

    def read_address(self) -> bytes:
        """Return the `struct sockaddr` argument of `connect`."""
        memory = os.open(f"/proc/{self.thread_id}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, min(self._arguments[2], _MAX_ADDRESS_BYTES), self._arguments[1])
        finally:
            os.close(memory)

    def copy_socket_descriptor(self) -> int:
        """Return a duplicate of the call's socket."""
        with open(f"/proc/{self.thread_id}/status", "rb") as status:  # noqa: PTH123
            pid = next(int(line.split()[1]) for line in status if line.startswith(b"Tgid:"))
        return copy_descriptor(pid, self._arguments[0])

    def respond(self, error_number: int | None) -> None:
        """End the call with `error_number`, which is 0 for success. If it is None, the kernel executes the call."""
        flags = _FLAG_CONTINUE if error_number is None else 0
        response = struct.pack("QqiI", self._id, 0, -(error_number or 0), flags)
        with suppress(FileNotFoundError):  # The thread was killed.
            fcntl.ioctl(self._filter_descriptor, _IOCTL_SEND, response)
