"""Runs the CLI with memory and CPU limits, so that a missing input limit fails instead of hanging."""

import gzip

MEBIBYTE = 2**20
_LAUNCHER = """
import importlib, resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
for module, name, value in {lowered_limits}:
    assert value < getattr(module := importlib.import_module("evallanes." + module), name)
    setattr(module, name, value)
importlib.import_module("evallanes.cli.main").main()
"""


def run_with_resource_limits(project, *arguments, lowered_limits=()):
    """Run the CLI. `lowered_limits` lists `(module, constant, value)` overrides for limits that are slow to reach."""
    result = project.run_cli("-c", _LAUNCHER.format(lowered_limits=lowered_limits), *arguments, program="python")
    assert result.exit_code >= 0 and "Traceback" not in result.output and "MemoryError" not in result.output, (
        result.output
    )
    return result


def run_and_get_error_lines(project, provider, *arguments, **options):
    """Run the CLI, which must reject its input before any call to `provider`, and return the diagnostics."""
    result = run_with_resource_limits(project, *arguments, **options)
    assert result.exit_code == 2 and not provider.calls, result.output
    return result.stderr.splitlines()[:-1]


def make_gzip_payload(chunk, mebibytes, prefix=b""):
    """Return gzip data that decompresses to `prefix` plus about `mebibytes` MiB of `chunk`."""
    return gzip.compress(prefix) + gzip.compress(chunk * (MEBIBYTE // len(chunk) + 1)) * mebibytes
