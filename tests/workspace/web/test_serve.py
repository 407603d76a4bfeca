"""Startup errors of `evallanes serve`."""

import socket


def test_port_in_use_is_reported(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = project.run_cli("serve", "--port", listener.getsockname()[1])
    assert result.exit_code == 2
    assert "Address already in use. Choose another address with --port" in result.stderr


def test_missing_workspace_extra_prints_install_command(project):
    project.write("import_blocker/sitecustomize.py", "import sys\nsys.modules['sqlalchemy'] = None\n")
    result = project.run_cli("serve", env={"PYTHONPATH": str(project.root / "import_blocker")})
    assert result.exit_code == 2
    assert "pip install '.[workspace]'" in result.stderr
    assert not (project.root / ".evallanes").exists()
