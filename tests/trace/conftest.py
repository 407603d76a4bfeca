import pytest


@pytest.fixture
def temp_directory(project, tmp_path):
    """The project's TMPDIR, which contains its trace files."""
    directory = tmp_path / "temporary"
    directory.mkdir()
    project.env["TMPDIR"] = str(directory)
    return directory
