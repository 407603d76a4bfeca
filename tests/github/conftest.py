import pytest
from support.github import MockGitHub


@pytest.fixture
def github():
    mock = MockGitHub()
    yield mock
    mock.close()
