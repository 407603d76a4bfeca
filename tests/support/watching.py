"""Reads the output of `evallanes run --watch`, one cycle at a time."""

import os
import select

from support.project import COMMAND_TIMEOUT_SECONDS

_IDLE_SUFFIX = b"Watching for changes; Ctrl-C stops.\n"


class Watch:
    def __init__(self, process):
        self.process = process

    def read_cycle(self):
        """Return what the process prints until it next waits for an edit."""
        output, descriptor = b"", self.process.stdout.fileno()
        while not output.endswith(_IDLE_SUFFIX):
            assert select.select([descriptor], [], [], COMMAND_TIMEOUT_SECONDS)[0], output.decode()
            chunk = os.read(descriptor, 2**16)
            assert chunk, output.decode() + self.process.stderr.read()
            output += chunk
        return output.decode()
