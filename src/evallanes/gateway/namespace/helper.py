"""A script that creates a network namespace, and then sockets in it, which it passes to the harness.

The harness cannot do so itself: only a single-threaded process may enter a user namespace, and it cannot return.
"""

import _socket
import fcntl
import os
import struct
import sys

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_LOOPBACK_INDEX = 1
_RTM_NEWROUTE, _NLM_F_REQUEST, _NLM_F_ACK, _NLM_F_CREATE = 24, 1, 4, 0x400
_RT_TABLE_LOCAL, _RTPROT_BOOT, _RT_SCOPE_HOST, _RTN_LOCAL, _RTA_OIF = 255, 3, 254, 2, 4


def write_setting(path: str, value: str) -> None:
    """Write `value` to the kernel's file `path`."""
    with open(path, "w") as file:  # noqa: PTH123
        file.write(value)


def create_namespace() -> None:
    """Move this process to a new network namespace and, unless it is root, to a user namespace with the same ids."""
    uid, gid = os.geteuid(), os.getegid()
    # In a user namespace, root would lose its access to the files of other users.
    os.unshare(os.CLONE_NEWNET | (os.CLONE_NEWUSER if uid else 0))
    if uid:
        write_setting("/proc/self/setgroups", "deny")
        write_setting("/proc/self/uid_map", f"{uid} {uid} 1")
        write_setting("/proc/self/gid_map", f"{gid} {gid} 1")
    netlink = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, _socket.NETLINK_ROUTE)
    fcntl.ioctl(netlink.fileno(), _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    # `ip route add local default dev lo`: the resolver can then bind a name server's address.
    route = struct.pack("4x4B4x", _RT_TABLE_LOCAL, _RTPROT_BOOT, _RT_SCOPE_HOST, _RTN_LOCAL)
    body = bytes([_socket.AF_INET]) + route[1:] + struct.pack("HHI", 8, _RTA_OIF, _LOOPBACK_INDEX)
    flags = _NLM_F_REQUEST | _NLM_F_ACK | _NLM_F_CREATE
    netlink.send(struct.pack("IHH8x", 16 + len(body), _RTM_NEWROUTE, flags) + body)
    if error_number := -struct.unpack_from("16xi", netlink.recv(1024))[0]:
        raise OSError(error_number, os.strerror(error_number))


def serve_requests() -> None:
    """Report the setup's error or "ok" on the socket at stdin, then answer each `family type host port` request."""
    sys.path.append(os.path.dirname(__file__))  # noqa: PTH120
    harness = _socket.socket(fileno=0)
    try:
        create_namespace()
        # This only tests the kernel's support: the process never calls `connect` or `listen`.
        __import__("seccomp").install_filter()
    except OSError as error:
        harness.send(str(error.strerror).encode())
        return
    harness.send(b"ok")
    while request := harness.recv(256):
        family, kind, host, port = request.decode().split(" ")
        try:
            created = _socket.socket(int(family), int(kind))
            if host:
                # Each run of a watch binds the gateway's port, on which the last one has left closing connections.
                created.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, int(kind) == _socket.SOCK_STREAM)
                created.bind((host, int(port)))
        except OSError as error:
            harness.send(str(error.errno).encode())
        else:
            harness.sendmsg([b"0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", created.fileno()))])
            created.close()


if __name__ == "__main__":
    serve_requests()
