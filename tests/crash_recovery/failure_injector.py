"""Runs `evallanes` or `pytest` unchanged, and at an exact event sends it a signal or fills its disk.

    python failure_injector.py PLAN PROGRAM ARGUMENT...

The fault is injected at the `count`th file operation, subprocess or SQL statement that matches `pattern`.
With `targets_group`, the signal goes to the whole process group, as from a terminal or a CI runner.
"""

import json
import os
import re
import runpy
import sqlite3
import sys
import threading
from contextlib import suppress

_AUDIT_EVENTS = (
    "open",
    "os.mkdir",
    "os.rename",
    "os.remove",
    "os.rmdir",
    "os.link",
    "shutil.rmtree",
    "subprocess.Popen",
    "socket.bind",
)


def fill_disk(path):
    with suppress(OSError), open(path, "ab", buffering=0) as filler:  # noqa: PTH123
        while True:
            filler.write(bytes(2**18))


def install_hooks(log, pattern, count, delay=0, signal=None, targets_group=False, filler=None, refills=False):
    harness_pid, log_fd, event_pattern = (
        os.getpid(),
        os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT),
        re.compile(pattern),
    )

    def inject_fault(event):
        os.write(log_fd, f"injected {event[:150]!r}\n".encode())
        fill_disk(filler) if filler else (os.killpg if targets_group else os.kill)(harness_pid, signal)

    def handle_event(event):
        nonlocal count
        if refills and count <= 0 and filler not in event:
            fill_disk(filler)
        if match := re.match(r"os.mkdir (/tmp/evallanes-[^/ ]+) ", event):
            os.write(log_fd, f"created {match[1]}\n".encode())
        # A fork's event, such as that of a watch's run, also signals the harness.
        if harness_pid in (os.getpid(), os.getppid()) and event_pattern.search(event) and (count := count - 1) == 0:
            if delay:
                timer = threading.Timer(delay, inject_fault, [event])
                timer.daemon = True
                timer.start()
            else:
                inject_fault(event)

    def handle_audit_event(name, arguments):
        if name in _AUDIT_EVENTS or name == "ctypes.dlsym":
            handle_event(" ".join(map(str, (name, *arguments[:2]))))

    def connect(*arguments, original_connect=sqlite3.connect, **kwargs):
        connection = original_connect(*arguments, **kwargs)
        connection.set_trace_callback(lambda statement: handle_event(statement[:60]))
        return connection

    sqlite3.connect = connect
    sys.addaudithook(handle_audit_event)


if __name__ == "__main__":
    from supervisor import fork_supervised

    del sys.path[0], sys.argv[0]
    plan = json.loads(sys.argv.pop(0))
    fork_supervised(plan["log"])
    install_hooks(**plan)
    runpy.run_path(sys.argv[0], run_name="__main__")
