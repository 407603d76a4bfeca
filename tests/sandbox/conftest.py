import asyncio
import functools
import inspect
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from sandbox.support import BASE_IMAGE, create_docker_client
from support.project import skip_if_missing

from evallanes.sandbox import Config, Sandboxes


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run an `async def` test on a new event loop, and close its `sandboxes` on that loop."""
    test_function = pyfuncitem.obj

    async def run_test(**fixtures):
        try:
            await asyncio.wait_for(test_function(**fixtures), 60)
        finally:
            if "sandboxes" in pyfuncitem.funcargs:
                await pyfuncitem.funcargs["sandboxes"].close()

    if inspect.iscoroutinefunction(test_function):
        pyfuncitem.obj = lambda **fixtures: asyncio.run(run_test(**fixtures))
    try:
        return (yield)
    finally:
        pyfuncitem.obj = test_function


@pytest.fixture
def short_tmp_path():
    """A temporary directory whose path is within the length limit of a Unix socket path."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        yield Path(directory).resolve()


@pytest.fixture
def sandboxes(tmp_path):
    return Sandboxes(tmp_path / "cache")


@pytest.fixture
def none_config():
    return functools.partial(Config, backend="none")


@pytest.fixture
def bwrap_config():
    if not shutil.which("bwrap"):
        skip_if_missing("bubblewrap")
    return functools.partial(Config, backend="bwrap")


@pytest.fixture
def docker_config(tmp_path_factory, monkeypatch):
    config_directory = tmp_path_factory.mktemp("docker")
    (config_directory / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(config_directory))
    if "evallanes-engine" not in os.environ.get("DOCKER_HOST", "") or not create_docker_client().images(BASE_IMAGE):
        skip_if_missing("Docker")
    return functools.partial(Config, backend="docker", image=BASE_IMAGE)


@pytest.fixture(params=["none", "bwrap", "docker"])
def backend_config(request):
    """A `Config` factory for each backend."""
    return request.getfixturevalue(f"{request.param}_config")


@pytest.fixture(params=["bwrap", "docker"])
def isolated_config(request):
    """A `Config` factory for each backend that provides isolation."""
    return request.getfixturevalue(f"{request.param}_config")
