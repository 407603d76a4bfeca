import shutil

import pytest
from support.project import skip_if_missing


@pytest.fixture(autouse=True)
def require_bubblewrap():
    if not shutil.which("bwrap"):
        skip_if_missing("bubblewrap")


@pytest.fixture
def docker_engine(project):
    if "evallanes-engine" not in project.env["DOCKER_HOST"]:
        skip_if_missing("Docker")
