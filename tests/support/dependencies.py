"""The tests' optional dependencies, and the summary of how to install the missing ones."""

import os
from collections import Counter

import pytest

_SKIP_PREFIX = "needs "
_INSTALL_COMMANDS = {
    "bubblewrap": "scripts/install-packages sandboxes",
    "age": "scripts/install-packages sandboxes",
    "OpenSSH": "scripts/install-packages sandboxes",
    "Docker": 'scripts/install-packages sandboxes && eval "$(scripts/docker-engine start)"  # as root',
    "Chromium": "scripts/install-packages browser",
    "PostgreSQL": "scripts/install-packages database",
    "coding agents": "scripts/install-agents",
    "Node.js": "scripts/install-agents",
    "Vercel AI SDK": "scripts/install-ai-sdk",
    "axe-core": "scripts/install-axe",
    "Python 3.9": "scripts/install-oldest-python",
    "act and actionlint": "scripts/install-workflow-tools",
    "public datasets": "export EVALLANES_TEST_MATERIAL=DIRECTORY  # see docs/development/contributing.md",
    "curl": "sudo apt-get install curl",
    "unshare": "sudo apt-get install util-linux",
    "user namespaces": "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0  # on Ubuntu",
}


def skip_if_missing(dependency, *, is_required=None):
    """Skip the test because `dependency` is missing. Fail it if `is_required`, which defaults to whether CI is set."""
    if os.environ.get("CI") if is_required is None else is_required:
        pytest.fail(f"{_SKIP_PREFIX}{dependency}: {_get_install_command(dependency)}")
    pytest.skip(f"{_SKIP_PREFIX}{dependency}")


def format_install_summary(skipped_reports):
    """Return a line per missing dependency, with the number of `skipped_reports` it caused and its command."""
    reasons = (report.longrepr[2].removeprefix("Skipped: ") for report in skipped_reports)
    counts = Counter(reason.removeprefix(_SKIP_PREFIX) for reason in reasons if reason.startswith(_SKIP_PREFIX))
    width = max(map(len, counts), default=0)
    return [
        f"{dependency:<{width}}  {count:>3} skipped  {_get_install_command(dependency)}"
        for dependency, count in counts.most_common()
    ]


def _get_install_command(dependency):
    return _INSTALL_COMMANDS.get(dependency, f"install {dependency}")
