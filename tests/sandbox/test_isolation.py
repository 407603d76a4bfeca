import shutil
import sys
import venv
from pathlib import Path

import pytest
from sandbox.support import BASE_IMAGE
from support.project import skip_if_missing

from evallanes.sandbox import Config, SandboxError, find_program


def write_executable(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


async def test_only_mounted_paths_are_visible_except_hidden_paths(sandboxes, isolated_config, tmp_path):
    tool = tmp_path / "tool"
    for name in ("tool/open", "tool/evals/answers", "tool/evals/agent", "tool/key", "sibling"):
        write_executable(tmp_path / name, f"<{Path(name).name}>")
    config = isolated_config(mounts=[tool, tool / "evals/agent"], hidden=[tool / "evals", tool / "key"])
    async with sandboxes.open(config) as sandbox:
        result = await sandbox.run(f"cd {tool}; cat open evals/answers evals/agent key ../sibling; echo changed >open")
    assert result.stdout == b"<open><agent>"
    assert (tool / "open").read_text() == "<open>"


async def test_hidden_path_is_unreadable_through_symlinked_mount(sandboxes, isolated_config, tmp_path):
    write_executable(tmp_path / "real/answers", "42")
    (tmp_path / "alias").symlink_to("real")
    async with sandboxes.open(
        isolated_config(mounts=[tmp_path / "alias"], hidden=[tmp_path / "real/answers"])
    ) as sandbox:
        assert (await sandbox.run(f"cd {tmp_path}/alias; ls; cat answers")).stdout == b"answers\n"


async def test_bwrap_exposes_no_private_files_or_capabilities(sandboxes, bwrap_config):
    conditions = [f"! -e {path}" for path in ("/etc/shadow", "/etc/ssh", "/etc/ssl/private", "/root", "/run", __file__)]
    conditions += [f"! -w {path}" for path in ("/", "/usr/bin", "/etc", "/proc/sys/kernel/core_pattern")]
    async with sandboxes.open(bwrap_config()) as sandbox:
        for user in (None, "root"):
            assert [
                condition for condition in conditions if not (await sandbox.run(f"test {condition}", user=user)).ok
            ] == []
            assert b"CapEff:\t0000000000000000" in (await sandbox.run(["cat", "/proc/self/status"], user=user)).stdout


async def test_bwrap_start_failure_marks_sandbox_broken(sandboxes, bwrap_config, tmp_path):
    async with sandboxes.open(bwrap_config(mounts=[write_executable(tmp_path / "tool")])) as sandbox:
        (tmp_path / "tool").unlink()
        with pytest.raises(SandboxError, match="did not start: bwrap"):
            await sandbox.run(["true"])
        assert not sandbox.is_alive


async def run_program(sandboxes, bwrap_config, program, *arguments):
    async with sandboxes.open(bwrap_config(mounts=program.mounts, path=program.path)) as sandbox:
        result = await sandbox.run([str(program.executable), *arguments])
    assert result.ok, result.stderr
    return result.stdout.decode().strip()


async def test_venv_script_runs_without_mounting_its_project(sandboxes, bwrap_config, tmp_path):
    venv_directory = tmp_path / "project/.venv"
    venv.create(venv_directory, symlinks=True)
    write_executable(next(venv_directory.glob("lib/*/site-packages")) / "library.py", "word = 'imported'")
    secret_file = write_executable(tmp_path / "project/.env")
    code = f"import library, os; print(library.word, os.path.exists('{secret_file}'))"
    write_executable(venv_directory / "bin/tool", f"#!{venv_directory}/bin/python\n{code}")
    (tmp_path / "tool").symlink_to(venv_directory / "bin/tool")
    assert (
        await run_program(sandboxes, bwrap_config, find_program("tool", search_path=str(tmp_path))) == "imported False"
    )


async def test_system_and_current_python_run_in_bwrap(sandboxes, bwrap_config):
    assert await run_program(sandboxes, bwrap_config, find_program("python3"), "-c", "import ssl; print(1)") == "1"
    assert (
        await run_program(sandboxes, bwrap_config, find_program(sys.executable), "-c", "import pytest; print(1)") == "1"
    )


async def test_npm_program_runs_with_its_dependencies(sandboxes, bwrap_config, tmp_path):
    if not shutil.which("node"):
        skip_if_missing("Node.js")
    modules = tmp_path / "lib/node_modules"
    write_executable(modules / "dependency/index.js", "module.exports = 'required'")
    (tmp_path / "bin").mkdir()
    script = write_executable(
        modules / "@scope/tool/cli.js", "#!/usr/bin/env -S node\nconsole.log(require('dependency'))"
    )
    (tmp_path / "bin/tool").symlink_to(script)
    assert await run_program(sandboxes, bwrap_config, find_program(str(tmp_path / "bin/tool"))) == "required"


async def test_standalone_script_is_mounted_without_its_directory(sandboxes, bwrap_config, tmp_path):
    program = find_program(str(write_executable(tmp_path / "agent.sh", "#!/bin/sh\necho plain")))
    assert program.mounts == (tmp_path / "agent.sh",)
    assert await run_program(sandboxes, bwrap_config, program) == "plain"
    assert find_program("no-such-program") is None


@pytest.mark.parametrize("directory_kind", ["home", "project", "protected"])
def test_venv_root_is_not_mounted_if_it_is_private_directory(tmp_path, monkeypatch, directory_kind):
    venv.create(tmp_path, symlinks=True)
    if directory_kind == "home":
        monkeypatch.setenv("HOME", str(tmp_path))
    if directory_kind == "project":
        write_executable(tmp_path / "pyproject.toml")
    program = find_program(
        str(tmp_path / "bin/python"), protected_paths=[tmp_path] if directory_kind == "protected" else []
    )
    assert tmp_path / "pyvenv.cfg" in program.mounts
    assert not any(tmp_path.is_relative_to(mount) for mount in program.mounts)


async def test_auto_backend_prefers_bwrap(sandboxes, bwrap_config):
    assert await sandboxes.select_backend(Config()) == "bwrap"


@pytest.fixture
def failing_bwrap(tmp_path, monkeypatch):
    write_executable(
        tmp_path / "bin/bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    )
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")


async def test_auto_backend_selects_docker_if_bwrap_fails(sandboxes, docker_config, failing_bwrap):
    assert await sandboxes.select_backend(Config()) == "docker"


async def test_auto_backend_never_falls_back_to_none(sandboxes, failing_bwrap, short_tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{short_tmp_path}/absent.sock")
    with pytest.raises(SandboxError, match=r"(?s)uid map.*Docker engine is unreachable.*sandbox: none"):
        await sandboxes.select_backend(Config())


@pytest.mark.parametrize(
    ("config", "expected_error"),
    [
        (Config(backend="bwrap", image="any"), "needs Docker"),
        (Config(image="any", dockerfile=Path()), "not both"),
        (Config(gateway="http://127.0.0.1:1"), "Unix socket"),
        (Config(network="example.test"), "list of hosts"),
        (Config(memory_mb=0), "positive"),
        (Config(workdir="app"), "absolute"),
    ],
)
async def test_invalid_config_is_rejected(sandboxes, config, expected_error):
    with pytest.raises(SandboxError, match=expected_error):
        await sandboxes.select_backend(config)


async def test_dockerfile_is_built_offline_and_its_settings_apply(sandboxes, docker_config, short_tmp_path):
    steps = "RUN useradd -m worker && tail -n +3 /proc/net/dev | grep -c eth >/links; mkdir -m 777 /app"
    write_executable(
        short_tmp_path / "Dockerfile", f"FROM {BASE_IMAGE}\n{steps}\nENV WORD=hi\nWORKDIR /app\nUSER worker\nCMD false"
    )
    async with sandboxes.open(
        docker_config(backend="auto", image=None, dockerfile=short_tmp_path, setup="touch created")
    ) as sandbox:
        result = await sandbox.run("echo $WORD $PWD $HOME $(id -un) $(ls) $(cat /links)")
    assert result.stdout == b"hi /app /home/worker worker created 0\n"


async def test_build_error_includes_build_output(sandboxes, docker_config, short_tmp_path):
    write_executable(short_tmp_path / "Dockerfile", f"FROM {BASE_IMAGE}\nRUN echo $((6 * 7))nd failure; exit 1")
    with pytest.raises(SandboxError, match=r"(?s)could not build.*no network.*42nd failure"):
        async with sandboxes.open(docker_config(image=None, dockerfile=short_tmp_path)):
            pass
