import shutil
from contextlib import ExitStack, closing

import pytest
from crash_recovery.disks import Disks
from crash_recovery.environment import KillTestEnvironment
from crash_recovery.workloads import WORKLOADS
from support.node import add_node
from support.project import skip_if_missing


@pytest.fixture
def disks(tmp_path):
    with closing(Disks(tmp_path)) as instance:
        yield instance


@pytest.fixture
def make_environment(project, provider):
    def create_environment(name, disks=None):
        if "bwrap" in WORKLOADS[name].needs and not shutil.which("bwrap"):
            skip_if_missing("bubblewrap")
        if "node" in WORKLOADS[name].needs:
            add_node(project)
        if "docker" in WORKLOADS[name].needs and "evallanes-engine" not in project.env["DOCKER_HOST"]:
            skip_if_missing("Docker")
        return stack.enter_context(closing(KillTestEnvironment(name, project, provider, disks)))

    with ExitStack() as stack:
        yield create_environment
