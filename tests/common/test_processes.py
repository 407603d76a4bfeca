import select
import subprocess
import sys

import pytest


def test_deferred_library_modules_load_on_first_use():
    script = """
import sys
from evallanes.common.lazy_dependencies import defer_unused_dependencies
defer_unused_dependencies()
import aiohttp, genai_prices, yarl
assert not {"httpx2", "aiohttp.tracing", "idna"} & set(sys.modules)
assert aiohttp.TraceConfig.__module__ == "aiohttp.tracing"
assert yarl.URL("http://b\\u00fccher.test").raw_host == "xn--bcher-kva.test"
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms do not fork")
def test_forked_computation_ends_when_its_parent_is_killed():
    script = """
import os
from evallanes.common.forking import compute_in_fork
compute_in_fork(lambda: (os.write(1, b"started\\n"), os.read(0, 1)), lambda: None)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"started\n"
        process.kill()
        # The child holds the pipe open for as long as it lives.
        assert select.select([process.stdout], [], [], 60)[0]
        assert process.stdout.read() == b""
